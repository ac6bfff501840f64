package session

import (
	"context"
	"log/slog"

	"cdcrelay/internal/config"
	"cdcrelay/internal/store"
	"cdcrelay/publish/kafka"
)

// PrepareTransactions returns the names that exactly-once delivery uses in Kafka, or nil for at-least-once delivery.
// A copy of the database first gets names of its own, so that it cannot disturb the original's relay. The ledger is claimed.
func PrepareTransactions(ctx context.Context, cfg config.Config, log *slog.Logger, ledger *store.Store, clusterID string) (*kafka.Transactions, error) {
	// A copy is noted in either mode, because a later start could no longer tell.
	names, err := ledger.SettleHome(ctx, cfg.Routing)
	if err != nil || !cfg.ExactlyOnce {
		return nil, err
	}
	options := cfg.KafkaOptions(log, clusterID)
	options.Transactions = kafka.TransactionsOf(names.TransactionsID)
	if names.InheritsFrom == "" {
		return options.Transactions, nil
	}
	former := kafka.TransactionsOf(names.InheritsFrom)
	log.Warn("this database is a copy, a restore or an upgrade, so the relay takes a transactional id and a ledger topic of its own",
		"transactional_id", options.Transactions.ID, "ledger_topic", options.Transactions.Topic, "former_ledger_topic", former.Topic)
	if err := ledger.KeepLock(ctx, func(ctx context.Context) error { return kafka.Inherit(ctx, options, former.Topic) }); err != nil {
		return nil, err
	}
	return options.Transactions, ledger.FinishInheritance(ctx)
}
