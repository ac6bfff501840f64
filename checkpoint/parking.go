package checkpoint

import (
	"hash/maphash"
	"slices"
	"unique"

	"cdcrelay/event"
)

var heldFault = &event.Fault{Cause: event.Held, Detail: "an earlier event with this topic and key is parked"}

// parkedEvent is what memory keeps of a parked event. The copy of its row is in Postgres.
type parkedEvent struct {
	position event.Position
	queue    *keyQueue
	// size is that of its row, and footprint the memory that it takes once it has been fetched and routed.
	size, footprint uint32
	// subject is set while the event is refused for want of that subject.
	subject subjectID
	// A refused event waits for an operator. The others are retried as soon as nothing is ahead of them.
	refused bool
	// discard is set if an operator gave the event up during a retry. That takes effect if the retry fails.
	discard bool
	// sent is set once a retry has fetched the event and given it to the publisher.
	sent bool
}

func (e *parkedEvent) cost() int {
	return int(e.footprint) + recordOverhead
}

// queueID is a hash of a topic and key, so that long keys take no memory. Two keys that collide merely wait for each other.
type queueID uint64

// keyQueue is the parked events of one topic and key, oldest first.
//
// It keeps the order of a key. Events leave it for the publisher only from the front, and as long as it has an event that
// the publisher does not, every new event of the key is held at its back.
type keyQueue struct {
	id     queueID
	topic  unique.Handle[string]
	events []*parkedEvent
	// sent counts the events at the front that the publisher has. An int32 saves memory, since each parked event can have a queue.
	sent int32
	// scheduled is set while the queue is in ready or probes, or in its unavailable topic's waiting list.
	scheduled bool
}

// unavailableTopic is a topic whose events are parked without being tried. It has been missing or forbidden for too long, or
// it waits for a place among the topics in use.
type unavailableTopic struct {
	fault   *event.Fault
	waiting []*keyQueue
}

// indexedCost is about the memory that parking takes for an event with a key of its own.
const indexedCost = 128

// parking indexes the parked events.
type parking struct {
	seed         maphash.Seed
	queues       map[queueID]*keyQueue
	count, bytes int
	unavailable  map[string]*unavailableTopic
	// awaitedSubjects are those for want of which events have been parked.
	awaitedSubjects map[string]bool

	// ready queues may have an event to retry. Each of the probes may send one event to an unavailable topic.
	ready, probes []*keyQueue
	// retrying events are being fetched or sent, and count against retryBudget. fetching counts the former.
	retrying    map[event.Position]*parkedEvent
	fetching    int
	retryBudget Budget
}

func newParking(retryBudget int) parking {
	return parking{
		seed:        maphash.MakeSeed(),
		queues:      map[queueID]*keyQueue{},
		unavailable: map[string]*unavailableTopic{},
		retrying:    map[event.Position]*parkedEvent{},
		retryBudget: NewBudget(retryBudget),

		awaitedSubjects: map[string]bool{},
	}
}

// queueOf names the record's queue. An event without a key gets a queue of its own, so that it holds no other.
func (p *parking) queueOf(record *event.Record) queueID {
	if record.Key == nil {
		return queueID(maphash.Comparable(p.seed, record.Position))
	}
	parts := [3]uint64{maphash.String(p.seed, record.Topic), maphash.Bytes(p.seed, record.Key)}
	// A key queue relies on the publisher to keep its order, and the publisher does that only within a partition.
	if record.Partition != nil {
		parts[2] = 1 + uint64(*record.Partition)
	}
	return queueID(maphash.Comparable(p.seed, parts))
}

// holdFor says why a new record must be parked without being tried, or returns nil.
func (p *parking) holdFor(record *event.Record) *event.Fault {
	if p.count == 0 {
		// With nothing parked, this record is tried. Its topic must not stay marked as unavailable, or later events of its
		// key would be parked ahead of it.
		clear(p.unavailable)
		return nil
	}
	if unavailable := p.unavailable[record.Topic]; unavailable != nil {
		return unavailable.fault
	}
	// Once the publisher has all the parked events of a key, a new one can safely follow them there.
	if ahead := p.queues[p.queueOf(record)]; ahead != nil && int(ahead.sent) < len(ahead.events) {
		return heldFault
	}
	return nil
}

func needsOperator(cause event.Cause) bool {
	return cause != event.Held && !cause.OfTopic()
}

func (p *parking) add(record *event.Record, cause event.Cause) {
	id := p.queueOf(record)
	into := p.queues[id]
	if into == nil {
		into = &keyQueue{id: id, topic: unique.Make(record.Topic)}
		p.queues[id] = into
	}
	added := &parkedEvent{position: record.Position, queue: into, refused: needsOperator(cause)}
	added.size, added.footprint = uint32(record.Size()), uint32(record.Footprint())
	p.awaitSubject(added, record, cause)
	into.events = append(into.events, added)
	p.count++
	p.bytes += int(added.size)
	p.schedule(into)
}

func (p *parking) remove(gone *parkedEvent) {
	from := gone.queue
	if at := slices.Index(from.events, gone); at == 0 {
		from.events[0] = nil
		from.events = from.events[1:]
	} else {
		from.events = slices.Delete(from.events, at, at+1)
	}
	p.count--
	p.bytes -= int(gone.size)
	if len(from.events) == 0 {
		delete(p.queues, from.id)
	}
	p.schedule(from)
}

// canRetry reports whether the queue's next event needs nothing but a working topic.
func (q *keyQueue) canRetry() bool {
	return int(q.sent) < len(q.events) && !q.events[q.sent].refused
}

// schedule lists a queue for a retry, if its next event can have one.
func (p *parking) schedule(q *keyQueue) {
	if q.scheduled || !q.canRetry() {
		return
	}
	q.scheduled = true
	if unavailable := p.unavailable[q.topic.Value()]; unavailable != nil {
		unavailable.waiting = append(unavailable.waiting, q)
	} else {
		p.ready = append(p.ready, q)
	}
}

func (p *parking) markUnavailable(topic string, fault *event.Fault) {
	if p.unavailable[topic] == nil {
		p.unavailable[topic] = &unavailableTopic{}
	}
	p.unavailable[topic].fault = fault
}

func (p *parking) markAvailable(topic string) {
	if unavailable := p.unavailable[topic]; unavailable != nil {
		p.ready = append(p.ready, unavailable.waiting...)
		delete(p.unavailable, topic)
	}
}

// endRetry frees what a retry of the event held, whatever its outcome.
func (p *parking) endRetry(e *parkedEvent) {
	delete(p.retrying, e.position)
	p.retryBudget.Free(e.cost())
	if e.sent {
		e.sent = false
		e.queue.sent--
	}
}

// unpark removes a published record from its queue, and reports whether it had been parked.
func (p *parking) unpark(record *event.Record) bool {
	published := p.retrying[record.Position]
	if published == nil {
		return false
	}
	p.endRetry(published)
	p.remove(published)
	return true
}

// requeue leaves an event in its queue after a retry that failed for this cause.
func (p *parking) requeue(e *parkedEvent, cause event.Cause) {
	p.endRetry(e)
	e.refused = needsOperator(cause)
	p.schedule(e.queue)
}
