package repair

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/reconcile"
	"cdcrelay/internal/session"
	"cdcrelay/internal/store"
	"cdcrelay/publish/kafka"
	"cdcrelay/replication"
)

// FillCommand sends a new Kafka cluster what the old one was sent.
const FillCommand = "cdcrelay replay --from earliest"

// RecoverOptions say how far a recovery may go.
type RecoverOptions struct {
	Consent
	// Doubts is what to do with the rows that may or may not have been published.
	Doubts store.DoubtAction
	DryRun bool
	// Unattended acts only on a gap, disturbs no other instance, and accepts no other Kafka cluster.
	Unattended bool
	// FollowSlot lets an unfinished adoption take as sent all that the slot has passed since it began.
	FollowSlot bool
	// Progress, if set, is told how many more events have been settled.
	Progress func(events int)
}

// Recovery is what a recovery found and did.
type Recovery struct {
	DryRun bool `json:"dry_run"`
	// Found lists what was wrong.
	Found   []string     `json:"found"`
	Inexact []Concession `json:"inexact"`
	// Missed is the number of rows that a dry run would publish.
	Missed    int64 `json:"missed"`
	Published int64 `json:"published"`
	Parked    int64 `json:"parked"`
	// Skipped is the number of rows that an adoption found to have been sent before.
	Skipped int64 `json:"skipped,omitempty"`
	// InDoubt are the rows that were neither sent nor given up. Resent and SkippedDoubts count those that were.
	InDoubt       store.Listed `json:"in_doubt"`
	Resent        int64        `json:"resent,omitempty"`
	SkippedDoubts int64        `json:"skipped_in_doubt,omitempty"`
	// NewKafkaCluster is set if Kafka is another cluster now, which lacks all that was published before.
	NewKafkaCluster string `json:"new_cluster,omitempty"`
}

// recovery is one run of Recover.
type recovery struct {
	RecoverOptions
	cfg    config.Config
	log    *slog.Logger
	ledger *store.Store
	result Recovery
	// loss is the evidence that a missed event may have lost its row, or "".
	loss string
	*diagnosis
}

// Recover mends the publication and the slot, and publishes the rows that the ledger does not list.
// Whenever it is killed, the head says that a recovery is unfinished, so `run` refuses until one finishes.
func Recover(ctx context.Context, cfg config.Config, log *slog.Logger, options RecoverOptions) (Recovery, error) {
	conn, err := database.Connect(ctx, cfg)
	if err != nil {
		return Recovery{}, err
	}
	defer database.Close(conn)
	r := &recovery{RecoverOptions: options, cfg: cfg, log: log, ledger: store.New(conn, cfg.Slot)}
	r.result = Recovery{DryRun: options.DryRun, Found: []string{}, Inexact: []Concession{}, InDoubt: store.Listed{IDs: []string{}}}
	if err = r.run(ctx); errors.Is(err, errNotSound) {
		err = r.run(ctx)
	}
	if err != nil && ctx.Err() != nil {
		err = problem.New(problem.Setup, "the recovery was interrupted after %d events", r.result.Published+r.result.Parked).
			WithFix("run it again; nothing is lost, and it goes on where it stopped")
	}
	return r.result, database.Explain(err)
}

func (r *recovery) run(ctx context.Context) error {
	if err := replication.CheckWALLevel(ctx, r.ledger.Conn()); err != nil {
		return err
	}
	// A first look, without the lock, so that a refusal disturbs no running relay.
	if err := r.examine(ctx); err != nil {
		return err
	}
	if err := r.weighBeforeLock(ctx); err != nil {
		return err
	}
	if r.DryRun {
		return r.countMissed(ctx)
	}
	if err := r.cfg.RequireBrokers(); err != nil {
		return err
	}
	// A slot made while Kafka is down would hold WAL for nothing.
	cluster, err := r.reachKafka(ctx)
	if err != nil {
		return err
	}
	if len(r.gaps) == 0 && r.result.NewKafkaCluster == "" && !r.Unattended {
		return r.reconcile(ctx)
	}
	onlyClusterChanged := func() bool { return r.result.NewKafkaCluster != "" && len(r.gaps) == 0 }
	if err := r.check("cdcrelay recover", r.concessions); err != nil && !onlyClusterChanged() {
		// Weighing the evidence takes seconds, in which an operator's recovery may have ended the gap.
		if r.Unattended && r.examine(ctx) == nil && len(r.gaps) == 0 {
			return nil
		}
		return err
	}

	if locked, err := r.lock(ctx); !locked {
		return err
	}
	if err := r.examine(ctx); err != nil {
		return err
	}
	if r.Unattended && (len(r.gaps) == 0 || r.Head.State == store.StateReleased) {
		return nil // Another instance, or an operator, came first.
	}
	if err := r.check("cdcrelay recover", r.concessions); err != nil && !onlyClusterChanged() {
		return err
	}
	if len(r.gaps) == 0 && r.result.NewKafkaCluster == "" {
		return r.reconcile(ctx) // Another recovery came first.
	}
	if err := r.ledger.Claim(ctx); err != nil {
		return err
	}
	if r.result.NewKafkaCluster != "" {
		// Said now, because a recovery that is run again no longer knows it.
		r.log.Warn("accepting another Kafka cluster, which lacks the earlier events", "cluster", cluster, "fix", "run `"+FillCommand+"`")
	}
	if err := r.ledger.SetCluster(ctx, cluster); err != nil {
		return err
	}
	if onlyClusterChanged() {
		r.result.Inexact = []Concession{}
		return nil
	}
	if r.Head.State == store.StateAdopting {
		return r.adopt(ctx)
	}
	return r.mend(ctx)
}

