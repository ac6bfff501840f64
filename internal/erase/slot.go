package erase

import (
	"context"

	"cdcrelay/event"
	"cdcrelay/internal/database"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/repair"
	"cdcrelay/internal/store"
)

// slotReader visits the unsettled events that a relay's slot holds and its spool does not, and reports whether it could.
type slotReader func(ctx context.Context, r *relay, visit func(event.Event) error) (read bool, err error)

// readSlot is the slotReader for a relay whose lock is held by the connection of its ledger.
func readSlot(ctx context.Context, r *relay, visit func(event.Event) error) (bool, error) {
	return true, readLockedSlot(ctx, r, r.ledger, r.head, visit)
}

// readIdleSlot is the slotReader of a dry run, which does not disturb a running relay.
func readIdleSlot(ctx context.Context, r *relay, visit func(event.Event) error) (read bool, err error) {
	err = database.WithStore(ctx, r.cfg, func(lock *store.Store) error {
		if read, err = lock.TryLock(ctx); !read {
			return err
		}
		head, err := preflight.RequireHead(ctx, lock, r.cfg)
		if err != nil {
			return err
		}
		return readLockedSlot(ctx, r, lock, head, visit)
	})
	return read, err
}

func readLockedSlot(ctx context.Context, r *relay, lock *store.Store, head *store.Head, visit func(event.Event) error) error {
	// The spool is searched by itself. Events that were erased before are wanted too, to say that the slot still has them.
	slotOnly := *head
	slotOnly.Progress.Spool.Events, slotOnly.ErasedInSlot = 0, nil
	return lock.KeepLock(ctx, func(ctx context.Context) error {
		return database.WithStore(ctx, r.cfg, func(ledger *store.Store) error {
			return repair.EachUnsent(ctx, r.cfg, ledger, &slotOnly, r.box.AllTables(), visit)
		})
	})
}
