package kafka

import (
	"strconv"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"cdcrelay/event"
)

const roundRecords = 1200

// newRound gives a function that queues, seals, builds and settles roundRecords records, without encoding or I/O.
func newRound(tb testing.TB) func() {
	worker := &brokerWorker{requests: make(chan *produceRequest, 1), limit: newSizeLimit(maxRequestBytes)}
	t := &topic{name: orders, batchLimit: newSizeLimit(maxBatchBytes)}
	accepted := &sarama.ProduceResponse{}
	for id := range int32(12) {
		t.leaders = append(t.leaders, worker)
		accepted.AddTopicPartition(orders, id, sarama.ErrNoError)
	}
	p := &Publisher{
		settings:        &settings{},
		topics:          map[string]*topic{orders: t},
		currentProducer: &producerID{},
		hasher:          keyHasher{partitioner: sarama.NewMurmur2Partitioner("")},
		lookups:         lookups{timer: time.NewTimer(time.Hour), sweepAt: time.Now().Add(time.Hour)},
	}
	p.resize(t)
	records := make([]event.Record, roundRecords)
	for i := range records {
		records[i] = event.Record{
			Topic: orders, Key: []byte("key-" + strconv.Itoa(i)), Value: make([]byte, 500), Headers: make([]event.Header, 9)}
	}
	var b builder
	return func() {
		for i := range records {
			p.Enqueue(&records[i])
		}
		worker.provenBytes = maxRequestBytes
		p.Send()
		request := <-worker.requests
		b.addBatches(&sarama.ProduceRequest{}, request, &settings{})
		b.reset()
		request.response = accepted
		if report, err := p.Handle(request); err != nil || len(report.Acknowledged) != roundRecords {
			tb.Fatalf("%d acknowledged, error %v", len(report.Acknowledged), err)
		}
		for _, block := range accepted.Blocks[orders] {
			block.Offset += roundRecords
		}
	}
}

func BenchmarkBatchBuilding(b *testing.B) {
	round := newRound(b)
	b.ReportAllocs()
	for b.Loop() {
		round()
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*roundRecords), "ns/record")
}

func TestBatchBuildingRarelyAllocates(t *testing.T) {
	if perRecord := testing.AllocsPerRun(20, newRound(t)) / roundRecords; perRecord > 0.15 {
		t.Errorf("%.2f allocations per record", perRecord)
	}
}
