package session

import (
	"context"
	"log/slog"
	"time"

	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
	"cdcrelay/publish"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// RunPipeline runs a job on the real Postgres and destination. The ledger is locked and claimed, and box was read after that.
func RunPipeline(ctx context.Context, cfg config.Config, log *slog.Logger, ledger *store.Store, box *preflight.Outbox, job pipeline.Job) error {
	if cfg.ExactlyOnce {
		ledger.WaitForStandbys()
	}
	if !job.SpoolOnly {
		if err := recordForReplay(ctx, cfg, ledger, box); err != nil {
			return err
		}
	}
	publisher, err := newPublisher(ctx, cfg, log, ledger, box.Head, job)
	if err != nil {
		return err
	}
	var encoder pipeline.Encoder
	if cfg.Registry != nil && !job.SpoolOnly {
		encoder = cfg.Registry
	}
	return pipeline.Pipeline{
		Ledger: ledger, Server: connection{ledger, cfg}, Head: box.Head, Publisher: publisher, Encoder: encoder, Broker: cfg.Destination().Traits().Label(),
		Limits: limitsFor(cfg, len(box.Tables)), SpoolLimit: cfg.SpoolAbove.Bytes, Timeouts: pipeline.DefaultTimeouts(), Log: log,
		NewRouter: func() (*route.Router, error) { return box.NewRouter(cfg) },
		ConnectBarrier: func(ctx context.Context) (pipeline.BarrierConn, error) {
			conn, err := database.Connect(ctx, cfg)
			if err != nil {
				return nil, err
			}
			return connection{store.New(conn, cfg.Slot), cfg}, nil
		},
	}.Run(ctx, job)
}

// recordForReplay stores what the pipeline's events will be routed by, and how long their copies are kept.
func recordForReplay(ctx context.Context, cfg config.Config, ledger *store.Store, box *preflight.Outbox) error {
	ctx, cancel := context.WithTimeout(ctx, StatementLimit)
	defer cancel()
	if err := ledger.SetArchive(ctx, cfg.Archive); err != nil {
		return err
	}
	return ledger.RecordRoutings(ctx, cfg.Routing, box.Head.Several(), box.Routings())
}

func newPublisher(ctx context.Context, cfg config.Config, log *slog.Logger, ledger *store.Store, head *store.Head, job pipeline.Job) (_ publish.Publisher, err error) {
	if job.SpoolOnly {
		return pipeline.NoBroker{}, nil
	}
	access := publish.Access{Log: log, ClusterID: head.ClusterID}
	if job.Mode == pipeline.Live {
		ctx, cancel := context.WithTimeout(ctx, StatementLimit)
		defer cancel()
		used, err := ledger.RecentTopics(ctx)
		if err != nil {
			return nil, err
		}
		access.Audit = cfg.Routing.OwnTopics(cfg.AllowTopics, used...)
	}
	if access.TransactionsID, err = PrepareTransactions(ctx, cfg, log, ledger, head.ClusterID); err != nil {
		return nil, err
	}
	return cfg.Destination().Open(access)
}

// connection makes a Store's connection a pipeline.Server and a pipeline.BarrierConn.
type connection struct {
	*store.Store
	config config.Config
}

func (c connection) Standbys(ctx context.Context) (replication.Standbys, error) {
	return replication.InspectStandbys(ctx, c.Conn())
}

func (c connection) Slot(ctx context.Context) (*replication.Slot, error) {
	return replication.InspectSlot(ctx, c.Conn(), c.config.Slot)
}

func (c connection) Retention(ctx context.Context) (replication.Retention, error) {
	return replication.InspectRetention(ctx, c.Conn(), c.config.Slot)
}

func (c connection) LogRestartPoint(ctx context.Context) error {
	_, err := replication.LogRestartPoint(ctx, c.Conn())
	return err
}

func (c connection) WaitsForStandby(ctx context.Context, pid int32) (bool, error) {
	return replication.WaitsForStandby(ctx, c.Conn(), pid)
}

func (c connection) WaitWasCancelled() bool { return database.WaitWasCancelled(c.Conn()) }

func (c connection) Transfer(ctx context.Context, silence time.Duration, work func(context.Context) error) error {
	return database.Transfer(ctx, c.config, c.Store, silence, work)
}

func (c connection) Close() {
	database.Close(c.Conn())
	// pgx cancels an interrupted commit in the background. If the process ended first, the backend would go on waiting.
	select {
	case <-c.Conn().PgConn().CleanupDone():
	case <-time.After(time.Second):
	}
}
