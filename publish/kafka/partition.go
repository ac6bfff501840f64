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

// producerID is a producer id with its producer epoch. Under it, the broker recognises a batch that it already has.
type producerID struct {
	id    int64
	epoch int16
}

// batch is a sealed run of records at the front of a partition's queue.
//
// The broker knows a batch only by its producer id, sequence and count, and would acknowledge and drop other records that
// were sent under those. So a batch is either resent unchanged, or given up together with its producer id.
type batch struct {
	count, bytes int
	sealedAt     time.Time
	// ownTimestamps is set if any of the records has a timestamp from its row.
	ownTimestamps bool
}

// partition is the queue of one Kafka partition. While it has records it is in one of these states, and schedule in
// dispatch.go moves it on:
//
//	paused --schedule--> listed --dispatch--> in flight --acknowledged or refused--> listed, or empty
//	  ^                                           |
//	  +----- look-up of its topic <-- stalled <---+ any other answer, or none
//
// A listed partition waits for its broker's next request, for a producer id, or for its first record to be refused.
// It is paused while its topic is halted or resizing, and while it is not a member of a transaction that it needs.
type partition struct {
	topic  *topic
	id     int32
	leader *brokerWorker // nil while there is none
	queue  queue

	producer *producerID
	// sequence is Kafka's sequence number for the queue's first record.
	sequence int32
	sealed   batch
	// endOffset follows the last record that the broker has acknowledged.
	endOffset int64
	// tries is how often the sealed batch has been sent, and hangUps how often the broker hung up on it alone. overtakes
	// is how often it was alone in a request that later ones overtook.
	tries, hangUps, overtakes int
	suspect                   suspect
	// recordLimit halves on a refusal until the record at fault is alone, and doubles on success.
	recordLimit int

	// listed partitions are in a broker's ready list, or in the publisher's faulty or awaitingProducer list.
	listed   bool
	inFlight bool
	// member is set while the partition is part of the open transaction.
	member bool
	// stalled partitions wait for their topic's next look-up. failing ones have had no success since they stalled.
	stalled, failing bool
}

func (part *partition) isSealed() bool { return part.sealed.count > 0 }

// seal decides which records make up the next batch. The first record always goes, whatever its size.
func (part *partition) seal(byteLimit int, now time.Time) {
	sealed := batch{sealedAt: now}
	for record := range part.queue.all() {
		size := record.WireSize()
		full := sealed.count == part.recordLimit || sealed.bytes+size > byteLimit
		if sealed.count > 0 && (full || record.Fault != nil) {
			break
		}
		sealed.count++
		sealed.bytes += size
		sealed.ownTimestamps = sealed.ownTimestamps || record.Timestamp != nil
	}
	part.sealed, part.tries, part.hangUps, part.overtakes = sealed, 0, 0, 0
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

// unseal gives up the partition's batch, and with it its producer id.
//
// A partition must never return to a producer id that it has used, because its sequence restarts at 0 and the broker would
// take the next batch for a duplicate. So an id that any partition gives up stops being the current one.
func (p *Publisher) unseal(part *partition) {
	if part.producer == p.currentProducer {
		p.currentProducer = nil
	}
	part.producer, part.sequence, part.sealed = nil, 0, batch{}
}
