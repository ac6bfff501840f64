package pipeline

import (
	"context"

	"cdcrelay/event"
	"cdcrelay/internal/store"
)

// idleGrowth is how far the WAL must grow before the head moves without an event. It is well above what
// that write adds, even for several relays on one server, so that a database at rest stays at rest.
const idleGrowth = 256 << 10

// request is work that the loop gives to the ledger writer, and result is what comes back. Both are plain data.
// The loop makes a request, the writer's goroutine performs it, and the loop's goroutine applies the result.
type (
	request interface {
		perform(ctx context.Context, w *ledgerWriter) (result, error)
	}
	result interface{ apply(l *loop) }
)

// response carries a result to the loop. requested is false for a heartbeat, which the writer makes by itself.
type response struct {
	result    result
	err       error
	requested bool
}

// submit gives an idle ledger writer the most pressing request, if there is one.
func (l *loop) submit() {
	if l.writerBusy {
		return
	}
	if next := l.nextRequest(); next != nil {
		l.writerBusy, l.stalls.sameRequest = true, false
		l.requests <- next
	}
}

// nextRequest chooses the writer's next piece of work, or returns nil. The order matters:
//
//  1. The guarantee goes first, because the publisher may be unable to send anything until it is served.
//  2. Commits are next, because they free memory and let the slot move. A change to the parked events is written at
//     once, since their records hold the budget until then. So is a full entry. Anything less waits for the tick.
//  3. The last request comes after the commits, so that a clean stop leaves nothing to be sent twice.
//  4. The rest can wait, and a stop drops it. Fetching spooled or parked events must be below the commits, since it
//     reads what they write. The latter is last because it can have work for a long time, and would starve the others.
func (l *loop) nextRequest() request {
	ticked, exiting := l.ticked, l.readyToExit()
	l.ticked = false
	if urgent := l.guarantee.urgentRequest(exiting); urgent != nil {
		return urgent
	}
	if l.state.ParkingChanged() || l.state.Unrecorded() >= store.EntrySize || l.state.ArchiveDue() || (ticked || exiting) && l.worthCommitting() {
		return l.newCommit()
	}
	if exiting {
		return finishRequest{}
	}
	if ticked {
		if periodic := l.guarantee.periodicRequest(); periodic != nil {
			return periodic
		}
	}
	switch {
	case l.stopCause != nil:
		return nil
	case l.stalls.hasNews(l.mode):
		return delayRequest{l.stalls.takeNews()}
	}
	if spool := l.spoolRequest(); spool != nil {
		return spool
	}
	if l.state.Retrying() {
		return fetchRequest{l.state.NextRetries()}
	}
	return nil
}

// worthCommitting reports whether the head is far enough out of date to justify a write, which itself adds WAL.
func (l *loop) worthCommitting() bool {
	if l.state.Unrecorded() > 0 || l.state.Unspooled() || l.publisher.ClusterID() != "" && l.clusterID == "" {
		return true
	}
	head := l.committed
	return l.worthMoving(head.Confirmable, l.state.Confirmable(), head.Next) || l.worthMoving(head.Resume(), l.state.SpoolReached(), head.Spool.Next)
}

// worthMoving reports whether one of the head's LSNs should be moved. next is just above the last event that it covers.
func (l *loop) worthMoving(from, to event.LSN, next event.Position) bool {
	// If the last write came between an event and the end of its transaction, the slot is still behind that event.
	behindAnEvent := from <= next.LSN && next.Index > 0
	return to > from && (to-from >= idleGrowth || behindAnEvent || l.confirmWanted)
}

// commitRequest writes one ledger transaction, and then confirms the slot. It is also its own result.
type commitRequest struct {
	changes event.Changes
	// newCluster is the broker's cluster id if the head does not have one yet.
	newCluster string
}

// newCommit takes everything that has settled since the last commit.
func (l *loop) newCommit() commitRequest {
	commit := commitRequest{changes: withWriteID(l.state.TakeChanges())}
	if l.clusterID == "" {
		l.clusterID = l.publisher.ClusterID()
		commit.newCluster = l.clusterID
	}
	l.confirmWanted = false
	l.guarantee.beforeCommit()
	return commit
}

func (r commitRequest) perform(ctx context.Context, w *ledgerWriter) (result, error) {
	return r, w.commit(ctx, r)
}

func (r commitRequest) apply(l *loop) {
	l.state.Committed()
	l.guarantee.afterCommit()
	l.committed = r.changes.Progress
	if r.changes.SpoolEnded {
		l.log.Info("the spool is empty, and the broker takes events: no longer spooling")
	}
	l.parkingLog.note(l.log, r.changes)
	l.monitor.committed(r.changes)
	if l.onCommit != nil {
		l.onCommit(r.changes)
	}
}

// finishRequest waits for the slot to show the last confirmation. The writer ends after it, and so does the loop.
type finishRequest struct{}

func (r finishRequest) perform(ctx context.Context, w *ledgerWriter) (result, error) {
	return r, w.finish(ctx)
}

func (finishRequest) apply(l *loop) { l.done = true }

// delayRequest tells the head what delivery is waiting for, so that `status` can show it.
type delayRequest struct{ delay store.Delay }

func (r delayRequest) perform(ctx context.Context, w *ledgerWriter) (result, error) {
	ctx, cancel := context.WithTimeout(ctx, w.timeouts.Statement)
	defer cancel()
	before, err := w.ledger.Delay(ctx)
	if err == nil && (before.For != "" || r.delay.For != "") {
		err = w.ledger.SetDelay(ctx, r.delay)
	}
	return r, err
}

func (delayRequest) apply(*loop) {}
