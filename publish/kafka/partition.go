package kafka

import (
	"math"
	"time"
)

const (
	// maxBatchBytes stays below Kafka's default max.message.bytes.
	maxBatchBytes = 900_000
	// maxBatchRecords is more than fit in maxBatchBytes.
	maxBatchRecords = 1 << 15
)

// producer is an identity under which the broker recognises a batch that it already has.
type producer struct {
	id    int64
	epoch int16
}

// batch is a sealed run of records at the front of a partition's queue.
// The broker knows it only by producer, sequence and count, and would acknowledge and drop other records sent under
// those. So it is resent unchanged, or given up together with its producer.
type batch struct {
	count, bytes int
	sealedAt     time.Time
	// ownTimestamps is set if any of the records has one.
	ownTimestamps bool
}

type partition struct {
	topic  *topic
	id     int32
	leader *link // nil while there is none
	queue  queue

	producer *producer
	// sequence is that of the queue's first record.
	sequence int32
	sealed   batch
	// recordLimit halves on a refusal until the record at fault is alone, and doubles on success.
	recordLimit int

	// listed partitions are in a link's ready list, or in the publisher's lists of those that wait.
	listed   bool
	inFlight bool
	member   bool
	// stalled partitions wait for their topic's next look-up; failing ones have had no success since.
	stalled, failing bool
}

func (part *partition) isSealed() bool { return part.sealed.count > 0 }

// seal fixes the next batch. The first record always goes, whatever its size.
func (part *partition) seal(now time.Time) {
	sealed := batch{sealedAt: now}
	for record := range part.queue.all() {
		size := record.WireSize()
		full := sealed.count == part.recordLimit || sealed.bytes+size > part.topic.byteLimit
		if sealed.count > 0 && (full || record.Fault != nil) {
			break
		}
		sealed.count++
		sealed.bytes += size
		sealed.ownTimestamps = sealed.ownTimestamps || record.Timestamp != nil
	}
	part.sealed = sealed
	part.topic.leaveSticky(part)
}

// advance moves past the sealed batch, which Kafka has acknowledged.
func (part *partition) advance() {
	part.queue.drop(part.sealed.count)
	// Kafka's sequences wrap to zero, not to negative numbers.
	part.sequence = (part.sequence + int32(part.sealed.count)) & math.MaxInt32
	part.sealed = batch{}
	part.recordLimit = min(2*part.recordLimit, maxBatchRecords)
}

// unseal gives up the partition's batch, and with it its producer.
// The producer on offer is one that no partition has given up, so none can come back to one that it has used.
func (p *Publisher) unseal(part *partition) {
	if part.producer == p.offered {
		p.offered = nil
	}
	part.producer, part.sequence, part.sealed = nil, 0, batch{}
}
