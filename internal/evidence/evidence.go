// Package evidence decides whether a gap can have lost an event for good: one whose row was deleted while the slot was missing.
//
// Such an event leaves no trace in the table or the ledger, but Postgres counts each table's inserts and deletes.
// The head keeps those counters as they were when nothing had been missed. A gap has lost nothing if every insert since
// then is accounted for, or if every delete is: each removed a row that the ledger lists or that the slot still holds.
// The counters include rolled-back work, so they can only make the verdict more cautious.
//
// Some inserts are never counted, or not in time. The outbox's own sequence, if it has one, shows those.
//
// A crash or a promotion resets the counters. Then the ledger has to do: it shows how young the deleted rows have been.
package evidence

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"cdcrelay/internal/poll"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

const (
	// reportLimit is a little over the ten seconds after which an idle session reports its statistics.
	reportLimit = 11 * time.Second
	// reportLimit14 only lets the statistics collector catch up: an idle session of Postgres 14 never reports.
	reportLimit14 = 1500 * time.Millisecond
	collectorLag  = 600 * time.Millisecond

	// Rows that are deleted younger than the gap is long, or than youngAge, count against a gap that the counters do not cover.
	youngAge = time.Hour
	// releasedFor is how long a gap that has yet to begin is assumed to last.
	releasedFor = 24 * time.Hour
	// newestEntries is how many the relay may not have looked at yet.
	newestEntries = 8
)

// Gap is a time during which the stream did not show the outbox's inserts.
type Gap struct {
	// Ledger has a connection that is in no transaction. Outbox was opened after the gap had ended, if it has.
	Ledger *store.Store
	Outbox *preflight.Outbox
	// NewCluster is set if the head's counters are those of another Postgres cluster.
	NewCluster bool
	// Patient waits for other sessions to report their statistics. Without it the latest deletes can be overlooked.
	Patient bool
	// FindDoubts, if set, records the rows in doubt within a view, which is then discarded.
	FindDoubts func(context.Context, *store.Snapshot) error
	// OnlyInSlot, if set, counts the unsent events that the slot can still give, and whose rows the view lacks.
	OnlyInSlot func(context.Context, *store.Snapshot) (int64, error)
}

// inquiry is one call of Loss.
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
	// dropped are the tables of before that no longer exist.
	dropped []uint32

	view      *store.Snapshot
	deletions store.Deletions
	inSlot    int64
}

// Loss says why a missed event may have lost its row, or returns "" if the evidence shows that none has.
func (g Gap) Loss(ctx context.Context) (reason string, err error) {
	q := &inquiry{Gap: g, changes: g.Outbox.Changes()}
	if q.before, err = g.Ledger.StoredCounters(ctx); err != nil {
		return "", err
	}
	if g.NewCluster && q.before != nil {
		q.before = &store.Counters{At: q.before.At}
	}
	if err := q.readCounters(ctx); err != nil {
		return "", err
	}
	if q.complete && q.uncounted <= 0 && !q.othersDeleted() && !q.changes.RemovesRows() && len(q.newStorage()) == 0 {
		return "", nil
	}

	if q.view, err = g.Ledger.OpenSnapshot(ctx, g.Outbox.Rows, nil); err != nil {
		return "", err
	}
	defer q.view.Discard(ctx)
	found, err := q.survey(ctx)
	q.view.Discard(ctx)
	if err != nil {
		return "", err
	}
	return q.judge(ctx, found)
}

// replaced reports whether the outbox is another table than the one that the head's counters are of.
func (q *inquiry) replaced() bool {
	return q.Outbox.Table.OID != q.Outbox.Head.TableOID
}

func (q *inquiry) readCounters(ctx context.Context) error {
	tables := slices.Concat(q.Outbox.Table.FamilyOIDs(), q.changes.DepartedOIDs())
	first, err := q.Ledger.ReadCounters(ctx, q.Outbox.Rows, tables)
	if err != nil {
		return err
	}
	reported, err := q.awaitReports(ctx, first.At)
	if err != nil {
		return err
	}
	if q.now, err = q.Ledger.ReadCounters(ctx, q.Outbox.Rows, tables); err != nil || q.before == nil {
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
		if q.now.Era == q.before.Era {
			q.now.Tables[oid] = q.before.Tables[oid]
		}
	}
	q.continuous = q.now.Continues(q.before)
	q.complete = q.continuous && reported
	// Inserts go uncounted in a session that has not reported, in a partition that has come and gone, and in a transaction
	// that truncates. Elsewhere a sequence that is ahead means only that an insert failed, or met ON CONFLICT.
	if q.Patient && q.continuous && (!reported || !q.Outbox.Table.HoldsRows() || len(q.newStorage()) > 0) {
		q.uncounted = q.now.Uncounted(q.before)
	}
	return nil
}

