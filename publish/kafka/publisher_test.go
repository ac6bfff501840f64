package kafka

import (
	"bytes"
	"log/slog"
	"math"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"
	"weak"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
)

func TestRecordsArriveIntactWithEveryCodec(t *testing.T) {
	for code, codec := range []string{"none", "gzip", "snappy", "lz4", " ZSTD"} {
		t.Run(codec, func(t *testing.T) {
			f := newFake(t, kfake.SeedTopics(1, orders))
			d := f.drive(func(o *Options, _ *timing) { o.Compression = codec })
			start := time.Now().Truncate(time.Millisecond)
			sent := []*event.Record{
				{Key: []byte("k"), Value: bytes.Repeat([]byte("value"), 2000)},
				{Key: []byte{}, Value: []byte{}, Headers: []event.Header{{Key: []byte("h"), Value: []byte("v")}}},
				{},
			}
			for _, record := range sent {
				record.Topic = orders
				d.addRecord(record)
			}
			d.drain()
			got := f.read(orders)
			equal(t, "records", len(got), len(sent))
			for i, want := range sent {
				equal(t, "offset", got[i].Offset, int64(i))
				equal(t, "key", string(got[i].Key), string(want.Key))
				equal(t, "null key", got[i].Key == nil, want.Key == nil)
				equal(t, "value", string(got[i].Value), string(want.Value))
				equal(t, "null value", got[i].Value == nil, want.Value == nil)
				equal(t, "headers", len(got[i].Headers), len(want.Headers))
				equal(t, "id", idOf(got[i]), want.ID)
				equal(t, "time of sending", !got[i].Timestamp.Before(start) && got[i].Timestamp.Before(time.Now()), true)
			}
			batch := f.seen()[0]
			equal(t, "codec", int(batch.Attributes&7), code)
			equal(t, "compressed", batch.Length < 2000, code > 0)
			equal(t, "acks", batch.acks, -1)
			equal(t, "last offset delta", batch.LastOffsetDelta, 2)
			equal(t, "max timestamp", batch.MaxTimestamp, batch.FirstTimestamp)
			equal(t, "log", d.log.String(), "")
		})
	}
}

func TestDebugLogShowsTheStepsButNoKeysOrPayloads(t *testing.T) {
	f := newTransactionalFake(t)
	f.refuse(kmsg.Produce, orders, kerr.NotEnoughReplicas, 1)
	var log logBuffer
	d := f.drive(exactlyOnce, func(o *Options, _ *timing) {
		o.Log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	})
	d.addRecord(&event.Record{Topic: orders, Key: []byte("secret key"), Value: []byte("secret payload")})
	d.drain()
	contains(t, log.String(), "metadata refresh ended", "produce request ended", "topic will be retried",
		"producer epoch requested", "transaction begin requested", "transaction commit requested")
	equal(t, "lines with a key or a payload", log.count("secret"), 0)
}

func TestOlderBrokersAreSpokenToInTheirVersion(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, orders), kfake.MaxVersions(kversion.V2_1_0()))
	d := f.drive()
	d.add(orders, "a", 1)
	d.drain()
	f.wantIDs(orders, "0")
}

func TestBadOptionsNameTheirFlag(t *testing.T) {
	for _, test := range []struct {
		options Options
		flag    string
	}{
		{Options{}, "--brokers"},
		{Options{Brokers: []string{"127.0.0.1"}}, "--brokers"},
		{Options{Brokers: []string{"127.0.0.1:kafka"}}, "--brokers"},
		{Options{Brokers: []string{"127.0.0.1:1"}, Compression: "brotli"}, "--compression"},
	} {
		_, err := test.options.check(defaultTiming)
		equal(t, "kind", problem.KindOf(err), problem.Usage)
		contains(t, err.Error(), test.flag)
	}
}

func wantJavaPartition(t *testing.T, record *kgo.Record, partitions int) {
	t.Helper()
	java := kgo.StickyKeyPartitioner(nil).ForTopic(record.Topic)
	equal(t, "partition of key "+string(record.Key), int(record.Partition), java.Partition(record, partitions))
}

func TestKeysGoWhereJavaPutsThem(t *testing.T) {
	f := newFake(t, kfake.NumBrokers(3), kfake.SeedTopics(12, orders))
	d := f.drive()
	d.add(orders, "", 1)
	for i := range 999 {
		d.add(orders, "key-"+strconv.Itoa(i), 1)
	}
	d.drain()
	got := f.read(orders)
	equal(t, "records", len(got), 1000)
	for _, record := range got {
		wantJavaPartition(t, record, 12)
	}
}

func TestKeylessRecordsShareABatchAndRotateAmongLedPartitions(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(3, orders))
	f.showLeaders(orders, 0, -1, 0)
	d := f.drive()
	for range 4 {
		for range 10 {
			d.addRecord(&event.Record{Topic: orders})
		}
		d.drain()
	}
	equal(t, "batches", len(f.seen()), 4)
	for i, batch := range f.seen() {
		equal(t, "partition", batch.partition, []int32{2, 0}[i%2])
	}
}

