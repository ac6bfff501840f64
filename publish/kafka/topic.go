package kafka

import (
	"iter"
	"math"
	"time"

	"github.com/IBM/sarama"
	"github.com/cenkalti/backoff/v4"

	"cdcrelay/event"
)

// topic holds the queued records of one Kafka topic, and what is known of its partitions and its health.
type topic struct {
	name string
	id   sarama.Uuid
	// instance goes into the locations of the records that are acknowledged.
	instance *event.TopicInstance
	// unplaced holds the records until the partitions are known.
	unplaced   queue
	partitions []*partition
	// unknownPartition holds the records that name a partition which the topic lacks. It is never sent, and is nil until
	// there is such a record.
	unknownPartition *partition
	// leaders has each partition's leader, from the latest look-up. While its length differs from that of partitions, the
	// topic is resizing and no new batch is sealed.
	leaders []*brokerWorker
	// leaderEpochs go with leaders. staleSince is set while the look-ups give older ones.
	leaderEpochs []int32
	staleSince   time.Time
	// sticky is the partition that takes the records without a key, or nil; stickyTurn rotates it.
	sticky     *partition
	stickyTurn int
	// batchLimit is what the topic has been found to take in one batch.
	batchLimit sizeLimit
	inFlight   int
	// The partitions of a transactional topic send only while they are members of a transaction.
	transactional bool

	// used says that a record came since the last sweep; lastUsed is the last sweep that found it so.
	used     bool
	lastUsed time.Time
	// lookupAt is when the topic is next looked up, if it is among the publisher's planned ones.
	lookupAt time.Time
	// retry is set from a failure until every partition works again.
	retry *backoff.ExponentialBackOff
	// halted topics send nothing until a look-up succeeds.
	halted  bool
	failure *topicFailure
}

// topicFailure is an unbroken run of answers in which Kafka finds a topic missing, forbidden or illegal.
type topicFailure struct {
	fault *event.Fault
	since time.Time
	// fromLookup is set if the latest answer was a look-up's, in which case a good look-up ends the failure. Otherwise only
	// a write does, because the relay may be allowed to see a topic but not to write to it.
	fromLookup bool
	// reported is set once the caller has been told of the latest answer.
	reported bool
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
		if t.unknownPartition != nil {
			yield(&t.unknownPartition.queue)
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

// stickyPartition is where a record without a key goes. It stays the same until a batch is sealed, so that such records
// share batches. Then it moves to the next partition that works.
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

// place picks the record's partition and adds the record to its queue.
func (p *Publisher) place(t *topic, record *event.Record) {
	var part *partition
	switch {
	case len(t.partitions) == 0:
		t.unplaced.push(record)
		return
	case record.Partition != nil && int(*record.Partition) >= len(t.partitions):
		p.placeInUnknownPartition(t, record)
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

// placeInUnknownPartition keeps a record until the next look-up, because its partition may just have been added.
func (p *Publisher) placeInUnknownPartition(t *topic, record *event.Record) {
	if t.unknownPartition == nil {
		t.unknownPartition = &partition{topic: t, id: math.MaxInt32}
	}
	if t.unknownPartition.queue.empty() {
		p.lookUpAt(t, time.Now())
	}
	t.unknownPartition.queue.push(record)
}

// resize spreads the queued records over a new number of partitions. It waits until no batch is sealed or in flight, since
// such a batch could still be written to a key's old partition after later records had gone to its new one.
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
	// A topic loses partitions only when it is deleted and created again.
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
	delete(p.planned, t)
	delete(p.retrying, t)
}
