// Package kafka is the publish.Publisher for Kafka, and the client with which commands inspect a cluster.
//
// It builds its own produce requests, because sarama's producers fail one message and then write the next, which breaks
// the order of a key. Here each partition has at most one batch in flight, and that batch starts at the partition's
// oldest record. A late or repeated request can therefore add duplicates, but can never reorder.
//
// A record goes through topic.go (which partition), dispatch.go (which request), broker.go (sending) and settle.go
// (Kafka's answer). sizing.go fits the requests to the broker and the link.
// Exactly-once delivery is built on top of that path, starting in transaction.go.
package kafka

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

// Publisher implements publish.Publisher, which documents its methods. Only the caller's goroutine touches the topics and
// their queues. Background workers do the I/O, and get copies of what they need in their requests.
type Publisher struct {
	*settings
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	replies chan publish.Reply
	auditor *auditor

	topics  map[string]*topic
	brokers map[int32]*brokerWorker
	// readyBrokers may have a request to send. throttled ones get none until their pause is over.
	readyBrokers, throttled []*brokerWorker
	// faulty partitions start with a record that cannot be sent. awaitingProducer ones need a producer id.
	faulty, awaitingProducer []*partition
	// currentProducer is the id that a partition takes when it has none. It is nil while a new one is fetched.
	currentProducer *producerID
	inFlight        int
	hasher          keyHasher
	// txn is nil without Options.Transactions.
	txn *transactor

	lookups
	retries
	clusterID string
	report    publish.Report
	failure   *problem.Error
}

// New returns a publisher, which connects in the background. It fails only on bad options. With Options.Transactions set,
// the result is a publish.Transactional.
func New(options Options) (publish.Publisher, error) {
	p, err := newPublisher(options, defaultTiming)
	if err != nil {
		return nil, err
	}
	return p.contract(), nil
}

// contract hides the methods of publish.Transactional from a caller that has not asked for transactions.
func (p *Publisher) contract() publish.Publisher {
	if p.txn != nil {
		return transactional{p}
	}
	return p
}

func newPublisher(options Options, timing timing) (*Publisher, error) {
	s, err := options.check(timing)
	if err != nil {
		return nil, err
	}
	p := &Publisher{
		settings: s,
		replies:  make(chan publish.Reply, 16),
		topics:   map[string]*topic{},
		brokers:  map[int32]*brokerWorker{},
		hasher:   keyHasher{partitioner: sarama.NewMurmur2Partitioner("")},
		retries:  retries{retrying: map[*topic]struct{}{}},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	if s.Transactions != nil {
		p.startTransactions()
	}
	p.startLookups()
	return p, nil
}

func (p *Publisher) Enqueue(record *event.Record) {
	if p.txn != nil {
		p.txn.staged = append(p.txn.staged, record)
		return
	}
	p.enqueue(record)
}

func (p *Publisher) enqueue(record *event.Record) {
	t := p.topics[record.Topic]
	if t == nil {
		t = &topic{name: record.Topic, batchLimit: newSizeLimit(maxBatchBytes), transactional: p.txn != nil}
		p.topics[t.name] = t
		p.lookUpAt(t, time.Now())
	}
	t.used = true
	if p.txn != nil {
		p.txn.active[t] = struct{}{}
	}
	p.place(t, record)
}

func (p *Publisher) Send() {
	if p.failure != nil {
		return
	}
	if p.txn != nil {
		p.beginTransaction(time.Now())
	}
	// Dispatching may hand a partition to another broker, which lengthens the list.
	for i := 0; i < len(p.readyBrokers); i++ {
		p.dispatch(p.readyBrokers[i])
	}
	p.readyBrokers = p.readyBrokers[:0]
	p.startLookup()
}

func (p *Publisher) Replies() <-chan publish.Reply { return p.replies }

func (p *Publisher) Handle(reply publish.Reply) (publish.Report, error) {
	now := time.Now()
	switch reply := reply.(type) {
	case *produceRequest:
		p.handleProduce(reply, now)
	case *lookupRequest:
		p.handleLookup(reply, now)
	case txnRequest:
		p.handleTxnReply(reply, now)
	}
	p.endThrottles(now)
	p.refuseFaulty()
	if p.txn != nil {
		p.advanceTransaction(now)
	}
	report := p.report
	p.report = publish.Report{}
	if p.failure != nil {
		return report, p.failure
	}
	p.sweep(now)
	p.startLookup()
	return report, nil
}

func (p *Publisher) Withdraw(topic string) []*event.Record {
	t := p.topics[topic]
	if t == nil {
		return nil
	}
	if t.inFlight > 0 {
		panic("publish: Withdraw of a topic with a batch in flight")
	}
	records := t.takeAll()
	p.forget(t)
	if p.txn != nil {
		records = p.txn.withdraw(topic, records)
	}
	return records
}

func (p *Publisher) InFlight() bool {
	return p.inFlight > 0 || p.txn != nil && len(p.txn.acknowledged) > 0
}

func (p *Publisher) ClusterID() string { return p.clusterID }

func (p *Publisher) Close() {
	p.cancel()
	p.timer.Stop()
	p.workers.Wait()
}

// wake asks for a call of Handle. If the channel is full, such a call is coming anyway.
func (p *Publisher) wake() {
	select {
	case p.replies <- nil:
	default:
	}
}

// fail stops the publisher if err needs a person, and reports whether it does.
func (p *Publisher) fail(err error) bool {
	found := p.setupProblem(err)
	if p.failure == nil {
		p.failure = found
	}
	return found != nil
}
