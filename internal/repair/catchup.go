package repair

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/event"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/reconcile"
	"cdcrelay/internal/session"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// errSlotChanged means that somebody else made, moved or dropped the slot, or that Postgres invalidated it.
var errSlotChanged = errors.New("the slot has changed")

// catchUp ends the gap:
//
//  1. Mend the publication.
//  2. Take a cut: a copy of the rows that the ledger does not list, and the LSN from which the slot will give all later events.
//  3. Publish those rows.
//  4. If the old slot was kept, publish its events below the cut whose rows are gone.
//  5. Resolve the rows in doubt.
//  6. Move the head to the cut, and make it ready.
//
// Steps 3 and 4 wait for Kafka, and hold no lock on the outbox. They list each event as they go, and the head is not
// ready before step 6. So after a crash, or when another cut is needed, another call publishes only what is still unlisted.
func (r *recovery) catchUp(ctx context.Context, at *cut) (err error) {
	if at.catalog, err = r.mendPublication(ctx); err != nil {
		return err
	}
	if at.published, err = preflight.OpenSynced(ctx, r.ledger, r.cfg); err != nil {
		return err
	}
	defer func() {
		r.reader.Close() // This frees the copy.
		// A new relay keeps its first slot. A deleting service loses every event for as long as there is none.
		if err != nil && at.madeSlot && r.Head.State != store.StateNew && !needsAnotherCut(err) {
			r.dropUnfinishedSlot(ctx)
		}
	}()
	r.log.Info("taking a snapshot")
	if err := r.ledger.KeepLock(ctx, func(ctx context.Context) error { return r.takeCut(ctx, at) }); err != nil {
		return err
	}
	r.log.Info("publishing the missed rows", "below", at.start)
	if err := r.publishUnlisted(ctx, at); err != nil {
		return err
	}
	if !at.madeSlot && !at.fromSlot.isEmpty() {
		r.log.Info("publishing events from the old slot")
		if err := untilDescribed(func() error { return r.drainSelected(ctx, at) }); err != nil {
			return err
		}
	}
	r.log.Info("moving the head")
	if err := r.resolveDoubts(ctx, at); err != nil {
		return err
	}
	return r.finish(ctx, at)
}

// mendPublication comes before the snapshot, so that the stream misses nothing after it.
func (r *recovery) mendPublication(ctx context.Context) (store.Catalog, error) {
	db, name := r.ledger.Conn(), r.Head.Publication
	publication, err := r.InspectPublication(ctx, db)
	if err != nil {
		return store.Catalog{}, err
	}
	// The catalog does not say whether an altered row filter still means what --where does, so it is set again.
	if publication != nil && publication.Defect == "" && (r.Head.Where == nil || publication.Fingerprint == r.Head.PublicationMark) {
		return r.CatalogWith(publication), nil
	}
	var tables []sqltext.TableName
	for _, table := range r.AllTables() {
		if table.CheckStreamable() == nil && table.Rows.IDColumn != "" {
			tables = append(tables, table.Name)
		}
	}
	mend := replication.CreatePublicationSQL(name, r.Head.Where, tables...)
	if publication != nil {
		mend = replication.ResetPublicationSQL(name, r.Head.Where, tables...)
	}
	if r.Head.PublicationAdopted {
		return store.Catalog{}, problem.New(problem.Setup, "the publication %q needs mending, and is not the relay's own to alter", name).
			WithFix("make it publish every insert into %s, then run `cdcrelay recover` again. If nothing else uses it: %s", r.Name(), mend)
	}
	r.log.Info("mending the publication")
	_, err = db.Exec(ctx, mend)
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok && answer.Code == pgerrcode.InsufficientPrivilege {
		return store.Catalog{}, problem.New(problem.Setup, "the publication %q needs mending, and this role may not (%s)", name, answer.Message).
			WithFix("as the table's owner: %s then run `cdcrelay recover` again", mend)
	}
	if err != nil {
		return store.Catalog{}, fmt.Errorf("mending the publication: %w", err)
	}
	if publication, err = r.InspectPublication(ctx, db); err != nil {
		return store.Catalog{}, err
	}
	if publication == nil || publication.Defect != "" {
		return store.Catalog{}, errors.New("the publication was changed again while it was being mended")
	}
	return r.CatalogWith(publication), nil
}

