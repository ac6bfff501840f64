// Package pipeline carries events from a source to the broker, lists them in the ledger, and then confirms the slot.
//
// Three goroutines do that. Each owns its state, and they pass each other data over channels:
//
//	source ── batch ──▶ loop ── request ──▶ ledger writer ──▶ ledger, then slot
//	                    │  ▲ ◀── result ───
//	                    ▼  │
//	                  publisher
//
// The source (feed.go) reads and routes events. The loop (loop.go) gives them to the publisher, and tracks which are
// settled. The ledger writer (writer.go) does the SQL that the loop asks for (requests.go).
//
// No event is lost because three things always happen in this order: the broker acknowledges the event, the ledger
// commits it, and the slot is confirmed past it. A parked event skips the first, since the commit stores its copy.
// So does a spooled one, which the loop later reads back in place of the stream (spool.go).
// After a crash at any point the slot still has every event that the ledger lacks, and sends it again.
package pipeline

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
	"cdcrelay/internal/store"
	"cdcrelay/publish"
	"cdcrelay/route"
)

// ErrHandover is why a Preemptible pipeline stops when a command has asked for the relay's lock.
var ErrHandover = errors.New("a cdcrelay command has asked for the slot")

// PublisherError marks a problem as one that the publisher met, and so as the broker's and not the database's.
type PublisherError struct{ error }

func (e PublisherError) Unwrap() error { return e.error }

// Mode says where a pipeline's events come from, and so what they mean for the slot.
type Mode int

const (
	// Live is the stream of a session. It must send every unsettled event again, or there is a gap.
	Live Mode = iota
	// Drain is an old slot that a recovery or an adoption reads up to some position. Events may be left out.
	Drain
	// Backfill is rows from the table. They are listed in the ledger, and neither the head's progress nor the slot moves.
	Backfill
	// Unspool has no events but those in the spool. The head's progress moves, and there may be no slot.
	Unspool
)

func (m Mode) hasSlot() bool { return m == Live || m == Drain }

// Job is what one run of a pipeline is to do.
type Job struct {
	Mode Mode
	// Preemptible makes the pipeline stop with ErrHandover when a command asks for the lock.
	Preemptible bool
	Source      Source
	// Reader is the stream that Source reads. The pipeline confirms its slot, and closes it. Only Live and Drain have one.
	Reader *Reader

	// SpoolOnly stores every event in the spool, and publishes nothing. The Publisher is then NoBroker.
	SpoolOnly bool

	// The rest is optional. The loop calls the last four, so they must not block.
	Filter  Filter
	Monitor *Monitor
	// OnCommit is told of each ledger transaction.
	OnCommit func(event.Changes)
	// OnRequest is told when a command has left a request in the head.
	OnRequest func()
	// OnSpoolDamage is told of spooled events that cannot be read. If it is set, the pipeline goes on without them.
	OnSpoolDamage func(*store.SpoolDamage)
	// Reconciling reports whether rows may still come from the table.
	Reconciling func() bool
}

// Timeouts are the intervals and time limits of a pipeline.
type Timeouts struct {
	// Tick is the interval of heartbeats, of reports to the Monitor, and of ledger writes while events flow.
	Tick time.Duration
	// Probe is the interval at which unavailable topics are tried again.
	Probe time.Duration
	// Statement bounds the SQL of one request. It is how a connection that has gone silent is noticed.
	Statement time.Duration
	// These count from the start of a stop. The pipeline goes on sending until StopSending, waits for the broker's
	// answers until StopWaiting, and has until Stop to write them to the ledger.
	StopSending, StopWaiting, Stop time.Duration
}

// DefaultTimeouts let the process exit within 10 seconds of a signal.
func DefaultTimeouts() Timeouts {
	return Timeouts{
		Tick: time.Second, Probe: 3 * time.Second, Statement: 20 * time.Second,
		StopSending: 4 * time.Second, StopWaiting: 6 * time.Second, Stop: 8 * time.Second,
	}
}

// Pipeline is what a Job runs on. It is good for one call of Run.
type Pipeline struct {
	// Ledger and Server share the connection that holds the relay's lock. Nothing else may use it until Run returns.
	Ledger Ledger
	Server Server
	// Head was read after the ledger was claimed.
	Head *store.Head
	// Publisher is closed by Run.
	Publisher publish.Publisher
	// Broker is the label of its destination.
	Broker string
	// Encoder is nil without a schema registry.
	Encoder Encoder
	// NewRouter is called once for each goroutine that routes, because a router is not safe to share.
	NewRouter func() (*route.Router, error)
	// ConnectBarrier is called only if events have to wait for a standby.
	ConnectBarrier func(context.Context) (BarrierConn, error)

	Limits checkpoint.Limits
	// SpoolLimit may be nil, and then only a request starts the spooling.
	SpoolLimit SpoolLimit
	Timeouts   Timeouts
	Log        *slog.Logger
}

// Run returns nil once the Source has ended and all its events are in the ledger. It also sends the parked events that
// may be retried. When ctx ends, it stops reading, settles what it can within Timeouts.Stop, and returns ctx's cause.
// If the broker has acknowledged events that the ledger may lack, the error is an *Unrecorded.
func (p Pipeline) Run(ctx context.Context, job Job) error {
	job.Monitor = cmp.Or(job.Monitor, new(Monitor))
	defer job.Monitor.setDelivery(Delivery{})
	var goroutines sync.WaitGroup
	// work outlives ctx, so that a stop can still write the ledger.
	work, abort := context.WithCancel(context.WithoutCancel(ctx))
	shutDown := sync.OnceFunc(func() {
		// The publisher closes in the background so that the stream can close at once. When the SQL connection has
		// died because Postgres is shutting down, that shutdown is waiting for the stream.
		goroutines.Go(p.Publisher.Close)
		abort()
		if job.Mode.hasSlot() {
			job.Reader.Close()
		}
		goroutines.Wait()
	})
	defer shutDown()

	shared := new(barrierStatus)
	writer, err := newLedgerWriter(ctx, p, job, shared)
	if err != nil {
		return err
	}
	loop := newLoop(p, job, shared)
	if job.SpoolOnly {
		loop.state.StartSpooling(event.Batch{})
	} else if err := writer.restoreParked(ctx, loop.state, p.Log); err != nil {
		return err
	}
	router, err := p.NewRouter()
	if err != nil {
		return err
	}
	feed := &Feed{
		router: router, filter: job.Filter, out: loop.batches, batcher: Batcher{MaxRecords: batchRecords, MaxBytes: batchBytes},
		barrier: &barrier{status: shared, dial: p.ConnectBarrier, log: p.Log, limit: p.Timeouts.Statement, streamWaits: job.Mode == Live},
	}
	goroutines.Go(func() {
		defer feed.barrier.close()
		loop.sourceEnded <- feed.run(work, job.Source)
	})
	if p.Encoder != nil {
		goroutines.Go(func() { p.Encoder.Run(work) })
	}
	goroutines.Go(func() { writer.run(work, loop.requests, loop.responses) })
	if err = loop.run(ctx); err == nil {
		return nil
	}
	last := loop.lastCommit()
	shutDown()
	return writer.keepUnrecorded(err, loop.requests, last, job.Monitor)
}

// debugLog returns nil unless debug messages are wanted. Callers check for that, so they build no arguments in vain.
func debugLog(log *slog.Logger) *slog.Logger {
	if log.Enabled(context.Background(), slog.LevelDebug) {
		return log
	}
	return nil
}
