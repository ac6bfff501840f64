package evidence

import (
	"context"
	"fmt"
	"slices"
	"time"

	"cdcrelay/internal/store"
)

// Rows that are deleted younger than the gap is long, or than youngAge, count against a gap that the counters do not cover.
const youngAge = time.Hour

// judge applies the rules that docs/how-recovery-works.md lists. It returns the first reason for doubt, or "".
func (q *inquiry) judge(ctx context.Context, found findings) (string, error) {
	if q.inSlot > q.inSpool && found.unlisted > 0 && !q.SlotKeepsOrder {
		return fmt.Sprintf("rows have been deleted from the outbox: the slot holds %d events whose rows were deleted, "+
			"and they can only be sent after the missed rows, which may put a key's events out of order", q.inSlot-q.inSpool), nil
	}
	if slices.ContainsFunc(q.dropped, q.tookInserts) {
		if q.Outbox.Head.Several() {
			return "a table or a partition was dropped during the gap, and may have held missed rows, which were deleted with it", nil
		}
		return "a partition was dropped during the gap, and may have held missed rows, which were deleted with it", nil
	}
	if lost := max(q.unexplainedLead(found), q.beyondLedger-found.newRows-q.inSlot); lost > 0 {
		return fmt.Sprintf("rows have been deleted from the outbox, or may have been: its sequence shows %d inserts during the gap "+
			"that left no row and that Postgres has not counted, as when rows were deleted by a session that is still open, or with their partition", lost), nil
	}
	// The survey may have seen rows that the counters did not count yet, so a match is confirmed by reading them again.
	if q.insertsAccountedFor(found) {
		if err := q.readAgain(ctx); err != nil || q.insertsAccountedFor(found) {
			return "", err
		}
	}
	if found.truncated != "" {
		return fmt.Sprintf("%s may have been truncated during the gap, and any rows that were deleted with it", found.truncated), nil
	}
	if unmatched, err := q.deletesMismatch(ctx); err != nil || unmatched {
		return "rows have been deleted from the outbox: Postgres counts rows that were deleted during the gap, and the ledger does not account for them", err
	}
	if !q.complete && q.habitsSuggestLoss(found) {
		return "rows have been deleted from the outbox soon after they were written, and Postgres's statistics do not cover the gap, " +
			"so they cannot show that no missed rows were deleted", nil
	}
	return "", nil
}

// habitsSuggestLoss goes by what the service is known to do, for a gap that the counters do not cover.
func (q *inquiry) habitsSuggestLoss(found findings) bool {
	if q.inSlot > 0 || found.emptied {
		return true
	}
	length := q.now.At.Sub(q.gapStart())
	return !q.replaced() && deletesYoungRows(q.deletions, q.gapStart(), max(youngAge, length))
}

// unseenInserts is how many more inserts Postgres has counted than the relay has seen.
func (q *inquiry) unseenInserts() int64 {
	return q.now.Total().Inserts - q.now.Tally.InsertsKnown
}

// unexplainedLead is how much of the sequence's lead over the counters is explained by no row and no line of the ledger.
func (q *inquiry) unexplainedLead(found findings) int64 {
	// An event that is there, but that Postgres has not counted, explains one step of the sequence.
	unreported := max(0, found.newRows+q.inSlot-q.unseenInserts())
	if len(q.dropped) > 0 {
		// A dropped partition takes along the count of the rows that were published from it since the stored counters.
		return q.uncounted - max(unreported, q.deletions.Recent)
	}
	return q.uncounted - unreported
}

// insertsAccountedFor holds if every row that was inserted during the gap is still in the table or in the slot.
// A dropped table takes its counters with it, and the rows from before a new relay are not inserts of the gap.
func (q *inquiry) insertsAccountedFor(found findings) bool {
	return q.complete && len(q.dropped) == 0 && q.Outbox.Head.State != store.StateNew &&
		q.unseenInserts() == found.newRows+q.inSlot
}

// deletesMismatch reports whether others have deleted rows during the gap, and the events whose rows are gone do not match them.
func (q *inquiry) deletesMismatch(ctx context.Context) (bool, error) {
	if !q.othersDeleted() {
		return false, nil
	}
	if q.unexplainedDeletes() > 0 {
		return true, nil
	}
	// A job may have deleted listed rows between the reading and the survey, and each of those would hide a lost row.
	// So only counters from after the survey can confirm a match.
	err := q.readAgain(ctx)
	q.outrun = q.unexplainedDeletes() > 0
	return q.unexplainedDeletes() != 0, err
}

// unexplainedDeletes is how many deletes Postgres has counted beyond those that are known to have lost no event.
// It is negative if more rows are gone than were counted, and then the ledger's lines prove nothing.
func (q *inquiry) unexplainedDeletes() int64 {
	deletes := q.now.Total().Deletes - q.listedDeletes() - q.inSlot
	switch {
	case !q.continuous:
		return deletes - q.now.Erased
	case q.replaced():
		return deletes - q.before.Total().Deletes
	}
	return deletes - q.now.Tally.DeletesMatched + surplusMatches(q.before)
}

// listedDeletes counts the events in the ledger whose rows went by a DELETE that the tally does not have yet.
func (q *inquiry) listedDeletes() int64 {
	switch {
	case len(q.changes.Departed)+len(q.changes.Detaching) > 0 || q.replaced():
		return 0 // Lines are also without rows because their table has left.
	case !q.continuous:
		// Younger rows may have gone just before the reset, and would then hide as many deletes after it.
		return q.deletions.Old
	}
	return q.deletions.Counted
}

// tookInserts is false for a dropped partition whose range of times had ended before the gap, while newer events went elsewhere.
func (q *inquiry) tookInserts(oid uint32) bool {
	for _, layout := range []string{"2006-01-02 15:04:05.999999Z07", "2006-01-02 15:04:05.999999Z07:00", time.DateTime, time.DateOnly} {
		if end, err := time.Parse(layout, q.before.Tables[oid].Bound); err == nil {
			// A day covers every time zone that a bound without one can be meant in.
			return end.Add(24*time.Hour).After(q.gapStart()) || q.deletions.Newest == nil || q.deletions.NewestGone
		}
	}
	return true
}

func (q *inquiry) gapStart() time.Time {
	return lastSound(q.before, q.deletions)
}

// lastSound is the latest time at which the relay is known to have missed nothing, or zero.
func lastSound(counters *store.Counters, deletions store.Deletions) (at time.Time) {
	if counters != nil {
		at = counters.At
	}
	if deletions.Newest != nil && deletions.Newest.After(at) {
		at = *deletions.Newest
	}
	return at
}

// deletesYoungRows reports whether others delete rows that are younger than age: the newest event's row is gone, or
// those of two events from that recently. One row alone can be an erasure, which says nothing about the next.
func deletesYoungRows(deletions store.Deletions, asOf time.Time, age time.Duration) bool {
	if len(deletions.Latest) == 0 {
		return false
	}
	return deletions.NewestGone || len(deletions.Latest) > 1 && asOf.Sub(deletions.Latest[1]) < age
}
