package relay

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/problem"
)

// Relay is the `run` command: one session after another, until it is stopped or something needs a person.
// With --listen it waits for that person, blocked.
type Relay struct {
	Config config.Config
	Log    *slog.Logger
	// Recover mends a gap where that needs nobody's consent, and otherwise says what is needed.
	Recover func(context.Context) error
	Monitor Monitor

	// connected is set once Postgres has accepted the relay's login.
	connected bool
	// generation is that of this process's last claim on the ledger, or 0.
	generation int64
	blockage   blockage
	// restartedFor is the reconciler's memory from one session to the next.
	restartedFor []string
	// repeats holds the messages that have been logged since the relay was blocked, and is nil otherwise.
	repeats atomic.Pointer[sync.Map]
}

// Run returns nil when ctx ends, and otherwise only a *problem.Error.
func (r *Relay) Run(ctx context.Context) error {
	pause := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(100*time.Millisecond), backoff.WithMaxInterval(2*time.Second), backoff.WithMaxElapsedTime(0))
	failures := failureLog{log: r.Log}
	if r.Config.Routing.StartsWithColumn() && r.Config.AllowTopics == nil {
		r.Log.Warn("rows can choose any topic that Kafka lets the relay write to", "fix", "list the intended ones in --allow-topics")
	}
	r.Log = slog.New(repeatFilter{r.Log.Handler(), &r.repeats})
	for {
		began, session := time.Now(), &session{Relay: r}
		err := session.serve(ctx)
		r.Monitor.become(Connecting)
		if ctx.Err() != nil {
			r.Log.Info("stopped")
			return nil
		}
		if found, ok := errors.AsType[*problem.Error](err); ok && (!r.connected || !errors.Is(err, database.ErrRejected)) {
			if !r.mayOutlast(found, err) {
				return err
			}
			sleep(ctx, r.block(found, blockOf(err), session.streamed))
			continue
		}
		if time.Since(began) > 10*time.Second {
			pause.Reset()
		}
		switch {
		case errors.Is(err, errHandover):
			r.Log.Info("letting go of the slot", "cause", errHandover.Error())
		case needsNewSession(err):
			r.Log.Info("restarting the stream", "cause", err.Error())
		case err != nil:
			r.Monitor.update(func(a *Activity) { a.Interruptions++ })
			failures.note(err)
		}
		sleep(ctx, pause.NextBackOff())
	}
}

// serve is one session, and the recovery that may follow it.
func (s *session) serve(ctx context.Context) error {
	err := database.Explain(s.run(ctx))
	if problem.KindOf(err) != problem.Gap || ctx.Err() != nil || !s.Config.RecoverOnSlotLoss && !s.isFirst {
		return err
	}
	return s.recoverFrom(ctx, err)
}

// failureLog keeps a long outage from filling the log with one line.
type failureLog struct {
	log    *slog.Logger
	last   string
	lastAt time.Time
}

func (f *failureLog) note(err error) {
	if text := err.Error(); text != f.last || time.Since(f.lastAt) > 30*time.Second {
		f.last, f.lastAt = text, time.Now()
		f.log.Warn("interrupted; reconnecting", "error", text)
	}
}

// sleep reports whether ctx is still alive.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
