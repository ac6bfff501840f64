package relay

import (
	"context"
	"time"

	"cdcrelay/internal/database"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/repair"
	"cdcrelay/internal/store"
)

// pauseSavingSlot is the pause of a relay that the broker has blocked. Its sessions end too soon to spool, so it watches
// the slot's WAL here, and spools without the broker whenever that is needed.
func (r *Relay) pauseSavingSlot(ctx context.Context, pause time.Duration) {
	until := time.Now().Add(pause)
	err := database.WithStore(ctx, r.Config, func(ledger *store.Store) error {
		return poll.Until(ctx, blockedInterval, func() (bool, error) {
			needed, err := repair.NeedsSpooling(ctx, ledger, r.Config)
			if needed && err == nil {
				r.Log.Warn("spooling while blocked: events are stored in Postgres, and the slot moves on")
				_, err = repair.Spool(ctx, r.Config, r.Log, func(int) {})
			}
			return !time.Now().Before(until), err
		})
	})
	if err != nil && ctx.Err() == nil {
		r.Log.Warn("the slot could not be spooled", "error", err.Error())
		r.retryAfter(ctx, time.Until(until))
	}
}
