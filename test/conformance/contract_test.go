//go:build servers

package conformance

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

func TestRecordsArriveOnceAndInOrder(t *testing.T) {
	forEachBroker(t, func(t *testing.T, b broker, topic string) {
		d := drive(t, b.destination(), publish.Access{})
		d.addMany(topic, 3000, 100)
		for range 50 {
			d.add(topic, "", 0)
			d.add(topic, "\xff\x00 not text", 1)
			d.addRecord(&event.Record{Topic: topic})
		}
		d.drain()
		equal(t, "refusals", len(d.refused), 0)
		equal(t, "in flight", d.InFlight(), false)
		equal(t, "duplicates", d.wantStored(b.read(topic)), 0)
	})
}

func TestNothingIsAcknowledgedWithoutTheBrokersAnswer(t *testing.T) {
	forEachBroker(t, func(t *testing.T, b broker, topic string) {
		d := drive(t, b.destination(), publish.Access{})
		d.addMany(topic, 20, 5)
		d.drain()
		b.link().LoseResponses()
		d.addMany(topic, 20, 5)
		d.until("records in flight", d.InFlight)
		end := time.Now().Add(time.Second)
		d.until("a second to pass", func() bool { return time.Now().After(end) })
		equal(t, "acknowledged", len(d.acknowledged), 20)

		b.link().Heal()
		b.link().Reset()
		d.drain()
		equal(t, "refusals", len(d.refused), 0)
		d.wantStored(b.read(topic))
	})
}

func TestOrderSurvivesBrokenLinksAndBadRecords(t *testing.T) {
	forEachBroker(t, func(t *testing.T, b broker, topic string) {
		d, random := drive(t, b.destination(), publish.Access{}), rand.New(rand.NewPCG(1, 0))
		for round := range 8 {
			for range 300 {
				record := &event.Record{Topic: topic, Key: []byte(strconv.Itoa(random.IntN(40)))}
				switch random.IntN(200) {
				case 0:
					record.Value = make([]byte, 2*sizeLimit)
				case 1:
					record.Fault = &event.Fault{Cause: event.BadHeaders}
				}
				d.addRecord(record)
			}
			enough := len(d.acknowledged) + 100
			d.until("progress", func() bool { return len(d.acknowledged) > enough || len(d.open) == 0 })
			if d.Send(); round%2 == 0 {
				b.link().Reset()
			}
		}
		d.drain()
		equal(t, "any refusal", len(d.refused) > 0, true)
		for _, refusal := range d.refused {
			if refusal.Record.Value == nil && refusal.Record.Fault == nil {
				t.Errorf("the good record %s was refused: %v", refusal.Record.ID, refusal.Fault)
			}
		}
		d.wantStored(b.read(topic))
	})
}

func TestTooLargeRecordTakesOnlyItsKeyWithIt(t *testing.T) {
	forEachBroker(t, func(t *testing.T, b broker, topic string) {
		d := drive(t, b.destination(), publish.Access{})
		d.addMany(topic, 500, 50)
		d.add(topic, "a", 1)
		large, behind := d.add(topic, "a", 2*sizeLimit), d.add(topic, "a", 1)
		d.addMany(topic, 500, 50)
		d.drain()
		equal(t, "refusals", len(d.refused), 1)
		equal(t, "refused", d.refused[0].Record, large)
		equal(t, "cause", d.refused[0].Fault.Cause, event.TooLarge)
		equal(t, "behind", idsOf(d.refused[0].Behind), behind.ID)
		d.wantStored(b.read(topic))
	})
}

func TestKnownFaultWaitsForItsTurn(t *testing.T) {
	forEachBroker(t, func(t *testing.T, b broker, topic string) {
		b.link().Refuse()
		d, fault := drive(t, b.destination(), publish.Access{}), &event.Fault{Cause: event.BadHeaders}
		d.add(topic, "a", 1)
		d.addRecord(&event.Record{Topic: topic, Key: []byte("a"), Fault: fault})
		d.add(topic, "a", 1)
		d.until("a blockage", func() bool { return len(d.blockages) > 0 })
		equal(t, "refusals ahead of their turn", len(d.refused), 0)
		b.link().Heal()
		d.drain()
		equal(t, "fault", d.refused[0].Fault, fault)
		equal(t, "behind", idsOf(d.refused[0].Behind), "2")

		// With nothing in flight, the publisher itself has to wake the caller.
		d.addRecord(&event.Record{Topic: topic, Fault: fault})
		d.drain()
		equal(t, "acknowledged", idsOf(d.acknowledged), "0")
		d.wantStored(b.read(topic))
	})
}

func TestMissingTopicHoldsUpNoOtherAndCanBeWithdrawn(t *testing.T) {
	forEachBroker(t, func(t *testing.T, b broker, topic string) {
		d, missing := drive(t, b.destination(), publish.Access{}), newName()
		d.addMany(missing, 30, 3)
		d.addMany(topic, 300, 30)
		d.until("the other topic's records", func() bool { return len(d.acknowledged) == 300 })
		report := d.untilUnavailable(event.TopicMissing)
		equal(t, "topic", report.Topic, missing)
		equal(t, "records", report.Records, 30)
		withdrawn := d.Withdraw(missing)
		d.close(withdrawn...)
		equal(t, "keys that are still queued", len(d.open), 0)

		for _, record := range withdrawn {
			d.enqueue(record)
		}
		d.untilUnavailable(event.TopicMissing)
		b.create(missing)
		d.drain()
		equal(t, "refusals", len(d.refused), 0)
		equal(t, "duplicates", d.wantStored(append(b.read(topic), b.read(missing)...)), 0)
	})
}

func TestAnotherClusterGetsNothing(t *testing.T) {
	forEachBroker(t, func(t *testing.T, b broker, topic string) {
		stranger := drive(t, b.destination(), publish.Access{ClusterID: "another"})
		stranger.add(topic, "a", 1)
		stranger.until("an error", func() bool { return stranger.err != nil })
		equal(t, "kind of problem", problem.KindOf(stranger.err), problem.Setup)

		cluster, err := b.destination().Dial(t.Context(), publish.Access{})
		must(t, err)
		defer cluster.Close()
		d := drive(t, b.destination(), publish.Access{ClusterID: cluster.ID()})
		d.add(topic, "b", 1)
		d.drain()
		equal(t, "cluster id", d.ClusterID(), cluster.ID())
		equal(t, "duplicates", d.wantStored(b.read(topic)), 0)
	})
}

func TestCloseDoesNotWaitForTheBroker(t *testing.T) {
	forEachBroker(t, func(t *testing.T, b broker, topic string) {
		d := drive(t, b.destination(), publish.Access{})
		d.addMany(topic, 200, 200)
		d.drain()
		b.link().Hold()
		defer b.link().Heal()
		for i := range 200 { // More than the sockets hold.
			d.add(topic, strconv.Itoa(i), sizeLimit/2)
		}
		d.until("records in flight", d.InFlight)
		began := time.Now()
		if d.Close(); time.Since(began) > 10*time.Second {
			t.Errorf("Close took %s, so it waited for a timeout", time.Since(began))
		}
	})
}
