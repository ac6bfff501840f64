package repair

import (
	"context"
	"errors"
	"strings"
	"time"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/session"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

const answerInterval = 200 * time.Millisecond

// errNotSound means that the slot can no longer be trusted, so the recovery has to begin again as one from a gap.
var errNotSound = errors.New("the slot was lost while the outbox was being compared with the ledger")

// reconcile is the recovery of a sound slot. The running relay compares the outbox with the ledger, and goes on
// delivering meanwhile. If none is running, this process takes its place for as long as that takes.
func (r *recovery) reconcile(ctx context.Context) error {
	// The settings matter only if this process is to publish.
	holder, err := r.ledger.LockHolder(ctx)
	if err == nil && holder == 0 {
		err = r.check("cdcrelay recover", r.concessions)
	}
	if err != nil {
		return err
	}
	number, err := r.ledger.AskToReconcile(ctx, r.Doubts)
	if err != nil {
		return err
	}
	for announced := false; ; announced = true {
		head, err := preflight.RequireHead(ctx, r.ledger, r.cfg)
		switch {
		case err != nil:
			return err
		case head.Reconcile.Done >= number:
			r.result.Inexact = []Concession{}
			return r.addAnswer(ctx, true)
		case head.State != store.StateReady:
			return errNotSound
		}
		if locked, err := r.ledger.TryLock(ctx); err != nil {
			return err
		} else if locked {
			return r.answer(ctx, number)
		}
		if err := r.checkAnswerable(ctx, number); err != nil {
			return err
		}
		if !announced {
			r.log.Info("waiting for the running relay to compare the outbox with the ledger")
		}
		time.Sleep(answerInterval)
	}
}

// checkAnswerable fails if the running relay has met a problem with this request, such as a right that its role lacks.
func (r *recovery) checkAnswerable(ctx context.Context, number int64) error {
	failure, err := r.ledger.ReconcileFailure(ctx)
	if err != nil || failure.Request < number {
		return err
	}
	return problem.New(problem.Setup, "the running relay goes on delivering, but cannot compare the outbox with the ledger: %s", failure.Cause).
		WithFix("%s; the relay then tries again by itself", strings.TrimSuffix(failure.Fix, ";"))
}

// answer does what the running relay would have. The lock is held.
func (r *recovery) answer(ctx context.Context, number int64) error {
	if err := r.check("cdcrelay recover", r.concessions); err != nil {
		return err
	}
	r.log.Info("no relay is running; streaming in its place, and comparing the outbox with the ledger")
	err := runSessions(ctx, session.Session{Config: r.cfg, Log: r.log, Ledger: r.ledger, Request: &session.Request{Number: number, OnCommit: r.count}})
	if isGap(err) {
		return errNotSound
	}
	if err != nil {
		if slot, lookErr := replication.InspectSlot(ctx, r.ledger.Conn(), r.cfg.Slot); lookErr == nil && (slot == nil || slot.Lost) {
			return errNotSound
		}
		return err
	}
	return r.addAnswer(ctx, false)
}

// runSessions runs one copy of a session after another, as `run` does, until one ends for any reason but a migration.
// Its Ledger holds the lock.
func runSessions(ctx context.Context, template session.Session) error {
	for template.Memory = new(session.Memory); ; {
		// This can wait on the lock's own connection, because its queries keep that alive.
		if _, err := AwaitIdleSlot(ctx, template.Ledger.Conn(), template.Config.Slot); err != nil {
			return err
		}
		s := template
		if err := s.Open(ctx); err != nil {
			return err
		}
		if err := s.Run(ctx); !session.NeedsRestart(err) {
			return err
		}
	}
}

// addAnswer adds what the reconciliation came to. What this process published, it has counted already.
func (r *recovery) addAnswer(ctx context.Context, byRunningRelay bool) error {
	answer, err := r.ledger.LastReconciliation(ctx)
	if byRunningRelay {
		r.result.Published, r.result.Parked = answer.Published, answer.Parked
	}
	r.result.Resent += answer.Resent
	r.result.SkippedDoubts += answer.Skipped
	r.result.InDoubt = store.Listed{Count: answer.InDoubt.Count, IDs: append([]string{}, answer.InDoubt.IDs...)}
	return err
}
