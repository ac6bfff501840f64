package kafka

import (
	"testing"
	"time"

	"github.com/IBM/sarama"
)

func TestAdvertisedAddressIsBlamedOnlyWhileTheClusterVouchesForIt(t *testing.T) {
	const address = "b:1"
	alone, other := []*sarama.Broker{sarama.NewBroker(address)}, []*sarama.Broker{sarama.NewBroker("a:1")}
	both := []*sarama.Broker{alone[0], other[0]}
	// A phase lasts some seconds, each with a failure to connect unless it is idle, and with an answer unless listed is nil.
	type phase struct {
		seconds int
		listed  []*sarama.Broker
		idle    bool
	}
	for name, test := range map[string]struct {
		phases []phase
		blamed bool
	}{
		"one of several is listed for long": {[]phase{{seconds: 25, listed: both}}, true},
		"the only broker answers elsewhere": {[]phase{{seconds: 3, listed: alone}}, true},
		"a broker dies and is fenced":       {[]phase{{seconds: 10, listed: both}, {seconds: 60, listed: other}}, false},
		"the only broker is down":           {[]phase{{seconds: 60}}, false},
		"the whole cluster restarts":        {[]phase{{seconds: 5, listed: both}, {seconds: 60}, {seconds: 10, listed: both}}, false},
		"two outages are far apart": {
			[]phase{{seconds: 5, listed: both}, {seconds: 60, listed: both, idle: true}, {seconds: 10, listed: both}}, false,
		},
	} {
		u, now, blamed := unreachable{addresses: map[string]*failedAddress{}}, time.Now(), false
		for _, phase := range test.phases {
			for range phase.seconds {
				now = now.Add(time.Second)
				if !phase.idle && u.fail(address, now) {
					blamed = true
				}
				if phase.listed != nil {
					u.noteListed(phase.listed, now)
				}
			}
		}
		if blamed != test.blamed {
			t.Errorf("%s: blamed is %t", name, blamed)
		}
	}
}
