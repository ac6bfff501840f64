package relay

import (
	"context"
	"log/slog"

	"cdcrelay/internal/outbox"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// FollowServer is Store.FollowServer, and tells the operator what a promotion or a restore means.
// Call it on a claimed ledger, before any event is published from this server.
func FollowServer(ctx context.Context, log *slog.Logger, ledger *store.Store, box *outbox.Outbox, server *replication.Conn) error {
	fork, err := ledger.FollowServer(ctx, box.Head, server)
	if fork == nil || err != nil {
		return err
	}
	if !fork.NewEpoch {
		// Events that Kafka has from beyond this LSN, on the old timeline, are ones that the database has lost.
		log.Warn("timeline changed", "before", box.Head.Timeline, "now", server.Timeline, "lsn", fork.At)
	}
	risk, err := box.RepeatedIDsRisk(ctx, ledger, server)
	if risk != nil {
		log.Warn("ids may repeat", "cause", risk.Cause, "fix", risk.Fix)
	}
	return err
}
