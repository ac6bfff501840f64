package kafka

import (
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"cdcrelay/event"
)

// freezeMetadata makes the brokers that isStale picks go on giving the metadata of this moment.
func (f *fake) freezeMetadata(isStale func(node int32) bool) {
	client := f.client()
	defer client.Close()
	frozen, err := kmsg.NewPtrMetadataRequest().RequestWith(f.t.Context(), client)
	must(f.t, err)
	f.ControlKey(kmsg.Metadata.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if !isStale(f.CurrentNode()) {
			return nil, nil, false
		}
		f.KeepControl()
		response := *frozen
		response.Version, response.Topics = request.GetVersion(), nil
		for _, asked := range request.(*kmsg.MetadataRequest).Topics {
			for _, topic := range frozen.Topics {
				if asked.Topic != nil && *asked.Topic == *topic.Topic {
					response.Topics = append(response.Topics, topic)
				}
			}
		}
		return &response, nil, true
	})
}

func (f *fake) moveLeaders(node int32, topics ...string) {
	for _, topic := range topics {
		must(f.t, f.MoveTopicPartition(topic, 0, node))
	}
}

func TestSeedWithOldMetadataIsNotTheOnlyOneAsked(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode func(*Options, *timing)) {
		f := newFake(t, kfake.NumBrokers(3), kfake.SeedTopics(1, orders, ledgerTopic))
		f.moveLeaders(0, orders, ledgerTopic)
		var cutOff atomic.Bool
		cutOff.Store(true)
		f.freezeMetadata(func(node int32) bool { return node == 0 && cutOff.Load() })
		d := f.drive(mode, func(o *Options, _ *timing) { o.Brokers = o.Brokers[:1] })
		d.add(orders, "a", 1)
		d.drain()
		f.moveLeaders(1, orders, ledgerTopic)
		d.add(orders, "a", 1)
		d.drain()
		cutOff.Store(false)
		f.wantIDs(orders, "0 1")
	})
}

func TestOlderLeaderEpochIsIgnoredUntilNoBrokerKnowsBetter(t *testing.T) {
	f := newFake(t, kfake.NumBrokers(2), kfake.SeedTopics(1, orders))
	f.moveLeaders(0, orders)
	var stale atomic.Bool
	f.freezeMetadata(func(int32) bool { return stale.Load() })
	f.moveLeaders(1, orders)
	d := f.drive(refreshOften, warnSoon, func(_ *Options, timing *timing) { timing.hold = 2 * patience })
	d.add(orders, "a", 1)
	d.drain()
	stale.Store(true)
	d.untilLogged("metadata is out of date")
	d.untilBlamed(event.StaleMetadata, "controller")
	d.add(orders, "a", 1)
	d.drain()
	equal(t, "batches sent", len(f.seen()), 2)

	f.moveLeaders(0, orders)
	known := d.inner.topics[orders]
	known.staleSince = known.staleSince.Add(-2 * patience)
	d.add(orders, "a", 1)
	d.drain()
	stale.Store(false)
	f.wantIDs(orders, "0 1 2")
}
