package evidence

import (
	"context"

	"cdcrelay/event"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
)

// Gap is a time during which the stream did not show the outbox's inserts.
type Gap struct {
	// Ledger is that of a database.OutboxReader's work. Outbox was opened after the gap had ended, if it has.
	Ledger *store.Store
	Outbox *preflight.Outbox
	// NewEpoch is set if the head's counters are those of another Postgres cluster.
	NewEpoch bool
	// Patient waits for other sessions to report their statistics. Without it the latest deletes can be overlooked.
	Patient bool
	// SlotKeepsOrder is set if all the slot's events are newer than the missed rows, and will be published from the slot.
	SlotKeepsOrder bool
	// FindDoubts, if set, records the rows in doubt within a snapshot, which is then discarded.
	FindDoubts func(context.Context, *store.Snapshot) error
	// OnlyInSlot, if set, counts the unsent events below an LSN that the slot or the spool can still give, and whose rows
	// the snapshot lacks. It also says how many of those are in the spool.
	OnlyInSlot func(context.Context, *store.Snapshot, event.LSN) (events, spooled int64, err error)
}

// inquiry is one attempt at a verdict.
type inquiry struct {
	Gap
	changes preflight.Changes
	// before is nil if the head has no counters.
	before *store.Counters
	now    store.Counters
	// continuous is set if the counters have run since before, and complete if they also include every session's work.
	continuous, complete bool
	// uncounted is how far the sequence has moved beyond the counted inserts, where those may lack some.
	uncounted int64
	// beyondLedger is how far the sequence has moved beyond the listed events. It is set only on Postgres 14.
	beyondLedger int64
	// dropped are the tables of before that no longer exist.
	dropped []uint32

	// began is the end of the WAL before anything was read. The snapshot may be too early for the rows of later events.
	began     event.LSN
	snapshot  *store.Snapshot
	deletions store.Deletions
	// inSlot is the result of OnlyInSlot. Those of its events that are inSpool are published ahead of the missed rows.
	inSlot, inSpool int64

	// readAgain brings now up to date, once the survey has been made.
	readAgain func(context.Context) error
	// outrun is set if rows were deleted during the inquiry itself, so that its counts cannot be compared.
	outrun bool
}

// Loss says why a missed event may have lost its row, or returns "" if the evidence shows that none has.
// It fails with store.ErrSnapshotStale if the table has been migrated since the Outbox was opened.
func (g Gap) Loss(ctx context.Context) (reason string, err error) {
	const attempts = 3
	for range attempts {
		q := &inquiry{Gap: g, changes: g.Outbox.Changes()}
		q.readAgain = q.readCounters
		if reason, err = q.run(ctx); err != nil || !q.outrun {
			break
		}
	}
	return reason, err
}

func (q *inquiry) run(ctx context.Context) (reason string, err error) {
	if q.began, err = q.Ledger.WALEnd(ctx); err != nil {
		return "", err
	}
	if reason, err = q.droppedTable(ctx); reason != "" || err != nil {
		return reason, err
	}
	if q.before, err = q.Ledger.StoredCounters(ctx); err != nil {
		return "", err
	}
	if q.NewEpoch && q.before != nil {
		q.before = &store.Counters{At: q.before.At}
	}
	if err := q.readCounters(ctx); err != nil {
		return "", err
	}
	if q.unknownTableLeft() {
		return "a table was dropped, or taken out of a publication, during the gap or in the seconds before it. If it was one of the relay's, it may have held missed rows, which were deleted with it", nil
	}
	if q.complete && q.uncounted <= 0 && q.beyondLedger <= 0 && !q.othersDeleted() && !q.changes.RemovesRows() && len(q.newStorage()) == 0 {
		return "", nil
	}

	if q.snapshot, err = q.Outbox.OpenSnapshot(ctx, q.Ledger); err != nil {
		return "", err
	}
	defer q.snapshot.Discard(ctx)
	found, err := q.survey(ctx)
	q.snapshot.Discard(ctx)
	if err != nil {
		return "", err
	}
	return q.judge(ctx, found)
}

// replaced reports whether the outbox is another table than the one that the head's counters are of.
func (q *inquiry) replaced() bool { return q.Outbox.Replaced() }
