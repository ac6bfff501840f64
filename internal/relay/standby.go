package relay

import (
	"context"
	"sync"
	"time"

	"cdcrelay/internal/database"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/session"
	"cdcrelay/internal/store"
	"cdcrelay/publish"
)

const (
	standbyInterval  = time.Second
	shutdownInterval = 5 * time.Second
	// A blocked instance that has stood by for unblockAfter takes it that another one works. That is longer than
	// another blocked instance holds the lock for its own try.
	unblockAfter = 10 * time.Second
)

// standBy returns once this instance holds the lock, and the session is open.
func (r *Relay) standBy(ctx context.Context, s *session.Session) error {
	// A standby with the wrong settings should say so now, not on the night that it is needed.
	if err := s.Open(ctx); err != nil {
		return err
	}
	// While a gap is on record there is nothing to take the lock for.
	if r.blocked != nil && s.Outbox.Head.State == store.StateGap {
		return s.Outbox.CheckState()
	}
	var loginCheck sync.WaitGroup
	defer loginCheck.Wait()
	checking, stopChecking := context.WithCancel(ctx)
	defer stopChecking()
	defer r.noteSettings(nil)
	shutdownChecks := time.NewTicker(shutdownInterval)
	defer shutdownChecks.Stop()
	refused := make(chan error, 1)
	for announced, began := "", time.Now(); ; {
		waitingFor, head, err := r.tryLock(ctx, s.Ledger)
		if err != nil {
			return err
		}
		if waitingFor == "" {
			return s.Open(ctx)
		}
		r.memory.LoggedIn = true
		if err := r.leaveLedgerOutage(ctx, s.Ledger); err != nil {
			return err
		}
		if announced == "" {
			loginCheck.Go(func() { r.checkLogin(checking, refused) })
		}
		if waitingFor != announced {
			announced = waitingFor
			r.Log.Info("standing by", "slot", r.Config.Slot, "cause", waitingFor)
		}
		r.noteSettings(s.Outbox.Columns().SettingsChanges(head, r.Config))
		r.Monitor.become(StandingBy)
		if time.Since(began) > unblockAfter {
			r.unblock()
		}
		select {
		case <-time.After(standbyInterval):
		case <-shutdownChecks.C:
			if err := r.checkShutdown(ctx, s.Ledger); err != nil {
				return err
			}
		case err := <-refused:
			return causeError{err, ByBroker}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// tryLock says what this instance is waiting for, or "" once it has the lock. It also returns the head, as it was just before.
func (r *Relay) tryLock(ctx context.Context, ledger *store.Store) (string, *store.Head, error) {
	ctx, cancel := context.WithTimeout(ctx, session.StatementLimit)
	defer cancel()
	head, err := preflight.RequireHead(ctx, ledger, r.Config)
	if err != nil {
		return "", nil, err
	}
	if head.State == store.StateReleased {
		return "the slot was released; nothing is relayed until `cdcrelay recover` is run", head, nil
	}
	if locked, err := ledger.TryLock(ctx); locked || err != nil {
		return "", head, err
	}
	return "another instance or command has the slot", head, nil
}

func (r *Relay) checkShutdown(ctx context.Context, ledger *store.Store) error {
	ctx, cancel := context.WithTimeout(ctx, session.StatementLimit)
	defer cancel()
	return database.CheckShutdown(ctx, r.Config, ledger.Conn())
}

// checkLogin has a standby find out now whether the destination takes its credentials, and sends the problem if not.
// It runs in the background, so that a slow broker cannot delay a takeover. Outages are the active instance's to report.
func (r *Relay) checkLogin(ctx context.Context, refused chan<- error) {
	for !r.Config.Admitted() {
		cluster, err := r.Config.Destination().Dial(ctx, publish.Access{Log: r.Log})
		switch {
		case err == nil:
			cluster.Close()
		case problem.KindOf(err) != 0:
			refused <- err
			return
		case poll.Sleep(ctx, 2*standbyInterval) != nil:
			return
		}
	}
}
