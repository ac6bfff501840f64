package evidence

import (
	"context"
	"slices"

	"cdcrelay/replication"
)

// newStorage lists the tables that may have been truncated during the gap.
func (q *inquiry) newStorage() []replication.Relation {
	tables := slices.Clone(q.changes.Rewritten)
	for _, table := range slices.Concat(q.changes.Attached, q.changes.Reattached, q.changes.Joined) {
		// After a restore every table joins, and has the storage that the restore gave it.
		if table.HoldsRows() && !table.HasFirstStorage() && !(q.NewEpoch && q.Outbox.Head.Several()) && !q.hadCounters(table) {
			tables = append(tables, table)
		}
	}
	return tables
}

// hadCounters reports whether a table has only joined again, under a new publication. Its marks then tell of any new storage.
func (q *inquiry) hadCounters(table replication.Relation) bool {
	if q.before == nil || !slices.Contains(q.changes.Joined, table) {
		return false
	}
	_, known := q.before.Tables[table.OID]
	return known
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
	if q.deletions, err = q.snapshot.Deletions(ctx, nil); err != nil {
		return found, err
	}
	if q.OnlyInSlot != nil {
		if q.inSlot, q.inSpool, err = q.OnlyInSlot(ctx, q.snapshot, q.began); err != nil {
			return found, err
		}
	}
	if q.continuous || q.inSlot > 0 || len(q.newStorage()) > 0 {
		if found.unlisted, err = q.snapshot.CountUnlisted(ctx); err != nil {
			return found, err
		}
		if found.newRows, err = q.countNewRows(ctx, found.unlisted); err != nil {
			return found, err
		}
	}
	if found.truncated, err = q.findTruncated(ctx); err != nil || q.complete || q.deletions.Newest != nil {
		return found, err
	}
	if found.emptied, err = q.snapshot.IsEmpty(ctx); err != nil || !found.emptied {
		return found, err
	}
	found.emptied, err = q.snapshot.HasPages(ctx)
	return found, err
}

// countNewRows counts a row that is newly in doubt as an insert, unless an update can explain it.
func (q *inquiry) countNewRows(ctx context.Context, unlisted int64) (int64, error) {
	if q.FindDoubts == nil {
		return unlisted, nil
	}
	earlier, err := q.snapshot.Doubts(ctx, 0)
	if err != nil {
		return 0, err
	}
	if err := q.FindDoubts(ctx, q.snapshot); err != nil {
		return 0, err
	}
	doubts, err := q.snapshot.Doubts(ctx, 0)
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
		snapshot, err := q.snapshot.Within(ctx, []replication.Relation{table})
		if err != nil {
			return "", err
		}
		rows, err := snapshot.CountEveryRow(ctx)
		if err != nil {
			return "", err
		}
		counted := q.now.Tables[table.OID]
		if q.continuous && rows >= counted.Inserts-counted.Deletes {
			continue
		}
		// A listed row is from before the gap, so a table that still has one has not been truncated since.
		if rows > 0 {
			if listed, err := snapshot.CountListed(ctx); listed > 0 {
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
