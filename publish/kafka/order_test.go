package kafka

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"cdcrelay/event"
)

func TestOrderSurvivesFaults(t *testing.T) {
	for seed := range uint64(8) {
		t.Run("seed "+strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			// Without bad records no partition changes its producer, so the broker can drop every duplicate.
			inEachMode(t, func(t *testing.T, mode func(*Options, *timing)) {
				runFaults(t, mode, rand.New(rand.NewPCG(seed, 0)), seed%2 == 1)
			})
		})
	}
}

func runFaults(t *testing.T, mode func(*Options, *timing), random *rand.Rand, reshape bool) {
	topics := []string{orders, payments}
	f := newFake(t, kfake.NumBrokers(3), kfake.SeedTopics(1, ledgerTopic))
	for _, topic := range topics {
		must(t, f.CreateTopic(topic, 4, map[string]string{maxMessageBytes: "60000"}))
	}
	codes := []*kerr.Error{kerr.NotLeaderForPartition, kerr.RequestTimedOut, kerr.NotEnoughReplicasAfterAppend,
		kerr.UnknownServerError, kerr.UnknownTopicOrPartition, kerr.TopicAuthorizationFailed}
	if reshape {
		codes = append(codes, kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID)
	}
	d := f.drive(mode, refreshOften, retrySoon)
	for range 30 {
		switch random.IntN(5) {
		case 0:
			f.ShufflePartitionLeaders()
		case 1:
			f.loseProduceReply()
		case 2:
			f.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
				return nil, errors.New("reset"), true
			})
		default:
			f.refuse(kmsg.Produce, topics[random.IntN(2)], codes[random.IntN(len(codes))], 1)
		}
		for range 100 {
			record := &event.Record{Topic: topics[random.IntN(2)], Key: []byte(strconv.Itoa(random.IntN(40)))}
			switch bad := random.IntN(200); {
			case reshape && bad == 0:
				record.Value = make([]byte, 70_000)
			case reshape && bad == 1:
				record.Fault = &event.Fault{Cause: event.BadHeaders}
			}
			d.addRecord(record)
		}
		before := len(d.acknowledged)
		d.until("progress", func() bool { return len(d.acknowledged) > before+50 || len(d.open) == 0 })
	}
	d.drain()
	f.cutReplies.Store(0)

	for _, refusal := range d.refused {
		if refusal.Record.Value == nil && refusal.Record.Fault == nil {
			t.Errorf("the good record %s was refused: %v", refusal.Record.ID, refusal.Fault)
		}
	}
	equal(t, "any refusal", len(d.refused) > 0, reshape)
	written, latest := map[string]bool{}, map[topicKey]int{}
	for _, topic := range topics {
		for _, record := range f.read(topic) {
			if written[idOf(record)] {
				equal(t, "duplicates are possible", reshape && d.txn == nil, true)
				continue
			}
			written[idOf(record)] = true
			id, _ := strconv.Atoi(idOf(record))
			key := topicKey{topic: topic, key: string(record.Key)}
			if id < latest[key] {
				t.Fatalf("record %d follows %d", id, latest[key])
			}
			latest[key] = id
		}
	}
	for _, record := range d.acknowledged {
		equal(t, "record "+record.ID+" is in Kafka", written[record.ID], true)
	}
	equal(t, "records in Kafka", len(written), len(d.acknowledged))
}
