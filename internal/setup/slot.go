package setup

import (
	"context"
	"errors"

	"cdcrelay/event"
	"cdcrelay/internal/database"
	"cdcrelay/internal/evidence"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// makeSlot makes a new relay's slot. The relay is then ready, unless rows from before the slot are left for a backfill to publish.
func (i *initializer) makeSlot(ctx context.Context, server *replication.Conn) error {
	if err := i.ledger.ForceLock(ctx); err != nil {
		return err
	}
	box, err := preflight.Open(ctx, i.ledger, i.cfg)
	if err != nil || box.Head.State != store.StateNew {
		return err
	}
	// Leave the slot to the backfill, which keeps one that exists, and otherwise makes one only once the broker answers.
	if box.Slot != nil || i.Existing == Publish && i.cfg.HasBrokers() {
		i.result.BackfillPending = true
		return nil
	}
	catalog, err := box.CheckCatalog(ctx, i.ledger.Conn())
	if err != nil {
		return err
	}
	if err := i.ledger.Claim(ctx); err != nil {
		return err
	}
	if err := i.ledger.SetServer(ctx, server.Identity); err != nil {
		return err
	}

	var start event.LSN
	err = i.ledger.KeepLock(ctx, func(ctx context.Context) (err error) {
		start, err = i.createSlotAndCompare(ctx, server, box)
		return err
	})
	if err != nil || i.result.BackfillPending {
		return err
	}
	return i.ledger.Resume(ctx, start, catalog, nil)
}

// createSlotAndCompare makes the slot, and compares the ledger with the rows that services wrote up to that very moment.
func (i *initializer) createSlotAndCompare(ctx context.Context, server *replication.Conn, box *preflight.Outbox) (event.LSN, error) {
	outbox := &database.OutboxReader{Config: i.cfg, Ledger: i.ledger, Log: i.log}
	defer outbox.Close()
	reader, err := outbox.Store(ctx)
	if err != nil {
		return 0, err
	}
	exported, err := server.CreateSlot(ctx, reader.Conn(), i.cfg.Slot, false)
	if err != nil {
		return 0, err
	}
	err = outbox.Read(ctx, func(ctx context.Context, reader *store.Store) (err error) {
		i.result.BackfillPending, err = i.needsBackfill(ctx, reader, box, exported)
		return err
	})
	if errors.Is(err, store.ErrSnapshotStale) {
		i.result.BackfillPending = true // The backfill takes a snapshot of its own.
		return 0, nil
	}
	return exported.Start, err
}

// needsBackfill reports whether any event from before the new slot is left for a backfill to publish.
func (i *initializer) needsBackfill(ctx context.Context, reader *store.Store, box *preflight.Outbox, exported replication.Snapshot) (bool, error) {
	// The time since an earlier `init --no-slot` is a gap. If it may have lost an event, the backfill says so.
	if !i.result.CreatedRelay {
		if loss, err := (evidence.Gap{Ledger: reader, Outbox: box, Patient: true}).Loss(ctx); loss != "" || err != nil {
			return loss != "", err
		}
	}
	snapshot, err := reader.OpenSnapshot(ctx, box.Rows(), &exported)
	if err != nil {
		return false, err
	}
	defer snapshot.Discard(ctx)
	if i.Existing != Skip {
		unlisted, err := snapshot.CountUnlisted(ctx)
		return unlisted > 0, err
	}
	if err := snapshot.SkipUnlisted(ctx); err != nil {
		return false, err
	}
	return false, snapshot.Close(ctx)
}
