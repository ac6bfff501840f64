package repair

import (
	"context"
	"fmt"

	"cdcrelay/internal/session"
	"cdcrelay/publish"
	"cdcrelay/publish/kafka"
)

// FillCommand sends a new cluster what the old one was sent.
const FillCommand = "cdcrelay replay --from earliest"

// reachDestination makes sure that the destination answers, and finds out which cluster it is.
// It comes before any change, because a slot that was made while it is down would hold WAL for nothing.
func (r *recovery) reachDestination(ctx context.Context) error {
	if err := r.cfg.RequireBrokers(); err != nil {
		return err
	}
	expected := ""
	if r.Unattended {
		expected = r.Head.ClusterID
	}
	destination := r.cfg.Destination()
	r.log.Debug("making sure that " + destination.Traits().Name + " answers")
	cluster, err := destination.Dial(ctx, publish.Access{Log: r.log, ClusterID: expected})
	if err != nil {
		return fmt.Errorf("nothing was changed, because %s must answer first: %w", destination.Traits().Name, err)
	}
	defer cluster.Close()
	r.clusterID = cluster.ID()
	if known := r.Head.ClusterID; known != "" && known != r.clusterID {
		r.result.NewCluster = r.clusterID
	}
	if !r.cfg.ExactlyOnce {
		return nil
	}
	return r.checkTransactions(ctx)
}

// checkTransactions makes sure that exactly-once delivery can work in the cluster that has answered.
func (r *recovery) checkTransactions(ctx context.Context) error {
	// The names that a copy of the database is about to get are tried when it gets them.
	if isCopy, err := r.ledger.IsCopy(ctx, r.cfg.Routing); err != nil || isCopy || r.Head.InheritsFrom != "" {
		return err
	}
	cluster, err := kafka.Dial(ctx, r.cfg.KafkaOptions(r.log, r.clusterID))
	if err != nil {
		return err
	}
	defer cluster.Close()
	transactions := kafka.TransactionsOf(r.Head.TransactionsID)
	// Anywhere else, a missing ledger topic is a loss that the operator should hear of.
	if r.result.NewCluster != "" || r.Head.ClusterID == "" {
		if err := cluster.CreateLedgerTopic(ctx, transactions); err != nil {
			return err
		}
	}
	return cluster.CheckTransactions(ctx, transactions)
}

// recordCluster makes the cluster that answered the relay's own, and settles the relay's names there. The ledger is claimed.
func (r *recovery) recordCluster(ctx context.Context) error {
	if r.result.NewCluster != "" {
		// Said now, because a recovery that is run again no longer knows it.
		r.log.Warn("accepting another "+r.cfg.Destination().Traits().Name+" cluster, which lacks the earlier events",
			"cluster", r.clusterID, "fix", "run `"+FillCommand+"`")
	}
	if _, err := session.PrepareTransactions(ctx, r.cfg, r.log, r.ledger, r.clusterID); err != nil {
		return err
	}
	return r.ledger.SetCluster(ctx, r.clusterID)
}
