package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/IBM/sarama"

	"cdcrelay/event"
)

const (
	// A fetch is limited in compressed bytes, but takes memory for its records once they are unpacked. So the limit starts
	// low, and is adapted to keep those near unpackedBytes. Kafka always sends one whole batch, whatever the limit.
	minFetchBytes, firstFetchBytes, maxFetchBytes = 4 << 10, 32 << 10, 2 << 20
	unpackedBytes                                 = 8 << 20
	// guessedRecordBytes sizes the first fetch from a partition, so that a few wanted records do not bring many others.
	guessedRecordBytes = 256
)

var errOldFormat = errors.New("the partition holds records in a format from before Kafka 0.11")

// Address is one offset of a partition.
type Address struct {
	Topic     string
	Partition int32
	Offset    int64
}

// Holding says what a partition has at an offset.
type Holding int

const (
	// Unreadable offsets could not be read this time.
	Unreadable Holding = iota
	// CommittedRecord is a record that every consumer gets.
	CommittedRecord
	// AbortedRecord is a record that read_committed consumers skip.
	AbortedRecord
	// Marker is the end of a transaction, which takes an offset and is no record.
	Marker
	// Gap is an offset within the log that holds nothing. Only compaction makes those.
	Gap
	// BeforeStart offsets have been deleted from the start of the log, as retention does.
	BeforeStart
	// BeyondEnd offsets have not been written, or are in a partition or a topic that does not exist.
	BeyondEnd
	// Unstable offsets lie behind a transaction that is still open, so read_committed consumers cannot read them yet.
	Unstable
)

// Content is what was found at an address.
type Content struct {
	Holding Holding
	// Record has the topic, key, value and headers of a CommittedRecord or an AbortedRecord. It is reused after the visit.
	Record *event.Record
	// Err is set for Unreadable.
	Err error
}

// cursor is the part of a ReadAt that is still to be read from one partition.
type cursor struct {
	topic     string
	partition int32
	// wanted is sorted by offset.
	wanted []wantedOffset
	bytes  int
	visit  func(i int, content Content)
}

type wantedOffset struct {
	offset int64
	// index is that of the address.
	index int
}

func (c *cursor) done() bool { return len(c.wanted) == 0 }

// reportThrough gives one content to all the wanted offsets up to and including last.
func (c *cursor) reportThrough(last int64, content Content) {
	for ; !c.done() && c.wanted[0].offset <= last; c.wanted = c.wanted[1:] {
		c.visit(c.wanted[0].index, content)
	}
}

func (c *cursor) reportRest(content Content) {
	if !c.done() {
		c.reportThrough(c.wanted[len(c.wanted)-1].offset, content)
	}
}

// ReadAt visits each address once, by its index and in no order, with what Kafka has there. logs is what Logs has just said
// of the addresses' topics.
func (r *Reader) ReadAt(ctx context.Context, logs map[string]*TopicLog, addresses []Address, visit func(i int, content Content)) {
	cursors, led := map[*PartitionLog]*cursor{}, map[string][]*cursor{}
	for i, at := range addresses {
		topic := logs[at.Topic]
		if topic.Err != nil {
			visit(i, Content{Err: topic.Err})
			continue
		}
		if int(at.Partition) >= len(topic.Partitions) {
			visit(i, Content{Holding: BeyondEnd})
			continue
		}
		switch log := &topic.Partitions[at.Partition]; {
		case log.Err != nil:
			visit(i, Content{Err: log.Err})
		case at.Offset < log.Start:
			visit(i, Content{Holding: BeforeStart})
		case at.Offset >= log.End:
			visit(i, Content{Holding: BeyondEnd})
		default:
			if cursors[log] == nil {
				cursors[log] = &cursor{topic: at.Topic, partition: at.Partition, visit: visit}
				led[log.leader] = append(led[log.leader], cursors[log])
			}
			cursors[log].wanted = append(cursors[log].wanted, wantedOffset{at.Offset, i})
		}
	}
	for address, cursors := range led {
		for _, c := range cursors {
			slices.SortFunc(c.wanted, func(a, b wantedOffset) int { return cmp.Compare(a.offset, b.offset) })
			c.bytes = max(minFetchBytes, len(c.wanted)*guessedRecordBytes)
		}
		if err := r.askLeader(ctx, address, func(c *connection) error { return r.fetchAll(ctx, c, slices.Clone(cursors)) }); err != nil {
			r.fetchBytes = max(minFetchBytes, r.fetchBytes/2) // The link may be too slow for this much.
			for _, c := range cursors {
				c.reportRest(Content{Err: err})
			}
		}
	}
}