// resolveDoubts drops the doubts that the recovery has settled, and reports those that remain.
func (r *recovery) resolveDoubts(ctx context.Context, at *cut) error {
	return r.read(ctx, func(ctx context.Context, reader *store.Store) error {
		skipped, err := reader.ResolveDoubts(ctx, at.box.Rows(), at.missed.LastSeq(), r.Doubts)
		if err != nil {
			return err
		}
		r.result.SkippedDoubts += skipped
		r.result.InDoubt, err = reader.Doubts(ctx, reconcile.NamedDoubts)
		return err
	})
}

// dropUnfinishedSlot keeps a failed recovery from holding WAL that nobody will read.
func (r *recovery) dropUnfinishedSlot(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if err := r.dropOwnSlot(ctx); err != nil {
		r.log.Warn("the unfinished slot remains, and holds WAL", "error", err.Error(), "fix", "run `cdcrelay recover` again, or `cdcrelay release`")
	}
}

func (r *recovery) dropOwnSlot(ctx context.Context) error {
	// Signals fails if the claim has been lost, and then the slot may already be serving another recovery.
	if _, err := r.ledger.Signals(ctx); err != nil {
		return err
	}
	box, err := preflight.Open(ctx, r.ledger, r.cfg)
	if err != nil {
		return err
	}
	guard, err := newGuard(r.cfg, box)
	if err != nil {
		return err
	}
	return guard.dropIfSafe(ctx, r.ledger)
}

// publish runs one step's pipeline. box must have been read for that step, since every step moves the head.
func (r *recovery) publish(ctx context.Context, box *preflight.Outbox, job pipeline.Job) error {
	// Unless it could be preempted, an instance that waits for Kafka here would keep `release` from freeing the disk.
	job.Preemptible, job.OnCommit = r.Unattended, r.count
	return session.RunPipeline(ctx, r.cfg, r.log, r.ledger, box, job)
}

// count is told of each ledger transaction.
func (r *recovery) count(changes event.Changes) {
	r.result.Published += int64(len(changes.Published))
	r.result.Parked += int64(len(changes.Parked))
	if r.Progress != nil {
		r.Progress(len(changes.Published) + len(changes.Parked))
	}
}

func (r *recovery) publishUnlisted(ctx context.Context, at *cut) error {
	if at.box.Rows().Unordered() && !at.missed.IsEmpty() {
		if err := r.check("cdcrelay recover", []Concession{unordered}); err != nil {
			return err
		}
	}
	box, err := r.outboxAtCut(ctx, at)
	if err != nil {
		return err
	}
	// A commit can start exactly at the cut, but none starts one byte before it: records are aligned.
	position := event.Position{Epoch: box.Head.Epoch(), LSN: at.start - 1}
	// The commit times are unknown. The ledger keeps microseconds, and a replay must give the same record.
	now := time.Now().Truncate(time.Microsecond)
	source := func(ctx context.Context, feed *pipeline.Feed) error {
		return at.missed.EachExcept(ctx, at.leftToSlot, func(row event.Event) error {
			row.Position, row.CommitTime = position, now
			position = position.Successor()
			return feed.Add(ctx, row)
		})
	}
	return r.publish(ctx, box, pipeline.Job{Mode: pipeline.Backfill, Source: source})
}

func (r *recovery) finish(ctx context.Context, at *cut) error {
	slot, err := replication.InspectSlot(ctx, r.ledger.Conn(), r.cfg.Slot)
	if err != nil {
		return err
	}
	if slot == nil || slot.Lost || slot.Confirmed == 0 || slot.Confirmed > at.start {
		return errSlotChanged
	}
	return r.ledger.Resume(ctx, at.start, at.catalog, &at.baseline)
}
