// Package relay is the `run` command. It supervises sessions: it waits for the lock, starts a session, and decides what
// follows when that ends. The events themselves move in internal/pipeline.
package relay

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
	"golang.org/x/time/rate"

	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/repair"
	"cdcrelay/internal/session"
	"cdcrelay/internal/store"
)

// restartPause keeps a cause of restarts that does not go away from taking a whole core.
const restartPause = 50 * time.Millisecond

// Relay runs one session after another, until it is stopped or something needs a person.
// With --listen it waits for that person, blocked.
type Relay struct {
	Config  config.Config
	Log     *slog.Logger
	Monitor Monitor

	memory session.Memory
	// blocked is nil unless the relay is blocked, and refusal unless its last unattended recovery failed.
	blocked *blockedState
	refusal *refusal
	// stopReporting is set while reportBlock is at work.
	stopReporting func()
	// unrecorded is what the last pipeline could not write, or nil. outage is nil unless the ledger cannot be written.
	unrecorded *pipeline.Unrecorded
	outage     *ledgerOutage
	// role is the one that the last session logged in as.
	role string
	// settingsChanges is how this instance's settings differ from the relay's, while it stands by.
	settingsChanges []string
	// repeats holds the messages that have been logged since the relay was blocked, and is nil otherwise.
	repeats atomic.Pointer[sync.Map]
}

// Run returns nil when ctx ends, and otherwise only a *problem.Error. Any other error is transient, and is retried.
func (r *Relay) Run(ctx context.Context) error {
	pause := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(100*time.Millisecond), backoff.WithMaxInterval(2*time.Second), backoff.WithMaxElapsedTime(0))
	failures := failureLog{log: r.Log}
	if r.Config.Routing.StartsWithColumn() && r.Config.AllowTopics == nil {
		r.Log.Warn("rows can choose any topic that the broker lets the relay write to", "fix", "list the intended ones in --allow-topics")
	}
	r.Log = slog.New(repeatFilter{r.Log.Handler(), &r.repeats})
	defer r.withdrawBlock()
	for {
		began := time.Now()
		r.Log.Debug("starting a session", "slot", r.Config.Slot)
		streamed, err := r.runSession(ctx)
		r.Log.Debug("the session ended", "streamed", streamed, "lasted", time.Since(began).String())
		r.Monitor.become(Connecting)
		if ctx.Err() != nil {
			if r.keepUnrecorded(err); r.unrecorded != nil && r.unrecorded.Events() > 0 {
				r.Log.Warn("the ledger lacks some acknowledged events, which the next start may send again", "events", r.unrecorded.Events())
			}
			r.Log.Info("stopped")
			return nil
		}
		if r.noteLedgerFailure(err, streamed) {
			continue // The next session begins with a pause.
		}
		// A problem that left events unrecorded is met again by the next session, once that has recorded them.
		_, unrecorded := errors.AsType[*pipeline.Unrecorded](err)
		// A login that has worked before and is rejected now counts as transient: its secret may be in rotation.
		if found, ok := errors.AsType[*problem.Error](err); ok && !unrecorded && (!r.memory.LoggedIn || !errors.Is(err, database.ErrRejected)) {
			switch {
			case !r.mayStayUp(found, err):
				// A supervisor will start the relay again and again, and the slot must not be lost meanwhile.
				if found.Kind == problem.Setup {
					r.pauseSavingSlot(ctx, 0)
				}
				return err
			case reasonOf(err) == ByGap:
				r.retryAfter(ctx, r.block(ctx, found, ByGap, streamed))
			default:
				r.pauseSavingSlot(ctx, r.block(ctx, found, reasonOf(err), streamed))
			}
			continue
		}
		if time.Since(began) > 10*time.Second {
			pause.Reset()
		}
		switch {
		case errors.Is(err, pipeline.ErrHandover):
			r.Log.Info("letting go of the slot", "cause", pipeline.ErrHandover.Error())
		case session.NeedsRestart(err):
			r.Log.Info("restarting the stream", "cause", err.Error())
		case err != nil:
			r.Monitor.update(func(a *Activity) { a.Interruptions++ })
			failures.note(err)
		}
		r.retryAfter(ctx, pause.NextBackOff())
	}
}

