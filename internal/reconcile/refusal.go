package reconcile

import (
	"context"
	"errors"

	"cdcrelay/internal/database"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

// noteRefusal remembers why a try failed, if a request was waiting for it and Postgres refused it a connection.
func (r *Reconciler) noteRefusal(asked int64, err error) {
	found := database.NoFreeConnection(err)
	if errors.Is(err, database.ErrRejected) {
		found = problem.From(err, "")
	}
	if found != nil && asked > r.Answered() {
		r.refusal.Store(&store.ReconcileFailure{Request: asked, Cause: found.Cause, Fix: found.Fix})
	}
}

// ReportRefusal tells whoever asked for a reconciliation that the relay cannot connect for it, if that is so. The
// Reconciler has no connection then, so its session lends it a claimed one from time to time.
func (r *Reconciler) ReportRefusal(ctx context.Context, ledger *store.Store) error {
	if failure := r.refusal.Swap(nil); failure != nil {
		return ledger.SetReconcileFailure(ctx, *failure)
	}
	return nil
}
