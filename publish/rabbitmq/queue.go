package rabbitmq

import (
	"time"

	"cdcrelay/event"
)

// topic is a routing key, with the records that wait for it.
type topic struct {
	name string
	// keyed has the queues of the records with a key. A record without one has a queue of its own, which is only in all.
	keyed map[string]*keyQueue
	all   map[*keyQueue]struct{}
	// ready queues may send their oldest record. listed is set while the topic is in the publisher's sendable.
	ready  fifo[*keyQueue]
	listed bool
	usedAt time.Time

	// window is how many messages may be in flight. It falls to one at a failure, and grows by one with each confirm. So a full
	// queue is tried with one message at a time, and the other queues of the routing key get few copies.
	window, inFlight int
	// proven is set once a message has been confirmed. Until then each goes on a channel of its own, because a missing
	// exchange or permission closes the channel, and leaves the fate of all its messages unknown.
	proven bool
	// round counts the setbacks. An answer to a message from an earlier round says nothing new about the topic.
	round int
	pause
	// fault is set, with faultSince, while the topic is missing or forbidden.
	fault      *event.Fault
	faultSince time.Time
}

// keyQueue holds the records of one topic and key. Only the oldest is ever in flight, because RabbitMQ can reject one message
// and take the next. A queue with records is in flight, resting, refused at the next reply, or in its topic's ready.
type keyQueue struct {
	topic   *topic
	records fifo[*event.Record]
	oldest
}

// oldest is what is known of a queue's oldest record. It starts as zero for each.
type oldest struct {
	pause
	// suspect is set if the record was on a channel that RabbitMQ closed. It then goes on a channel of its own.
	suspect bool
	// timeouts counts the connections that were given up while it waited for its confirm.
	timeouts int
	// faultSince is when it was first returned. An exchange that routes by headers can return one key and take the others.
	faultSince time.Time
}

// pause is a wait after a failure, which doubles with each failure in a row.
type pause struct {
	failures int
	// until is zero if there is no wait.
	until time.Time
}

func (p *pause) begin(now time.Time, first, longest time.Duration) {
	p.until = now.Add(min(first<<min(p.failures, 16), longest))
	p.failures++
}

func (t *topic) canSend() bool {
	return len(t.ready) > 0 && t.inFlight < t.window && t.until.IsZero()
}

// queueFor returns the queue that a record belongs in, which may be new and empty.
func (t *topic) queueFor(record *event.Record) *keyQueue {
	if q := t.keyed[string(record.Key)]; q != nil && record.Key != nil {
		return q
	}
	q := &keyQueue{topic: t}
	if t.all[q] = struct{}{}; record.Key != nil {
		t.keyed[string(record.Key)] = q
	}
	return q
}

// take removes the oldest records of a queue, and forgets the queue if none is left.
func (q *keyQueue) take(count int, into []*event.Record) []*event.Record {
	for range count {
		into = append(into, q.records.pop())
	}
	if q.oldest = (oldest{}); len(q.records) == 0 {
		delete(q.topic.all, q)
		if key := into[len(into)-1].Key; key != nil {
			delete(q.topic.keyed, string(key))
		}
	}
	return into
}

type fifo[T any] []T

func (f *fifo[T]) push(item T) { *f = append(*f, item) }

// pop clears the item's place, so that the array does not keep it in memory.
func (f *fifo[T]) pop() (item T) {
	item, (*f)[0] = (*f)[0], item
	*f = (*f)[1:]
	return item
}
