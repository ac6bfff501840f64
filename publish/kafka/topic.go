package kafka

import (
	"iter"
	"math"
	"time"

	"github.com/IBM/sarama"
	"github.com/cenkalti/backoff/v4"

	"cdcrelay/event"
)

type topic struct {
	name string
	id   sarama.Uuid
	// unplaced holds the records until the partitions are known.
	unplaced   queue
	partitions []*partition
	// stray, which is never sent, holds the records of partitions that the topic lacks. It is nil until there is one.
	stray *partition
	// leaders is the latest answer, by partition. While its length differs from that of partitions, nothing is sealed.
	leaders []*link
	// sticky is the partition that takes the records without a key, or nil; stickyTurn rotates it.
	sticky     *partition
	stickyTurn int
	// byteLimit is what the topic has been found to take in one batch.
	byteLimit int
	inFlight  int
	// The partitions of a transactional topic send only while they are members of a transaction.
	transactional bool

	// used says that a record came since the last sweep; lastUsed is the last sweep that found it so.
	used     bool
	lastUsed time.Time
	// lookupAt is when the topic is next looked up, if it is among the publisher's stale ones.
	lookupAt time.Time
	// retry is set from a failure until every partition works again.
	retry *backoff.ExponentialBackOff
	// halted topics send nothing until a look-up succeeds.
	halted bool
	stuck  *stuckRun
}

// stuckRun is an unbroken run of answers that blame the topic.
type stuckRun struct {
	fault *event.Fault
	since time.Time
	// fromLookup runs end with a good look-up. Others do not: one may be allowed to see a topic, yet not to write.
	fromLookup bool
	reported   bool
}

func (t *topic) resizing() bool { return len(t.leaders) != len(t.partitions) }

func (t *topic) queues() iter.Seq[*queue] {
	return func(yield func(*queue) bool) {
		if !yield(&t.unplaced) {
			return
		}
		for _, part := range t.partitions {
			if !yield(&part.queue) {
				return
			}
		}
		if t.stray != nil {
			yield(&t.stray.queue)
		}
	}
}

func (t *topic) empty() bool {
	for q := range t.queues() {
		if !q.empty() {
			return false
		}
	}
	return true
}

// takeAll empties the queues. A key is in only one of them, so its records stay in order.
func (t *topic) takeAll() []*event.Record {
	var records []*event.Record
	for q := range t.queues() {
		for record := range q.all() {
			records = append(records, record)
		}
		*q = queue{}
	}
	return records
}

// stickyPartition is where a record without a key goes: the next partition that works, or else simply the next.
func (t *topic) stickyPartition() *partition {
	if t.sticky == nil {
		for range t.partitions {
			t.stickyTurn = (t.stickyTurn + 1) % len(t.partitions)
			if t.sticky = t.partitions[t.stickyTurn]; t.sticky.leader != nil && !t.sticky.failing {
				break
			}
		}
	}
	return t.sticky
}

func (t *topic) leaveSticky(part *partition) {
	if t.sticky == part {
		t.sticky = nil
	}
}

// keyHasher places keys as Kafka's Java producer does. It reuses one message, so that it does not allocate.
type keyHasher struct {
	partitioner sarama.Partitioner
	message     sarama.ProducerMessage
	key         sarama.ByteEncoder
}

func (h *keyHasher) partition(key []byte, partitions int) int32 {
	h.key, h.message.Key = key, &h.key
	id, _ := h.partitioner.Partition(&h.message, int32(partitions)) // only encoding the key could fail
	h.key = nil
	return id
}

func (p *Publisher) place(t *topic, record *event.Record) {
	var part *partition
	switch {
	case len(t.partitions) == 0:
		t.unplaced.push(record)
		return
	case record.Partition != nil && int(*record.Partition) >= len(t.partitions):
		p.placeStray(t, record)
		return
	case record.Partition != nil:
		part = t.partitions[*record.Partition]
	case record.Key == nil:
		part = t.stickyPartition()
	default:
		part = t.partitions[p.hasher.partition(record.Key, len(t.partitions))]
	}
	part.queue.push(record)
	p.schedule(part)
}

// placeStray keeps a record until the next look-up, as its partition may just have been added.
func (p *Publisher) placeStray(t *topic, record *event.Record) {
	if t.stray == nil {
		t.stray = &partition{topic: t, id: math.MaxInt32}
	}
	if t.stray.queue.empty() {
		p.lookUpAt(t, time.Now())
	}
	t.stray.queue.push(record)
}

// resize moves the queued records to the new number of partitions, once no batch could still land in the old place.
func (p *Publisher) resize(t *topic) {
	if !t.resizing() || t.inFlight > 0 || !p.betweenTransactions() {
		return
	}
	kept := min(len(t.partitions), len(t.leaders))
	for _, part := range t.partitions[:kept] {
		if part.isSealed() {
			return
		}
	}
	// Partitions vanish only when a topic is made anew.
	for _, part := range t.partitions[kept:] {
		p.unseal(part)
	}
	if len(t.partitions) > 0 {
		p.Log.Warn("partition count changed", "topic", t.name, "from", len(t.partitions), "to", len(t.leaders),
			"effect", "keys move to other partitions, so a consumer may read a key's new events before its old ones")
	}
	records := t.takeAll()
	t.partitions, t.sticky = t.partitions[:kept], nil
	for id := kept; id < len(t.leaders); id++ {
		t.partitions = append(t.partitions,
			&partition{topic: t, id: int32(id), leader: t.leaders[id], recordLimit: maxBatchRecords})
	}
	for _, record := range records {
		p.place(t, record)
	}
}

// forget drops all that is known of a topic that has no records.
func (p *Publisher) forget(t *topic) {
	for _, part := range t.partitions {
		p.unseal(part)
	}
	delete(p.topics, t.name)
	delete(p.stale, t)
	delete(p.troubled, t)
}
