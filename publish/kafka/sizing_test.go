package kafka

import (
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"cdcrelay/event"
)

// limitRequests makes the broker hang up on the length of a larger request, as socket.request.max.bytes does.
func (f *fake) limitRequests(limit int) {
	f.intercept.Store(new(func(length int) bool { return length <= limit }))
}

// breakProduce hangs up on the produce requests that breaks picks, after reading them and without writing them.
func (f *fake) breakProduce(breaks func(size int) bool) {
	f.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if !breaks(len(request.AppendTo(nil))) {
			return nil, nil, false
		}
		f.KeepControl()
		return nil, errors.New("reset"), true
	})
}

// addBacklog enqueues records of 1 KB to orders.
func (d *driver) addBacklog(count int) {
	for i := range count {
		d.add(orders, strconv.Itoa(i%50), 1000)
	}
}

// wantOnceInOrder checks that a topic's records hold each acknowledged record once, and each key's in order.
func (d *driver) wantOnceInOrder(records []*kgo.Record) {
	d.t.Helper()
	latest := map[string]int{}
	equal(d.t, "records", len(records), len(d.acknowledged))
	for _, record := range records {
		id, _ := strconv.Atoi(idOf(record))
		if before, seen := latest[string(record.Key)]; seen && id <= before {
			d.t.Fatalf("record %d follows %d", id, before)
		}
		latest[string(record.Key)] = id
	}
}

func holdBriefly(_ *Options, timing *timing) { timing.hold = time.Nanosecond }

func TestRequestLimitLetsABacklogDrainAndRefusesOnlyWhatCannotFit(t *testing.T) {
	for _, limit := range []int{1_046_528, 100_000} {
		t.Run(strconv.Itoa(limit), func(t *testing.T) {
			inEachMode(t, func(t *testing.T, mode func(*Options, *timing)) {
				f := newFake(t, kfake.SeedTopics(3, orders), kfake.SeedTopics(1, ledgerTopic))
				f.limitRequests(limit)
				d := f.drive(mode, retrySoon, func(_ *Options, timing *timing) { timing.hangUp = patience })
				d.addBacklog(2500)
				d.add(orders, "fits", limit-1000)
				d.add(orders, "large", 2*limit)
				d.add(orders, "large", 1)
				d.add(orders, "just over", limit)
				d.drain()
				equal(t, "acknowledged", len(d.acknowledged), 2501)
				equal(t, "refusals", len(d.refused), 2)
				for _, refusal := range d.refused {
					equal(t, "cause", refusal.Fault.Cause, event.TooLarge)
					contains(t, refusal.Fault.Detail, "socket.request.max.bytes")
				}
				d.wantOnceInOrder(f.read(orders))
				contains(t, d.log.String(), "hangs up on requests of this size", "socket.request.max.bytes")
			})
		})
	}
}

func TestBrokenLinkRefusesNothing(t *testing.T) {
	const failures = 2 * maxHangUps
	for name, spoil := range map[string]func(f *fake, fails func() bool){
		"only large requests break": func(f *fake, fails func() bool) {
			f.breakProduce(func(int) bool { return fails() })
		},
		"all connections break at each large request": func(f *fake, fails func() bool) {
			f.intercept.Store(new(func(length int) bool {
				if length > smallRequestBytes && fails() {
					f.resetConnections()
				}
				return true
			}))
		},
		"three in four large requests break at their first bytes": func(f *fake, fails func() bool) {
			var count atomic.Int32
			f.intercept.Store(new(func(length int) bool { return length <= smallRequestBytes || count.Add(1)%4 == 0 || !fails() }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inEachMode(t, func(t *testing.T, mode func(*Options, *timing)) {
				f := newFake(t, kfake.SeedTopics(1, orders, ledgerTopic))
				d := f.drive(mode, retrySoon, func(_ *Options, timing *timing) { timing.hangUp = 100 * time.Millisecond })
				d.add(orders, "a", 1)
				d.drain()
				var failed atomic.Int32
				spoil(f, func() bool { return failed.Add(1) <= failures })
				d.add(orders, "a", 200_000)
				d.drain()
				equal(t, "refusals", len(d.refused), 0)
				f.wantIDs(orders, "0 1")
			})
		})
	}
}

func TestBatchThatKeepsBreakingIsGivenUpWithItsProducer(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, orders))
	f.breakProduce(func(size int) bool { return size > 70_000 })
	d := f.drive(retrySoon, func(_ *Options, timing *timing) { timing.hangUp = time.Millisecond })
	d.addBacklog(100)
	d.drain()
	d.wantOnceInOrder(f.read(orders))
	contains(t, d.log.String(), "keeps breaking", "proxy")
	counts := map[[2]int64]int32{}
	for _, batch := range f.seen() {
		identity := [2]int64{batch.ProducerID, int64(batch.FirstSequence)}
		if before, seen := counts[identity]; seen {
			equal(t, "records under a used sequence", batch.NumRecords, before)
		}
		counts[identity] = batch.NumRecords
	}
}

