package relay

import (
	"context"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
	"cdcrelay/publish"
	"cdcrelay/replication"
)

// exactlyOnce is the loop's share of that mode. In the other, none of it comes into play.
type exactlyOnce struct {
	// txn is the publisher in that mode, and nil in the other.
	txn publish.Transactional
	// openTransaction is the commit LSN of a database transaction that is partly admitted, or 0.
	openTransaction event.LSN
	// fenced is set from the publisher's new epoch until the lock has been checked.
	fenced bool
	// inheritedBelow is above every event that an earlier process can have published.
	inheritedBelow event.LSN
	// mustCommit asks for a ledger write, which a tombstone always follows, even with nothing new in it.
	mustCommit bool
}

// enterTransaction lets the publisher go ahead with the database transactions before this record's.
func (l *loop) enterTransaction(record *event.Record) {
	if l.txn != nil && record.Position.LSN != l.openTransaction {
		l.txn.MarkBoundary()
		l.openTransaction = record.Position.LSN
	}
}

// markBoundary holds a partly read database transaction back, unless waiting cannot bring the rest of it.
func (l *loop) markBoundary() {
	if l.txn == nil {
		return
	}
	if len(l.waiting.records) == 0 && l.waiting.reached > l.openTransaction {
		l.openTransaction = 0
	}
	noRoom := l.obstacle == checkpoint.BudgetFull || l.obstacle == checkpoint.ParkingFull
	tooLarge := noRoom && l.state.Outstanding() == l.txn.AwaitingBoundary() && !l.state.ParkingChanged() && !l.clerkBusy
	if l.openTransaction == 0 || l.Stream == nil || l.exhausted || tooLarge {
		l.txn.MarkBoundary()
	}
}

func (l *loop) awaitingBoundary() int {
	if l.txn == nil {
		return 0
	}
	return l.txn.AwaitingBoundary()
}

// checkLock lets the publisher use its new epoch only if this instance still held the lock after taking it.
func (l *loop) checkLock() {
	l.fenced = false
	l.assign(func(ctx context.Context) (func(*loop), error) {
		ctx, cancel := context.WithTimeout(ctx, statementLimit)
		defer cancel()
		if _, err := l.Ledger.Signals(ctx); err != nil {
			return nil, err
		}
		server, err := replication.InspectStandbys(ctx, l.Ledger.Conn())
		return func(l *loop) {
			l.txn.ResumeAfterFence()
			if l.inheritedBelow == 0 {
				l.inheritedBelow = server.Flushed
			}
		}, err
	})
}

// canDisinherit reports whether the stream has given again all that earlier processes left in the ledger topic.
// Those processes may have been reconciling, and then the rows that they sent come again from the table.
func (l *loop) canDisinherit() bool {
	return l.Live && l.inheritedBelow != 0 && l.state.Confirmable() >= l.inheritedBelow && l.txn.HasRecovered() && !l.reconciling()
}

// disinherit waits for any of those events that is still a dead letter, since it will be sent again too.
func (l *loop) disinherit() {
	ids := l.txn.RecoveredIDs()
	l.assign(func(ctx context.Context) (func(*loop), error) {
		ctx, cancel := context.WithTimeout(ctx, statementLimit)
		defer cancel()
		parked, err := l.Ledger.AnyParked(ctx, ids, publish.RecoveredIDLength)
		return func(l *loop) {
			if !parked {
				l.txn.DropRecovered()
				l.mustCommit = true
			}
		}, err
	})
}
