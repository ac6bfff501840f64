// Package session streams the relay's slot for as long as one SQL connection holds the relay's lock.
//
// A session checks that nothing can have been missed, claims the ledger, and runs a pipeline, with the catalog watch,
// the reconciler and cleanup beside it. `run` starts one session after another, and `recover` starts one when no relay
// is running. No position outlives a session: after a failover or a restore, its LSNs could mean other events.
package session

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"cdcrelay/decode"
	"cdcrelay/event"
	"cdcrelay/internal/cleanup"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/kafkacheck"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/reconcile"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// StatementLimit bounds a quick query. It is how a connection that has gone silent is noticed.
var StatementLimit = pipeline.DefaultTimeouts().Statement

// Memory is the little that a process carries from one session to the next. It starts as zero.
type Memory struct {
	// LoggedIn is set once Postgres has accepted the relay's login.
	LoggedIn bool
	// generation is that of this process's last claim on the ledger, or 0.
	generation int64
	reconciler reconcile.Memory
}

// Request is a command's request to reconcile. The session that answers it runs no cleanup, and ends when it is done.
type Request struct {
	// Number is what Store.AskToReconcile returned.
	Number int64
	// OnCommit is told of each ledger transaction. It must not block.
	OnCommit func(event.Changes)
}

// Session is one turn at the slot. Take the Ledger's lock, call Open, and then call Run once.
type Session struct {
	Config config.Config
	Log    *slog.Logger
	Ledger *store.Store
	Memory *Memory
	// Outbox is set by Open.
	Outbox *preflight.Outbox

	// The rest is optional.
	Request *Request
	// SpoolOnly stores the events in the spool, and needs no broker. The session then runs no cleanup or reconciliation,
	// and does not record its settings as the relay's.
	SpoolOnly bool
	Monitor   *pipeline.Monitor
	// Reclaim takes up this process's last claim where it still stands, which saves a write. A blocked relay may try
	// for days, and must not add to the WAL that its slot holds.
	Reclaim bool
	// OnStreaming is called once every check has succeeded, with a context that ends with the stream.
	OnStreaming func(context.Context)
	// OnSettingsChange is called if the session has replaced the relay's settings with different ones.
	OnSettingsChange func()
}

// NeedsRestart reports whether a session ended only so that the next can start from the catalog as it is now.
func NeedsRestart(err error) bool {
	return errors.Is(err, errTablesChanged) || errors.Is(err, reconcile.ErrNewStream) || errors.Is(err, decode.ErrUndescribed)
}

// Open reads the head and the catalog, and checks the settings against them. With the lock, it first takes in any new tables.
func (s *Session) Open(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, StatementLimit)
	defer cancel()
	open := preflight.Open
	if s.Ledger.HoldsLock() {
		open = preflight.OpenSynced
	}
	s.Outbox, err = open(ctx, s.Ledger, s.Config)
	return err
}

// Run streams until ctx ends, something fails, or the Request is done. If it finds a gap it records that in the head,
// so that undoing the cause does not hide what was missed meanwhile.
func (s *Session) Run(ctx context.Context) error {
	err := s.stream(ctx)
	if gap, ok := errors.AsType[*problem.Error](err); ok && gap.Kind == problem.Gap && s.Outbox.Head.State == store.StateReady {
		s.recordGap(ctx, gap)
	}
	return err
}

func (s *Session) stream(ctx context.Context) error {
	if s.Outbox.Head.State == store.StateReleased {
		return pipeline.ErrHandover // `release` ran between the caller's look at the head and its taking the lock.
	}
	if err := replication.CheckWALLevel(ctx, s.Ledger.Conn()); err != nil {
		return err
	}
	server, err := database.ConnectReplication(ctx, s.Config)
	if err != nil {
		return err
	}
	defer server.Close()
	s.Memory.LoggedIn = true

	reader, err := s.takeSlot(ctx, server)
	if err != nil {
		return err
	}
	defer reader.Close()
	ctx, stop := context.WithCancelCause(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer stop(nil)
	if s.OnStreaming != nil {
		s.OnStreaming(ctx)
	}
	head := s.Outbox.Head
	s.Log.Info("streaming", "slot", s.Config.Slot, "table", head.TableSet().String(), "from", head.Progress.Resume())

	// The background jobs get the claim without the connection, which belongs to the pipeline from here on.
	claim := s.Ledger.On(nil)
	reconciler := &reconcile.Reconciler{Config: s.Config, Log: s.Log, Ledger: claim, Wake: reader.Wake, Memory: &s.Memory.reconciler}
	reconciler.InCommand = s.Request != nil
	reconciler.Start(s.Outbox)
	if !s.SpoolOnly {
		background.Go(func() { stop(reconciler.Run(ctx)) })
	}
	watch := newCatalogWatch(s.Config, s.Log, s.Outbox, reconciler)
	background.Go(func() { stop(watch.run(ctx, claim)) })

	hooks := pipeline.StreamHooks{Described: watch.whenDescribed, Partition: watch.awaitWith, TableRows: reconciler.Take}
	job := pipeline.Job{
		Mode: pipeline.Live, Preemptible: true, Reader: reader, SpoolOnly: s.SpoolOnly,
		Monitor: s.Monitor, Reconciling: reconciler.Busy, OnRequest: watch.checkSoon,
	}
	if s.Request != nil {
		job.OnCommit = s.Request.OnCommit
		hooks.Done = func() bool { return reconciler.Answered() >= s.Request.Number }
	} else if !s.SpoolOnly {
		cleaner := cleanup.New(s.Config, s.Log, s.Ledger, s.Outbox)
		background.Go(func() { cleaner.Run(ctx) })
		job.OnCommit = cleaner.Note
		if s.Config.Destination().Traits().Offsets {
			topics := &kafkacheck.Watch{Config: s.Config, Log: s.Log, Ledger: claim, ClusterID: head.ClusterID}
			background.Go(func() { topics.Run(ctx) })
		}
	}
	job.Source = pipeline.FromStream(reader, pipeline.Forever, hooks)
	return RunPipeline(ctx, s.Config, s.Log, s.Ledger, s.Outbox, job)
}

func (s *Session) recordGap(ctx context.Context, gap *problem.Error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	err := s.Ledger.Claim(ctx)
	if err == nil {
		err = s.Ledger.RecordGap(ctx, gap.Cause, gap.Fix)
	}
	if err != nil {
		s.Log.Warn("the gap could not be recorded", "error", err.Error())
	}
}