func (r *recovery) examine(ctx context.Context) error {
	box, err := preflight.Open(ctx, r.ledger, r.cfg)
	if err != nil {
		return err
	}
	server, err := database.ConnectReplication(ctx, r.cfg)
	if err != nil {
		return err
	}
	defer server.Close()
	if r.diagnosis, err = diagnose(ctx, r.ledger, r.cfg, box, server); err != nil {
		return err
	}
	r.Unordered = r.Unordered || box.Head.State == store.StateNew && box.Head.UnorderedBackfill
	// A forgotten flag must not repeat what the relay committed just before it was killed.
	r.cfg.ExactlyOnce = r.cfg.ExactlyOnce || box.Head.ExactlyOnce && !r.cfg.Explicit.Delivery
	r.result.Found = append([]string{}, r.gaps...)
	if r.loss != "" && len(r.gaps) > 0 {
		r.concessions = append(r.concessions, rowsDeleted(r.loss))
	}
	r.result.Inexact = append([]Concession{}, r.concessions...)
	return nil
}

func (r *recovery) countMissed(ctx context.Context) error {
	if r.Head.State == store.StateAdopting {
		return r.CheckState() // The unlisted rows include all that the earlier reader sent.
	}
	snapshot, err := r.ledger.OpenSnapshot(ctx, r.Rows, nil)
	if err != nil {
		return err
	}
	defer snapshot.Discard(ctx)
	if _, err := r.findDoubts(ctx, r.ledger, snapshot, r.Outbox); err != nil {
		return err
	}
	if r.result.InDoubt, err = snapshot.Doubts(ctx, reconcile.NamedDoubts); err != nil {
		return err
	}
	if r.result.Missed, err = snapshot.CountUnlisted(ctx); err != nil {
		return err
	}
	if r.Doubts == store.ResendDoubts {
		r.result.Missed += r.result.InDoubt.Count
	}
	if r.Head.State == store.StateNew && r.Rows.OrderColumn == "" && r.result.Missed > 0 {
		r.result.Inexact = append(r.result.Inexact, unordered)
	}
	return nil
}

// reachKafka returns the cluster's id.
func (r *recovery) reachKafka(ctx context.Context) (string, error) {
	expected := ""
	if r.Unattended {
		expected = r.Head.ClusterID
	}
	cluster, err := kafka.Dial(ctx, r.cfg.KafkaOptions(r.log, expected))
	if err != nil {
		return "", fmt.Errorf("nothing was changed, because Kafka must answer first: %w", err)
	}
	defer cluster.Close()
	if known := r.Head.ClusterID; known != "" && known != cluster.ID() {
		r.result.NewKafkaCluster = cluster.ID()
	}
	if !r.cfg.ExactlyOnce {
		return cluster.ID(), nil
	}
	transactions := kafka.TransactionsOf(r.Head.RelayID)
	// Anywhere else, a missing ledger topic is a loss that the operator should hear of.
	if r.result.NewKafkaCluster != "" || r.Head.ClusterID == "" {
		if err := cluster.CreateLedgerTopic(ctx, transactions); err != nil {
			return "", err
		}
	}
	return cluster.ID(), cluster.CheckTransactions(ctx, transactions)
}

func (r *recovery) lock(ctx context.Context) (bool, error) {
	if r.Unattended {
		return r.ledger.TryLock(ctx)
	}
	err := r.ledger.ForceLock(ctx)
	return err == nil, err
}

// mend takes each step only once the one before it is durable.
func (r *recovery) mend(ctx context.Context) error {
	if err := r.publishSpool(ctx); err != nil {
		return err
	}
	if err := r.followServer(ctx); err != nil {
		return err
	}
	if r.drainFirst {
		r.log.Info("draining the old slot")
		err := untilDescribed(func() error { return r.drainAll(ctx) })
		if errors.Is(err, errSlotChanged) {
			return replication.GapProblem("the slot %s was lost just as it was to be drained", r.cfg.Slot)
		}
		if err != nil {
			return err
		}
	}
	// A new relay stays new, so that `run` finishes its backfill without being told to.
	if r.Head.State != store.StateNew {
		if err := r.ledger.BeginRecovery(ctx); err != nil {
			return err
		}
	}
	// A cluster manager may make or replace the slot at any moment, and a migration may rewrite the table.
	// Then the snapshot is of no use.
	const attempts = 5
	for range attempts {
		err := r.catchUp(ctx)
		if err == nil {
			return r.publishDeparted(ctx)
		}
		if !errors.Is(err, errSlotChanged) && !errors.Is(err, store.ErrSnapshotStale) {
			return err
		}
		r.log.Warn("taking another snapshot", "cause", err.Error())
	}
	return problem.New(problem.Setup, "something keeps replacing the slot %s, or rewriting the outbox", r.cfg.Slot).
		WithFix("pause the cluster manager, or let the migration finish, then run `cdcrelay recover` again")
}

// publishDeparted publishes the missed rows of the partitions that left the outbox during the gap.
// The relay does that by itself as soon as it streams, so an unattended recovery leaves it to the relay.
func (r *recovery) publishDeparted(ctx context.Context) error {
	box, err := preflight.Open(ctx, r.ledger, r.cfg)
	if err != nil || r.Unattended || len(box.Changes().Departed) == 0 {
		return err
	}
	number, err := r.ledger.AskToReconcile(ctx, store.KeepDoubts)
	if err != nil {
		return err
	}
	return r.answer(ctx, number)
}

func (r *recovery) followServer(ctx context.Context) error {
	server, err := database.ConnectReplication(ctx, r.cfg)
	if err != nil {
		return err
	}
	defer server.Close()
	if r.newEpoch {
		if err := r.ledger.ForgetTables(ctx, r.Table.OID); err != nil {
			return err
		}
	}
	return session.FollowServer(ctx, r.log, r.ledger, r.Outbox, server)
}
