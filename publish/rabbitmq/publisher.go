// Package rabbitmq is the publish.Destination for RabbitMQ, over AMQP 0-9-1. A record's topic is its routing key.
//
// Each message is persistent and mandatory, and is acknowledged only once RabbitMQ has confirmed it without returning it.
// RabbitMQ can reject one message and take the next, so each key has at most one in flight, and speed comes from many keys.
// A late or repeated message can therefore add a duplicate, but can never put first copies out of order.
//
// Most messages share one channel. When RabbitMQ closes that because of a message, it does not say which. All that were on it
// are then sent again, each alone on a channel, and a record is blamed only for a closure that it causes there.
//
// A record goes through queue.go (its key's turn), dispatch.go (which channel), sender.go (writing, and the wait for the
// confirm) and settle.go (what the answer leads to). link.go keeps a connection open.
package rabbitmq

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/timescale"
	"cdcrelay/publish"
)

// timing holds the timeouts and intervals. They are not constants, so that tests can shorten them.
type timing struct {
	// retry is the first pause after a failure. Later ones grow.
	retry time.Duration
	// confirm is how long a message may go unconfirmed before another connection is tried. It doubles for each try, so that a
	// large message gets through a slow link in the end.
	confirm time.Duration
	// chores is how often overdue confirms and idle topics are looked for, and an alarm is reported again.
	chores time.Duration
}

var defaultTiming = timing{retry: 50 * time.Millisecond, confirm: timescale.Of(30 * time.Second), chores: time.Second}

// publisher implements publish.Publisher, which documents its methods. Only the caller's goroutine touches its fields.
type publisher struct {
	destination Destination
	timing      timing
	log         *slog.Logger
	replies     chan publish.Reply
	cancel      context.CancelFunc
	connecting  sync.WaitGroup

	topics map[string]*topic
	// sendable topics may have a message to send. refusing queues start with a record that has a Fault.
	sendable fifo[*topic]
	refusing []*keyQueue
	// unavailable topics are reported as soon as they have nothing in flight.
	unavailable map[*topic]struct{}
	channels
	timers

	clusterID string
	// alarm is set while RabbitMQ blocks the connection.
	alarm *event.Obstacle
	// sizeLimit is the max_message_size that RabbitMQ last named, or 0.
	sizeLimit int
	outage    outageLog
	report    publish.Report
	failure   error
}

func newPublisher(d *dialer, timing timing) *publisher {
	p := &publisher{
		destination: d.Destination, timing: timing, log: d.log, replies: make(chan publish.Reply, 64),
		topics: map[string]*topic{}, unavailable: map[*topic]struct{}{},
	}
	p.startTimers()
	var ctx context.Context
	ctx, p.cancel = context.WithCancel(context.Background())
	p.connecting.Go(func() { keepConnected(ctx, d, timing, p.replies) })
	return p
}

func (p *publisher) Enqueue(record *event.Record) {
	t := p.topics[record.Topic]
	if t == nil {
		t = &topic{name: record.Topic, keyed: map[string]*keyQueue{}, all: map[*keyQueue]struct{}{}, window: 1}
		p.topics[t.name] = t
	}
	q := t.queueFor(record)
	if q.records.push(record); len(q.records) == 1 {
		p.giveTurn(q)
	}
}

// giveTurn lets a queue's oldest record be sent, or be refused if it has a Fault.
func (p *publisher) giveTurn(q *keyQueue) {
	switch {
	case len(q.records) == 0:
	case q.records[0].Fault != nil:
		p.refusing = append(p.refusing, q)
		p.wake()
	default:
		q.topic.ready.push(q)
		p.offer(q.topic)
	}
}

// offer has the next Send look at a topic.
func (p *publisher) offer(t *topic) {
	if !t.listed && t.canSend() {
		t.listed = true
		p.sendable.push(t)
	}
}

func (p *publisher) Replies() <-chan publish.Reply { return p.replies }

func (p *publisher) Handle(reply publish.Reply) (publish.Report, error) {
	now := time.Now()
	switch reply := reply.(type) {
	case results:
		for _, f := range reply {
			p.settle(f, now)
		}
	case connected:
		p.useLink(reply.link)
	case disconnected:
		p.loseLink(reply.reason, now)
	case dialFailed:
		p.noteDialFailure(reply.err)
	case alarmChanged:
		p.noteAlarm(reply, now)
	}
	p.runTimers(now)
	for _, q := range p.refusing {
		p.refuse(q, q.records[0].Fault)
	}
	p.refusing = nil
	p.reportUnavailable(now)
	report := p.report
	p.report = publish.Report{}
	return report, p.failure
}

func (p *publisher) Withdraw(name string) (records []*event.Record) {
	t := p.topics[name]
	if t == nil {
		return nil
	}
	if t.inFlight > 0 {
		panic("publish: Withdraw of a topic with a message in flight")
	}
	for q := range t.all {
		records = q.take(len(q.records), records)
	}
	t.ready = nil
	delete(p.topics, name)
	return records
}

func (p *publisher) InFlight() bool { return len(p.flights) > 0 }

func (p *publisher) ClusterID() string { return p.clusterID }

func (p *publisher) Close() {
	p.cancel()
	p.timer.Stop()
	p.connecting.Wait()
}

// wake asks for a call of Handle. If the channel is full, such a call is coming anyway.
func (p *publisher) wake() {
	select {
	case p.replies <- nil:
	default:
	}
}
