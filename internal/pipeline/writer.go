package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/block"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// Postgres logs a new point that a slot can restart from every 15 s, and takes it at the next confirmation.
const restartPointInterval = 16 * time.Second

// ledgerWriter is the goroutine that owns the SQL connection with the relay's lock. It alone confirms the slot, and
// only up to a position that it has already committed to the head.
type ledgerWriter struct {
	ledger Ledger
	server Server
	// slot is nil in a Mode without one.
	slot    interface{ Confirm(event.LSN) }
	gate    confirmGate
	barrier *barrierStatus
	router  *route.Router
	blocks  block.Decoder

	mode        Mode
	preemptible bool
	timeouts    Timeouts
	spoolLimit  SpoolLimit
	debug       *slog.Logger

	// signals and standbys are the latest readings, and flushedAtHeartbeat is the end of the WAL at the last heartbeat.
	signals            store.Signals
	standbys           replication.Standbys
	flushedAtHeartbeat event.LSN
	slotCheckedAt      time.Time
	// head follows this writer's commits, and unfinished is one that failed. With serverStarted they make an Unrecorded.
	head          store.Head
	unfinished    *commitRequest
	serverStarted time.Time
	// finished stops the heartbeats. One that was cancelled halfway would close the connection, which the caller owns.
	finished bool
}

func newLedgerWriter(ctx context.Context, p Pipeline, job Job, barrier *barrierStatus) (*ledgerWriter, error) {
	w := &ledgerWriter{
		ledger: p.Ledger, server: p.Server, gate: confirmGate{recorded: p.Head.Progress.Resume()}, barrier: barrier,
		mode: job.Mode, preemptible: job.Preemptible, timeouts: p.Timeouts, debug: debugLog(p.Log),
		signals: p.Head.Signals, slotCheckedAt: time.Now(), head: *p.Head, spoolLimit: p.SpoolLimit,
	}
	if job.Mode.hasSlot() {
		w.slot = job.Reader.stream
	}
	standbys, err := w.server.Standbys(ctx)
	if err != nil {
		return nil, err
	}
	barrier.standbys.Store(&standbys)
	w.serverStarted = standbys.ServerStarted
	w.router, err = p.NewRouter()
	return w, err
}

// run performs the loop's requests one at a time, and a heartbeat at each tick.
func (w *ledgerWriter) run(ctx context.Context, requests <-chan request, responses chan<- response) {
	ticker := time.NewTicker(w.timeouts.Tick)
	defer ticker.Stop()
	for !w.finished {
		var r response
		select {
		case next := <-requests:
			r.requested = true
			r.result, r.err = next.perform(ctx, w)
		case <-ticker.C:
			r.result, r.err = w.heartbeat(ctx)
		case <-ctx.Done():
			return
		}
		select {
		case responses <- r:
		case <-ctx.Done():
			return
		}
	}
}

// commit writes the changes and the head in one transaction. Only when that has succeeded does it confirm the slot.
func (w *ledgerWriter) commit(ctx context.Context, commit commitRequest) error {
	began, changes := time.Now(), commit.changes
	if err := commit.write(ctx, w.ledger, w.server, w.mode, w.timeouts.Statement); err != nil {
		w.unfinished = &commit
		return FailedWrite(err)
	}
	commit.applyTo(&w.head, w.mode)
	if w.server.WaitWasCancelled() {
		// A promotion could still undo this write, so nothing may rely on it.
		return errors.New("the ledger's wait for the synchronous standby was cancelled")
	}
	if w.debug != nil {
		w.debug.Debug("wrote the ledger", "published", len(changes.Published), "parked", len(changes.Parked),
			"discarded", len(changes.Discarded), "confirmable", changes.Progress.Confirmable, "took", time.Since(began).String())
	}
	w.gate.recorded = changes.Progress.Resume()
	ctx, cancel := context.WithTimeout(ctx, w.timeouts.Statement)
	defer cancel()
	return w.confirm(ctx)
}

