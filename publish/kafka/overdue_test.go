package kafka

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"cdcrelay/event"
)

func probeSoon(_ *Options, timing *timing) {
	timing.read, timing.hangUp = 900*time.Millisecond, 200*time.Millisecond
}

// swallowRequests leaves each larger request unread and unanswered, on a connection that stays open.
func (f *fake) swallowRequests(limit int) {
	f.intercept.Store(new(func(length int) bool {
		if length > limit {
			<-f.t.Context().Done()
		}
		return length <= limit
	}))
}

func TestBacklogGetsPastAProxyThatSwallowsLargeRequests(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode func(*Options, *timing)) {
		f := newTransactionalFake(t)
		f.swallowRequests(100_000)
		d := f.drive(mode, retrySoon, probeSoon)
		d.addBacklog(600)
		d.drain()
		equal(t, "refusals", len(d.refused), 0)
		d.wantOnceInOrder(f.read(orders))
		contains(t, d.log.String(), "get no answer", "proxy")
	})
}

func TestRecordThatAProxyAlwaysSwallowsIsRefusedInTheEnd(t *testing.T) {
	t.Parallel()
	f := newTransactionalFake(t)
	f.swallowRequests(20_000)
	d := f.drive(retrySoon, probeSoon, func(_ *Options, timing *timing) { timing.patience = 0 })
	d.patience = 2 * patience
	d.add(orders, "large", 30_000)
	d.add(orders, "a", 1)
	d.drain()
	equal(t, "refusals", len(d.refused), 1)
	equal(t, "cause", d.refused[0].Fault.Cause, event.TooLarge)
	f.wantIDs(orders, "1")
}

func TestLostRequestIsResentUnchangedWithoutWaitingForAGrownTimeout(t *testing.T) {
	t.Parallel()
	f := newTransactionalFake(t)
	d := f.drive(retrySoon, probeSoon, func(_ *Options, timing *timing) { timing.overtaken, timing.hangUp = 0, patience })
	d.add(orders, "a", 1)
	d.drain()
	for _, worker := range d.inner.brokers {
		worker.timeout = time.Hour
	}
	producer := *d.inner.currentProducer
	f.ignore(kmsg.Produce)
	d.addBacklog(100)
	d.drain()
	d.wantOnceInOrder(f.read(orders))
	equal(t, "producer", f.seen()[len(f.seen())-1].ProducerID, producer.id)
}

func TestFrozenBrokerGetsNoDuplicates(t *testing.T) {
	t.Parallel()
	f := newTransactionalFake(t)
	d := f.drive(retrySoon, probeSoon)
	var frozen atomic.Bool
	thaw := make(chan struct{})
	f.intercept.Store(new(func(length int) bool {
		if length > smallRequestBytes && frozen.CompareAndSwap(false, true) {
			time.AfterFunc(2*time.Second, func() { close(thaw) })
		}
		if frozen.Load() {
			<-thaw
		}
		return true
	}))
	d.addBacklog(100)
	d.drain()
	d.wantOnceInOrder(f.read(orders))
	contains(t, d.log.String(), "timed out")
}
