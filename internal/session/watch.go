package session

import (
	"context"
	"errors"
	"time"

	"cdcrelay/internal/config"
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

// errColumnsChanged is transient: the session restarts, and its routers read the new column definitions.
var errColumnsChanged = errors.New("the definitions of the outbox's columns have changed")

// catalogWatch repeats the checks of a session's start, on a connection of its own. It reads only the catalog
// and the statistics, never the outbox. When the table's storage or partitions have changed, it tells the reconciler.
type catalogWatch struct {
	config config.Config
	// outbox is as it was when the session began.
	outbox     *preflight.Outbox
	reconciler *reconcile.Reconciler
	sampler    evidence.Sampler
	// asked and soon take requests for a check out of turn. Only those through asked are waited for.
	asked chan checkRequest
	soon  chan struct{}
}

type checkRequest struct {
	// partition, unless it is 0, is one that the stream has named.
	partition uint32
	// passed is closed if the check succeeds.
	passed chan struct{}
}

func newCatalogWatch(cfg config.Config, box *preflight.Outbox, reconciler *reconcile.Reconciler) *catalogWatch {
	return &catalogWatch{config: cfg, outbox: box, reconciler: reconciler, asked: make(chan checkRequest), soon: make(chan struct{}, 1)}
}

// await has the catalog checked now, and returns once that has succeeded. It keeps an event from overtaking those that a
// change of the catalog left out just before it. After a failed check it waits for ctx, which that failure ends.
func (w *catalogWatch) await(ctx context.Context) error {
	return w.awaitWith(ctx, 0)
}

// awaitWith is await, and first makes sure that the head knows a partition, unless that is 0.
func (w *catalogWatch) awaitWith(ctx context.Context, partition uint32) error {
	passed := make(chan struct{})
	select {
	case w.asked <- checkRequest{partition, passed}:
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
func (w *catalogWatch) run(ctx context.Context, claim *store.Store) error {
	conn, err := database.Connect(ctx, w.config)
	if err != nil {
		return err
	}
	defer database.Close(conn)
	ticker := time.NewTicker(catalogInterval)
	defer ticker.Stop()
	for ledger := claim.On(conn); ; {
		request, periodic := checkRequest{passed: make(chan struct{})}, false
		select {
		case request = <-w.asked:
		case <-w.soon:
		case <-ticker.C:
			periodic = true
		case <-ctx.Done():
			return nil
		}
		if err := w.check(ctx, ledger, request.partition, periodic); err != nil {
			return err
		}
		close(request.passed)
	}
}

// check reads the catalog once. A periodic check also samples the table's counters. One out of turn does not, because an
// event may be waiting for it.
func (w *catalogWatch) check(ctx context.Context, ledger *store.Store, partition uint32, periodic bool) error {
	ctx, cancel := context.WithTimeout(ctx, catalogLimit)
	defer cancel()
	if periodic {
		if err := database.CheckShutdown(ctx, w.config, ledger.Conn()); err != nil {
			return err
		}
	}
	if partition != 0 {
		if err := ledger.NotePartition(ctx, partition); err != nil {
			return err
		}
	}
	now, err := preflight.Open(ctx, ledger, w.config)
	if err != nil {
		return err
	}
	if now.ColumnsDiffer(w.outbox) {
		return errColumnsChanged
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
		return w.reconciler.ReportRefusal(ctx, ledger)
	case periodic:
		return w.sampler.Sample(ctx, ledger, now)
	}
	return nil
}
