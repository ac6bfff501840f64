// Package reconcile compares outbox rows with the ledger while the stream runs, and publishes those that it did not show.
//
// Rows get past the stream when a table is attached with rows in it, is unlogged for a while, or is written to during
// a concurrent detach. The catalog does not say whether that happened, but it does show that the table's storage or
// partitions have changed. So every such change is followed by a comparison of the rows concerned:
//
//  1. Wait until the stream has passed the change (awaitStream).
//  2. Copy the rows that the ledger does not list, and record those in doubt (publishChanged, FindDoubts).
//     Partitions that have left the outbox are looked at too (publishDeparted).
//  3. Wait until the stream has passed that copy. Rows that were merely on their way are listed by then (publish).
//  4. Give the others to the pipeline, between the stream's transactions, and wait until they are listed too (send).
//  5. Resolve the doubts, and record the tables as accounted for (finish). If anything fails before this, all is done again.
//
// Steps 2 and 5 read the outbox, and give way to any migration that waits for it (database.OutboxReader).
// Cleanup takes nothing off the ledger from the change until step 5.
package reconcile

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// ErrNewStream is transient: the session restarts, and the reconciliation goes on with its new stream.
var ErrNewStream = errors.New("a table has joined the outbox, which needs a new stream")

// Memory is what a process's Reconcilers carry from one session to the next. It starts as zero.
type Memory struct {
	// restartedFor holds the attachments that a stream has been restarted for.
	restartedFor []string
	// sightings are those of the last pass, by the keys of lateJoins.
	sightings map[string]sighting
	holds     atomic.Pointer[Holds]
}

// Reconciler works beside one session of the relay, on connections that it opens only while it has work.
type Reconciler struct {
	Config config.Config
	Log    *slog.Logger
	// Ledger is the session's claimed Store, whose connection it never uses.
	Ledger *store.Store
	// Wake has the stream's reader call Take soon.
	Wake   func()
	Memory *Memory
	// InCommand is set if the session is that of a command, which wants to hear at once of a request that cannot be answered.
	InCommand bool

	due      chan struct{}
	batches  chan []event.Event
	busy     atomic.Bool
	answered atomic.Int64
	// asked is the number of the latest request that has been noticed.
	asked atomic.Int64
	// refusal is set if Postgres has refused a try its connections, until ReportRefusal has passed that on.
	refusal atomic.Pointer[store.ReconcileFailure]
	// tablesLeftOut is set if the last pass went on without some tables.
	tablesLeftOut bool
}

// Start prepares a Reconciler for the session that opened this outbox.
func (r *Reconciler) Start(box *preflight.Outbox) {
	r.due, r.batches = make(chan struct{}, 1), make(chan []event.Event, 1)
	r.answered.Store(box.Head.Reconcile.Done)
	if !r.Notice(box) {
		r.Memory.holds.Store(nil)
	}
}

// Notice is told of each look at the catalog, and reports whether a reconciliation is due. It does not block.
func (r *Reconciler) Notice(box *preflight.Outbox) bool {
	if !isDue(box) {
		return false
	}
	r.busy.Store(true)
	r.asked.Store(box.Head.Reconcile.Asked)
	select {
	case r.due <- struct{}{}:
	default:
	}
	return true
}

func isDue(box *preflight.Outbox) bool {
	return box.Changes().Due() || box.Head.Reconcile.Pending()
}

// Busy reports whether rows may still come from the table.
func (r *Reconciler) Busy() bool {
	return r.busy.Load()
}

// Answered is the number of the latest request that is done.
func (r *Reconciler) Answered() int64 {
	return r.answered.Load()
}

// Take returns the next rows to publish, if there are any. They have no positions yet. It does not block.
func (r *Reconciler) Take() []event.Event {
	select {
	case rows := <-r.batches:
		return rows
	default:
		return nil
	}
}

// Run lasts until ctx ends. It tries again after a failure, and returns only what needs a person or a new stream.
func (r *Reconciler) Run(ctx context.Context) error {
	for {
		select {
		case <-r.due:
		case <-ctx.Done():
			return nil
		}
		pause := backoff.NewExponentialBackOff(backoff.WithMaxInterval(time.Minute), backoff.WithMaxElapsedTime(0))
		err := backoff.RetryNotify(func() error {
			asked := r.asked.Load()
			err := database.Explain(r.runOnce(ctx))
			r.noteRefusal(asked, err)
			r.Take() // After a failure, the next try finds these rows again.
			if errors.Is(err, ErrNewStream) || errors.Is(err, store.ErrSuperseded) || problem.KindOf(err) != 0 && !errors.Is(err, database.ErrRejected) {
				return backoff.Permanent(err)
			}
			return err
		}, backoff.WithContext(pause, ctx), func(err error, _ time.Duration) {
			if errors.Is(err, database.ErrGaveWay) || errors.Is(err, store.ErrSnapshotStale) {
				r.Log.Info("reconciling gave way to a migration, and starts again after it")
				pause.Reset()
				return
			}
			r.Log.Warn("reconciling was interrupted, and will be tried again; delivery goes on", "error", err.Error())
		})
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		r.busy.Store(len(r.due) > 0 || r.tablesLeftOut)
	}
}

// pass is one try at a reconciliation.
type pass struct {
	*Reconciler
	// ledger is on the reader's connection. The pass ends if the reader has to give way.
	reader *database.OutboxReader
	ledger *store.Store
	box    *preflight.Outbox
	scope  Scope
	result store.Reconciliation
	// longHeld are those of the tables left out that an operator is told of.
	longHeld Holds
}