// confirm moves the slot as far as the gate allows. It reads the standbys for that, and shares them with the barrier.
func (w *ledgerWriter) confirm(ctx context.Context) error {
	standbys, err := w.server.Standbys(ctx)
	if err != nil {
		return err
	}
	w.barrier.standbys.Store(&standbys)
	if !w.mode.hasSlot() {
		return nil
	}
	if err := standbys.CheckNotSynchronous(); err != nil {
		return err
	}
	w.standbys = standbys
	before := w.gate.confirmed
	w.slot.Confirm(w.gate.advance(standbys))
	if w.debug != nil && w.gate.confirmed != before {
		w.debug.Debug("confirmed the slot", "lsn", w.gate.confirmed)
	}
	return nil
}

// finish gives the last confirmation a moment to take effect before the stream closes.
// If it does not, the slot holds a little more WAL until the next start, and nothing is sent twice.
func (w *ledgerWriter) finish(ctx context.Context) error {
	w.finished = true
	if !w.mode.hasSlot() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, w.timeouts.Statement)
	defer cancel()
	for deadline := time.Now().Add(w.timeouts.Tick); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if err := w.confirm(ctx); err != nil {
			return err
		}
		slot, err := w.server.Slot(ctx)
		if err != nil || slot == nil || slot.ActivePID == 0 || slot.Confirmed >= w.gate.recorded {
			return err
		}
	}
	return nil
}

// heartbeatResult is what the writer has learnt from Postgres since the last heartbeat.
type heartbeatResult struct {
	// requests is nil unless a command has left a request in the head. It holds those that concern parked events.
	requests event.Requests
	handover bool
	// standbyBehind is set if a slot in synchronized_standby_slots lacks WAL that is a heartbeat old.
	standbyBehind   bool
	slotHoldsOldWAL bool
	pressure        walPressure
}

// heartbeat keeps the connection and its lock alive, and fails if they are not. It also picks up what commands have
// asked for, and confirms what the gate was holding back.
func (w *ledgerWriter) heartbeat(ctx context.Context) (r heartbeatResult, err error) {
	ctx, cancel := context.WithTimeout(ctx, w.timeouts.Statement)
	defer cancel()

	signals, err := w.ledger.Signals(ctx)
	if err == nil && signals.Requests != w.signals.Requests {
		r.requests, err = w.ledger.Requests(ctx)
	}
	if err != nil {
		return r, err
	}
	r.handover, w.signals = w.preemptible && signals.Handovers != w.signals.Handovers, signals

	if err := w.confirm(ctx); err != nil {
		return r, err
	}
	if err := w.barrier.keepAlive(ctx, w.server, w.timeouts); err != nil {
		return r, err
	}
	r.standbyBehind, w.flushedAtHeartbeat = w.standbys.Replicated < w.flushedAtHeartbeat, w.standbys.Flushed
	if r.pressure, err = w.checkWAL(ctx); err != nil {
		return r, err
	}
	r.slotHoldsOldWAL, err = w.checkSlot(ctx)
	return r, err
}

func (r heartbeatResult) apply(l *loop) {
	l.stalls.standbyBehind = r.standbyBehind
	// A request is also how `verify` asks the head to show how far the stream has come.
	l.confirmWanted = l.confirmWanted || r.slotHoldsOldWAL || r.requests != nil
	if r.requests != nil {
		l.state.Apply(r.requests)
		if l.onRequest != nil {
			l.onRequest()
		}
	}
	r.pressure.apply(l)
	if r.handover {
		l.stop(ErrHandover)
	}
}

// checkSlot reports whether one more confirmation would let Postgres free WAL. That happens when a burst of writes
// has left the slot's restart point behind, and the database has been quiet since.
func (w *ledgerWriter) checkSlot(ctx context.Context) (holdsOldWAL bool, err error) {
	if w.mode != Live || time.Since(w.slotCheckedAt) < restartPointInterval {
		return false, nil
	}
	w.slotCheckedAt = time.Now()
	slot, err := w.server.Slot(ctx)
	if slot != nil && slot.ActivePID == 0 {
		// A stream that is not being read, or that allows a long silence, would not show this yet.
		return false, errors.New("the server has dropped the replication stream")
	}
	return slot != nil && slot.Confirmed > slot.Restart+replication.WALSegment, err
}
