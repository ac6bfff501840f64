package kafka

import (
	"errors"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/cenkalti/backoff/v4"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

// txnState is where a transactor is in this cycle. Each arrow marked * is a request to the txnClient, during which the
// state is awaitingCoordinator.
//
//	needsEpoch --epoch*--> fenced --ResumeAfterFence--> idle --begin*--> producing
//	    ^                                                ^                 |   |
//	    |                                                +-----commit*-----+   |
//	    +------------- any request fails, or a member cannot go on ------------+
//
// There is no abort request. Whatever goes wrong, the way on is a new producer epoch, which makes Kafka decide the open
// transaction. The ledger topic then shows which way it went: the records are either reported or queued again.
type txnState int

const (
	// needsEpoch asks for a new producer epoch as soon as no batch is in flight.
	needsEpoch txnState = iota
	// awaitingCoordinator waits for the result of a txnRequest.
	awaitingCoordinator
	// fenced has a new producer epoch, and waits for the caller to check that it still holds the relay's lock.
	fenced
	// idle has no transaction open. Only in this state do records enter the queues, or leave them for good.
	idle
	// producing sends the queues of the partitions that are members of the open transaction.
	producing
)

// transactor runs one Kafka transaction after another on top of the partitions' queues. A partition sends only while it
// is a member of the open transaction, and its results are reported only once that transaction has committed.
type transactor struct {
	state    txnState
	requests chan txnRequest
	// retry is set from a failure until the next commit.
	retry   *backoff.ExponentialBackOff
	warning warning
	staging

	// active topics have records in their queues, or had when they were last checked.
	active map[*topic]struct{}
	// withdrawn topics are known to be unavailable, so no transaction waits for them to be created.
	withdrawn map[string]bool

	producer *producerID
	// timeout is how long Kafka lets the producer's transactions last.
	timeout time.Duration
	members []*partition
	began   time.Time
	// throttledUntil is when the ledger topic's leader next takes a write.
	throttledUntil time.Time
	// overdue is set once the open transaction cannot finish within timing.transaction, and only waits for its batches in
	// flight.
	overdue bool
	// acknowledged and refused are the open transaction's results so far.
	acknowledged []*event.Record
	refused      []publish.Refusal
	// unconfirmed are the topic entries of a commit request that failed, and may have committed all the same.
	unconfirmed publish.TopicEntries
	// found is what the ledger topic held when the producer epoch was taken.
	found map[string][]byte
}

func (p *Publisher) startTransactions() {
	client := newTxnClient(p.settings)
	p.txn = &transactor{requests: startWorker(p, client, neverIdle), active: map[*topic]struct{}{}, withdrawn: map[string]bool{}}
	p.requestEpoch()
}

func (txn *transactor) send(request txnRequest) {
	txn.state = awaitingCoordinator
	txn.requests <- request
}

func (p *Publisher) requestEpoch() {
	txn, request := p.txn, &epochRequest{timeout: p.neededTimeout()}
	if txn.retry != nil {
		request.delay = txn.retry.NextBackOff()
	}
	txn.send(request)
}

// handleTxnReply moves on to the state that follows a request. After any failure, that is needsEpoch.
func (p *Publisher) handleTxnReply(reply txnRequest, now time.Time) {
	txn := p.txn
	if pause := reply.outcome().throttle; pause > 0 {
		txn.throttledUntil = p.noteThrottle(pause, now)
	}
	if err := reply.outcome().err; err != nil {
		p.abandonTransaction()
		if commit, ok := reply.(*commitRequest); ok {
			txn.unconfirmed = commit.keys
		}
		// A new cluster answers "load in progress" while it loads its transaction log, which deserves no warning.
		if !p.fail(p.Transactions.explain(err)) && !errors.Is(err, sarama.ErrOffsetsLoadInProgress) {
			p.blameCluster(err, true)
			txn.warning.warn(p.Log, "a Kafka transaction failed; retrying", "error", err.Error())
		}
		return
	}
	switch reply := reply.(type) {
	case *epochRequest:
		txn.state, txn.found, txn.producer = fenced, reply.entries, new(reply.producer)
		p.clusterID, p.report.Fenced = reply.clusterID, true
		p.noteTimeout(reply)
		p.startAudit()
	case *beginRequest:
		p.handleBegin(reply, now)
	case *commitRequest:
		txn.committed(reply.keys)
		txn.tombstones, txn.retry = txn.tombstones[len(reply.tombstones):], nil
		txn.warning.resolve(p.Log, "Kafka transactions commit again")
	}
}

// abandonTransaction gives up the open transaction, and with it the producer epoch.
func (p *Publisher) abandonTransaction() {
	txn := p.txn
	txn.clearMembers()
	txn.state = needsEpoch
	if txn.retry == nil {
		txn.retry = p.timing.newBackoff()
	}
}

func (txn *transactor) clearMembers() {
	for _, part := range txn.members {
		part.member = false
	}
	txn.members, txn.overdue = nil, false
}

// ResumeAfterFence starts using the new producer epoch. If the ledger topic has the topic entries of the last commit
// request, that commit happened and its records are done. Otherwise Kafka has aborted them, and they are queued again.
func (p transactional) ResumeAfterFence() {
	txn := p.txn
	if !txn.recoveryDone {
		if err := txn.recoverEntries(txn.found, p.clusterID); err != nil {
			p.fail(problem.New(problem.Setup, "the ledger topic %s cannot be read: %v", p.Transactions.Topic, err).
				WithFix("use the release of cdcrelay that wrote it, and let nothing else write to it"))
			p.wake()
			return
		}
	}
	p.currentProducer = txn.producer
	for _, t := range p.topics {
		for _, part := range t.partitions {
			part.producer, part.sequence, part.sealed = nil, 0, batch{}
		}
	}
	txn.state = idle
	if len(txn.unconfirmed) > 0 && txn.found[txn.unconfirmed[0]] != nil {
		txn.committed(txn.unconfirmed)
	} else {
		p.rollBack()
	}
	txn.unconfirmed, txn.found = nil, nil
	p.wake()
}

// committed lets the transaction's results be reported.
func (txn *transactor) committed(entries publish.TopicEntries) {
	txn.done = append(txn.done, txn.acknowledged...)
	txn.doneEntries = append(txn.doneEntries, entries...)
	txn.acknowledged, txn.state = nil, idle
}

// rollBack returns the transaction's records to the front of their queues, each key's in order.
func (p *Publisher) rollBack() {
	txn := p.txn
	records := txn.acknowledged
	for _, refusal := range txn.refused {
		records = append(append(records, refusal.Record), refusal.Behind...)
	}
	txn.acknowledged, txn.refused = nil, nil
	if len(records) == 0 {
		return
	}
	for t := range txn.active {
		records = append(records, t.takeAll()...)
	}
	for _, record := range records {
		p.enqueue(record)
	}
}

// advanceTransaction runs after every reply. It moves the reply's results out of the report and into the transaction, and
// puts back only those that have become final.
func (p *Publisher) advanceTransaction(now time.Time) {
	txn := p.txn
	txn.acknowledged, txn.refused = append(txn.acknowledged, p.report.Acknowledged...), append(txn.refused, p.report.Refused...)
	p.report.Refused = nil
	if txn.state == producing {
		p.watchMembers(now)
	}
	if txn.state == needsEpoch && p.inFlight == 0 && p.failure == nil {
		p.requestEpoch()
	}
	if txn.state == idle {
		p.report.Refused, txn.refused = txn.refused, nil
		for t := range txn.active {
			p.reportTopicFault(t, now)
		}
		txn.takeFollowers(p.report.Refused)
	}
	p.report.Acknowledged, txn.done = txn.done, nil
	txn.reportedEntries, txn.doneEntries = append(txn.reportedEntries, txn.doneEntries...), nil
}

// watchMembers commits once every member's queue is empty or the transaction is overdue. It abandons the transaction as
// soon as one member cannot go on.
func (p *Publisher) watchMembers(now time.Time) {
	txn := p.txn
	deadline := txn.began.Add(p.timing.transaction)
	finished, late := true, now.After(deadline)
	for _, part := range txn.members {
		if part.queue.empty() {
			continue
		}
		if part.stalled || part.topic.halted || part.topic.resizing() || part.producer != txn.producer {
			p.abandonTransaction()
			return
		}
		finished, late = false, late || part.throttledPast(deadline)
	}
	if !finished && !txn.overdue && late {
		txn.overdue = true
		for _, part := range txn.members {
			part.member = false
		}
	}
	if p.inFlight == 0 && (finished || txn.overdue) {
		txn.clearMembers()
		txn.send(&commitRequest{records: txn.acknowledged, tombstones: slices.Clone(txn.tombstones)})
	}
}
