//go:build servers

package conformance

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"cdcrelay/event"
	"cdcrelay/publish"
	"cdcrelay/publish/rabbitmq"
	"cdcrelay/test/stack"
)

// These tests hold the contract against the failures that only RabbitMQ has.

const orders = "orders"

func driveRabbit(t *testing.T) (*rabbitBroker, *driver) {
	b := newRabbit(t)
	return b, drive(t, b.destination(), publish.Access{})
}

func TestRabbitMQFullQueueKeepsOrderAndRefusesNothing(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			b, d := driveRabbit(t)
			must(t, b.AddQueueWith(orders, amqp.Table{"x-queue-type": kind, "x-overflow": "reject-publish", "x-max-length": 50}))
			d.addMany(orders, 400, 100)
			var copies []stored
			for len(d.open) > 0 {
				nacks := d.blockages[event.QueueFull]
				d.until("a full queue", func() bool { return (d.blockages[event.QueueFull] > nacks || len(d.open) == 0) && !d.InFlight() })
				copies = append(copies, b.read(orders)...)
			}
			equal(t, "the queue was full", d.blockages[event.QueueFull] > 0, true)
			equal(t, "refusals", len(d.refused), 0)
			equal(t, "duplicates", d.wantStored(copies), 0)
		})
	}
}

// An alarm blocks the whole node, so this test does not run in parallel.
func TestRabbitMQAlarmIsAnOutage(t *testing.T) {
	b, d := driveRabbit(t)
	b.create(orders)
	d.addMany(orders, 100, 100)
	d.drain()
	must(t, b.node.SetAlarm(true))
	t.Cleanup(func() { must(t, b.node.SetAlarm(false)) })
	d.until("the alarm", func() bool {
		d.addMany(orders, 10, 10)
		d.Send()
		return d.blockages[event.Alarm] > 0
	})
	d.untilBlocked(event.Alarm)
	equal(t, "records wait", len(d.open) > 0, true)
	must(t, b.node.SetAlarm(false))
	d.drain()
	equal(t, "refusals", len(d.refused), 0)
	equal(t, "duplicates", d.wantStored(b.read(orders)), 0)
}

func TestRabbitMQBindingThatComesAndGoesLosesNothing(t *testing.T) {
	t.Parallel()
	b, d := driveRabbit(t)
	b.create(orders)
	for range 3 {
		d.addMany(orders, 1000, 100)
		enough := len(d.acknowledged) + 300
		d.until("progress", func() bool { return len(d.acknowledged) > enough })
		d.Send()
		must(t, b.Unbind(orders, orders))
		d.add(orders, "last", 1)
		contains(t, d.untilUnavailable(event.TopicMissing).Fault.Detail, "routes orders to no queue")
		must(t, b.Bind(orders, orders))
	}
	d.drain()
	equal(t, "duplicates", d.wantStored(b.read(orders)), 0)
}

func TestRabbitMQMissingExchangeOrPermissionIsAnUnavailableTopic(t *testing.T) {
	t.Parallel()
	b := newRabbit(t)
	b.create(orders)
	user := newName()
	allow := func(pattern string) {
		must(t, b.node.Eval(fmt.Sprintf(`ok = rabbit_auth_backend_internal:set_permissions(<<%q>>, <<%q>>, <<"^$">>, <<%q>>, <<"^$">>, <<"test">>)`, user, b.Name, pattern)))
	}
	must(t, b.node.Eval(fmt.Sprintf(`ok = rabbit_auth_backend_internal:add_user(<<%q>>, <<"guest">>, <<"test">>)`, user)))
	allow("^$")
	d := drive(t, rabbitmq.Destination{URL: strings.Replace(b.URL(b.proxy.Addr()), "guest", user, 1), Exchange: stack.Exchange}, publish.Access{})
	d.addMany(orders, 200, 20)
	contains(t, d.untilUnavailable(event.TopicDenied).Fault.Detail, "if nothing else has that user", "rabbitmqctl set_permissions", user)
	allow("^events$")
	d.drain()

	must(t, b.OnChannel(func(ch *amqp.Channel) error { return ch.ExchangeDelete(stack.Exchange, false, false) }))
	d.addMany(orders, 200, 20)
	contains(t, d.untilUnavailable(event.TopicMissing).Fault.Detail, `"events" does not exist`)
	must(t, b.OnChannel(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(stack.Exchange, amqp.ExchangeTopic, true, false, false, false, nil)
	}))
	must(t, b.Bind(orders, orders))
	d.drain()
	equal(t, "refusals", len(d.refused), 0)
	equal(t, "duplicates", d.wantStored(b.read(orders)), 0)
}

