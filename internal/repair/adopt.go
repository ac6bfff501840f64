package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/event"
	"cdcrelay/internal/database"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/session"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// adopt tells the rows that the slot's earlier reader has sent from those that it has not. A row in the snapshot
// committed below the snapshot's start, so if the slot does not give it by then, that reader had confirmed it.
// Only the last step marks rows, so an adoption that is cut short begins again with a later snapshot.
func (r *recovery) adopt(ctx context.Context) error {
	err := r.takeOver(ctx)
	// The remedy for any other gap, publishing the unlisted rows, would send the earlier reader's again.
	if gap, ok := errors.AsType[*problem.Error](err); ok && gap.Kind == problem.Gap {
		return problem.New(problem.Setup, "the adoption cannot be finished, and nothing else tells which rows were sent: %s", gap.Cause).
			WithFix("run `cdcrelay teardown --force`. If the slot and its publication have missed nothing, run `cdcrelay init` again; otherwise drop the slot and run %s",
				preflight.WithoutAdoption)
	}
	return err
}

func (r *recovery) takeOver(ctx context.Context) error {
	reader, err := r.reader.Store(ctx)
	if err != nil {
		return err
	}
	if err := r.startAtSlot(ctx, reader.Conn()); err != nil {
		return err
	}

	r.log.Info("taking a snapshot")
	var start event.LSN
	err = r.read(ctx, preflight.UntilCurrent(func(ctx context.Context, current *store.Store) (err error) {
		reader = current // The ids are remembered on the connection of the try that succeeds.
		start, err = r.rememberSnapshot(ctx, reader)
		return err
	}))
	if err != nil {
		return err
	}
	// After the snapshot, so that it vouches for all that the slot is about to give.
	box, err := preflight.Open(ctx, r.ledger, r.cfg)
	if err != nil {
		return err
	}
	catalog, err := box.CheckCatalog(ctx, r.ledger.Conn())
	if err != nil {
		return err
	}
	r.log.Info("publishing what the slot's reader had not confirmed", "below", start)
	if err := untilDescribed(func() error { return r.drainAdopted(ctx, start) }); err != nil {
		return err
	}
	r.log.Info("recording the earlier rows as skipped")
	return r.ledger.KeepLock(ctx, func(ctx context.Context) (err error) {
		r.result.Skipped, err = reader.FinishAdoption(ctx, start, catalog)
		return err
	})
}

// startAtSlot moves the head to where the earlier reader stopped.
func (r *recovery) startAtSlot(ctx context.Context, db replication.Querier) error {
	var slot *replication.Slot
	err := r.ledger.KeepLock(ctx, func(ctx context.Context) (err error) {
		slot, err = AwaitIdleSlot(ctx, db, r.cfg.Slot)
		return err
	})
	if slot != nil && slot.ActivePID != 0 {
		return preflight.CheckReaderStopped(slot)
	}
	if err != nil {
		return err
	}
	if slot == nil || slot.Lost {
		return r.CheckSlot(r.cfg.Slot, slot)
	}
	server, err := database.ConnectReplication(ctx, r.cfg)
	if err != nil {
		return err
	}
	defer server.Close()
	if err := r.CheckServer(server); err != nil {
		return err
	}
	known := r.Head.Progress.Confirmable
	if err := session.FollowServer(ctx, r.log, r.ledger, r.Outbox, server); err != nil || slot.Confirmed <= known {
		return err
	}
	if known != 0 {
		// A slot that was made anew looks the same, and only a person knows which it was.
		if !r.FollowSlot {
			return problem.New(problem.Setup, "the slot %s has moved from %s to %s since its adoption began", r.cfg.Slot, known, slot.Confirmed).
				WithFix("if its earlier reader has run meanwhile, run `cdcrelay init` again, which takes all up to there as sent")
		}
		r.log.Warn("the slot has moved since its adoption began, and what it has passed is taken as sent", "from", known, "to", slot.Confirmed)
	}
	return r.ledger.SkipTo(ctx, r.Head.Progress, slot.Confirmed)
}

// rememberSnapshot holds the snapshot only while it copies the ids, so that a long drain keeps nothing from vacuum.
func (r *recovery) rememberSnapshot(ctx context.Context, reader *store.Store) (event.LSN, error) {
	server, err := database.ConnectReplication(ctx, r.cfg)
	if err != nil {
		return 0, err
	}
	defer server.Close()
	exported, err := r.createSlot(ctx, server, reader, snapshotSlot(server), true)
	if err != nil {
		return 0, err
	}
	latest, err := preflight.Open(ctx, reader, r.cfg)
	if err != nil {
		return 0, err
	}
	snapshot, err := reader.OpenSnapshot(ctx, latest.Rows(), &exported)
	if err != nil {
		return 0, err
	}
	defer snapshot.Discard(ctx)
	// No reader has been shown the rows that came with a partition since `init`. They are left to the reconciliation.
	box, err := preflight.Open(ctx, reader, r.cfg)
	if err != nil {
		return 0, err
	}
	changes := box.Changes()
	err = snapshot.RememberUnlisted(ctx, slices.Concat(changes.Attached, changes.Joined))
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok && answer.Code == pgerrcode.InsufficientPrivilege {
		return 0, problem.New(problem.Setup, "adopting a slot needs a temporary table: %s", answer.Message).
			WithFix("GRANT TEMPORARY ON DATABASE %s TO %s; then run this again",
				sqltext.Identifier(r.cfg.Database), sqltext.Identifier(reader.Conn().Config().User))
	}
	if err != nil {
		return 0, fmt.Errorf("listing the rows of %s: %w", r.Name(), err)
	}
	return exported.Start, snapshot.Close(ctx)
}

// drainAdopted differs from drain in that it must reach until: a row that it left out would count as sent.
func (r *recovery) drainAdopted(ctx context.Context, until event.LSN) error {
	if _, err := AwaitIdleSlot(ctx, r.ledger.Conn(), r.cfg.Slot); err != nil {
		return err
	}
	box, err := preflight.Open(ctx, r.ledger, r.cfg)
	if err != nil {
		return err
	}
	reader, _, err := openSlot(ctx, r.cfg, box.Head, r.AllTables())
	if err != nil {
		return err
	}
	defer reader.Close()
	// Only now that the stream holds the slot can the earlier reader not move it.
	slot, err := replication.InspectSlot(ctx, r.ledger.Conn(), r.cfg.Slot)
	if err != nil || slot == nil || slot.Confirmed > box.Head.Progress.Confirmable {
		return cmp.Or[error](err, problem.New(problem.Setup, "something else has just moved the slot %s", r.cfg.Slot).
			WithFix("stop its earlier reader for good, then run `cdcrelay init` again"))
	}
	return r.publish(ctx, box, pipeline.Job{Mode: pipeline.Drain, Reader: reader, Source: pipeline.FromStream(reader, until, pipeline.StreamHooks{})})
}
