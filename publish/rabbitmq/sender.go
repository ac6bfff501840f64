package rabbitmq

import (
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"cdcrelay/event"
)

// overtakeInterval is how often a channel looks for confirms that have overtaken its oldest message. So a queue that does not
// answer holds up only its own messages.
const overtakeInterval = 5 * time.Millisecond

// outcome is what has become of one try to publish a record.
type outcome int

const (
	// confirmed messages are in every queue that they were routed to, and there was at least one.
	confirmed outcome = iota + 1
	// nacked messages were rejected by a queue. Other queues may have taken them.
	nacked
	// returned messages were routed to no queue.
	returned
	// interrupted messages were on a channel that RabbitMQ closed. They may or may not be in their queues.
	interrupted
	// flawed messages were not sent, because AMQP cannot carry them.
	flawed
)

// flight is one try to publish the oldest record of a key.
type flight struct {
	record *event.Record

	// These belong to the publisher's goroutine. sender is nil while the flight waits for a channel.
	queue  *keyQueue
	round  int
	sender *sender
	sentAt time.Time

	// These belong to the link's goroutines until the flight comes back in a reply. confirm is nil if it was not written.
	confirm *amqp.DeferredConfirmation
	outcome outcome
	closure *amqp.Error
	flaw    *event.Fault
}

// sender publishes on one channel, and opens another when RabbitMQ has closed that.
type sender struct {
	*link
	// capacity is the most flights that the publisher gives it at a time, so a send to batches never blocks.
	capacity int
	batches  chan []*flight
}

func (l *link) startSender(capacity int) *sender {
	s := &sender{link: l, capacity: capacity, batches: make(chan []*flight, capacity)}
	l.workers.Go(s.run)
	return s
}

// run writes each batch, and leaves the wait for its confirms to the channel's own goroutine. Whatever goes wrong but the
// closing of a channel ends the connection, and the publisher then takes back all its flights at once.
func (s *sender) run() {
	var current *channel
	defer func() { current.retire() }()
	for encoder := newEncoder(); ; {
		var batch []*flight
		select {
		case batch = <-s.batches:
		case <-s.ctx.Done():
			return
		}
		var err error
		if current == nil || current.IsClosed() {
			current.retire()
			current, err = s.openChannel()
		}
		if err == nil {
			err = s.socket.gather(func() { s.write(current, encoder, batch) })
			current.written <- batch
		}
		if err != nil {
			s.cut()
			return
		}
	}
}

func (s *sender) write(to *channel, encoder *encoder, batch []*flight) {
	const mandatory, immediate = true, false
	for _, f := range batch {
		message := encoder.encode(f.record)
		if f.flaw = flawOf(f.record.Topic, message, s.Config.FrameSize); f.flaw != nil {
			continue
		}
		// NotifyPublish is not used, because it reports some nacks as acks when confirms come out of order.
		var err error
		if f.confirm, err = to.PublishWithDeferredConfirm(s.exchange, f.record.Topic, mandatory, immediate, message); err != nil && !to.IsClosed() {
			s.cut()
		}
	}
}

// channel is an AMQP channel in confirm mode. Its goroutine, collect, owns all but written.
type channel struct {
	*amqp.Channel
	link    *link
	written chan []*flight
	// returns has room for every message in flight, because the library drops a return that has to wait.
	returns chan amqp.Return
	closes  chan *amqp.Error

	// returnedIDs are those of returned messages whose confirms are still to be read. A return has no delivery tag, so the
	// publisher never has two messages with one id on a channel.
	returnedIDs map[string]bool
	closure     *amqp.Error
}

func (s *sender) openChannel() (*channel, error) {
	opened, err := s.Channel()
	if err != nil {
		return nil, err
	}
	c := &channel{
		Channel: opened, link: s.link, written: make(chan []*flight, s.capacity), returnedIDs: map[string]bool{},
		returns: opened.NotifyReturn(make(chan amqp.Return, s.capacity)), closes: opened.NotifyClose(make(chan *amqp.Error, 1)),
	}
	if err := opened.Confirm(false); err != nil {
		return nil, err
	}
	s.workers.Go(c.collect)
	return c, nil
}

// retire lets collect end once it has reported what was written.
func (c *channel) retire() {
	if c != nil {
		close(c.written)
	}
}

// collect reports the flights as their confirms come. When a channel closes, the library ends all the waits for them.
func (c *channel) collect() {
	var pending []*flight
	overtake := time.NewTimer(overtakeInterval)
	defer overtake.Stop()
	for written := c.written; written != nil || len(pending) > 0; {
		var oldest <-chan struct{}
		var overtaken <-chan time.Time
		if len(pending) > 0 {
			oldest, overtaken = pending[0].confirm.Done(), overtake.C
		}
		var done results
		settle := func(f *flight) bool {
			ready := f.confirm == nil || isDone(f.confirm)
			if ready && c.judge(f) {
				done = append(done, f)
			}
			return ready
		}
		select {
		case batch, open := <-written:
			if !open {
				written = nil
			}
			pending = append(pending, slices.DeleteFunc(batch, settle)...)
		case <-oldest:
			for len(pending) > 0 && settle(pending[0]) {
				pending[0], pending = nil, pending[1:]
			}
		case <-overtaken:
			pending = slices.DeleteFunc(pending, settle)
			overtake.Reset(overtakeInterval)
		}
		if len(done) > 0 {
			c.link.reply(done)
		}
	}
}

func isDone(confirm *amqp.DeferredConfirmation) bool {
	select {
	case <-confirm.Done():
		return true
	default:
		return false
	}
}

// judge sets the outcome of a flight whose wait is over. It returns false if the connection has ended without one.
func (c *channel) judge(f *flight) bool {
	// RabbitMQ returns a message and then confirms it, so the return is in its channel by now.
	for len(c.returns) > 0 {
		c.returnedIDs[(<-c.returns).MessageId] = true
	}
	wasReturned := c.returnedIDs[f.record.ID]
	delete(c.returnedIDs, f.record.ID)
	switch {
	case f.flaw != nil:
		f.outcome = flawed
	case wasReturned:
		f.outcome = returned
	case f.confirm != nil && f.confirm.Acked():
		f.outcome = confirmed
	case f.confirm != nil && !c.IsClosed():
		f.outcome = nacked
	default:
		if c.closure == nil {
			c.closure = <-c.closes
		}
		// The library's Recover marks the errors that close only a channel.
		if c.closure == nil || !c.closure.Server || !c.closure.Recover {
			c.link.cut()
			return false
		}
		f.outcome, f.closure = interrupted, c.closure
	}
	return true
}
