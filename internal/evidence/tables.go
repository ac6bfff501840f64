package evidence

import (
	"context"
	"fmt"
	"slices"

	"cdcrelay/event"
)

// The stored counters know only the tables that a relay had taken in when they were read. This file finds the tables of a
// relay of several that are gone, whether or not the counters ever knew them.

// droppedTable says why a table that the relay has a record of may have taken missed rows with it, or returns "".
func (q *inquiry) droppedTable(ctx context.Context) (string, error) {
	head := q.Outbox.Head
	// After a restore the recorded OIDs mean nothing, until the recovery has found the tables again by name.
	if !head.Several() || q.NewEpoch {
		return "", nil
	}
	var oids []uint32
	names, settled := map[uint32]string{}, event.Position{Epoch: head.Epoch(), LSN: head.Progress.Resume()}
	for _, record := range head.Tables {
		switch {
		case record.Vanished():
			return fmt.Sprintf("the table %s is not in the restored database. Unless it was only renamed, any missed rows were deleted with it", record.Name), nil
		case record.OID != 0 && (!record.HasLeft() || settled.Before(*record.Until)):
			oids, names[record.OID] = append(oids, record.OID), record.Name.String()
		}
	}
	existing, err := q.Ledger.Existing(ctx, oids)
	if err != nil {
		return "", err
	}
	for _, oid := range oids {
		if _, exists := slices.BinarySearch(existing, oid); !exists {
			return fmt.Sprintf("the table %s was dropped during the gap, and may have held missed rows, which were deleted with it", names[oid]), nil
		}
	}
	return "", nil
}

// unknownTableLeft reports whether more tables have left a publication during the gap than the relay knows of. That is
// the only trace of a table which was made, written to and dropped within the gap.
func (q *inquiry) unknownTableLeft() bool {
	// After a restore the stored counters have no StatsRun, and the restore itself may have dropped every table.
	if !q.Outbox.Head.Several() || q.before == nil || q.before.StatsRun == "" {
		return false
	}
	left := q.now.Unpublished
	if q.continuous {
		left -= q.before.Unpublished
	}
	return left > int64(q.changes.Republished)
}
