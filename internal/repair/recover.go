package repair

import (
	"context"
	"errors"
	"log/slog"

	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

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
	Missed int64 `json:"missed"`
	// Spooled is the number of events that waited in the spool, which are published first. Missed includes them.
	Spooled   int64 `json:"spooled,omitempty"`
	Published int64 `json:"published"`
	Parked    int64 `json:"parked"`
	// Skipped is the number of rows that an adoption found to have been sent before.
	Skipped int64 `json:"skipped,omitempty"`
	// InDoubt are the rows that were neither sent nor given up. Resent and SkippedDoubts count those that were.
	InDoubt       store.Listed `json:"in_doubt"`
	Resent        int64        `json:"resent,omitempty"`
	SkippedDoubts int64        `json:"skipped_in_doubt,omitempty"`
	// AcceptedTables counts the tables whose reports of lost rows --allow-missing has ended.
	AcceptedTables int64 `json:"accepted_tables,omitempty"`
	// TablesWithLostRows are those whose reports still stand.
	TablesWithLostRows []string `json:"tables_with_lost_rows,omitempty"`
	// NewCluster is set if the destination is another cluster now, which lacks all that was published before.
	NewCluster string `json:"new_cluster,omitempty"`
}

// recovery is one run of Recover.
type recovery struct {
	RecoverOptions
	cfg config.Config
	log *slog.Logger
	// ledger's connection takes the relay's lock. reader does all that locks the outbox.
	ledger *store.Store
	reader *database.OutboxReader
	result Recovery
	// loss is the evidence that a missed event may have lost its row, or "".
	loss string
	// damage is the first part of the spool that cannot be read, if any. spooledOnly counts spooled events whose rows are gone.
	damage      *store.SpoolDamage
	spooledOnly int64
	// clusterID is that of the Kafka cluster that has answered.
	clusterID string
	*diagnosis
}

// Recover mends the publication and the slot, and publishes the rows that the ledger does not list.
// Whenever it is killed, the head says that a recovery is unfinished, so `run` refuses until one finishes.
func Recover(ctx context.Context, cfg config.Config, log *slog.Logger, options RecoverOptions) (Recovery, error) {
	conn, err := database.Connect(ctx, cfg)
	if err != nil {
		return Recovery{}, options.explain(err)
	}
	defer database.Close(conn)
	r := &recovery{RecoverOptions: options, cfg: cfg, log: log, ledger: store.New(conn, cfg.Slot)}
	r.reader = &database.OutboxReader{Config: cfg, Ledger: r.ledger, Log: log}
	defer r.reader.Close()
	r.result = Recovery{DryRun: options.DryRun, Found: []string{}, Inexact: []Concession{}, InDoubt: store.Listed{IDs: []string{}}}
	if err = r.run(ctx); errors.Is(err, errNotSound) {
		err = r.run(ctx)
	}
	if wouldAccept := r.DryRun && r.AllowMissing; err == nil && !wouldAccept {
		err = r.listLostRows(ctx)
	}
	if err != nil && ctx.Err() != nil {
		err = problem.New(problem.Setup, "the recovery was interrupted after %d events", r.result.Published+r.result.Parked).
			WithFix("run it again; nothing is lost, and it goes on where it stopped")
	}
	return r.result, options.explain(err)
}

// listLostRows keeps a recovery from sounding whole while a report of lost rows stands. The recovery itself may have added one.
func (r *recovery) listLostRows(ctx context.Context) error {
	head, err := r.ledger.Head(ctx)
	if head != nil {
		r.result.TablesWithLostRows = head.TablesWithLostRows()
	}
	return err
}

// explain adds the fix to an error. A lack of connections stays transient for an unattended recovery, which tries again.
func (o RecoverOptions) explain(err error) error {
	if full := database.NoFreeConnection(err); full != nil && !o.Unattended {
		return full
	}
	return database.Explain(err)
}

func (r *recovery) run(ctx context.Context) error {
	if err := replication.CheckWALLevel(ctx, r.ledger.Conn()); err != nil {
		return err
	}
	err := r.assess(ctx)
	for errors.Is(err, store.ErrSnapshotStale) {
		err = r.assess(ctx)
	}
	if err != nil || r.DryRun {
		return err
	}
	if err := r.reachDestination(ctx); err != nil {
		return err
	}
	if r.AllowMissing && !r.Unattended && r.Head.Several() {
		if r.result.AcceptedTables, err = r.ledger.AcceptLostRows(ctx); err != nil {
			return err
		}
	}
	// The remedy is chosen first without the lock, so that a refusal disturbs no running relay. It is chosen again with
	// the lock, because another recovery may have had that meanwhile.
	remedy, err := r.chooseRemedy(ctx)
	if err == nil && remedy.needsLock() {
		if locked, err := r.lock(ctx); !locked {
			return err
		}
		remedy, err = r.chooseRemedy(ctx)
	}
	if err != nil {
		return err
	}
	return r.apply(ctx, remedy)
}

// assess finds out what is wrong, and whether it can be put right exactly. It changes nothing, and is all of a dry run.
func (r *recovery) assess(ctx context.Context) error {
	defer r.reader.Close()
	if err := r.examine(ctx); err != nil {
		return err
	}
	if err := r.surveySpool(ctx); err != nil {
		return err
	}
	if err := r.weighBeforeLock(ctx); err != nil || !r.DryRun {
		return err
	}
	return r.countMissed(ctx)
}

// remedy is what a recovery does about its diagnosis.
type remedy int

const (
	doNothing remedy = iota
	reconcileOutbox
	acceptCluster
	finishAdoption
	mendGap
)

func (r remedy) needsLock() bool {
	return r != doNothing && r != reconcileOutbox
}

// chooseRemedy refuses a remedy that lacks the operator's consent. It makes a fresh diagnosis first, because the
// steps before it take seconds, in which another recovery may have ended the gap.
func (r *recovery) chooseRemedy(ctx context.Context) (remedy, error) {
	switch err := r.examine(ctx); {
	case err != nil:
		return doNothing, err
	case r.Unattended && (len(r.gaps) == 0 || r.Head.State == store.StateReleased):
		return doNothing, nil
	case len(r.gaps) == 0 && r.result.NewCluster == "":
		return reconcileOutbox, nil
	case len(r.gaps) == 0:
		return acceptCluster, nil
	case r.Head.State == store.StateAdopting:
		return finishAdoption, nil
	}
	return mendGap, r.check("cdcrelay recover", r.concessions)
}

func (r *recovery) lock(ctx context.Context) (bool, error) {
	if r.Unattended {
		return r.ledger.TryLock(ctx)
	}
	err := r.ledger.ForceLock(ctx)
	return err == nil, err
}

// apply carries a remedy out. The lock is held if the remedy needs it.
func (r *recovery) apply(ctx context.Context, remedy remedy) error {
	if remedy.needsLock() {
		if err := r.ledger.Claim(ctx); err != nil {
			return err
		}
		if err := r.recordCluster(ctx); err != nil {
			return err
		}
	}
	switch remedy {
	case reconcileOutbox:
		return r.reconcile(ctx)
	case finishAdoption:
		return r.adopt(ctx)
	case mendGap:
		return r.mend(ctx)
	case acceptCluster:
		r.result.Inexact = []Concession{}
	case doNothing:
	}
	return nil
}

// read runs work that locks the outbox, and keeps the ledger's connection alive meanwhile.
func (r *recovery) read(ctx context.Context, work database.ReadWork) error {
	return r.ledger.KeepLock(ctx, func(ctx context.Context) error { return r.reader.Read(ctx, work) })
}
