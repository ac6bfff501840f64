package relay

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/time/rate"

	"cdcrelay/event"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/session"
	"cdcrelay/internal/store"
)

// The relay sends nothing that it cannot record. When a ledger write fails, the session ends as after any error, but the
// relay keeps what the broker had acknowledged. Each following session first tries to write that, and streams only once
// it has succeeded.

const shortestLedgerPause, longestLedgerPause = 100 * time.Millisecond, 4 * time.Second

// ledgerOutage lasts from a failed ledger write until one succeeds.
type ledgerOutage struct {
	fault   store.WriteFault
	began   time.Time
	pauses  backoff.BackOff
	warning *rate.Sometimes
}

func hasCode(err error, code string) bool {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	return ok && answer.Code == code
}

// keepUnrecorded takes what a pipeline has left unrecorded. If it returns true, the next session must see to the ledger
// before anything is done about err.
func (r *Relay) keepUnrecorded(err error) bool {
	unrecorded, left := errors.AsType[*pipeline.Unrecorded](err)
	if left {
		r.unrecorded = unrecorded
	}
	return left || r.ledgerFailure(err) != nil
}

// ledgerFailure returns the part of err that is a reason to wait for the ledger, or nil.
//
// A missing right needs a person, and usually makes the relay exit or block. While events are unrecorded it waits
// instead, because its successor would send them again.
func (r *Relay) ledgerFailure(err error) error {
	failure, failed := errors.AsType[pipeline.LedgerError](err)
	switch denied := hasCode(err, pgerrcode.InsufficientPrivilege); {
	case errors.Is(err, store.ErrSuperseded), denied && r.unrecorded == nil:
		return nil
	case denied:
		return err
	case failed && !errors.Is(failure, context.Canceled) && problem.KindOf(failure) == 0:
		return failure
	}
	return nil
}

// noteLedgerFailure logs and shows the failure, and reports true, if a session ended because the ledger cannot be written.
func (r *Relay) noteLedgerFailure(err error, streamed bool) bool {
	failure := r.ledgerFailure(err)
	fault := store.WriteFaultOf(failure, r.role)
	// One connection that breaks during a write is an ordinary interruption. The next session shows whether that repeats.
	if failure == nil || streamed && fault.Obstacle().Cause == event.LedgerDisconnected {
		r.endLedgerOutage()
		return false
	}
	if r.outage == nil {
		r.outage = &ledgerOutage{began: time.Now(), pauses: backoff.NewExponentialBackOff(backoff.WithInitialInterval(shortestLedgerPause),
			backoff.WithMultiplier(2), backoff.WithMaxInterval(longestLedgerPause), backoff.WithMaxElapsedTime(0), backoff.WithRandomizationFactor(0))}
	}
	if fault != r.outage.fault {
		r.outage.fault, r.outage.warning = fault, &rate.Sometimes{Interval: 30 * time.Second}
	}
	obstacle, unrecorded := r.outage.fault.Obstacle(), 0
	if r.unrecorded != nil {
		unrecorded = r.unrecorded.Events()
	}
	r.Monitor.update(func(a *Activity) { a.Interruptions++ })
	r.Monitor.waitForLedger(obstacle.Cause)
	r.outage.warning.Do(func() {
		r.Log.Warn("the ledger cannot be written; nothing is sent until it can", "cause", obstacle.Cause, "detail", obstacle.Detail,
			"error", failure.Error(), "unrecorded_events", unrecorded, "fix", obstacle.Fix)
	})
	return true
}

func (r *Relay) endLedgerOutage() {
	r.outage = nil
	r.Monitor.waitForLedger("")
}

// pauseForLedger begins each session. During an outage of the ledger it shows the cause to `status`, and waits before the
// next try. It takes the lock for that time, so that no standby takes over only to send the same events again.
func (r *Relay) pauseForLedger(ctx context.Context, ledger *store.Store) error {
	ctx, cancel := context.WithTimeout(ctx, session.StatementLimit)
	defer cancel()
	r.role = ledger.Conn().Config().User
	if r.outage != nil {
		if err := ledger.ShowWriteFault(ctx, r.outage.fault); err != nil {
			return err
		}
	}
	// Any other error, such as that of a missing schema, is left to the checks that follow, which explain it.
	if err := ledger.CheckHeadReadable(ctx); hasCode(err, pgerrcode.LockNotAvailable) {
		return pipeline.FailedWrite(err)
	}
	if r.outage == nil {
		return nil
	}
	if r.outage.fault.Obstacle().Cause == event.LedgerLocked {
		r.outage.pauses.Reset() // Each try waits for the lock, and `status` can see its holder only then.
	}
	_, _, _ = r.tryLock(ctx, ledger) // standBy repeats this, and deals with the result.
	return poll.Sleep(ctx, r.outage.pauses.NextBackOff())
}

// leaveLedgerOutage stops showing an outage, when that is over or has become another instance's concern.
func (r *Relay) leaveLedgerOutage(ctx context.Context, ledger *store.Store) error {
	if r.outage == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, session.StatementLimit)
	defer cancel()
	fault := r.outage.fault
	r.endLedgerOutage()
	return ledger.HideWriteFault(ctx, fault)
}

// prepareLedger checks that the ledger can be written, and writes what earlier sessions left unrecorded. The session holds
// the lock, and is open.
func (r *Relay) prepareLedger(ctx context.Context, s *session.Session) error {
	if err := r.checkLedger(ctx, s.Ledger); err != nil {
		return pipeline.FailedWrite(err)
	}
	if r.unrecorded != nil {
		events := r.unrecorded.Events()
		fits, err := s.WriteUnrecorded(ctx, r.unrecorded)
		if err != nil {
			return pipeline.FailedWrite(err)
		}
		if r.unrecorded = nil; !fits && events > 0 {
			r.Log.Info("the ledger or its server has changed since some events were acknowledged, so they may be sent twice", "events", events)
		}
		if err := s.Open(ctx); err != nil {
			return err
		}
	}
	if r.outage != nil {
		r.Log.Info("the ledger can be written again", "after", time.Since(r.outage.began).Round(time.Millisecond).String())
	}
	return r.leaveLedgerOutage(ctx, s.Ledger)
}

func (r *Relay) checkLedger(ctx context.Context, ledger *store.Store) error {
	ctx, cancel := context.WithTimeout(ctx, session.StatementLimit)
	defer cancel()
	// A blocked relay may try for days, and must not add to the WAL that its slot holds.
	if err := ledger.CheckWritable(ctx); err != nil || r.blocked != nil {
		return err
	}
	return ledger.CheckHeadWritable(ctx)
}
