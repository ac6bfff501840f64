package repair

import (
	"context"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/evidence"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
)

// weighBeforeLock finds out, before anything is changed, whether a missed event may have lost its row.
// A new relay skips this, so that it has its slot even if it then has to wait for an operator.
func (r *recovery) weighBeforeLock(ctx context.Context) (err error) {
	state := r.Head.State
	if len(r.gaps) == 0 || state == store.StateAdopting || state == store.StateNew && !r.DryRun {
		return nil
	}
	err = r.read(ctx, func(ctx context.Context, reader *store.Store) (err error) {
		gap := r.gap(reader, r.Outbox, !r.newEpoch)
		gap.NewEpoch, gap.Patient = r.newEpoch, r.DryRun
		r.loss, err = gap.Loss(ctx)
		// Counters that are a few seconds behind can make an exact recovery look doubtful.
		if r.loss != "" && err == nil && !gap.Patient && !r.AllowMissing {
			gap.Patient = true
			r.loss, err = gap.Loss(ctx)
		}
		return err
	})
	if r.loss != "" {
		r.concessions = append(r.concessions, rowsDeleted(r.loss))
		r.result.Inexact = append(r.result.Inexact, rowsDeleted(r.loss))
	}
	return err
}

// weighAtCut looks again, because rows can be deleted until the gap's very end, which is the cut. It refuses if that needs consent.
// With consent given, a second look could only add to the report, so it is made only for a new relay, which has had no first.
func (r *recovery) weighAtCut(ctx context.Context, at *cut) error {
	if r.AllowMissing && (r.loss != "" || r.Head.State != store.StateNew) {
		return nil
	}
	err := r.reader.Read(ctx, func(ctx context.Context, reader *store.Store) error {
		// Even a slot that has just been made is read, because its events explain the rows that were deleted since.
		gap := r.gap(reader, at.box, true)
		gap.Patient, gap.SlotKeepsOrder = !r.AllowMissing, at.madeSlot || at.leftToSlot != nil
		loss, err := gap.Loss(ctx)
		if err == nil {
			r.loss = loss
		}
		return err
	})
	if r.loss == "" || err != nil {
		return err
	}
	r.result.Inexact = append(r.result.Inexact, rowsDeleted(r.loss))
	return r.check("cdcrelay recover", r.result.Inexact)
}

// gap describes the gap to the evidence. readSlot is false if the head's positions mean nothing to the slot.
func (r *recovery) gap(ledger *store.Store, box *preflight.Outbox, readSlot bool) evidence.Gap {
	gap := evidence.Gap{Ledger: ledger, Outbox: box}
	gap.FindDoubts = func(ctx context.Context, snapshot *store.Snapshot) error {
		_, err := r.findDoubts(ctx, ledger, snapshot, box)
		return err
	}
	if !readSlot {
		return gap
	}
	gap.OnlyInSlot = func(ctx context.Context, snapshot *store.Snapshot, below event.LSN) (count, spooled int64, err error) {
		guard, err := newGuard(r.cfg, box)
		if err != nil {
			return 0, 0, err
		}
		err = guard.eachBatch(ctx, ledger, func(records []*event.Record) error {
			records = committedBelow(below, records)
			// The events of a table that was replaced are not in the new one's counters.
			if r.oldTableLeft {
				records = slices.DeleteFunc(records, func(record *event.Record) bool { return record.Layout.Table == box.Head.TableOID })
			}
			records, err := guard.onlyCopies(ctx, snapshot, records)
			for _, record := range records {
				if count++; record.Position.Before(box.Head.Progress.Spool.Next) {
					spooled++
				}
			}
			return err
		})
		return count, spooled, tolerateUnreadable(r.log, err)
	}
	return gap
}

// committedBelow returns the records that committed below an LSN. It reuses the slice.
func committedBelow(lsn event.LSN, records []*event.Record) []*event.Record {
	return slices.DeleteFunc(records, func(record *event.Record) bool { return record.Position.LSN >= lsn })
}
