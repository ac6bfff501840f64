package relay

import (
	"context"
	"errors"
	"time"

	"cdcrelay/internal/database"
	"cdcrelay/internal/evidence"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/reconcile"
	"cdcrelay/internal/store"
)

const (
	catalogInterval = 5 * time.Second
	// catalogLimit leaves time for a migration to let go of the outbox's catalog entries.
	catalogLimit = 5 * time.Minute
)

// errRedeclared passes: it only makes the relay start a session whose routers know the new definitions.
var errRedeclared = errors.New("the definitions of the outbox's columns have changed")

// catalogWatch repeats the checks of a session's start, on a connection of its own. It reads only the catalog
// and the statistics, never the outbox. When the table's storage or partitions have changed, it tells the reconciler.
type catalogWatch struct {
	*session
	reconciler *reconcile.Reconciler
	sampler    evidence.Sampler
	// asked takes a request for a check out of turn: a channel that is closed if the check passes.
	asked chan chan struct{}
	soon  chan struct{}
}

func newCatalogWatch(s *session, reconciler *reconcile.Reconciler) *catalogWatch {
	return &catalogWatch{session: s, reconciler: reconciler, asked: make(chan chan struct{}), soon: make(chan struct{}, 1)}
}

// await keeps an event from overtaking those that a change of the catalog left out just before it.
// After a failed check it waits for ctx, since that failure ends the session.
func (w *catalogWatch) await(ctx context.Context) error {
	passed := make(chan struct{})
	select {
	case w.asked <- passed:
	case <-ctx.Done():
	}
	select {
	case <-passed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// checkSoon asks for a check out of turn, and does not wait for it.
func (w *catalogWatch) checkSoon() {
	select {
	case w.soon <- struct{}{}:
	default:
	}
}

// run lasts until a check fails or ctx ends.
func (w *catalogWatch) run(ctx context.Context) error {
	conn, err := database.Connect(ctx, w.Config)
	if err != nil {
		return err
	}
	defer database.Close(conn)
	ticker := time.NewTicker(catalogInterval)
	defer ticker.Stop()
	for ledger := w.ledger.On(conn); ; {
		passed, onTime := make(chan struct{}), false
		select {
		case passed = <-w.asked:
		case <-w.soon:
		case <-ticker.C:
			onTime = true
		case <-ctx.Done():
			return nil
		}
		if err := w.check(ctx, ledger, onTime); err != nil {
			return err
		}
		close(passed)
	}
}

// check also reads the table's counters if it is on time, and so keeps no event waiting.
func (w *catalogWatch) check(ctx context.Context, ledger *store.Store, onTime bool) error {
	ctx, cancel := context.WithTimeout(ctx, catalogLimit)
	defer cancel()
	now, err := preflight.Open(ctx, ledger, w.Config)
	if err != nil {
		return err
	}
	if now.ColumnsDiffer(w.outbox) {
		return errRedeclared
	}
	catalog, err := now.CheckCatalog(ctx, ledger.Conn())
	if err == nil && catalog != now.Head.Catalog {
		err = ledger.SetCatalog(ctx, catalog)
	}
	switch {
	case err != nil:
		return err
	case w.reconciler.Notice(now):
		w.sampler.Forget()
	case onTime:
		return w.sampler.Sample(ctx, ledger, now)
	}
	return nil
}
