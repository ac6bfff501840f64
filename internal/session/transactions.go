package session

import (
	"context"
	"log/slog"

	"cdcrelay/internal/config"
	"cdcrelay/internal/store"
	"cdcrelay/publish/kafka"
)

// PrepareTransactions returns the id from which exactly-once delivery takes its names in Kafka, or "" for at-least-once delivery.
// A copy of the database first gets names of its own, so that it cannot disturb the original's relay. The ledger is claimed.
func PrepareTransactions(ctx context.Context, cfg config.Config, log *slog.Logger, ledger *store.Store, clusterID string) (string, error) {
	// A copy is noted in either mode, because a later start could no longer tell.
	names, err := ledger.SettleHome(ctx, cfg.Routing)
	if err != nil || !cfg.ExactlyOnce {
		return "", err
	}
	options := cfg.KafkaOptions(log, clusterID)
	options.Transactions = kafka.TransactionsOf(names.TransactionsID)
	if names.InheritsFrom == "" {
		return names.TransactionsID, nil
	}
	former := kafka.TransactionsOf(names.InheritsFrom)
	log.Warn("this database is a copy, a restore or an upgrade, so the relay takes a transactional id and a ledger topic of its own",
		"transactional_id", options.Transactions.ID, "ledger_topic", options.Transactions.Topic, "former_ledger_topic", former.Topic)
	if err := ledger.KeepLock(ctx, func(ctx context.Context) error { return kafka.Inherit(ctx, options, former.Topic) }); err != nil {
		return "", err
	}
	return names.TransactionsID, ledger.FinishInheritance(ctx)
}
