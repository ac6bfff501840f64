package relay

import (
	"context"
	"time"

	"cdcrelay/internal/database"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/repair"
	"cdcrelay/internal/session"
	"cdcrelay/internal/store"
)

// pauseSavingSlot is the pause of a relay that is blocked, although its slot is sound. Its sessions do not last long
// enough to spool, so it watches the slot's WAL here, and spools as the command does whenever that is needed.
func (r *Relay) pauseSavingSlot(ctx context.Context, pause time.Duration) {
	until := time.Now().Add(pause)
	// If the database cannot even be asked, that is the very problem that blocks the relay, and has been logged.
	_ = database.WithStore(ctx, r.Config, func(ledger *store.Store) error {
		return poll.Until(ctx, blockedInterval, func() (bool, error) {
			brief, cancel := context.WithTimeout(ctx, session.StatementLimit)
			defer cancel()
			needed, err := repair.NeedsSpooling(brief, ledger, r.Config)
			if needed && err == nil {
				r.spoolOnce(ctx)
			}
			return !time.Now().Before(until), err
		})
	})
	r.retryAfter(ctx, time.Until(until))
}

func (r *Relay) spoolOnce(ctx context.Context) {
	r.Log.Warn("trying to spool while blocked, so that the slot can move on")
	if _, err := repair.Spool(ctx, r.Config, r.Log, func(int) {}); err != nil && ctx.Err() == nil {
		r.Log.Warn("the slot could not be spooled", "error", err.Error())
	}
}
