package reconcile

import (
	"context"
	"errors"
	"sync"
	"time"

	"cdcrelay/internal/database"
	"cdcrelay/internal/store"
)

// waiterInterval is how soon a migration that waits for the comparison is noticed.
const waiterInterval = 250 * time.Millisecond

var errGaveWay = errors.New("a migration was waiting for the outbox")

// givingWay ends the pass's connection if a migration waits for a lock that the work holds.
// The services' inserts queue behind a waiting migration, and a large table takes long to compare.
func (p *pass) givingWay(ctx context.Context, work func() error) error {
	pid, err := p.ledger.PID(ctx)
	if err != nil {
		return err
	}
	watchCtx, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	var gaveWay bool
	watching.Go(func() { gaveWay = p.watchForWaiters(watchCtx, pid) })
	err = work()
	stop()
	watching.Wait()
	if gaveWay {
		return errGaveWay
	}
	return err
}

// watchForWaiters connects only once the work has lasted a while. If it cannot, the work goes on unwatched.
func (p *pass) watchForWaiters(ctx context.Context, pid int32) (gaveWay bool) {
	var watcher *store.Store
	for !gaveWay {
		select {
		case <-time.After(waiterInterval):
		case <-ctx.Done():
			return false
		}
		if watcher == nil {
			conn, err := database.Connect(ctx, p.Config)
			if err != nil {
				continue
			}
			defer database.Close(conn)
			watcher = p.ledger.On(conn)
		}
		var err error
		if gaveWay, err = watcher.TerminateIfBlocking(ctx, pid); err != nil {
			return false
		}
	}
	return true
}
