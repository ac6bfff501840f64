package kafka

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"cdcrelay/event"
)

// link is the caller's side of the goroutine that produces to one broker.
type link struct {
	address string
	// requests has room for the one request that may be in flight.
	requests chan *produce
	ready    []*partition
	// listed links are among the publisher's ready ones; busy ones await a reply.
	listed, busy bool
}

// produce is one request, and then its result. It belongs to whichever goroutine received it last.
type produce struct {
	link               *link
	address, clusterID string
	batches            []outgoing
	// records are those of all the batches, end to end.
	records []*event.Record

	response *sarama.ProduceResponse
	err      error
}

// outgoing is a copy of all that sending a batch needs, so that the sender never looks into its owner.
type outgoing struct {
	batch
	owner     *partition
	topic     string
	partition int32
	producer  producer
	sequence  int32
}

func (p *Publisher) newLink() *link {
	requests := make(chan *produce, 1)
	p.workers.Go(func() {
		s := sender{settings: p.settings}
		defer s.disconnect()
		idle := time.NewTimer(p.timing.idle)
		defer idle.Stop()
		for {
			select {
			case request := <-requests:
				if request.response, request.err = s.send(p.ctx, request); request.err != nil {
					s.disconnect()
				}
				p.deliver(request)
				idle.Reset(p.timing.idle)
			case <-idle.C:
				s.disconnect()
				s.builder = builder{}
			case <-p.ctx.Done():
				return
			}
		}
	})
	return &link{requests: requests}
}

// sender has a connection of its own, as a slow produce would hold up any look-up that shared it.
type sender struct {
	*settings
	current *connection
	builder builder
}

func (s *sender) send(ctx context.Context, request *produce) (_ *sarama.ProduceResponse, err error) {
	if s.current == nil || s.current.broker.Addr() != request.address {
		s.disconnect()
		if s.current, err = connect(ctx, s.settings, request.address); err != nil {
			return nil, err
		}
		// Another cluster may have taken the address since the last look-up.
		if _, err = s.current.metadata(ctx, request.clusterID, noTopics, false); err != nil {
			return nil, err
		}
	}
	built := s.current.newProduceRequest()
	s.builder.addBatches(built, request, s.settings)
	defer s.builder.release()
	return s.current.broker.Produce(built)
}

func (s *sender) disconnect() {
	if s.current != nil {
		s.current.close()
		s.current = nil
	}
}

// builder dresses records as sarama's, in memory that it reuses from one request to the next.
type builder struct {
	records  []sarama.Record
	pointers []*sarama.Record
	headers  []*sarama.RecordHeader
}

func (b *builder) addBatches(built *sarama.ProduceRequest, request *produce, s *settings) {
	headerCount := 0
	for _, record := range request.records {
		headerCount += len(record.Headers)
	}
	b.records = slices.Grow(b.records[:0], len(request.records))
	b.pointers = slices.Grow(b.pointers[:0], len(request.records))
	b.headers = slices.Grow(b.headers[:0], headerCount)
	for _, out := range request.batches {
		start := len(b.records)
		for offset, record := range request.records[start : start+out.count] {
			b.add(record, offset)
		}
		batch := s.newBatch(b.pointers[start:], out.sealedAt, out.producer, out.sequence)
		if out.ownTimestamps {
			applyTimestamps(batch, request.records[start:start+out.count])
		}
		built.AddBatch(out.topic, out.partition, batch)
	}
}

// applyTimestamps gives records their own timestamps. Those that have none keep the batch's.
func applyTimestamps(batch *sarama.RecordBatch, records []*event.Record) {
	sealedAt := batch.FirstTimestamp.Truncate(time.Millisecond)
	batch.FirstTimestamp, batch.MaxTimestamp = sealedAt, time.Time{}
	for i, record := range records {
		at := *cmp.Or(record.Timestamp, &sealedAt)
		batch.Records[i].TimestampDelta = at.Sub(sealedAt)
		if at.After(batch.MaxTimestamp) {
			batch.MaxTimestamp = at
		}
	}
}

func (c *connection) newProduceRequest() *sarama.ProduceRequest {
	request := &sarama.ProduceRequest{
		Version:      3,
		RequiredAcks: sarama.WaitForAll,
		Timeout:      int32(c.timing.produce.Milliseconds()),
	}
	if c.version().IsAtLeast(sarama.V2_4_0_0) {
		request.Version = 8 // the first to tell an invalid record from a corrupt one
	}
	if c.Transactions != nil {
		request.TransactionalID = &c.Transactions.ID
	}
	return request
}

// newBatch allocates, because a RecordBatch caches its encoding: one that was reused would send its old records.
func (s *settings) newBatch(records []*sarama.Record, at time.Time, from producer, sequence int32) *sarama.RecordBatch {
	return &sarama.RecordBatch{
		Version:              2,
		PartitionLeaderEpoch: -1,
		Codec:                s.codec,
		CompressionLevel:     sarama.CompressionLevelDefault,
		IsTransactional:      s.Transactions != nil,
		FirstTimestamp:       at,
		MaxTimestamp:         at,
		LastOffsetDelta:      int32(len(records) - 1),
		ProducerID:           from.id,
		ProducerEpoch:        from.epoch,
		FirstSequence:        sequence,
		Records:              records,
	}
}

func (b *builder) add(record *event.Record, offset int) {
	start := len(b.headers)
	for i := range record.Headers {
		b.headers = append(b.headers, (*sarama.RecordHeader)(&record.Headers[i]))
	}
	b.records = append(b.records,
		sarama.Record{OffsetDelta: int64(offset), Key: record.Key, Value: record.Value, Headers: b.headers[start:]})
	b.pointers = append(b.pointers, &b.records[len(b.records)-1])
}

// release lets go of the records' bytes.
func (b *builder) release() {
	clear(b.records)
	clear(b.headers)
}
