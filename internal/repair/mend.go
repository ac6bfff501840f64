package repair

import (
	"context"
	"errors"

	"cdcrelay/internal/database"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/session"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// maxCuts bounds how often a recovery starts over. It leaves room for a script of many migrations.
const maxCuts = 20

// mend ends a gap. It takes each step only once the one before it is durable. The ledger is claimed.
func (r *recovery) mend(ctx context.Context) error {
	if err := r.publishSpool(ctx); err != nil {
		return err
	}
	if err := r.followServer(ctx); err != nil {
		return err
	}
	if r.drainFirst {
		r.log.Info("draining the old slot")
		err := untilDescribed(func() error { return r.drainAll(ctx) })
		if errors.Is(err, errSlotChanged) {
			return replication.GapProblem("the slot %s was lost just as it was to be drained", r.cfg.Slot)
		}
		if err != nil {
			return err
		}
	}
	// A new relay stays new, so that `run` finishes its backfill without being told to.
	if r.Head.State != store.StateNew {
		if err := r.ledger.BeginRecovery(ctx); err != nil {
			return err
		}
	}
	var maker *cut
	for range maxCuts {
		at := &cut{slotMaker: maker}
		err := r.catchUp(ctx, at)
		if err == nil && at.leftInGap {
			return r.publishDeparted(ctx)
		}
		if !needsAnotherCut(err) {
			return err
		}
		if errors.Is(err, errSlotChanged) {
			maker = nil
		} else if at.madeSlot {
			maker = at
		}
		r.log.Warn("taking another snapshot", "cause", err.Error())
	}
	return problem.New(problem.Setup, "something keeps replacing the slot %s, or migrating the outbox", r.cfg.Slot).
		WithFix("pause the cluster manager, or let the migrations finish, then run `cdcrelay recover` again")
}

// needsAnotherCut reports whether a cut has become useless: a cluster manager has made or replaced the slot, or a
// migration has changed the table before its rows were copied.
func needsAnotherCut(err error) bool {
	return errors.Is(err, errSlotChanged) || errors.Is(err, store.ErrSnapshotStale)
}

// publishDeparted publishes the missed rows of the partitions that left the outbox during the gap.
// The relay does that by itself as soon as it streams, so an unattended recovery leaves it to the relay.
func (r *recovery) publishDeparted(ctx context.Context) error {
	if r.Unattended {
		return nil
	}
	number, err := r.ledger.AskToReconcile(ctx, store.KeepDoubts)
	if err != nil {
		return err
	}
	return r.answer(ctx, number)
}

func (r *recovery) followServer(ctx context.Context) error {
	server, err := database.ConnectReplication(ctx, r.cfg)
	if err != nil {
		return err
	}
	defer server.Close()
	if r.newEpoch {
		if err := r.ledger.ForgetTables(ctx, r.Head.TableOID); err != nil {
			return err
		}
	}
	return session.FollowServer(ctx, r.log, r.ledger, r.Outbox, server)
}
