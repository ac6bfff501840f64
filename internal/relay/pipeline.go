// Package relay wires the stages together, and owns their goroutines.
package relay

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
	"cdcrelay/publish"
	"cdcrelay/publish/kafka"
	"cdcrelay/replication"
)

// errHandover is why the live pipeline stops when a command has asked for the lock.
var errHandover = errors.New("a cdcrelay command has asked for the slot")

// Pipeline carries one Source's events to Kafka and into the ledger. It also sends the dead letters that may leave.
type Pipeline struct {
	Config config.Config
	Log    *slog.Logger
	// Ledger is locked and claimed, and Head was read after that. The pipeline has the connection until Run returns.
	Ledger *store.Store
	Head   *store.Head
	// Outbox makes the routers.
	Outbox *preflight.Outbox

	Source Source
	// Filter is optional.
	Filter Filter
	// Stream is what Source reads, or nil if its events have no bearing on the slot. Run closes it.
	Stream *replication.Stream
	// Live marks the pipeline of `run`, which gives way to commands, and expects a stream without holes.
	Live bool
	// GivesWay makes a pipeline that is not live give way to commands too.
	GivesWay bool
	// OnCommit, if set, is told of each ledger transaction. It must not block.
	OnCommit func(event.Changes)

	// monitor is nil for a command's pipeline, which nobody watches.
	monitor *Monitor
	// reconciling, if set, reports whether rows may still come from the table.
	reconciling func() bool
	// onRequest, if set, is told when a command has left a request in the head. It must not block.
	onRequest func()
	// barrier is made by Run.
	barrier *barrier
}

// Run returns nil once the Source has ended and all its events are in the ledger. When ctx ends, it stops
// reading, settles what it can within a few seconds, and returns the context's cause.
func (p Pipeline) Run(ctx context.Context) error {
	p.monitor = cmp.Or(p.monitor, new(Monitor))
	defer p.monitor.update(func(a *Activity) { a.Delivery = Delivery{} })
	var goroutines sync.WaitGroup
	// work outlives ctx, so that a stop can still write the ledger.
	work, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		abort()
		// Closing the stream at once, when the SQL connection has died, is what lets Postgres shut down.
		if p.Stream != nil {
			p.Stream.Close()
		}
		goroutines.Wait()
	}()

	standbys, err := replication.InspectStandbys(ctx, p.Ledger.Conn())
	if err != nil {
		return err
	}
	p.barrier = &barrier{config: p.Config, log: p.Log, streamWaits: p.Live}
	p.barrier.observe(standbys)
	clerk, err := newClerk(p)
	if err != nil {
		return err
	}
	var progress event.Progress
	if p.Stream != nil {
		progress = p.Head.Progress
	}
	limits := checkpoint.DefaultLimits()
	if p.Config.ExactlyOnce {
		// One Kafka transaction gathers while the one before it commits.
		limits.Bytes *= 2
	}
	state := checkpoint.New(progress, limits)
	if err := clerk.restoreLetters(ctx, state); err != nil {
		return err
	}
	router, err := p.Outbox.NewRouter(p.Config)
	if err != nil {
		return err
	}
	options := p.Config.KafkaOptions(p.Log, p.Head.ClusterID)
	if p.Live {
		options.Audit = p.Config.Routing.OwnTopics(p.Config.AllowTopics)
	}
	if p.Config.ExactlyOnce {
		options.Transactions = kafka.TransactionsOf(p.Head.RelayID)
		p.Ledger.WaitForStandbys()
	}
	publisher, err := kafka.New(options)
	if err != nil {
		return err
	}
	// In the background, so that it cannot delay closing the stream.
	defer goroutines.Go(publisher.Close)

	batches, sourceEnded := make(chan batch), make(chan error, 1)
	goroutines.Go(func() {
		defer p.barrier.close()
		feed := &Feed{barrier: p.barrier, router: router, filter: p.Filter, out: batches}
		err := p.Source(work, feed)
		// What was read before a failure is sound.
		if flushErr := feed.flush(work); err == nil {
			err = flushErr
		}
		sourceEnded <- err
	})
	goroutines.Go(func() { clerk.serve(work) })

	loop := &loop{
		Pipeline: p, state: state, publisher: publisher, clerk: clerk,
		batches: batches, sourceEnded: sourceEnded, committed: progress, clusterID: p.Head.ClusterID,
	}
	loop.txn, _ = publisher.(publish.Transactional)
	return loop.run(ctx)
}
