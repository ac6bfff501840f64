package evidence

import (
	"context"
	"maps"
	"slices"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
)

// readCounters sets now, and finds how far it can be compared with before.
func (q *inquiry) readCounters(ctx context.Context) error {
	tables := slices.Concat(q.Outbox.FamilyOIDs(), q.changes.DepartedOIDs())
	first, err := q.Ledger.ReadCounters(ctx, tables)
	if err != nil {
		return err
	}
	if first.Sequence, err = q.comparableSequence(ctx, first.Sequence); err != nil {
		return err
	}
	reported := true
	if q.Patient {
		if reported, err = q.Ledger.AwaitReports(ctx, first.At); err != nil {
			return err
		}
	}
	if q.now, err = q.Ledger.ReadCounters(ctx, tables); err != nil || q.before == nil {
		return err
	}
	// Every insert that had moved the sequence before the wait has been counted by now, if it ever will be.
	q.now.Sequence, q.dropped = first.Sequence, nil
	for _, oid := range slices.Sorted(maps.Keys(q.before.Tables)) {
		if _, exists := q.now.Tables[oid]; exists {
			continue
		}
		if !q.replaced() {
			q.dropped = append(q.dropped, oid)
		}
		if q.now.StatsRun == q.before.StatsRun {
			q.now.Tables[oid] = q.before.Tables[oid]
		}
	}
	q.continuous = q.now.Continues(q.before)
	q.complete = q.continuous && reported
	// Inserts go uncounted in a session that has not reported, in a partition that has come and gone, and in a transaction
	// that truncates. Elsewhere a sequence that is ahead means only that an insert failed, or met ON CONFLICT.
	partitioned := slices.ContainsFunc(q.Outbox.Tables, func(table *preflight.Table) bool { return !table.HoldsRows() })
	if q.Patient && q.continuous && (!reported || partitioned || len(q.newStorage()) > 0) {
		q.uncounted = q.now.Uncounted(q.before)
	}
	// On Postgres 14, inserts from long before the gap may be reported only now, and would hide as many uncounted ones.
	// So there the sequence is also compared with the ledger, although a rollback then looks like a loss.
	if q.Patient && q.continuous && q.Ledger.CountersLag() {
		listed := max(0, q.now.Tally.InsertsKnown-max(q.before.Tally.InsertsKnown, q.before.Total().Inserts))
		q.beyondLedger = q.now.SequenceMoved(q.before) - listed
	}
	return nil
}

// comparableSequence makes the sum of several tables' sequences comparable with the stored one, which lacks the tables that
// have joined since. All that those have drawn is added to the others' sum.
func (q *inquiry) comparableSequence(ctx context.Context, sum *store.SequenceCounter) (*store.SequenceCounter, error) {
	if sum == nil || q.before == nil || !q.Outbox.Head.Several() {
		return sum, nil
	}
	var known []uint32
	for _, table := range q.Outbox.Tables {
		family := table.FamilyOIDs()
		if slices.ContainsFunc(family, func(oid uint32) bool { _, counted := q.before.Tables[oid]; return counted }) {
			known = append(known, family...)
		}
	}
	if len(known) == len(q.Outbox.FamilyOIDs()) {
		return sum, nil
	}
	// This is read after the sum, so what the known tables draw in between cancels out.
	others, err := q.Ledger.ReadCounters(ctx, known)
	if others.Sequence == nil {
		return sum, err
	}
	others.Sequence.Last += sum.Drawn - others.Sequence.Drawn
	return others.Sequence, nil
}

// othersDeleted reports whether the counters show a delete since the gap began that was not retention's or an erasure's.
func (q *inquiry) othersDeleted() bool {
	switch deletes := q.now.Total().Deletes; {
	case q.before == nil:
		return false // Retention's own deletes cannot be told from others'.
	case q.continuous:
		return deletes > q.now.Tally.DeletesKnown
	default:
		return deletes > q.now.Erased
	}
}