func (r *Reconciler) runOnce(ctx context.Context) (err error) {
	p := &pass{Reconciler: r, reader: &database.OutboxReader{Config: r.Config, Ledger: r.Ledger}}
	defer p.reader.Close()
	if p.ledger, err = p.reader.Store(ctx); err != nil {
		return err
	}
	r.refusal.Store(nil)
	if p.box, err = preflight.Open(ctx, p.ledger, r.Config); err != nil {
		return err
	}
	if !isDue(p.box) {
		r.tablesLeftOut = false
		r.Memory.holds.Store(nil)
		return nil
	}
	if p.box.Unsynced {
		return ErrNewStream
	}
	err = database.Explain(p.run(ctx))
	found, ok := errors.AsType[*problem.Error](err)
	if !ok || found.Kind == problem.Gap || r.InCommand || p.box.Changes().Due() {
		return err
	}
	// Nothing but a request is waiting, and that must not stop a relay which is delivering. So the problem goes to
	// whoever asked, and counts as transient here.
	failure := store.ReconcileFailure{Request: p.box.Head.Reconcile.Asked, Cause: found.Cause, Fix: found.Fix}
	ledger, err := p.reader.Store(ctx)
	if err == nil {
		err = ledger.SetReconcileFailure(ctx, failure)
	}
	return cmp.Or(err, errors.New(found.Error()))
}

func (p *pass) run(ctx context.Context) (err error) {
	conn := p.ledger.Conn()
	if _, err := p.box.CheckCatalog(ctx, conn); err != nil {
		return err
	}
	p.scope.Changes = p.box.Changes()
	// This comes before any wait, during which a joining table may be dropped.
	if _, err := p.noteSuspects(ctx); err != nil {
		return err
	}
	if err := p.setAsideHeld(ctx); err != nil {
		return err
	}
	request := p.box.Head.Reconcile
	if p.tablesLeftOut {
		// A request is for every table, so it cannot be answered yet.
		switch {
		case p.scope.Due():
			request.Asked = request.Done // This pass does the other tables, as if nobody had asked.
		case request.Pending() && len(p.longHeld) > 0:
			return p.longHeld.first()
		default:
			return nil
		}
	}
	p.scope.All = request.Pending()
	if p.scope.Before, err = p.ledger.StoredCounters(ctx); err != nil {
		return err
	}
	counters, err := p.ledger.ReadCounters(ctx, p.box.FamilyOIDs())
	if err != nil {
		return err
	}

	if err := p.restartIfNeeded(ctx); err != nil {
		return err
	}
	if err := p.awaitStream(ctx); err != nil {
		return err
	}
	if err := p.publishDeparted(ctx); err != nil {
		return err
	}
	if err := p.publishChanged(ctx); err != nil {
		return err
	}
	if err := p.noteLostRows(ctx); err != nil {
		return err
	}
	// The comparison counts only if the stream could miss nothing meanwhile.
	if _, err := p.box.CheckCatalog(ctx, conn); err != nil {
		return err
	}
	return p.finish(ctx, request, counters)
}

// awaitStream returns once all that has committed so far, and all that the stream's reader has taken, is listed.
func (p *pass) awaitStream(ctx context.Context) error {
	return p.ledger.AwaitSettled(ctx, func() error { return nil })
}

// restartIfNeeded works around a stream that goes on leaving out a table which it once saw written to outside the outbox.
// Postgres 14 does that after an attachment, and several versions after a table was added to the publication during a
// transaction that wrote to it. A stream that starts later has no such memory. The restart does not wait for the broker,
// because a relay that spools would otherwise pass over that table's inserts for the whole outage.
func (p *pass) restartIfNeeded(ctx context.Context) error {
	marks := slices.Collect(maps.Keys(p.lateJoins()))
	if replication.MajorVersion(p.ledger.Conn().PgConn()) <= 14 {
		for _, table := range slices.Concat(p.scope.Attached, p.scope.Reattached) {
			marks = append(marks, table.Attachment)
		}
	}
	if !slices.ContainsFunc(marks, func(mark string) bool { return !slices.Contains(p.Memory.restartedFor, mark) }) {
		return nil
	}

	if err := p.ledger.AwaitRead(ctx); err != nil {
		return err
	}
	p.Memory.restartedFor = marks
	return ErrNewStream
}

// lateJoins are the joining tables and partitions that were not published from the start, by a key that changes if one joins again.
func (p *pass) lateJoins() map[string]uint32 {
	joins := map[string]uint32{}
	for _, table := range p.scope.Joined {
		if publication := p.box.TableWithOID(table.Root).Publication; publication != nil && !publication.Always {
			joins[table.Attachment+publication.Membership()] = table.OID
		}
	}
	return joins
}

func (p *pass) finish(ctx context.Context, request store.ReconcileRequest, counters store.Counters) error {
	marks, _, err := p.scope.Marks(ctx, p.ledger, false)
	if err != nil {
		return err
	}
	baseline := store.Baseline{
		Marks: marks, Counters: counters,
		RestartTally: !counters.Continues(p.scope.Before) || p.scope.RemovesRows() || len(p.scope.Joined) > 0, StorageChanged: p.scope.RemovesRows(),
	}
	if err := p.ledger.FinishReconciliation(ctx, baseline, request, p.result); err != nil {
		return err
	}
	p.answered.Store(request.Asked)
	p.Log.Info("reconciled", "published", p.result.Published, "parked", p.result.Parked, "in_doubt", p.result.InDoubt.Count,
		"tables", len(p.scope.Tables())+len(p.scope.Departed), "on_request", request.Pending())
	LogDoubts(p.Log, p.result.InDoubt.Count)
	for _, table := range p.scope.Detaching {
		if table.Detaching {
			p.Log.Info("a partition is being detached; its rows are compared, and cleanup goes on, once that has finished", "partition", table.Name.String())
		}
	}
	return nil
}
