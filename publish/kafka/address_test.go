package kafka

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"

	"cdcrelay/event"
)

func TestRecordGoesToItsOwnPartitionOrIsRefused(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(3, orders))
	d := f.drive()
	// The second round meets a topic whose partitions are known.
	for round := range 2 {
		for partition := range int32(4) {
			d.addRecord(&event.Record{Topic: orders, Key: []byte{byte(partition)}, Value: []byte{byte(partition)}, Partition: &partition})
		}
		d.drain()
		equal(t, "refusals", len(d.refused), round+1)
		equal(t, "cause", d.refused[round].Fault.Cause, event.BadPartition)
		contains(t, d.refused[round].Fault.Detail, "no partition 3")
	}
	got := f.read(orders)
	equal(t, "records", len(got), 6)
	for _, record := range got {
		equal(t, "partition", record.Partition, int32(record.Value[0]))
	}
}

func TestRecordKeepsItsOwnTimestamp(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, orders))
	d := f.drive()
	start := time.Now().Truncate(time.Millisecond)
	past, future := time.UnixMilli(1_000_000_001), start.Add(time.Minute)
	for _, at := range []*time.Time{&past, &future, nil} {
		d.addRecord(&event.Record{Topic: orders, Timestamp: at})
	}
	d.drain()
	got := f.read(orders)
	equal(t, "past", got[0].Timestamp.UnixMilli(), past.UnixMilli())
	equal(t, "future", got[1].Timestamp.UnixMilli(), future.UnixMilli())
	equal(t, "time of sending", !got[2].Timestamp.Before(start) && got[2].Timestamp.Before(time.Now()), true)
	equal(t, "max timestamp", f.seen()[0].MaxTimestamp, future.UnixMilli())
}

func TestRejectedTimestampIsTheFaultOfItsEventAlone(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, orders))
	f.refusePoisonAs(kerr.InvalidTimestamp)
	d := f.drive()
	d.add(orders, "a", 1)
	d.addRecord(&event.Record{Topic: orders, Key: []byte("b"), Value: poison, Timestamp: new(time.UnixMilli(1))})
	d.add(orders, "c", 1)
	d.drain()
	f.wantIDs(orders, "0 2")
	equal(t, "cause", d.refused[0].Fault.Cause, event.BadTimestamp)
}
