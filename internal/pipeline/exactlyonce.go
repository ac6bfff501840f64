package pipeline

import (
	"context"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
	"cdcrelay/publish"
)

// exactlyOnce is the guarantee of a publish.Transactional, whose comment explains the protocol. It has four duties:
//
//   - It marks where database transactions end, so that none is split over two Kafka transactions.
//   - After the publisher has fenced its predecessors, it checks that this instance still holds the relay's lock.
//   - It deletes topic entries once the ledger has their events.
//   - It drops the topic entries of earlier processes once their events cannot come again.
type exactlyOnce struct {
	loop        *loop
	publisher   publish.Transactional
	reconciling func() bool

	// openTransaction is the commit LSN of a database transaction that is partly admitted, or 0.
	openTransaction event.LSN
	// fenced is set from the publisher's new producer epoch until the check of the lock has been requested.
	fenced bool
	// committing are the topic entries of the events that the ledger writer is committing.
	committing publish.TopicEntries
	// recoveredBelow is above every event that an earlier process can have published. It is 0 until the first fence.
	recoveredBelow event.LSN
	// mustCommit asks for a ledger write even with nothing new in it, because topic entries are deleted only after one.
	mustCommit bool
}

func guaranteeOf(l *loop, job Job) guarantee {
	if publisher, ok := l.publisher.(publish.Transactional); ok {
		return &exactlyOnce{loop: l, publisher: publisher, reconciling: job.Reconciling}
	}
	return atLeastOnce{}
}

// beforeAdmit marks a boundary when a record begins a new database transaction, since those before it are complete.
func (e *exactlyOnce) beforeAdmit(record *event.Record) {
	if record.Position.LSN != e.openTransaction {
		e.publisher.MarkBoundary()
		e.openTransaction = record.Position.LSN
	}
}

// beforeSend marks a boundary if the open database transaction is complete, or if waiting cannot bring the rest of it.
//
// Waiting is of no use when the Source has ended, or in a Backfill, whose rows belong to no transaction. Nor is it when
// the transaction is too large: there is no room for its next record, all that takes up room is its own records, and no
// ledger write is about to free any. Such a transaction is published in parts.
func (e *exactlyOnce) beforeSend() {
	l := e.loop
	if len(l.waiting.Records) == 0 && l.waiting.Reached > e.openTransaction {
		e.openTransaction = 0
	}
	noRoom := l.backpressure == checkpoint.BudgetFull || l.backpressure == checkpoint.ParkingFull
	tooLarge := noRoom && l.state.Outstanding() == e.withheld() && !l.state.ParkingChanged() && !l.writerBusy
	if e.openTransaction == 0 || l.mode == Backfill || l.exhausted() || tooLarge {
		e.publisher.MarkBoundary()
	}
}

func (e *exactlyOnce) withheld() int { return e.publisher.AwaitingBoundary() }

func (e *exactlyOnce) afterReport(report publish.Report) { e.fenced = e.fenced || report.Fenced }

func (e *exactlyOnce) beforeCommit() {
	e.committing, e.mustCommit = e.publisher.TakeTopicEntries(), false
}

func (e *exactlyOnce) afterCommit() { e.publisher.DeleteTopicEntries(e.committing) }

func (e *exactlyOnce) urgentRequest(exiting bool) request {
	switch {
	case e.fenced && !exiting:
		e.fenced = false
		return lockCheck{}
	case e.mustCommit:
		return e.loop.newCommit()
	}
	return nil
}

// periodicRequest starts to drop the recovered topic entries, once the stream has passed all the events that they can
// list. It waits while the reconciler is busy: an earlier process may have been reconciling too, and then the rows that
// it sent come again from the table.
func (e *exactlyOnce) periodicRequest() request {
	passed := e.loop.mode == Live && e.recoveredBelow != 0 && e.loop.state.Confirmable() >= e.recoveredBelow
	if !passed || !e.publisher.HasRecovered() || e.reconciling != nil && e.reconciling() {
		return nil
	}
	return recoveredCheck{e.publisher.RecoveredIDs()}
}

// lockCheck fails unless this instance still holds the lock. Only then may the publisher use its new producer epoch.
type lockCheck struct{}

// lockHeld has the end of the WAL at the time of the check.
type lockHeld struct{ flushed event.LSN }

func (lockCheck) perform(ctx context.Context, w *ledgerWriter) (result, error) {
	ctx, cancel := context.WithTimeout(ctx, w.timeouts.Statement)
	defer cancel()
	if _, err := w.ledger.Signals(ctx); err != nil {
		return nil, err
	}
	standbys, err := w.server.Standbys(ctx)
	return lockHeld{standbys.Flushed}, err
}

func (r lockHeld) apply(l *loop) {
	e := l.guarantee.(*exactlyOnce)
	e.publisher.ResumeAfterFence()
	if e.recoveredBelow == 0 {
		e.recoveredBelow = r.flushed
	}
}

// recoveredCheck asks whether any recovered event is still parked. A retry would send it again, so its entry must stay.
type recoveredCheck struct{ ids []string }

type recoveredChecked struct{ anyParked bool }

func (r recoveredCheck) perform(ctx context.Context, w *ledgerWriter) (result, error) {
	ctx, cancel := context.WithTimeout(ctx, w.timeouts.Statement)
	defer cancel()
	parked, err := w.ledger.AnyParked(ctx, r.ids, publish.RecoveredIDLength)
	return recoveredChecked{parked}, err
}

func (r recoveredChecked) apply(l *loop) {
	if e := l.guarantee.(*exactlyOnce); !r.anyParked {
		e.publisher.DropRecovered()
		e.mustCommit = true
	}
}
