package relay

import (
	"context"
	"errors"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/database"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/session"
	"cdcrelay/internal/store"
)

// reportBlock shows a problem to `status` and `doctor`, in place of any earlier one, until withdrawBlock is called.
// It has a connection of its own, because those of a blocked relay's tries last only a moment.
func (r *Relay) reportBlock(ctx context.Context, block store.Block) {
	r.withdrawBlock()
	ctx, stop := context.WithCancel(ctx)
	var reporting sync.WaitGroup
	reporting.Go(func() {
		_ = poll.Until(ctx, blockedInterval, func() (bool, error) { // This ends only with ctx.
			err := database.WithStore(ctx, r.Config, func(ledger *store.Store) error { return r.keepReporting(ctx, ledger, block) })
			r.Log.Debug("no longer showing that the relay is blocked", "cause", err)
			return false, nil
		})
	})
	r.stopReporting = func() {
		stop()
		reporting.Wait()
	}
}

func (r *Relay) withdrawBlock() {
	if r.stopReporting != nil {
		r.stopReporting()
		r.stopReporting = nil
	}
}

// keepReporting lasts until ctx ends, the connection fails, or Postgres wants to shut down.
func (r *Relay) keepReporting(ctx context.Context, ledger *store.Store, block store.Block) error {
	if err := ledger.ShowBlock(ctx, block); err != nil {
		return err
	}
	var refused bool
	return poll.Until(ctx, blockedInterval, func() (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, session.StatementLimit)
		defer cancel()
		if !refused {
			// A missing schema or right may be the very problem. `status` then says only that the relay is blocked.
			err := ledger.DescribeBlock(ctx, block)
			if _, refused = errors.AsType[*pgconn.PgError](err); err != nil && !refused {
				return false, err
			}
		}
		return false, database.CheckShutdown(ctx, r.Config, ledger.Conn())
	})
}