func TestRabbitMQRefusesWhatAMQPCannotCarryAndKeepsItsConnection(t *testing.T) {
	t.Parallel()
	b, d := driveRabbit(t)
	b.create(orders)
	long := strings.Repeat("x", 256)
	header := func(name, value string) []event.Header {
		return []event.Header{{Key: []byte(name), Value: []byte(value)}}
	}
	causes := map[*event.Record]event.Cause{
		{Topic: long}: event.IllegalTopic,
		{Topic: orders, Headers: header(long, "")}:                       event.BadHeaders,
		{Topic: orders, Headers: header("a", strings.Repeat(long, 600))}: event.BadHeaders,
		{Topic: orders, Key: []byte(strings.Repeat(long, 600))}:          event.BadHeaders,
		{Topic: orders, Headers: header("ce_type", long)}:                event.Invalid,
	}
	for record := range causes {
		d.addRecord(record)
		d.addMany(orders, 50, 10)
	}
	d.drain()
	equal(t, "refusals", len(d.refused), len(causes))
	for _, refusal := range d.refused {
		equal(t, "cause", refusal.Fault.Cause, causes[refusal.Record])
	}

	// Each size around the frame's limit is either sent or refused. A miscount would end the connection at every try.
	d.refused = nil
	const frameMax = 131072
	for size := frameMax - 120; size < frameMax; size++ {
		d.addRecord(&event.Record{Event: event.Event{CommitTime: time.Now()}, Topic: orders, Headers: header("a", strings.Repeat("x", size))})
	}
	d.drain()
	equal(t, "some fit and some do not", len(d.refused) > 0 && len(d.refused) < 120, true)
	equal(t, "blockages", len(d.blockages), 0)
	equal(t, "duplicates", d.wantStored(b.read(orders)), 0)
}

func TestRabbitMQTellsTheReturnsOfRecordsWithOneIDApart(t *testing.T) {
	t.Parallel()
	b, d := driveRabbit(t)
	const other = "other"
	for _, topic := range []string{orders, other} {
		b.create(topic)
		d.addMany(topic, 50, 50)
	}
	d.drain()
	must(t, b.Unbind(other, other))
	for i := range 50 {
		for _, topic := range []string{orders, other} {
			d.enqueue(&event.Record{ID: "same", Topic: topic, Key: []byte(strconv.Itoa(i))})
		}
	}
	d.until("the routable records", func() bool { return len(d.acknowledged) >= 150 })
	equal(t, "records that wait", d.untilUnavailable(event.TopicMissing).Records, 50)
	equal(t, "messages", len(b.read(orders)), 100)
}

// A stream keeps its messages as AMQP 1.0. RabbitMQ ends the connection when it cannot convert one, and would at every try.
func TestRabbitMQNeverTakesARowsTextForAMQP10(t *testing.T) {
	t.Parallel()
	b, d := driveRabbit(t)
	must(t, b.AddQueueWith(orders, amqp.Table{"x-queue-type": "stream"}))
	add := func(name, value string) *event.Record {
		return d.addRecord(&event.Record{Topic: orders, Value: []byte("text"), Headers: []event.Header{{Key: []byte(name), Value: []byte(value)}}})
	}
	sections := []string{"properties", "app-properties", "message-annotations", "footer"}
	for _, section := range sections {
		add("x-amqp-1.0-"+section, "3")
	}
	typed := add("ce_type", "amqp-1.0")
	d.until("every record, or a lost connection", func() bool { return len(d.open) == 0 || d.blockages[event.HangUps] > 0 })
	equal(t, "lost connections", d.blockages[event.HangUps], 0)
	equal(t, "acknowledged", len(d.acknowledged), len(sections))
	equal(t, "refused", d.refused[0].Record, typed)
	equal(t, "cause", d.refused[0].Fault.Cause, event.Invalid)
}
