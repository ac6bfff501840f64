package kafka

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"cdcrelay/event"
)

// brokerWorker is the publisher's side of the goroutine that produces to one broker.
type brokerWorker struct {
	address  string
	requests chan *produceRequest
	ready    []*partition
	// listed is set while the broker is in the publisher's readyBrokers, and busy while it has a request in flight.
	listed, busy bool
	// limit and timeout apply to the next request. sizing.go adapts them to what the broker and the link can take.
	limit   sizeLimit
	timeout time.Duration
	// provenBytes is the size of request that the last answer showed the link to carry.
	provenBytes int
	// throttledUntil is set while the broker is in the publisher's throttled list.
	throttledUntil time.Time
}

// produceRequest is one request to a broker, and then its result.
type produceRequest struct {
	broker             *brokerWorker
	address, clusterID string
	batches            []outgoingBatch
	// records are those of all the batches, end to end.
	records []*event.Record
	// bytes is the estimated size before compression.
	bytes   int
	timeout time.Duration
	// withControl asks for a second connection, which shows whether a hang-up was meant for this request alone.
	withControl bool

	response *sarama.ProduceResponse
	err      error
	// wireBytes is the size as sent, and zero if the request failed before that. took leaves out the time to connect.
	wireBytes int
	took      time.Duration
	// oversized is set if the broker is proven to hang up on every request of this size.
	oversized bool
	// controlAnswered is set if the second connection outlived a hang-up, and hopeless once that has happened often enough.
	controlAnswered, hopeless bool
}

func (*produceRequest) IsReply() {}

// outgoingBatch is a copy of all that sending a batch needs. The sender must not read owner, which the publisher may
// change.
type outgoingBatch struct {
	batch
	owner     *partition
	topic     string
	partition int32
	producer  producerID
	sequence  int32
}

// sender is the worker for one broker. It has a connection of its own, because a slow produce request would hold up any
// look-up that shared it.
type sender struct {
	*settings
	current *connection
	builder builder
	// hungUpAt is when the broker last hung up on a large request, and clearedAt when size last proved not to be the cause.
	hungUpAt, clearedAt time.Time
}

func (s *sender) serve(ctx context.Context, request *produceRequest) {
	start := time.Now()
	var control *connection
	if request.withControl {
		control, _ = s.open(ctx, request) // Without it, this try is no evidence.
		defer control.close()
	}
	if request.response, request.err = s.send(ctx, request); request.err != nil {
		s.disconnect()
		request.controlAnswered = control != nil && isHangUp(request.err) && control.answersProduce(ctx)
		request.oversized = request.wireBytes > smallRequestBytes && isHangUp(request.err) && s.isOversized(ctx, request)
	}
	if s.debug {
		s.Log.Debug("produce request ended", "broker", request.address, "batches", len(request.batches),
			"records", len(request.records), "took", time.Since(start).String(), "error", request.err)
	}
}

func (s *sender) send(ctx context.Context, request *produceRequest) (_ *sarama.ProduceResponse, err error) {
	if s.current == nil || s.current.broker.Addr() != request.address || s.current.wentStale() {
		s.disconnect()
		if s.current, err = s.open(ctx, request); err != nil {
			return nil, err
		}
	}
	built := s.current.newProduceRequest()
	s.builder.addBatches(built, request, s.settings)
	defer s.builder.reset()
	s.current.setTimeout(request.timeout)
	socket, start := s.current.dialer.socket.Load(), time.Now()
	socket.lastWrite.Store(0)
	response, err := s.produceWatched(ctx, request, built)
	request.wireBytes, request.took = int(socket.lastWrite.Load()), time.Since(start)
	return response, err
}

// open connects to the request's broker, and checks that no other cluster has taken its address since the last look-up.
func (s *sender) open(ctx context.Context, request *produceRequest) (*connection, error) {
	opened, err := connect(ctx, s.settings, request.address)
	if err != nil {
		return nil, err
	}
	if _, err := opened.metadata(ctx, request.clusterID, noTopics, false); err != nil {
		opened.close()
		return nil, err
	}
	return opened, nil
}

func (s *sender) disconnect() {
	s.current.close()
	s.current, s.builder = nil, builder{}
}

// builder converts records to sarama's types, in memory that it reuses from one request to the next.
type builder struct {
	records  []sarama.Record
	pointers []*sarama.Record
	headers  []*sarama.RecordHeader
}

func (b *builder) addBatches(built *sarama.ProduceRequest, request *produceRequest, s *settings) {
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
func (s *settings) newBatch(records []*sarama.Record, at time.Time, from producerID, sequence int32) *sarama.RecordBatch {
	return &sarama.RecordBatch{
		Version:              2,
		PartitionLeaderEpoch: -1,
		Codec:                s.codec,
		CompressionLevel:     compressionLevel(s.codec),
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

// compressionLevel is the codec's default, except for zstd. At its default level each encoder takes 16 MiB for its history,
// which leaves the garbage collector no room at all. At level 1 it takes half of that.
func compressionLevel(codec sarama.CompressionCodec) int {
	if codec == sarama.CompressionZSTD {
		return 1
	}
	return sarama.CompressionLevelDefault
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

// reset drops the references to the records' bytes, so that they can be collected.
func (b *builder) reset() {
	clear(b.records)
	clear(b.headers)
}
