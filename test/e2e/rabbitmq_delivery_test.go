//go:build servers

package e2e

import (
	"maps"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// waitForCause waits until status says that delivery waits for this, and for that reason.
func waitForCause(r *Rig, waitingFor string, cause event.WaitCause) (wait *inspect.Wait) {
	r.T.Helper()
	Eventually(r.T, "status gives the cause "+string(cause), func() bool {
		wait = r.Status().WaitingFor
		return wait != nil && wait.For == waitingFor && wait.Cause == cause
	})
	return wait
}

func TestRabbitMQMessageIsAsTheManualSays(t *testing.T) {
	t.Parallel()
	r, queues := NewWithRabbitMQ(t)
	queues.Add("other")
	r.Env["CDCRELAY_CE_SOURCE"] = "/shop"
	r.MustRun("init")
	relay := r.StartRelay()
	before := time.Now().Truncate(time.Second)
	id := Value[string](r, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload, headers) VALUES ('order', 'é-1', 'Paid', '{"a": 1}',
		jsonb_build_object('CC', jsonb_build_array($1::text), 'BCC', $1::text, 'key', 'forged', 'ce_subject', 's', 'tenant', 't')) RETURNING id::text`, r.Topic("other"))
	r.WaitPublished(1)
	relay.Stop()
	queues.Complete()

	got := queues.Messages("order")[0]
	committed, err := time.Parse(time.RFC3339Nano, got.Headers["cloudEvents_time"])
	if err != nil || committed.Before(before) || !got.Timestamp.Equal(committed.Truncate(time.Second)) {
		t.Errorf("the timestamp is %s and cloudEvents_time is %s (%v)", got.Timestamp, committed, err)
	}
	if !regexp.MustCompile(`^[0-9A-F]+/[0-9A-F]+$`).MatchString(got.Headers["lsn"]) || got.Headers["cloudEvents_sequence"] == "" {
		t.Errorf("the headers lack the position: %q", got.Headers)
	}
	want := stack.Message{
		ID: id, Exchange: stack.Exchange, RoutingKey: r.Topic("order"), Type: "Paid", ContentType: "application/json", Persistent: true,
		Timestamp: got.Timestamp, Body: []byte(`{"a": 1}`), Headers: map[string]string{
			"id": id, "key": "é-1", "tenant": "t", "cloudEvents_specversion": "1.0", "cloudEvents_id": id, "cloudEvents_source": "/shop",
			"cloudEvents_type": "Paid", "cloudEvents_subject": "s",
		},
	}
	for _, checked := range []string{"lsn", "cloudEvents_time", "cloudEvents_sequence"} {
		want.Headers[checked] = got.Headers[checked]
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	if copies := queues.Messages("other"); len(copies) > 0 {
		t.Errorf("a header has routed the event to another queue: %+v", copies)
	}

	contract := r.MustRun("asyncapi").Stdout
	for name := range maps.Keys(got.Headers) {
		if !strings.Contains(contract, " "+name+":\n") {
			t.Errorf("asyncapi does not describe the header %s:\n%s", name, contract)
		}
	}
	if unsent := regexp.MustCompile(`(?i)kafka|\bce_|CC:|content-type:|guest`).FindString(contract); unsent != "" {
		t.Errorf("asyncapi mentions %s:\n%s", unsent, contract)
	}
}

func TestRabbitMQEventsSurviveAnOutageAndALostSlotAndAreReplayed(t *testing.T) {
	t.Parallel()
	r, queues := NewWithRabbitMQ(t)
	r.PublishHistory()
	queues.Complete()

	// A message that RabbitMQ has, but has not confirmed, is not published.
	relay := r.StartRelay()
	r.InsertMany(Load{Rows: 2}) // The second opens the channel that later events share.
	r.WaitPublished(5)
	queues.Link.LoseResponses()
	r.Insert("order", "unconfirmed", `1`)
	afterInsert := r.CurrentLSN()
	queues.Complete()
	Throughout(t, time.Second, "the slot stays before the event", func() bool { return r.ConfirmedLSN() < afterInsert && r.Published() == 5 })
	relay.Kill()
	queues.Link.Heal()
	queues.Link.Refuse()
	r.AllowDuplicates("a confirm was lost")

	r.InsertMany(Load{Rows: 200, Keys: 10})
	mustSpool(r, 201)
	r.InsertMany(Load{Rows: 100, Keys: 10})
	r.DropSlot()
	queues.Link.Heal()
	r.MustRun("recover")
	relay = r.StartRelay()
	r.InsertMany(Load{Rows: 50, Keys: 10})
	const events = 356
	r.WaitPublished(events)
	if duplicates := queues.Complete(); duplicates != 1 {
		t.Errorf("%d events came twice, want only the one whose confirm was lost", duplicates)
	}
	r.MustRun("verify")

	r.Replay("--from", "earliest")
	relay.Stop()
	var replayed int
	for _, m := range queues.Messages("order") {
		if m.Headers["replay"] != "" {
			replayed++
		}
	}
	if replayed != events {
		t.Errorf("%d messages are marked as replayed, want %d", replayed, events)
	}
}

func TestRabbitMQParksOnlyWhatItCannotTake(t *testing.T) {
	t.Parallel()
	r, queues := NewWithRabbitMQ(t)
	r.MustRun("init")
	r.StartRelay()
	large := r.Insert("order", "a", Incompressible(RabbitMQSizeLimit))
	r.Insert("order", "a", `"held"`)
	longType := Value[string](r, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', 'b', repeat('t', 256), '1') RETURNING id::text`)
	r.WaitParked(3)
	r.InsertMany(Load{Rows: 50, Keys: 5})
	r.WaitPublished(50)
	r.WantParkedGroups("too_large order 1+1", "invalid_record order 1+0")
	r.AskDLQ(1, "failed too_large, held 1", "retry", large)
	r.AskDLQ(0, "discarded 1, published 1", "discard", "--yes", large)

	// An event without a queue waits for one.
	r.Insert("invoice", "a", `1`)
	if wait := waitForCause(r, "topic", "topic_missing"); !strings.Contains(wait.Fix, "to no queue") {
		t.Errorf("status says %+v", wait)
	}
	queues.Add("invoice")
	queues.Delivered(r.OutboxWithout(large, longType))
	r.WaitParked(1)
}

func TestRabbitMQFullQueueIsAnOutage(t *testing.T) {
	t.Parallel()
	r, queues := NewWithRabbitMQ(t)
	Must(t, queues.SetMaxLength(r.Topic("order"), 10))
	r.MustRun("init")
	r.StartRelay()
	r.InsertMany(Load{Rows: 300, Keys: 3})
	waitForCause(r, "rabbitmq", event.QueueFull)
	Must(t, queues.SetMaxLength(r.Topic("order"), 1000))
	r.WaitPublished(300)
	queues.Complete()
	if parked := r.Parked(); parked > 0 {
		t.Errorf("%d events are parked", parked)
	}
}

func TestRelayMovesFromKafkaToRabbitMQ(t *testing.T) {
	t.Parallel()
	_, other := NewWithRabbitMQ(t)
	r := NewWithHistory(t, Options{})
	inKafka := r.Outbox()
	queues := r.UseRabbitMQ(other.Cluster)
	r.Insert("order", "a", `1`)
	r.Start("run").MustFail(Patience, RecoverHint)
	r.MustRun("recover")
	r.StartRelay()
	queues.Delivered(r.Outbox()[len(inKafka):])
	r.Delivered(inKafka)
}
