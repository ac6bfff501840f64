package session

import (
	"context"
	"log/slog"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// FollowServer records in the head which server the relay now reads, and warns of what a promotion or a restore means. Call
// it on a claimed ledger, before any event is published from this server.
func FollowServer(ctx context.Context, log *slog.Logger, ledger *store.Store, box *preflight.Outbox, server *replication.Conn) error {
	if err := warnOfRepeatedIDs(ctx, log, ledger, box, server); err != nil {
		return err
	}
	return recordServer(ctx, log, ledger, box.Head, server)
}

func recordServer(ctx context.Context, log *slog.Logger, ledger *store.Store, head *store.Head, server *replication.Conn) error {
	fork, err := ledger.FollowServer(ctx, head, server.Identity)
	if err == nil && fork != nil && !fork.NewEpoch {
		// Events that Kafka has from beyond this LSN, on the old timeline, are ones that the database has lost.
		log.Warn("timeline changed", "before", head.Timeline, "now", server.Timeline, "lsn", fork.At)
	}
	return err
}

func warnOfRepeatedIDs(ctx context.Context, log *slog.Logger, ledger *store.Store, box *preflight.Outbox, server *replication.Conn) error {
	risk, err := box.RepeatedIDsRisk(ctx, ledger, server)
	if risk != nil {
		log.Warn("ids may repeat", "cause", risk.Cause, "fix", risk.Fix)
	}
	return err
}