// runSession is one session, and the recovery that may follow it. streamed says whether it got past its checks.
func (r *Relay) runSession(ctx context.Context) (streamed bool, err error) {
	var unblocking sync.WaitGroup
	s := &session.Session{Config: r.Config, Log: r.Log, Memory: &r.memory, Monitor: &r.Monitor.Pipeline}
	s.OnSettingsChange = func() { r.Monitor.update(func(a *Activity) { a.SettingsChanges++ }) }
	s.OnStreaming = func(ctx context.Context) {
		streamed = true
		r.Monitor.become(Active)
		if r.blockedWhileStreaming() {
			unblocking.Go(func() { r.unblockOnceWorking(ctx) })
		} else {
			r.unblock()
		}
	}
	isFirst, err := r.lockAndRun(ctx, s)
	unblocking.Wait()
	if r.keepUnrecorded(err) {
		return streamed, err
	}
	err = database.Explain(err)
	if problem.KindOf(err) == problem.Gap && ctx.Err() == nil && (r.Config.RecoverOnSlotLoss || isFirst) {
		err = r.recoverFrom(ctx, err)
	}
	return streamed, err
}

// lockAndRun gives the session its connection. isFirst is set if the relay has never had a slot that covers all its
// rows. The recovery that completes its setup then needs no `--on-slot-loss recover`.
func (r *Relay) lockAndRun(ctx context.Context, s *session.Session) (isFirst bool, err error) {
	conn, err := database.Connect(ctx, r.Config)
	if err != nil {
		return false, err
	}
	defer database.Close(conn)
	s.Ledger = store.New(conn, r.Config.Slot)
	if err := r.pauseForLedger(ctx, s.Ledger); err != nil {
		return false, err
	}

	// A schema of an earlier format is migrated only if the relay's role may do that, and its settings are right.
	from, err := s.Ledger.Migrate(ctx, func() error { return s.Open(ctx) })
	if from > 0 {
		r.Log.Info("migrated the cdcrelay schema", "from_format", from)
	}
	if err != nil {
		return false, err
	}
	if err := r.standBy(ctx, s); err != nil {
		return false, err
	}
	if err := r.prepareLedger(ctx, s); err != nil {
		return false, err
	}
	s.Reclaim = r.blockedWhileStreaming()
	state := s.Outbox.Head.State
	return state == store.StateNew || state == store.StateAdopting, r.runThroughRestarts(ctx, s)
}

// runThroughRestarts keeps the lock while it starts a new stream for a change of the tables. Otherwise each new tenant would
// look like a relay that is down, and would invite a standby to take over.
func (r *Relay) runThroughRestarts(ctx context.Context, s *session.Session) error {
	for {
		err := s.Run(ctx)
		_, unrecorded := errors.AsType[*pipeline.Unrecorded](err)
		if !session.NeedsRestart(err) || unrecorded || s.Reclaim || r.ledgerFailure(err) != nil || s.Ledger.Conn().IsClosed() || poll.Sleep(ctx, restartPause) != nil {
			return err
		}
		r.Log.Info("restarting the stream", "cause", err.Error())
		handovers := s.Outbox.Head.Handovers
		s.Outbox = nil // This frees it before the next is read.
		if _, err := repair.AwaitIdleSlot(ctx, s.Ledger.Conn(), r.Config.Slot); err != nil {
			return err
		}
		if err := s.Open(ctx); err != nil {
			return err
		}
		if s.Outbox.Head.Handovers != handovers {
			return pipeline.ErrHandover
		}
	}
}

func (r *Relay) retryAfter(ctx context.Context, pause time.Duration) {
	r.Log.Debug("retrying after a pause", "pause", pause.String())
	_ = poll.Sleep(ctx, pause) // If ctx has ended, the next session ends at once.
}

// failureLog logs a failure at once if it differs from the last, and otherwise twice a minute.
type failureLog struct {
	log      *slog.Logger
	last     string
	throttle *rate.Sometimes
}

func (f *failureLog) note(err error) {
	if text := err.Error(); f.throttle == nil || text != f.last {
		f.last, f.throttle = text, &rate.Sometimes{Interval: 30 * time.Second}
	}
	f.throttle.Do(func() { f.log.Warn("interrupted; reconnecting", "error", f.last) })
}
