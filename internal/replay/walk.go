package replay

import (
	"context"
	"slices"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/block"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/internal/timescale"
)

// snapshotAge is how long the walk goes on in one snapshot. Vacuum is held back for no longer than this and one chunk.
var snapshotAge = timescale.Of(2 * time.Second)

// line is a published event on its way through the check.
type line struct {
	*event.Receipt
	seq int64
	// gone is set if the event is known to have lost its last copy.
	gone bool
}

// walk is how far the check has come. It lasts from snapshot to snapshot, and is exact at every moment, because a migration
// can end a snapshot in the middle of a chunk.
type walk struct {
	cut store.Cut
	// seq is the entry of the last line that was checked, and next is above that line's position.
	seq  int64
	next event.Position
	done bool

	decoder block.Decoder
}

// walkOn checks further lines, until there are no more or the snapshot has grown old.
func (r *replay) walkOn(ctx context.Context) error {
	deadline, cutShort := time.Now().Add(snapshotAge), false
	check := r.checkChunk
	if r.mending != nil {
		check = r.checkLost
	}
	err := r.snapshot.EachPublished(ctx, r.selected, r.walk.cut, r.walk.seq, func(entries []store.PublishedEntry) (bool, error) {
		checked, err := check(ctx, entries)
		r.Checked(checked)
		cutShort = checked > 0 && time.Now().After(deadline)
		return !cutShort, err
	})
	r.walk.done = err == nil && !cutShort
	return err
}

// checkChunk finds each line's row, in the archive or else in the outbox, and gives both to checkLine in the lines' order.
// It returns the number of lines that it has been through.
func (r *replay) checkChunk(ctx context.Context, entries []store.PublishedEntry) (checked int, err error) {
	visit := func(l line, row *event.Event, archived bool) error {
		if err := r.checkLine(ctx, l, row, archived); err != nil {
			return err
		}
		r.walk.seq, r.walk.next = l.seq, l.Position.Successor()
		checked++
		return nil
	}
	// Consecutive lines that the archive lacks are looked up together.
	var unarchived []line
	for _, entry := range entries {
		rows, err := r.archivedRows(entry)
		if err != nil {
			return checked, err
		}
		for i := range entry.Receipts {
			l := line{&entry.Receipts[i], entry.Seq, entry.Gone[entry.Receipts[i].Position]}
			if l.seq == r.walk.seq && l.Position.Before(r.walk.next) {
				continue
			}
			for len(rows) > 0 && rows[0].Position.Before(l.Position) {
				rows = rows[1:]
			}
			if len(rows) == 0 || rows[0].Position != l.Position {
				unarchived = append(unarchived, l)
				continue
			}
			if err := r.fromOutbox(ctx, unarchived, visit); err != nil {
				return checked, err
			}
			unarchived = unarchived[:0]
			if err := visit(l, &rows[0], true); err != nil {
				return checked, err
			}
		}
	}
	err = r.fromOutbox(ctx, unarchived, visit)
	return checked, err
}

// archivedRows returns the archive's rows of an entry, by position. With AllowMissing, a damaged block counts as none.
func (r *replay) archivedRows(entry store.PublishedEntry) ([]event.Event, error) {
	if entry.Block == nil {
		return nil, nil
	}
	rows, err := entry.Block.Rows(&r.walk.decoder)
	if err == nil {
		return rows, nil
	}
	damage := problem.From(err, "")
	if r.AllowMissing {
		r.log.Warn("a block of the archive is left out", "error", damage.Cause)
		return nil, nil
	}
	return nil, damage.WithFix("pass --allow-missing to send what the outbox still has of them; or %s", damage.Fix)
}

// fromOutbox visits the lines in order, each with its row as the outbox has it now, or with nil.
func (r *replay) fromOutbox(ctx context.Context, lines []line, visit func(l line, row *event.Event, archived bool) error) error {
	if len(lines) == 0 {
		return nil
	}
	if r.outboxErr != nil {
		return r.outboxErr
	}
	ids := make([]string, len(lines))
	for i, l := range lines {
		ids[i] = l.ID
	}
	return r.snapshot.EachRowOf(ctx, ids, func(i int, row *event.Event) error {
		if lines[i].gone {
			row = nil
		} else if row != nil {
			row.Position, row.CommitTime = lines[i].Position, lines[i].CommitTime
		}
		return visit(lines[i], row, false)
	})
}

// hasKey reports whether the key filter lets the record through.
func (r *replay) hasKey(record *event.Record) bool {
	return len(r.Keys) == 0 || record.Key != nil && slices.Contains(r.Keys, string(record.Key))
}
