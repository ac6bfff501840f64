package session

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"sync/atomic"
	"time"

	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/evidence"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/reconcile"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

const (
	catalogInterval = 5 * time.Second
	// catalogLimit leaves time for a migration to let go of the outbox's catalog entries.
	catalogLimit = 5 * time.Minute
	// digestLife bounds how long a relay of several tables trusts its digest, which does not cover the members of roles.
	digestLife = time.Minute
)

// errTablesChanged is transient: the session restarts, and its routers read the new tables and column definitions.
var errTablesChanged = errors.New("the outbox's tables, or the definitions of their columns, have changed")

// catalogWatch repeats the checks of a session's start, on a connection of its own. It reads only the catalog
// and the statistics, never the outbox. When the table's storage or partitions have changed, it tells the reconciler.
type catalogWatch struct {
	config config.Config
	log    *slog.Logger
	// outbox is as it was when the session began.
	outbox     *preflight.Outbox
	reconciler *reconcile.Reconciler
	sampler    evidence.Sampler
	// asked and soon take requests for a check out of turn. Only those through asked are waited for.
	asked chan checkRequest
	soon  chan struct{}
	// checkedAt is where the WAL ended when the latest check began.
	checkedAt atomic.Uint64

	// settled is the latest reading of several tables, if it left nothing to do. It holds while the catalog has this digest.
	settled *preflight.Outbox
	digest  string
	readAt  time.Time
}

type checkRequest struct {
	// partition, unless it is 0, is one of table that the stream has named.
	table, partition uint32
	// passed is closed if the check succeeds.
	passed chan struct{}
}

func newCatalogWatch(cfg config.Config, log *slog.Logger, box *preflight.Outbox, reconciler *reconcile.Reconciler) *catalogWatch {
	return &catalogWatch{config: cfg, log: log, outbox: box, reconciler: reconciler, asked: make(chan checkRequest), soon: make(chan struct{}, 1)}
}

// await has the catalog checked now, and returns once that has succeeded. It keeps an event from overtaking those that a
// change of the catalog left out just before it. After a failed check it waits for ctx, which that failure ends.
func (w *catalogWatch) await(ctx context.Context) error {
	return w.awaitWith(ctx, 0, 0)
}

// awaitWith is await, and first makes sure that the head knows a partition, unless that is 0.
func (w *catalogWatch) awaitWith(ctx context.Context, table, partition uint32) error {
	if known := w.outbox.TableWithOID(table); known != nil && w.outbox.Head.Several() && known.HasMarkOf(partition) {
		return nil
	}
	passed := make(chan struct{})
	select {
	case w.asked <- checkRequest{table, partition, passed}:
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
	if w.outbox.Head.Several() {
		w.checkSoon() // Tables that wait are dealt with at once.
	}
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
		if err := w.check(ctx, ledger, request, periodic); err != nil {
			return err
		}
		close(request.passed)
	}
}

// check reads the catalog once. A periodic check also samples the table's counters. One out of turn does not, because an
// event may be waiting for it.
func (w *catalogWatch) check(ctx context.Context, ledger *store.Store, request checkRequest, periodic bool) error {
	ctx, cancel := context.WithTimeout(ctx, catalogLimit)
	defer cancel()
	if periodic {
		if err := database.CheckShutdown(ctx, w.config, ledger.Conn()); err != nil {
			return err
		}
	}
	if request.partition != 0 {
		if err := ledger.NotePartition(ctx, request.table, request.partition); err != nil {
			return err
		}
		w.settled = nil
	}
	began, err := ledger.WALEnd(ctx)
	if err != nil {
		return err
	}
	now, err := w.read(ctx, ledger)
	if err != nil {
		return err
	}
	if now.Differs(w.outbox) {
		return errTablesChanged
	}
	now.ShareColumns(w.outbox)
	catalog, err := now.CheckCatalog(ctx, ledger.Conn())
	if err == nil && catalog != now.Head.Catalog {
		err = ledger.SetCatalog(ctx, catalog)
	}
	if err == nil {
		err = w.attendToWaiting(ctx, ledger, now)
	}
	if err != nil {
		return err
	}
	if now.Head.Several() {
		w.checkedAt.Store(uint64(began))
	}
	switch {
	case w.reconciler.Notice(now):
		w.settled = nil
		w.sampler.Forget()
		return w.reconciler.ReportRefusal(ctx, ledger)
	case periodic:
		return w.sampler.Sample(ctx, ledger, now)
	}
	return nil
}

// read opens the outbox. Reading a thousand tables every few seconds would take more than an idle relay should, so for a
// relay of several it reads only the head for as long as the catalog's digest stays the same.
func (w *catalogWatch) read(ctx context.Context, ledger *store.Store) (*preflight.Outbox, error) {
	if !w.outbox.Head.Several() {
		return preflight.Open(ctx, ledger, w.config)
	}
	digest, err := replication.CatalogDigest(ctx, ledger.Conn(), w.outbox.Head.TableSet(), w.outbox.Head.Publication)
	if err != nil {
		return nil, err
	}
	if w.settled != nil && digest == w.digest && time.Since(w.readAt) < digestLife {
		head, err := preflight.RequireHead(ctx, ledger, w.config)
		if err != nil {
			return nil, err
		}
		if reflect.DeepEqual(head.Tables, w.settled.Head.Tables) {
			head.Tables, w.settled.Head = w.settled.Head.Tables, head
			return w.settled, nil
		}
	}
	w.settled = nil // This frees it before the next is read.
	w.settled, err = preflight.Open(ctx, ledger, w.config)
	w.digest, w.readAt = digest, time.Now()
	return w.settled, err
}
