package repair

import (
	"context"

	"cdcrelay/internal/reconcile"
	"cdcrelay/internal/store"
)

// countMissed is the dry run. It counts the rows that a recovery would publish, and those in doubt, and changes nothing.
func (r *recovery) countMissed(ctx context.Context) error {
	if r.Head.State == store.StateAdopting {
		return r.CheckState() // The unlisted rows include all that the earlier reader sent.
	}
	err := r.read(ctx, func(ctx context.Context, reader *store.Store) error {
		snapshot, err := r.OpenSnapshot(ctx, reader)
		if err != nil {
			return err
		}
		defer snapshot.Discard(ctx)
		if _, err := r.findDoubts(ctx, reader, snapshot, r.Outbox); err != nil {
			return err
		}
		if r.result.InDoubt, err = snapshot.Doubts(ctx, reconcile.NamedDoubts); err != nil {
			return err
		}
		r.result.Missed, err = snapshot.CountUnlisted(ctx)
		return err
	})
	r.result.Missed += r.spooledOnly
	if r.Doubts == store.ResendDoubts {
		r.result.Missed += r.result.InDoubt.Count
	}
	if r.Head.State == store.StateNew && r.Rows().Unordered() && r.result.Missed > 0 {
		r.result.Inexact = append(r.result.Inexact, unordered)
	}
	return err
}
