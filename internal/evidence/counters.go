package evidence

import (
	"context"
	"maps"
	"slices"
	"time"

	"cdcrelay/internal/poll"
	"cdcrelay/internal/preflight"
	"cdcrelay/replication"
)

const (
	// reportLimit is a little over the ten seconds after which an idle session reports its statistics.
	reportLimit = 11 * time.Second
	// reportLimit14 only lets the statistics collector catch up: an idle session of Postgres 14 never reports.
	reportLimit14 = 1500 * time.Millisecond
	collectorLag  = 600 * time.Millisecond
)

// readCounters sets now, and finds how far it can be compared with before.
func (q *inquiry) readCounters(ctx context.Context) error {
	tables := slices.Concat(q.Outbox.FamilyOIDs(), q.changes.DepartedOIDs())
	first, err := q.Ledger.ReadCounters(ctx, tables)
	if err != nil {
		return err
	}
	reported, err := q.awaitReports(ctx, first.At)
	if err != nil {
		return err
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
	if q.Patient && q.continuous && q.countersLag() {
		listed := max(0, q.now.Tally.InsertsKnown-max(q.before.Tally.InsertsKnown, q.before.Total().Inserts))
		q.beyondLedger = q.now.SequenceMoved(q.before) - listed
	}
	return nil
}

// countersLag is true of Postgres 14, where an idle session never reports.
func (q *inquiry) countersLag() bool {
	return replication.MajorVersion(q.Ledger.Conn().PgConn()) < 15
}

// awaitReports reports whether the counters now include all that had been done before a moment.
func (q *inquiry) awaitReports(ctx context.Context, moment time.Time) (reported bool, err error) {
	if !q.Patient {
		return true, nil
	}
	limit, isOld := reportLimit, q.countersLag()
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
