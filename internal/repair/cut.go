package repair

import (
	"context"
	"errors"

	"cdcrelay/event"
	"cdcrelay/internal/database"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/reconcile"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// cut divides all events in two: a snapshot had the rows of those below start, and the slot will give the rest.
//
// A cut keeps all that the recovery needs of that snapshot, and not the snapshot itself. So it holds no lock while
// its events wait for Kafka, and no later migration or delete changes what is published.
type cut struct {
	start event.LSN
	// madeSlot is set if the relay's slot was made for this cut. Otherwise the slot is older, and was kept.
	madeSlot bool
	// slotMaker, if set, is an earlier cut of this recovery that made the slot, and that a migration ended before it published anything.
	slotMaker *cut
	// catalog is the table and the publication, as they were just before the cut.
	catalog store.Catalog
	// published has the tables as they were then, with their places in the publication.
	published *preflight.Outbox
	// box is the outbox as the snapshot had it, and baseline is what the head will keep of that.
	box      *preflight.Outbox
	baseline store.Baseline
	// missed is a copy of the rows to publish, on the connection of the recovery's reader.
	missed *store.MissedRows
	// fromSlot are the events to publish from a slot that was kept. Usually they are those for which the snapshot had no row.
	fromSlot *selection
	// leftToSlot, if set, has the ids of all the slot's events, which are then all published from there. See leaveToSlot.
	leftToSlot map[string]bool
	// leftInGap is set if partitions have left the outbox, and have yet to be compared with the ledger.
	leftInGap bool
}

// takeCut keeps a slot that still works, whoever made it, since it can stream from any later point.
// It leaves the ledger's connection alone.
func (r *recovery) takeCut(ctx context.Context, at *cut) error {
	reader, err := r.reader.Store(ctx)
	if err != nil {
		return err
	}
	slot, err := AwaitIdleSlot(ctx, reader.Conn(), r.cfg.Slot)
	if err != nil {
		return err
	}
	server, err := database.ConnectReplication(ctx, r.cfg)
	if err != nil {
		return err
	}
	defer server.Close()
	if slot != nil && slot.Lost {
		if err := server.DropSlot(ctx, slot.Name); err != nil {
			return err
		}
		slot = nil
	}

	// Before the snapshot, so that the next gap's evidence takes in all that happens after it.
	box, err := preflight.Open(ctx, reader, r.cfg)
	if err != nil {
		return err
	}
	if at.baseline.Counters, err = reader.ReadCounters(ctx, box.FamilyOIDs()); err != nil {
		return err
	}
	name := r.cfg.Slot
	if slot != nil {
		name = snapshotSlot(server)
	}
	exported, err := r.createSlot(ctx, server, reader, name, slot != nil)
	if errors.Is(err, replication.ErrSlotExists) {
		return errSlotChanged
	}
	if err != nil {
		return err
	}
	at.start, at.madeSlot = exported.Start, slot == nil
	if at.box, err = preflight.OpenSynced(ctx, reader, r.cfg); err != nil {
		return err
	}
	if !r.Head.Several() && at.box.Tables[0].OID != r.Tables[0].OID {
		return errors.New("the outbox was replaced during the recovery, which has to be run again")
	}
	if maker := at.slotMaker; maker != nil && slot != nil && slot.Confirmed == maker.start && at.catalog == maker.catalog {
		if err := r.leaveToSlot(ctx, reader, at); err != nil {
			return err
		}
	}
	if err := r.weighAtCut(ctx, at); err != nil {
		return err
	}
	// The slot's snapshot can be imported again after giving way, so a migration that leaves the rows alone costs no new cut.
	return r.reader.Read(ctx, func(ctx context.Context, reader *store.Store) error { return r.copyCut(ctx, reader, exported, at) })
}

// leaveToSlot is for a slot that has missed nothing since an earlier cut made it. All its events are newer than the missed
// rows, and it has them in commit order, whether or not their rows have been deleted. So they are best published from
// the slot, after the missed rows, just as if that cut had been used. If there are too many to remember, the slot is
// treated like any other that was kept.
func (r *recovery) leaveToSlot(ctx context.Context, reader *store.Store, at *cut) error {
	const maxIDs = 100_000
	guard, err := newGuard(r.cfg, at.box)
	if err != nil {
		return err
	}
	ids, tooMany := map[string]bool{}, errors.New("too many")
	err = guard.eachBatch(ctx, reader, func(records []*event.Record) error {
		for _, record := range committedBelow(at.start, records) {
			ids[record.ID] = record.ID != ""
		}
		if len(ids) > maxIDs {
			return tooMany
		}
		return nil
	})
	if errors.Is(err, tooMany) {
		return nil
	}
	at.leftToSlot = ids
	return err
}

// copyCut takes what the cut needs from the slot's snapshot, and commits the doubts that it finds there.
func (r *recovery) copyCut(ctx context.Context, reader *store.Store, exported replication.Snapshot, at *cut) error {
	snapshot, err := reader.OpenSnapshot(ctx, at.box.Rows(), &exported)
	if err != nil {
		return err
	}
	defer snapshot.Discard(ctx)
	if err := r.survey(ctx, reader, snapshot, at); err != nil {
		return err
	}
	if !at.madeSlot {
		r.log.Info("looking in the old slot for events whose rows are gone")
		if err := r.selectFromSlot(ctx, reader, snapshot, at); err != nil {
			return err
		}
	}
	at.missed, err = reader.CopyMissed(ctx, snapshot, r.Doubts)
	return err
}

// survey records the rows in doubt, and completes the cut's baseline.
func (r *recovery) survey(ctx context.Context, reader *store.Store, snapshot *store.Snapshot, at *cut) error {
	changes, err := r.findDoubts(ctx, reader, snapshot, at.box)
	if err != nil {
		return err
	}
	if r.Doubts == store.ResendDoubts {
		doubts, err := snapshot.Doubts(ctx, 0)
		if err != nil {
			return err
		}
		r.result.Resent = doubts.Count
	}
	deletions, err := snapshot.Deletions(ctx, nil)
	if err != nil {
		return err
	}
	at.baseline.Gone = &deletions.Gone
	at.baseline.RestartTally = true
	at.baseline.Marks, at.leftInGap, err = changes.Marks(ctx, reader, true)
	// A table that came into the publication after that was read may have done so after the cut, and so has to join again.
	for _, table := range at.box.Tables {
		if marks, changed := at.baseline.Marks[table.Record.Number]; changed && at.box.Head.Several() {
			if before := at.published.TableWithOID(table.OID); before == nil || before.Problem != nil || before.Publication == nil {
				delete(at.baseline.Marks, table.Record.Number)
			} else {
				marks.Membership = before.Publication.Membership()
				at.baseline.Marks[table.Record.Number] = marks
			}
		}
	}
	at.baseline.StorageChanged = changes.RemovesRows() || r.replaced
	return err
}

// findDoubts records, within the snapshot, the rows that may or may not have been published.
func (r *recovery) findDoubts(ctx context.Context, reader *store.Store, snapshot *store.Snapshot, box *preflight.Outbox) (preflight.Changes, error) {
	scope := reconcile.Scope{Changes: box.Changes(), All: true, Gap: len(r.gaps) > 0 && !r.newEpoch}
	var err error
	if scope.Before, err = reader.StoredCounters(ctx); err != nil {
		return scope.Changes, err
	}
	return scope.Changes, reconcile.FindDoubts(ctx, snapshot, box, r.cfg, scope)
}

// selectFromSlot chooses which of the old slot's events below the cut to publish from there. Those that the snapshot has
// no row for will be listed without one, so it adds them to the baseline's count of such events.
func (r *recovery) selectFromSlot(ctx context.Context, reader *store.Store, snapshot *store.Snapshot, at *cut) error {
	guard, err := newGuard(r.cfg, at.box)
	if err != nil {
		return err
	}
	guard.doubtsResent = r.Doubts == store.ResendDoubts
	at.fromSlot = new(selection)
	err = guard.eachBatch(ctx, reader, func(records []*event.Record) error {
		records = committedBelow(at.start, records)
		positions := make([]event.Position, len(records))
		for i, record := range records {
			positions[i] = record.Position
		}
		onlyCopies, err := guard.onlyCopies(ctx, snapshot, records)
		*at.baseline.Gone += int64(len(onlyCopies))
		for _, position := range positions {
			isOnlyCopy := len(onlyCopies) > 0 && onlyCopies[0].Position == position
			at.fromSlot.add(position, isOnlyCopy || at.leftToSlot != nil)
			if isOnlyCopy {
				onlyCopies = onlyCopies[1:]
			}
		}
		return err
	})
	return tolerateUnreadable(r.log, err)
}

// outboxAtCut is the cut's outbox with today's head, since every step moves that. The table may have been migrated
// since the cut, but the events to publish are from before.
func (r *recovery) outboxAtCut(ctx context.Context, at *cut) (_ *preflight.Outbox, err error) {
	box := *at.box
	box.Head, err = preflight.RequireHead(ctx, r.ledger, r.cfg)

	return &box, err
}
