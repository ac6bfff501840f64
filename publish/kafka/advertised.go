package kafka

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

const (
	// fencingTime is well over the 9 seconds for which Kafka, by default, still lists a broker that has died.
	fencingTime = 20 * time.Second
	// loneBrokerTime applies to a cluster of one broker, which must be up if the cluster answers at all.
	loneBrokerTime = time.Second

	advertisedFix = "set the broker's advertised.listeners to an address that works from here, or open the way to this one"
)

// unreachable tells a wrong advertised address from a broker that is down. Connecting fails in both cases, but the cluster
// soon stops listing a dead broker, while it goes on listing a live one under its wrong address.
type unreachable struct {
	// mu guards the rest. Every goroutine that connects comes here.
	mu        sync.Mutex
	addresses map[string]*failedAddress
	warning   warning
}

// failedAddress is an unbroken run of failures to connect, and of answers that list the address.
type failedAddress struct {
	lastFailed, firstListed, lastListed time.Time
	lone                                bool
}

func (s *settings) noteDial(address string, err error) {
	u, now := &s.unreachable, time.Now()
	u.mu.Lock()
	defer u.mu.Unlock()
	if err == nil || slices.Contains(s.Brokers, address) {
		delete(u.addresses, address)
	} else if u.fail(address, now) {
		u.warning.warn(s.Log, "Kafka advertises an address that the relay cannot reach", "address", address, "error", err.Error(),
			"fix", advertisedFix)
	}
}

// fail notes a failure to connect, and reports whether the cluster has listed the address for too long for this to be an
// outage.
func (u *unreachable) fail(address string, now time.Time) bool {
	failed := u.addresses[address]
	if failed == nil || now.Sub(failed.lastFailed) > fencingTime {
		failed = &failedAddress{}
		u.addresses[address] = failed
	}
	failed.lastFailed = now
	return failed.staysListed()
}

func (f *failedAddress) staysListed() bool {
	listedFor := f.lastListed.Sub(f.firstListed)
	return listedFor >= fencingTime || f.lone && listedFor >= loneBrokerTime
}

func (u *unreachable) isWronglyAdvertised(address string) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	failed := u.addresses[address]
	return failed != nil && failed.staysListed()
}

func (u *unreachable) noteListed(brokers []*sarama.Broker, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.addresses, func(address string, _ *failedAddress) bool {
		return !slices.ContainsFunc(brokers, func(broker *sarama.Broker) bool { return broker.Addr() == address })
	})
	for _, failed := range u.addresses {
		if now.Sub(failed.lastListed) > fencingTime {
			failed.firstListed = now
		}
		failed.lastListed, failed.lone = now, len(brokers) == 1
	}
}
