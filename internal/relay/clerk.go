package relay

import (
	"context"
	"errors"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/database"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
	"cdcrelay/route"
)

const (
	// statementLimit is how a silent SQL link is noticed.
	statementLimit = 20 * time.Second
	// Postgres logs a new point that a slot can restart from every 15 s, and takes it at the next confirmation.
	restartPointInterval = 16 * time.Second
	// walSegment is the least WAL that is worth a write to free.
	walSegment = 16 << 20
)

// job runs on the clerk's goroutine. What it returns runs on the loop's.
type job func(context.Context) (func(*loop), error)

type result struct {
	apply func(*loop)
	err   error
}

// clerk is the goroutine that owns the SQL connection with the lock. It alone moves the slot.
type clerk struct {
	Pipeline
	router *route.Router
	// jobs has room for the one job that can be outstanding.
	jobs    chan job
	results chan result

	signals       store.Signals
	gate          confirmGate
	slotCheckedAt time.Time
	// standbys is the latest reading, and flushedAtPulse the server's position at the last pulse.
	standbys       replication.Standbys
	flushedAtPulse event.LSN
	// retired is set by the last job. A pulse after it could be cancelled halfway, which would close the caller's connection.
	retired bool
}

func newClerk(p Pipeline) (*clerk, error) {
	router, err := p.Outbox.NewRouter(p.Config)
	return &clerk{
		Pipeline: p, router: router, jobs: make(chan job, 1), results: make(chan result),
		signals: p.Head.Signals, gate: confirmGate{recorded: p.Head.Progress.Confirmable}, slotCheckedAt: time.Now(),
	}, err
}

func (c *clerk) serve(ctx context.Context) {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for !c.retired {
		next := job(c.pulse)
		select {
		case next = <-c.jobs:
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		apply, err := next(ctx)
		select {
		case c.results <- result{apply, err}:
		case <-ctx.Done():
			return
		}
	}
}

// pulse keeps the session and its lock alive, notices when they are not, and picks up what commands have asked for.
func (c *clerk) pulse(ctx context.Context) (func(*loop), error) {
	ctx, cancel := context.WithTimeout(ctx, statementLimit)
	defer cancel()

	signals, err := c.Ledger.Signals(ctx)
	if err != nil {
		return nil, err
	}
	var requests map[event.Position]event.Request
	if signals.Requests != c.signals.Requests {
		if requests, err = c.Ledger.Requests(ctx); err != nil {
			return nil, err
		}
	}
	if requests != nil && c.onRequest != nil {
		c.onRequest()
	}
	handover := (c.Live || c.GivesWay) && signals.Handovers != c.signals.Handovers
	c.signals = signals

	if err := c.confirm(ctx); err != nil {
		return nil, err
	}
	if err := c.barrier.keepAlive(ctx, c.Ledger.Conn()); err != nil {
		return nil, err
	}
	awaitsStandby := c.standbys.Replicated < c.flushedAtPulse
	c.flushedAtPulse = c.standbys.Flushed
	walHeld, err := c.slotHoldsOldWAL(ctx)
	return func(l *loop) {
		l.awaitsStandby = awaitsStandby
		if requests != nil {
			l.state.Apply(requests)
		}
		if handover {
			l.stop(errHandover)
		}
		// A request is also how `verify` asks where the stream has come to.
		l.walHeld = l.walHeld || walHeld || requests != nil
	}, err
}

// slotHoldsOldWAL notices a slot whose restart point stayed behind a burst of writes, after which all went quiet.
func (c *clerk) slotHoldsOldWAL(ctx context.Context) (bool, error) {
	if !c.Live || time.Since(c.slotCheckedAt) < restartPointInterval {
		return false, nil
	}
	c.slotCheckedAt = time.Now()
	slot, err := replication.InspectSlot(ctx, c.Ledger.Conn(), c.Config.Slot)
	if slot != nil && slot.ActivePID == 0 {
		// A stream that is not being read, or that allows a long silence, would not show this yet.
		return false, errors.New("the server has dropped the replication stream")
	}
	return slot != nil && slot.Confirmed > slot.Restart+walSegment, err
}

func (c *clerk) commit(ctx context.Context, changes event.Changes, newCluster string) error {
	parkedBytes := 0
	for _, record := range changes.Parked {
		parkedBytes += record.Size()
	}
	// A second more for each megabyte, so that a huge event can be parked over a slow link.
	ctx, cancel := context.WithTimeout(ctx, statementLimit+time.Duration(parkedBytes>>20)*time.Second)
	defer cancel()

	if newCluster != "" {
		if err := c.Ledger.SetCluster(ctx, newCluster); err != nil {
			return err
		}
	}
	write := c.Ledger.Commit
	if c.Stream == nil {
		write = c.Ledger.Append
	}
	if err := write(ctx, changes); err != nil {
		return err
	}
	if database.WaitWasCancelled(c.Ledger.Conn()) {
		// In exactly-once mode, Kafka must not forget events that a promotion could still take from the ledger.
		return errors.New("the ledger's wait for the synchronous standby was cancelled")
	}
	c.gate.recorded = changes.Progress.Confirmable
	return c.confirm(ctx)
}

// confirm reads the standbys' settings for the barrier, and moves the slot as far as their positions allow.
func (c *clerk) confirm(ctx context.Context) error {
	standbys, err := replication.InspectStandbys(ctx, c.Ledger.Conn())
	if err != nil {
		return err
	}
	c.barrier.observe(standbys)
	if c.Stream == nil {
		return nil
	}
	if err := standbys.CheckNotSynchronous(); err != nil {
		return err
	}
	c.standbys = standbys
	c.Stream.Confirm(c.gate.pass(standbys))
	return nil
}

// awaitConfirmation gives the last confirmation a moment to take effect before the stream closes.
// If it does not, the slot holds a little more WAL until the next start, and nothing is sent twice.
func (c *clerk) awaitConfirmation(ctx context.Context) error {
	if c.Stream == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, statementLimit)
	defer cancel()
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if err := c.confirm(ctx); err != nil {
			return err
		}
		slot, err := replication.InspectSlot(ctx, c.Ledger.Conn(), c.Config.Slot)
		if err != nil || slot == nil || slot.ActivePID == 0 || slot.Confirmed >= c.gate.recorded {
			return err
		}
	}
	return nil
}