func TestRequestsAreBoundedAndFair(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, "a", "b", "c", "d", "e"))
	must(t, f.CreateTopic("big", 1, map[string]string{maxMessageBytes: "5000000"}))
	d := f.drive()
	for _, topic := range []string{"a", "b", "c", "d", "e", "big"} {
		d.add(topic, "k", 1)
	}
	d.drain()
	warmUp := len(f.seen())
	for _, topic := range []string{"a", "b", "c", "d", "e"} {
		for range 200 {
			d.add(topic, "k", 10_000)
		}
	}
	d.add("big", "k", 3<<20)
	d.drain()
	served := map[string]bool{}
	for i, batch := range f.seen()[warmUp:] {
		if batch.topic == "big" {
			equal(t, "batches beside an oversized record", batch.requestBatches, 1)
		} else if batch.Length > maxBatchBytes || batch.requestSize > maxRequestBytes {
			t.Errorf("a batch of %d bytes in a request of %d", batch.Length, batch.requestSize)
		}
		if i < 6 {
			served[batch.topic] = true
		}
	}
	equal(t, "partitions served before any has a second turn", len(served), 6)
	equal(t, "batches share requests", slices.ContainsFunc(f.seen()[warmUp:], func(batch seenBatch) bool { return batch.requestBatches > 1 }), true)
}

func TestBatchIsResentUnchangedAfterALostReply(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, orders))
	f.loseProduceReply()
	d := f.drive()
	d.add(orders, "a", 1)
	d.until("the request", d.hasSent(f))
	d.add(orders, "a", 2)
	d.drain()
	f.wantIDs(orders, "0 1")
	seen := f.seen()
	equal(t, "batches", len(seen), 3)
	equal(t, "resent batch", string(seen[1].AppendTo(nil)), string(seen[0].AppendTo(nil)))
}

func (d *driver) hasSent(f *fake) func() bool {
	return func() bool { return len(f.seen()) > 0 }
}

func TestConsecutiveBatchesCarryTheirOwnRecords(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, orders))
	d := f.drive()
	for range 3 {
		d.add(orders, "a", 1)
		d.drain()
	}
	f.wantIDs(orders, "0 1 2")
}

// Under its old producer and sequence, the second record would be acknowledged as a copy of the first, and dropped.
func TestPartitionNeverReturnsToAProducer(t *testing.T) {
	writeButTimeOut := func(f *fake, then *kerr.Error) {
		f.refuse(kmsg.Produce, orders, kerr.RequestTimedOut, 1)
		f.refuse(kmsg.Produce, orders, then, 1)
	}
	for name, giveUp := range map[string]func(*fake, *driver){
		"refused": func(f *fake, d *driver) {
			writeButTimeOut(f, kerr.InvalidRecord)
			d.drain()
		},
		"withdrawn": func(f *fake, d *driver) {
			writeButTimeOut(f, kerr.TopicAuthorizationFailed)
			d.untilUnavailableFor(0)
			d.reported(d.Withdraw(orders)...)
		},
		"idle": func(_ *fake, d *driver) {
			d.until("the topic to be forgotten", func() bool { return len(d.inner.topics) == 0 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t, kfake.SeedTopics(1, orders))
			d := f.drive(refreshOften, func(_ *Options, timing *timing) { timing.idle = 50 * time.Millisecond })
			d.add(orders, "a", 1)
			giveUp(f, d)
			d.add(orders, "b", 1)
			d.drain()
			f.wantIDs(orders, "0 1")
		})
	}
}

func TestSequenceWrapsToZero(t *testing.T) {
	part := &partition{sequence: math.MaxInt32 - 1, sealed: batch{count: 3}}
	for range 3 {
		part.queue.push(&event.Record{})
	}
	part.advance()
	equal(t, "sequence", part.sequence, 1)
}

func TestNothingIsSentWithoutAProducerID(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, orders))
	loading := f.refuse(kmsg.InitProducerID, "", kerr.CoordinatorLoadInProgress, 1)
	d := f.drive()
	d.add(orders, "a", 1)
	d.drain()
	equal(t, "refused requests for an id", loading.Hits(), 1)
	equal(t, "log", d.log.String(), "")
	equal(t, "has a producer id", f.seen()[0].ProducerID >= 0, true)
}

func TestUnansweredProduceDelaysNeitherLookupsNorClose(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, orders))
	came := f.ignore(kmsg.Produce)
	d := f.drive(func(_ *Options, timing *timing) { timing.read = time.Hour })
	d.add(orders, "a", 1)
	d.until("the request", came.Load)
	d.add("absent", "a", 1)
	d.untilUnavailableFor(0)
	equal(t, "in flight", d.InFlight(), true)
	wantQuickClose(t, d)
}

func TestCloseInterruptsConnecting(t *testing.T) {
	f := newFake(t)
	came := make(chan struct{})
	f.ControlKey(kmsg.ApiVersions.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		close(came)
		return nil, nil, true
	})
	d := f.drive()
	<-came
	wantQuickClose(t, d)
}

func wantQuickClose(t *testing.T, d *driver) {
	t.Helper()
	start := time.Now()
	d.Close()
	if took := time.Since(start); took > time.Second {
		t.Errorf("Close took %s", took)
	}
}

func TestUnansweredLookupDoesNotDelayProducing(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, orders, payments))
	d := f.drive(func(_ *Options, timing *timing) { timing.read, timing.lookup = time.Hour, time.Hour })
	d.add(orders, "a", 1)
	d.drain()
	f.ControlKey(kmsg.Metadata.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) { return nil, nil, true })
	d.add(payments, "a", 1)
	d.add(orders, "a", 1)
	d.until("the known topic's record", func() bool { return len(d.acknowledged) == 2 })
	equal(t, "acknowledged", ids(d.acknowledged), "0 2")
}

func TestReportedRecordsAreNotKept(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, orders))
	d := f.drive()
	record := d.add(orders, "a", 1000)
	weakRecord, weakValue := weak.Make(record), weak.Make(&record.Value[0])
	d.drain()
	d.acknowledged = nil
	d.until("the record to be collected", func() bool {
		runtime.GC()
		return weakRecord.Value() == nil && weakValue.Value() == nil
	})
}
