// Package kafka writes records to Kafka in order, and reports what became of each. It decides nothing.
//
// sarama's own producers fail one message and then write the next, so they cannot keep order. Here each partition has
// at most one batch in flight, which starts at its oldest record: a late or repeated request can only add duplicates.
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

func (*produce) IsReply() {}
func (*lookup) IsReply()  {}
func (*errand) IsReply()  {}

// Publisher is passive. One goroutine calls all its methods: it enqueues records, passes each of Replies to Handle,
// and calls Send after either. No method but Close blocks. Background goroutines do the I/O and share no queue state.
type Publisher struct {
	*settings
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	replies chan publish.Reply
	auditor *auditor

	topics map[string]*topic
	links  map[int32]*link
	// readyLinks may have a request to send.
	readyLinks []*link
	// faulty partitions start with a record that cannot be sent; anonymous ones wait for a producer.
	faulty, anonymous []*partition
	// offered is the producer that partitions without one take, or nil while a new one is fetched.
	offered  *producer
	inFlight int
	hasher   keyHasher
	// txn is nil without Options.Transactions.
	txn *transactor

	lookups
	troubles
	clusterID string
	report    publish.Report
	failure   *problem.Error
}

// New starts probing the cluster in the background. It fails only on bad options.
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
		links:    map[int32]*link{},
		hasher:   keyHasher{partitioner: sarama.NewMurmur2Partitioner("")},
		troubles: troubles{troubled: map[*topic]struct{}{}},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	if s.Transactions != nil {
		p.startTransactions()
	}
	p.startLookups()
	return p, nil
}

// Enqueue adds a record behind the others of its key. The record must not change until it is reported or withdrawn.
// One whose Fault is set is refused in its turn.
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
		t = &topic{name: record.Topic, byteLimit: maxBatchBytes, transactional: p.txn != nil}
		p.topics[t.name] = t
		p.lookUpAt(t, time.Now())
	}
	t.used = true
	if p.txn != nil {
		p.txn.active[t] = struct{}{}
	}
	p.place(t, record)
}

// Send seals and dispatches whatever can go now.
func (p *Publisher) Send() {
	if p.failure != nil {
		return
	}
	if p.txn != nil {
		p.beginTransaction(time.Now())
	}
	// Dispatching may hand a partition to another link, which lengthens the list.
	for i := 0; i < len(p.readyLinks); i++ {
		p.dispatch(p.readyLinks[i])
	}
	p.readyLinks = p.readyLinks[:0]
	p.startLookup()
}

// Replies is where the publisher asks for a call of Handle.
func (p *Publisher) Replies() <-chan publish.Reply { return p.replies }

// Handle takes in a reply. Passing failures are logged and retried. An error is a *problem.Error, after which nothing
// more is sent; the report beside it still holds.
func (p *Publisher) Handle(reply publish.Reply) (publish.Report, error) {
	now := time.Now()
	switch reply := reply.(type) {
	case *produce:
		p.settleProduce(reply, now)
	case *lookup:
		p.settleLookup(reply, now)
	case *errand:
		reply.settle(reply.err, now)
	}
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

// Withdraw takes back all of a topic's records, each key's in order.
// Call it only right after a publish.Report names the topic as stuck, when none of them is in flight.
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

// InFlight reports whether a produce request, or a transaction with acknowledged records, awaits a reply.
func (p *Publisher) InFlight() bool {
	return p.inFlight > 0 || p.txn != nil && len(p.txn.acknowledged) > 0
}

// ClusterID is empty until a broker has answered, which is before the first acknowledgement.
func (p *Publisher) ClusterID() string { return p.clusterID }

// Close cuts every connection and waits for the background goroutines. Batches in flight may yet be written.
func (p *Publisher) Close() {
	p.cancel()
	p.timer.Stop()
	p.workers.Wait()
}

// deliver hands a background goroutine's result to the caller.
func (p *Publisher) deliver(reply publish.Reply) {
	select {
	case p.replies <- reply:
	case <-p.ctx.Done():
	}
}

// wake asks for a call of Handle. With a full channel, one is coming anyway.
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