// awaitReports reports whether the counters now include all that had been done before a moment.
func (q *inquiry) awaitReports(ctx context.Context, moment time.Time) (reported bool, err error) {
	if !q.Patient {
		return true, nil
	}
	limit, isOld := reportLimit, replication.MajorVersion(q.Ledger.Conn().PgConn()) < 15
	if isOld {
		limit = reportLimit14
		defer time.Sleep(collectorLag)
	}
	// A busy session reports this often, so only a transaction that is open by then can keep it from doing so.
	const reportInterval = 1100 * time.Millisecond
	var early []string
	began := time.Now()
	err = poll.Until(ctx, 100*time.Millisecond, func() (bool, error) {
		sessions, err := q.Ledger.SessionsYetToReport(ctx, moment)
		if early == nil || time.Since(began) < reportInterval {
			early = sessions.Transactions
		}
		// By the limit every session has reported, except one that has been in the same transaction all along.
		over := time.Since(began) > limit
		stuck := slices.ContainsFunc(sessions.Transactions, func(transaction string) bool { return slices.Contains(early, transaction) })
		reported = sessions.Count == 0 || over && !isOld && !stuck
		return reported || over, err
	})
	return reported, err
}

// othersDeleted reports whether the counters show a delete since the gap began that was not retention's.
func (q *inquiry) othersDeleted() bool {
	switch deletes := q.now.Total().Deletes; {
	case q.before == nil:
		return false // Retention's own deletes cannot be told from others'.
	case q.continuous:
		return deletes > q.now.Tally.DeletesKnown
	default:
		return deletes > 0
	}
}

// newStorage lists the tables that may have been truncated during the gap.
func (q *inquiry) newStorage() []replication.Relation {
	tables := slices.Clone(q.changes.Rewritten)
	for _, table := range slices.Concat(q.changes.Attached, q.changes.Reattached) {
		if !table.HasFirstStorage() {
			tables = append(tables, table)
		}
	}
	return tables
}

// findings are what the table and the ledger show.
type findings struct {
	// unlisted counts the rows that a recovery would publish, and newRows those that must have been inserted during the gap.
	unlisted, newRows int64
	// truncated names a table that may have been, or is "".
	truncated string
	// emptied is set if the outbox has held rows, has none now, and none was ever listed.
	emptied bool
}

func (q *inquiry) survey(ctx context.Context) (found findings, err error) {
	if q.deletions, err = q.view.Deletions(ctx, nil); err != nil {
		return found, err
	}
	if q.OnlyInSlot != nil {
		if q.inSlot, err = q.OnlyInSlot(ctx, q.view); err != nil {
			return found, err
		}
	}
	if q.continuous || q.inSlot > 0 || len(q.newStorage()) > 0 {
		if found.unlisted, err = q.view.CountUnlisted(ctx); err != nil {
			return found, err
		}
		if found.newRows, err = q.countNewRows(ctx, found.unlisted); err != nil {
			return found, err
		}
	}
	if found.truncated, err = q.findTruncated(ctx); err != nil || q.complete || q.deletions.Newest != nil {
		return found, err
	}
	if found.emptied, err = q.view.IsEmpty(ctx); err != nil || !found.emptied {
		return found, err
	}
	found.emptied, err = q.view.HasPages(ctx)
	return found, err
}

// countNewRows counts a row that is newly in doubt as an insert, unless an update can explain it.
func (q *inquiry) countNewRows(ctx context.Context, unlisted int64) (int64, error) {
	if q.FindDoubts == nil {
		return unlisted, nil
	}
	earlier, err := q.view.Doubts(ctx, 0)
	if err != nil {
		return 0, err
	}
	if err := q.FindDoubts(ctx, q.view); err != nil {
		return 0, err
	}
	doubts, err := q.view.Doubts(ctx, 0)
	if err != nil || !q.continuous {
		return unlisted, err
	}
	return unlisted + max(0, doubts.Count-earlier.Count-(q.now.Total().Updates-q.before.Total().Updates)), nil
}

// findTruncated tells a truncated table from a rewritten one, which keeps its rows. The catalog shows both alike.
func (q *inquiry) findTruncated(ctx context.Context) (string, error) {
	for _, table := range q.newStorage() {
		if !q.insertedSince(table.OID) {
			continue
		}
		view, err := q.view.Within(ctx, []replication.Relation{table})
		if err != nil {
			return "", err
		}
		rows, err := view.CountRows(ctx)
		if err != nil {
			return "", err
		}
		counted := q.now.Tables[table.OID]
		if q.continuous && rows >= counted.Inserts-counted.Deletes {
			continue
		}
		// A listed row is from before the gap, so a table that still has one has not been truncated since.
		if rows > 0 {
			if listed, err := view.CountListed(ctx); listed > 0 {
				continue
			} else if err != nil {
				return "", err
			}
		}
		return table.Name.String(), nil
	}
	return "", nil
}

