package setup

import (
	"context"

	"cdcrelay/internal/store"
	"cdcrelay/publish/kafka"
)

// makeLedgerTopic creates the ledger topic for exactly-once delivery. It also checks now that the brokers can run transactions.
func (i *initializer) makeLedgerTopic(ctx context.Context, head *store.Head) error {
	if !i.cfg.ExactlyOnce {
		return nil
	}
	cluster, err := kafka.Dial(ctx, i.cfg.KafkaOptions(i.log, head.ClusterID))
	if err != nil {
		return err
	}
	defer cluster.Close()
	transactions := kafka.TransactionsOf(head.TransactionsID)
	if err := cluster.CreateLedgerTopic(ctx, transactions); err != nil {
		return err
	}
	i.result.LedgerTopic = transactions.Topic
	return cluster.CheckTransactions(ctx, transactions)
}
