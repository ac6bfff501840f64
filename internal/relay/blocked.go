package relay

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"cdcrelay/internal/database"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/reconcile"
	"cdcrelay/internal/repair"
	"cdcrelay/internal/store"
)

const (
	// blockedInterval spaces out the tries of a blocked relay. Most read the catalog and nothing else.
	blockedInterval = 2 * time.Second
	// A try that has to stream to meet the problem, or to recover, costs more. Their pauses double up to these.
	longestStreamPause   = 30 * time.Second
	longestRecoveryPause = 5 * time.Minute
	// workingSeconds is how long a stream must work before a problem that only a stream meets counts as fixed.
	workingSeconds = 5
)

// causeError is a problem, and where it lies.
type causeError struct {
	error
	reason BlockReason
}

func (e causeError) Unwrap() error { return e.error }

func reasonOf(err error) BlockReason {
	if found, ok := errors.AsType[causeError](err); ok {
		return found.reason
	}
	if _, ok := errors.AsType[pipeline.PublisherError](err); ok {
		return ByBroker
	}
	if problem.KindOf(err) == problem.Gap {
		return ByGap
	}
	return ByPostgres
}

// blockedState is what a blocked relay remembers between its tries.
type blockedState struct {
	// reason and fix are those last logged. Causes are not compared, as they name positions and brokers that vary.
	reason BlockReason
	fix    string
	// streamed is set if the last try got as far as streaming, and streamPauses spaces out such tries.
	streamed     bool
	streamPauses backoff.BackOff
}

// refusal is why an unattended recovery failed. It stands for a while, because a recovery can read the whole outbox.
type refusal struct {
	err    error
	until  time.Time
	pauses backoff.BackOff
}

func doublingPauses(longest time.Duration) backoff.BackOff {
	return backoff.NewExponentialBackOff(backoff.WithInitialInterval(blockedInterval), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(longest), backoff.WithMaxElapsedTime(0), backoff.WithRandomizationFactor(0))
}

func (r *Relay) blockedWhileStreaming() bool { return r.blocked != nil && r.blocked.streamed }

// mayStayUp reports whether to wait, blocked, rather than exit. Wrong usage, and credentials that have never worked,
// come with the deployment, and should fail it.
func (r *Relay) mayStayUp(found *problem.Error, err error) bool {
	return r.Config.Listen != "" && found.Kind != problem.Usage && !found.Login && !errors.Is(err, database.ErrRejected)
}

// block marks the relay as blocked, logs and reports the problem if it is new, and returns the pause before the next try.
func (r *Relay) block(ctx context.Context, found *problem.Error, reason BlockReason, streamed bool) time.Duration {
	r.memory.LoggedIn = true
	r.Monitor.update(func(a *Activity) { a.Block = reason })
	if r.blocked == nil {
		r.blocked = &blockedState{streamPauses: doublingPauses(longestStreamPause)}
	}
	if reason != r.blocked.reason || found.Fix != r.blocked.fix {
		r.blocked.reason, r.blocked.fix = reason, found.Fix
		r.repeats.Store(nil)
		r.Log.Error("blocked", "block", reason.Label(r.Config.Destination().Traits().Label()), "cause", found.Cause, "fix", found.Fix)
		r.repeats.Store(new(sync.Map))
		r.reportBlock(ctx, store.Block{IsGap: reason == ByGap, Cause: found.Cause, Fix: found.Fix})
	}
	if r.blocked.streamed = streamed; streamed {
		return r.blocked.streamPauses.NextBackOff()
	}
	r.blocked.streamPauses.Reset()
	return blockedInterval
}

func (r *Relay) unblock() {
	if r.blocked == nil {
		return
	}
	r.blocked, r.refusal = nil, nil
	r.withdrawBlock()
	r.repeats.Store(nil)
	r.Monitor.update(func(a *Activity) { a.Block = "" })
	r.Log.Info("no longer blocked")
}

// unblockOnceWorking waits until the stream has worked for a while. Unblocking as soon as it starts would clear the
// alert at each try of a problem that is still there.
func (r *Relay) unblockOnceWorking(ctx context.Context) {
	for worked := 0; worked < workingSeconds; worked++ {
		if poll.Sleep(ctx, time.Second) != nil {
			return
		}
		if wait := r.Monitor.Activity().WaitingFor; wait == pipeline.ForBroker || wait == pipeline.ForTopic || wait == pipeline.ForRegistry {
			worked = 0
		}
	}
	r.unblock()
}

// recoverFrom recovers from a gap if that needs none of the --allow flags, and otherwise says what is needed.
func (r *Relay) recoverFrom(ctx context.Context, gap error) error {
	if r.refusal == nil {
		r.unblock() // Whatever else was wrong has been fixed, and a recovery can take hours.
	} else if time.Now().Before(r.refusal.until) {
		return r.refusal.err
	}
	r.Log.Warn("recovering", "cause", gap.Error())
	r.Monitor.become(Recovering)
	result, err := repair.Recover(ctx, r.Config, r.Log, repair.RecoverOptions{Unattended: true})
	if err == nil {
		r.Log.Info("recovery ended", "published", result.Published, "parked", result.Parked)
		reconcile.LogDoubts(r.Log, result.InDoubt.Count)
	}
	if r.keepUnrecorded(err) {
		return err
	}
	if err = database.Explain(err); problem.KindOf(err) == 0 || errors.Is(err, database.ErrRejected) {
		return err
	}
	if r.refusal == nil {
		r.refusal = &refusal{pauses: doublingPauses(longestRecoveryPause)}
	}
	r.refusal.err, r.refusal.until = causeError{err, ByGap}, time.Now().Add(r.refusal.pauses.NextBackOff())
	return r.refusal.err
}

// repeatFilter keeps a blocked relay from logging the same lines at every try. While seen is set, it logs each message above
// the debug level only once.
type repeatFilter struct {
	slog.Handler
	seen *atomic.Pointer[sync.Map]
}

func (f repeatFilter) Handle(ctx context.Context, record slog.Record) error {
	if seen := f.seen.Load(); seen != nil && record.Level > slog.LevelDebug {
		if _, repeated := seen.LoadOrStore(record.Message, true); repeated {
			return nil
		}
	}
	return f.Handler.Handle(ctx, record)
}

func (f repeatFilter) WithAttrs(attrs []slog.Attr) slog.Handler {
	return repeatFilter{f.Handler.WithAttrs(attrs), f.seen}
}