func TestTransactionGetsPastALimitThatCannotBeProven(t *testing.T) {
	f := newTransactionalFake(t)
	f.breakProduce(func(size int) bool { return size > 70_000 })
	d := f.driveTransactions(retrySoon, func(_ *Options, timing *timing) { timing.hangUp = time.Millisecond })
	d.addBacklog(500)
	d.drain()
	d.wantOnceInOrder(f.read(orders))
	contains(t, d.log.String(), "keeps breaking", "proxy")
}

func TestRequestsShrinkAfterAFailureAndGrowBack(t *testing.T) {
	for name, fail := range map[string]func(*fake){
		"hang-up":       (*fake).loseProduceReply,
		"slow replicas": func(f *fake) { f.refuse(kmsg.Produce, orders, kerr.RequestTimedOut, 1) },
		"size error":    func(f *fake) { f.refuse(kmsg.Produce, orders, kerr.MessageTooLarge, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t, kfake.SeedTopics(1, orders))
			fail(f)
			d := f.drive(holdBriefly, func(_ *Options, timing *timing) { timing.read = time.Hour })
			d.addBacklog(6000)
			d.drain()
			d.wantOnceInOrder(f.read(orders))
			seen := f.seen()
			full := seen[0].NumRecords
			shrunk := slices.IndexFunc(seen, func(batch seenBatch) bool { return batch.NumRecords < full*3/4 })
			equal(t, "shrinks at once", shrunk == 1 || shrunk == 2, true)
			equal(t, "grows back", slices.ContainsFunc(seen[shrunk:], func(batch seenBatch) bool { return batch.NumRecords > full*9/10 }), true)
		})
	}
}

func TestEachBacklogStartsWithASmallRequestAndReachesFullSize(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(3, orders))
	d := f.drive(func(_ *Options, timing *timing) { timing.read = time.Hour })
	for range 2 {
		d.add(orders, "a", 1)
		d.drain()
		before := len(f.seen())
		d.addBacklog(5000)
		d.drain()
		seen := f.seen()[before:]
		equal(t, "starts small", seen[0].requestSize <= firstRequestBytes, true)
		equal(t, "reaches full size", slices.ContainsFunc(seen, func(batch seenBatch) bool { return batch.requestSize > maxRequestBytes/2 }), true)
	}
}

func TestSlowLinkGetsSmallerRequestsAndMoreTime(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode func(*Options, *timing)) {
		f := newFake(t, kfake.SeedTopics(3, orders), kfake.SeedTopics(1, ledgerTopic))
		// At a microsecond for each byte, neither a full request nor the large record arrives within the first timeout.
		f.intercept.Store(new(func(length int) bool {
			time.Sleep(time.Duration(length) * time.Microsecond)
			return true
		}))
		d := f.drive(mode, retrySoon, func(_ *Options, timing *timing) { timing.read = 400 * time.Millisecond })
		d.addBacklog(1000)
		d.add(orders, "large", 600_000)
		d.drain()
		equal(t, "refusals", len(d.refused), 0)
		d.wantOnceInOrder(f.read(orders))
		contains(t, d.log.String(), "timed out; sending smaller ones", "--compression")
	})
}

func TestEventHubsGetsALongerTimeout(t *testing.T) {
	s, err := Options{Brokers: []string{"shop.servicebus.windows.net:9093"}}.check(defaultTiming)
	must(t, err)
	equal(t, "long enough", s.timing.produce > 20*time.Second && s.timing.read > s.timing.produce, true)
}
