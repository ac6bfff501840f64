package kafka

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

func TestTransactionCommitsBeforeALongThrottleAndNoneBeginsDuringIt(t *testing.T) {
	f := newTransactionalFake(t)
	d := f.driveTransactions()
	f.throttleMillis.Store(int32(time.Hour.Milliseconds()))
	d.addBacklog(2000)
	d.until("the commit", func() bool { return len(d.acknowledged) > 0 })
	equal(t, "some records wait", len(d.open) > 0, true)
	d.wantOnceInOrder(f.read(orders))
	d.Send()
	equal(t, "state during the throttle", d.inner.txn.state, idle)
	equal(t, "in flight", d.InFlight(), false)
	contains(t, d.log.String(), "throttles the relay", "producer_byte_rate")
}

func TestNoTransactionBeginsWhileTheLedgerTopicIsThrottled(t *testing.T) {
	f := newTransactionalFake(t)
	d := f.driveTransactions()
	d.add(orders, "a", 1)
	d.drain()
	f.throttleMillis.Store(int32(time.Hour.Milliseconds()))
	d.deleteTopicEntries(d.txn.TakeTopicEntries())
	d.add(orders, "a", 1)
	d.Send()
	equal(t, "state during the throttle", d.inner.txn.state, idle)
}

func TestThrottledBacklogDrainsInSmallerRequests(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode func(*Options, *timing)) {
		f := newFake(t, kfake.SeedTopics(1, orders, ledgerTopic))
		f.throttleMillis.Store(20)
		d := f.drive(mode, func(_ *Options, timing *timing) { timing.throttle, timing.refresh = time.Millisecond, time.Hour })
		d.addBacklog(1000)
		d.drain()
		d.wantOnceInOrder(f.read(orders))
		large := 0
		for _, batch := range f.seen() {
			if batch.requestSize > 50_000 {
				large++
			}
		}
		equal(t, "large requests", large, 1)
	})
}

func TestDeliveryResumesSoonAfterAQuotaIsLifted(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode func(*Options, *timing)) {
		const longestPause = 300 * time.Millisecond
		f := newTransactionalFake(t)
		f.throttleMillis.Store(int32(time.Hour.Milliseconds()))
		d := f.drive(mode, func(_ *Options, timing *timing) { timing.longestPause = longestPause })
		start := time.Now()
		for range 3 {
			d.add(orders, "a", 100_000)
			d.drain()
		}
		equal(t, "pauses while the quota stands", time.Since(start) >= 2*longestPause, true)
		f.throttleMillis.Store(0)
		d.addBacklog(100)
		d.drain()
		d.wantOnceInOrder(f.read(orders))
		equal(t, "at most the first producer epoch", d.fences <= 1, true)
	})
}