// insertedSince is false for a table that can hold no missed row, because it has taken no insert since the stored
// counters. If those may be incomplete, that is taken to hold only for a table that had never taken one.
func (q *inquiry) insertedSince(oid uint32) bool {
	if q.before == nil {
		return true
	}
	before, known := q.before.Tables[oid]
	now := q.now.Tables[oid]
	if q.complete {
		return now.Inserts != before.Inserts
	}
	return !known || now.Inserts+before.Inserts > 0
}

func (q *inquiry) judge(ctx context.Context, found findings) (string, error) {
	if q.inSlot > 0 && found.unlisted > 0 {
		return fmt.Sprintf("rows have been deleted from the outbox: the slot holds %d events whose rows were deleted, "+
			"and they can only be sent after the missed rows, which may put a key's events out of order", q.inSlot), nil
	}
	if slices.ContainsFunc(q.dropped, q.tookInserts) {
		return "a partition was dropped during the gap, and may have held missed rows, which were deleted with it", nil
	}
	if lost := q.unexplainedLead(found); lost > 0 {
		return fmt.Sprintf("rows have been deleted from the outbox, or may have been: its sequence shows %d inserts during the gap "+
			"that left no row and that Postgres has not counted, as when rows were deleted by a session that is still open, or with their partition", lost), nil
	}
	// The survey may have seen rows that the counters did not count yet, so a match is confirmed by reading them again.
	if q.insertsAccountedFor(found) {
		if err := q.readCounters(ctx); err != nil || q.insertsAccountedFor(found) {
			return "", err
		}
	}
	if found.truncated != "" {
		return fmt.Sprintf("%s may have been truncated during the gap, and any rows that were deleted with it", found.truncated), nil
	}
	if unmatched, err := q.unmatchedDeletes(ctx); err != nil || unmatched != 0 {
		return "rows have been deleted from the outbox: Postgres counts rows that were deleted during the gap, and the ledger does not account for them", err
	}
	switch {
	case q.complete:
	case q.inSlot > 0 || found.emptied || !q.replaced() && deletesYoungRows(q.deletions, q.gapStart(), max(youngAge, q.now.At.Sub(q.gapStart()))):
		return "rows have been deleted from the outbox soon after they were written, and Postgres's statistics do not cover the gap, " +
			"so they cannot show that no missed rows were deleted", nil
	}
	return "", nil
}

// unexplainedLead is how much of the sequence's lead over the counters is explained by no row and no line of the ledger.
func (q *inquiry) unexplainedLead(found findings) int64 {
	unreported := max(0, found.newRows+q.inSlot-(q.now.Total().Inserts-q.now.Tally.InsertsKnown))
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
		q.now.Total().Inserts-q.now.Tally.InsertsKnown == found.newRows+q.inSlot
}

// unmatchedDeletes is not 0 if others have deleted rows during the gap, and the lines whose rows are gone do not match them.
func (q *inquiry) unmatchedDeletes(ctx context.Context) (int64, error) {
	if !q.othersDeleted() {
		return 0, nil
	}
	gone := q.deletions.Counted
	switch {
	case len(q.changes.Departed)+len(q.changes.Detaching) > 0 || q.replaced():
		gone = 0 // Lines are also without rows because their table has left.
	case !q.continuous:
		gone = q.deletions.Old // Some of them went before the counters were reset, so only age can speak for them.
	}
	unmatched := func() int64 {
		deletes := q.now.Total().Deletes - gone - q.inSlot
		switch {
		case !q.continuous:
			return max(0, deletes)
		case q.replaced():
			return deletes - q.before.Total().Deletes
		}
		return deletes - q.now.Tally.DeletesMatched + surplusMatches(q.before)
	}
	if missing := unmatched(); missing >= 0 {
		return missing, nil
	}
	// More rows are gone than were deleted. Either a job is deleting old rows right now, and the counters
	// catch up, or some went in another way, and then the lines prove nothing.
	err := q.readCounters(ctx)
	return min(0, unmatched()), err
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
func deletesYoungRows(deletions store.Deletions, now time.Time, age time.Duration) bool {
	if len(deletions.Latest) == 0 {
		return false
	}
	return deletions.NewestGone || len(deletions.Latest) > 1 && now.Sub(deletions.Latest[1]) < age
}

// DeletesYoungRows reports whether a gap that began now would be likely to lose events, because others delete rows
// within a day. The running relay notes such deletes, and this looks at the newest entries in case it had no time to.
func DeletesYoungRows(ctx context.Context, ledger *store.Store, box *preflight.Outbox) (bool, error) {
	entries := new(newestEntries)
	// Until they have been reconciled, the lines of a dropped partition or of a replaced table look like deleted rows.
	if box.Changes().RemovesRows() || box.Table.OID != box.Head.TableOID {
		entries = new(0)
	}
	view, err := ledger.OpenSnapshot(ctx, box.Rows, nil)
	if err != nil {
		return false, err
	}
	defer view.Discard(ctx)
	deletions, err := view.Deletions(ctx, entries)
	return deletesYoungRows(deletions, lastSound(nil, deletions), releasedFor), err
}
