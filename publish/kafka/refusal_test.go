package kafka

import (
	"bytes"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"cdcrelay/event"
)

var poison = []byte("poison")

// refusePoison makes the broker find invalid any uncompressed request that holds poison.
func (f *fake) refusePoison() { f.refusePoisonAs(kerr.InvalidRecord) }

func (f *fake) refusePoisonAs(code *kerr.Error) {
	f.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.Produce}, Err: code, Count: always,
		When: func(request kmsg.Request) bool { return bytes.Contains(request.AppendTo(nil), poison) },
	})
}

func TestTooLargeRecordTakesOnlyItsKeyWithIt(t *testing.T) {
	inEachMode(t, testTooLargeRecordTakesOnlyItsKeyWithIt)
}

func testTooLargeRecordTakesOnlyItsKeyWithIt(t *testing.T, mode func(*Options, *timing)) {
	for name, size := range map[string]int{"for the topic": 2 << 20, "for a request": maxRecordBytes()} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t, kfake.SeedTopics(1, orders, ledgerTopic))
			d := f.drive(mode)
			d.add(orders, "a", 1)
			large := d.add(orders, "a", size)
			d.add(orders, "a", 1)
			d.add(orders, "b", 1)
			d.drain()
			f.wantIDs(orders, "0 3")
			refusal := d.refused[0]
			equal(t, "refused", refusal.Record, large)
			equal(t, "cause", refusal.Fault.Cause, event.TooLarge)
			equal(t, "behind", ids(refusal.Behind), "2")
			contains(t, refusal.Fault.Detail, strconv.Itoa(large.WireSize()))
		})
	}
}

func TestLowTopicLimitIsLearntOnce(t *testing.T) { inEachMode(t, testLowTopicLimitIsLearntOnce) }

func testLowTopicLimitIsLearntOnce(t *testing.T, mode func(*Options, *timing)) {
	f := newFake(t, kfake.SeedTopics(1, ledgerTopic))
	must(t, f.CreateTopic(orders, 3, map[string]string{maxMessageBytes: "65536"}))
	d := f.drive(mode)
	for i := range 1000 {
		d.add(orders, strconv.Itoa(i), 10_000)
	}
	d.drain()
	equal(t, "records", len(f.read(orders)), 1000)
	refused := 0
	for _, batch := range f.seen() {
		if batch.Length > 65536 {
			refused++
		}
	}
	// Four halvings on each of three partitions, and then five records to a batch.
	if refused > 12 || len(f.seen()) > 220 {
		t.Errorf("%d of %d batches were too large", refused, len(f.seen()))
	}
}

func TestOnlyTheInvalidRecordIsRefused(t *testing.T) {
	inEachMode(t, testOnlyTheInvalidRecordIsRefused)
}

func testOnlyTheInvalidRecordIsRefused(t *testing.T, mode func(*Options, *timing)) {
	f := newFake(t, kfake.SeedTopics(1, orders, ledgerTopic))
	f.refusePoison()
	d := f.drive(mode)
	for i := range 2000 {
		if i == 700 {
			d.addRecord(&event.Record{Topic: orders, Value: poison})
		}
		d.addRecord(&event.Record{Topic: orders})
	}
	d.drain()
	equal(t, "refusals", len(d.refused), 1)
	equal(t, "refused", d.refused[0].Record.ID, "700")
	equal(t, "cause", d.refused[0].Fault.Cause, event.Invalid)
	contains(t, d.refused[0].Fault.Detail, "compacted")
	equal(t, "records", len(f.read(orders)), 2000)
	if batches := len(f.seen()); batches > 60 {
		t.Errorf("%d batches for one bad record", batches)
	}
}

func TestKnownFaultWaitsForItsTurn(t *testing.T) { inEachMode(t, testKnownFaultWaitsForItsTurn) }

func testKnownFaultWaitsForItsTurn(t *testing.T, mode func(*Options, *timing)) {
	f := newFake(t, kfake.SeedTopics(1, orders, ledgerTopic))
	outage := f.refuse(kmsg.Produce, orders, kerr.NotEnoughReplicas, always)
	d := f.drive(mode, func(_ *Options, timing *timing) { timing.refresh = time.Hour })
	fault := &event.Fault{Cause: event.BadHeaders}
	d.add(orders, "", 1)
	d.addRecord(&event.Record{Topic: orders, Key: []byte{}, Fault: fault})
	d.addRecord(&event.Record{Topic: orders})
	d.add(orders, "", 1)
	d.until("retries", func() bool { return outage.Hits() > 1 })
	equal(t, "refusals ahead of their turn", len(d.refused), 0)
	outage.Remove()
	d.drain()
	f.wantIDs(orders, "0 2")
	equal(t, "fault", d.refused[0].Fault, fault)
	equal(t, "behind", ids(d.refused[0].Behind), "3")

	// With nothing in flight, the publisher itself has to wake the caller.
	d.addRecord(&event.Record{Topic: orders, Fault: fault})
	d.drain()
}

// A scan of the queue for each refusal would take minutes.
func TestLongRunOfBadRecordsIsRefusedQuickly(t *testing.T) {
	inEachMode(t, testLongRunOfBadRecordsIsRefusedQuickly)
}

func testLongRunOfBadRecordsIsRefusedQuickly(t *testing.T, mode func(*Options, *timing)) {
	const keys = 60_000
	f := newFake(t, kfake.SeedTopics(1, orders, ledgerTopic))
	d := f.drive(mode)
	fault := &event.Fault{Cause: event.NoID}
	for i := range 2 * keys {
		d.addRecord(&event.Record{Topic: orders, Key: []byte(strconv.Itoa(i % keys)), Fault: fault})
	}
	start := time.Now()
	d.drain()
	equal(t, "refusals", len(d.refused), keys)
	if took := time.Since(start); took > patience {
		t.Errorf("took %s", took)
	}
}