// fetchAll fetches from the partitions of one leader until their cursors are done.
//
// Kafka promises a whole batch only for the first partition of a request that has any. So an empty answer says nothing
// about a partition unless it was asked for alone, which is done whenever a request has brought no cursor further.
func (r *Reader) fetchAll(ctx context.Context, conn *connection, cursors []*cursor) error {
	for alone := false; len(cursors) > 0; cursors = slices.DeleteFunc(cursors, (*cursor).done) {
		asked := cursors[:min(len(cursors), max(1, r.fetchBytes/minFetchBytes))]
		if alone {
			asked = asked[:1]
		}
		request := &sarama.FetchRequest{Version: 6, MaxBytes: int32(r.fetchBytes), Isolation: sarama.ReadCommitted, SessionEpoch: -1}
		if conn.version().IsAtLeast(sarama.V2_3_0_0) {
			request.Version = 11
		}
		for _, c := range asked {
			request.AddBlock(c.topic, c.partition, c.wanted[0].offset, int32(min(c.bytes, r.fetchBytes)), -1)
		}
		response, err := call(ctx, conn, conn.broker.Fetch, request)
		if err != nil {
			return err
		}
		if len(response.Blocks) == 0 && response.ThrottleTime > 0 {
			continue // A quota has held the answer back, and sarama pauses before the next request.
		}
		var unpacked int
		var moved, unfinished bool
		for _, c := range asked {
			before := len(c.wanted)
			unpacked += c.take(response.GetBlock(c.topic, c.partition), len(asked) == 1)
			moved, unfinished = moved || len(c.wanted) < before, unfinished || !c.done()
			c.bytes = min(2*c.bytes, maxFetchBytes)
		}
		alone = !moved
		if unpacked > unpackedBytes {
			r.fetchBytes = max(minFetchBytes, r.fetchBytes*unpackedBytes/unpacked)
		} else if unfinished && unpacked < unpackedBytes/2 {
			r.fetchBytes = min(2*r.fetchBytes, maxFetchBytes)
		}
	}
	return nil
}

// take reports the wanted offsets that a fetch has settled, and returns the memory that its records take. If the partition
// was asked for alone, it settles at least one.
func (c *cursor) take(block *sarama.FetchResponseBlock, alone bool) (unpacked int) {
	const recordOverhead, headerOverhead = 128, 64
	switch {
	case block == nil:
		c.reportRest(Content{Err: errNoBlock})
		return 0
	case block.Err != sarama.ErrNoError:
		c.reportRest(Content{Err: readError(block.Err)})
		return 0
	}
	before, aborted := len(c.wanted), newAbortedSet(block.AbortedTransactions)
	record := &event.Record{Topic: c.topic}
	for _, records := range block.RecordsSet {
		batch := records.RecordBatch
		if batch == nil {
			c.reportRest(Content{Err: errOldFormat})
			return unpacked
		}
		if batch.PartialTrailingRecord {
			break
		}
		holding := aborted.classify(batch)
		for _, found := range batch.Records {
			unpacked += recordOverhead + len(found.Key) + len(found.Value)
			record.Key, record.Value, record.Headers = found.Key, found.Value, record.Headers[:0]
			for _, header := range found.Headers {
				unpacked += headerOverhead + len(header.Key) + len(header.Value)
				record.Headers = append(record.Headers, event.Header(*header))
			}
			offset := batch.FirstOffset + found.OffsetDelta
			c.reportThrough(offset-1, Content{Holding: Gap})
			c.reportThrough(offset, Content{Holding: holding, Record: record})
		}
		c.reportThrough(batch.LastOffset(), Content{Holding: Gap})
	}
	stableEnd := block.LastStableOffset
	if stableEnd < 0 {
		stableEnd = block.HighWaterMarkOffset
	}
	switch {
	case c.done():
	case c.wanted[0].offset >= stableEnd:
		c.reportRest(Content{Holding: Unstable})
	case alone && len(c.wanted) == before:
		// The batch at this offset has been emptied by compaction, and sarama leaves such batches out.
		c.reportThrough(c.wanted[0].offset, Content{Holding: Gap})
	}
	return unpacked
}

// abortedSet follows the aborted transactions through the batches of one fetch.
type abortedSet struct {
	// coming is sorted by first offset. open has the producers whose aborted transaction has begun and not ended.
	coming []*sarama.AbortedTransaction
	open   map[int64]bool
}

func newAbortedSet(transactions []*sarama.AbortedTransaction) *abortedSet {
	slices.SortFunc(transactions, func(a, b *sarama.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return &abortedSet{coming: transactions, open: map[int64]bool{}}
}

// classify says what the next batch holds.
func (a *abortedSet) classify(batch *sarama.RecordBatch) Holding {
	for ; len(a.coming) > 0 && a.coming[0].FirstOffset <= batch.LastOffset(); a.coming = a.coming[1:] {
		a.open[a.coming[0].ProducerID] = true
	}
	switch {
	case batch.Control:
		delete(a.open, batch.ProducerID)
		return Marker
	case batch.IsTransactional && a.open[batch.ProducerID]:
		return AbortedRecord
	}
	return CommittedRecord
}
