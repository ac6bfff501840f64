package relay

import (
	"context"

	"cdcrelay/internal/store"
	"cdcrelay/publish"
)

// idleGrowth is how far the WAL must grow before the head moves without an event. It is well above what
// that write adds, even for several relays on one server, so that a database at rest stays at rest.
const idleGrowth = 256 << 10

// assignClerk gives an idle clerk the most pressing job, if there is one.
func (l *loop) assignClerk() {
	if l.clerkBusy {
		return
	}
	ticked, settled := l.ticked, l.settled()
	l.ticked = false

	switch {
	case l.fenced && !settled:
		l.checkLock()
	case l.mustCommit, l.state.ParkingChanged(), l.state.Unrecorded() >= store.EntrySize, (ticked || settled) && l.worthCommitting():
		l.commit()
	case settled:
		l.assign(func(ctx context.Context) (func(*loop), error) {
			l.clerk.retired = true
			return func(l *loop) { l.done = true }, l.clerk.awaitConfirmation(ctx)
		})
	case ticked && l.canDisinherit():
		l.disinherit()
	case l.stopCause == nil && l.delayIsNews():
		l.recordDelay()
	case l.stopCause == nil:
		l.fetchLetters()
	}
}

func (l *loop) assign(work job) {
	l.clerkBusy = true
	l.jobs++
	l.clerk.jobs <- func(ctx context.Context) (func(*loop), error) {
		then, err := work(ctx)
		return func(l *loop) {
			l.clerkBusy = false
			then(l)
		}, err
	}
}

func (l *loop) worthCommitting() bool {
	if l.state.Unrecorded() > 0 || l.publisher.ClusterID() != "" && l.clusterID == "" {
		return true
	}
	growth := l.state.Confirmable() - l.committed.Confirmable
	// The last write may have come between an event and the end of its transaction.
	beforeAnEvent := l.committed.Confirmable <= l.committed.Next.LSN && l.committed.Next.Index > 0
	return growth >= idleGrowth || growth > 0 && (beforeAnEvent || l.walHeld)
}

func (l *loop) commit() {
	changes := l.state.TakeChanges()
	var entries publish.TopicEntries
	if l.txn != nil {
		entries = l.txn.TakeTopicEntries()
	}
	var newCluster string
	if l.clusterID == "" {
		l.clusterID = l.publisher.ClusterID()
		newCluster = l.clusterID
	}
	l.walHeld, l.mustCommit = false, false

	l.assign(func(ctx context.Context) (func(*loop), error) {
		return func(l *loop) {
			l.state.Committed()
			if l.txn != nil {
				l.txn.DeleteTopicEntries(entries)
			}
			l.committed = changes.Progress
			l.parkingLog.note(l.Log, changes)
			l.monitor.recorded(changes)
			if l.OnCommit != nil {
				l.OnCommit(changes)
			}
		}, l.clerk.commit(ctx, changes, newCluster)
	})
}

func (l *loop) fetchLetters() {
	if !l.state.Retrying() {
		return
	}
	due := l.state.NextRetries()
	l.assign(func(ctx context.Context) (func(*loop), error) {
		records, err := l.clerk.fetchLetters(ctx, due)
		return func(l *loop) {
			for _, record := range records {
				if l.state.Resend(record) {
					l.publisher.Enqueue(record)
				}
			}
		}, err
	})
}
