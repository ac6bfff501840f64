package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"cdcrelay/event"
	"cdcrelay/internal/poll"
	"cdcrelay/replication"
)

var errBarrierSilent = errors.New("the connection that waits for the standby has fallen silent")

// barrier holds events back until the standbys have their commits, so that no promotion undoes a published event.
//
// The stream shows a commit as soon as the primary has flushed it, and a table can show it before the standby has it too.
// So after reading events, the barrier commits a transaction of its own, and lets Postgres make that wait for whichever
// standbys synchronous_standby_names asks for. WAL is replicated in order, so those then have the events' commits as well.
//
// synchronized_standby_slots holds back only the stream of a failover slot. For all other events the barrier waits for
// the slots that it lists. Where neither setting names a standby, the barrier does nothing and opens no connection.
type barrier struct {
	status *barrierStatus
	dial   func(context.Context) (BarrierConn, error)
	log    *slog.Logger
	// limit bounds each statement, except for a commit that really waits for a standby.
	limit time.Duration
	// streamWaits is set if Postgres itself holds the stream's events back for synchronized_standby_slots.
	streamWaits bool

	conn BarrierConn
	pid  int32
	// The synchronous standbys have every commit that starts below synchronized, and the listed slots those below replicated.
	synchronized, replicated event.LSN
	// failure is returned by every later call, because its batch was dropped and no event may overtake that.
	failure error
}

// barrierStatus is all that the barrier, which belongs to the source's goroutine, shares with the other two.
type barrierStatus struct {
	// standbys is the ledger writer's latest reading.
	standbys atomic.Pointer[replication.Standbys]
	// waiting is nil unless events wait. The loop reports it.
	waiting atomic.Pointer[barrierWait]
	// commit is nil unless the barrier's own commit is under way. The ledger writer watches it.
	commit atomic.Pointer[pendingCommit]
}

// barrierWait describes the batch that waits at the barrier.
type barrierWait struct {
	since time.Time
	count int
	// oldest is the commit time of the first event.
	oldest time.Time
	// setting is the one that names the standby.
	setting string
}

// pendingCommit lets the ledger writer tell a commit that waits for the standby from a link that has died.
type pendingCommit struct {
	pid   int32
	began time.Time
	// watchdog gives the commit up unless it is reset.
	watchdog *time.Timer
}

// keepAlive gives the barrier's commit more time if the server shows that it waits for a standby, which may take days.
func (s *barrierStatus) keepAlive(ctx context.Context, server Server, timeouts Timeouts) error {
	commit := s.commit.Load()
	if commit == nil || time.Since(commit.began) < timeouts.Tick {
		return nil
	}
	waits, err := server.WaitsForStandby(ctx, commit.pid)
	if waits {
		commit.watchdog.Reset(timeouts.Statement)
	}
	return err
}

// await returns once the records may be published.
func (b *barrier) await(ctx context.Context, records []*event.Record) error {
	standbys := b.status.standbys.Load()
	switch {
	case b.failure != nil:
	case standbys.Synchronous() || standbys.ListsSlots:
		b.failure = b.awaitStandbys(ctx, standbys, records)
	default:
		b.close()
	}
	return b.failure
}

func (b *barrier) awaitStandbys(ctx context.Context, standbys *replication.Standbys, records []*event.Record) error {
	var highest event.LSN
	var needsCommit, needsSlots bool
	for _, record := range records {
		lsn := record.Position.LSN
		highest = max(highest, lsn)
		// WAL records are aligned, so only a row that was read from the table has an odd LSN.
		waited := b.streamWaits && lsn%2 == 0
		needsCommit = needsCommit || standbys.Synchronous() && lsn >= b.synchronized
		needsSlots = needsSlots || standbys.ListsSlots && !waited && lsn >= b.replicated
	}
	if !needsCommit && !needsSlots {
		return nil
	}
	wait := barrierWait{since: time.Now(), count: len(records), oldest: records[0].CommitTime, setting: "synchronous_standby_names"}
	b.status.waiting.Store(&wait)
	defer b.status.waiting.Store(nil)

	if err := b.connect(ctx, standbys); err != nil {
		return err
	}
	// The slots need the commit too: it flushes the WAL of rows that were written with synchronous_commit off.
	flushed, err := b.commitUntilReplicated(ctx)
	if err != nil {
		return err
	}
	covered := max(flushed, highest+1)
	if standbys.Synchronous() {
		b.synchronized = covered
	}
	if !needsSlots {
		return nil
	}
	forSlots := wait
	forSlots.setting = "synchronized_standby_slots"
	b.status.waiting.Store(&forSlots)
	if err := b.awaitSlots(ctx); err != nil {
		return err
	}
	b.replicated = covered
	return nil
}

// connect opens the barrier's connection. It refuses any other server than the one that the events came from: a standby that
// has just been promoted would let the barrier's commit succeed, although it may lack those events.
func (b *barrier) connect(ctx context.Context, source *replication.Standbys) error {
	if b.conn != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, b.limit)
	defer cancel()
	var err error
	if b.conn, err = b.dial(ctx); err != nil {
		return err
	}
	reached, err := b.conn.Standbys(ctx)
	if err != nil {
		return err
	}
	if !reached.ServerStarted.Equal(source.ServerStarted) {
		return errors.New("the server has been replaced or restarted since the events were read")
	}
	b.pid = reached.PID
	return b.conn.EndAbandonedBarriers(ctx)
}

func (b *barrier) commitUntilReplicated(ctx context.Context) (event.LSN, error) {
	for {
		flushed, err := b.commitOnce(ctx)
		if err != nil || !b.conn.WaitWasCancelled() {
			return flushed, err
		}
		b.log.Warn("the wait for the standby was cancelled; waiting again")
	}
}

func (b *barrier) commitOnce(ctx context.Context) (event.LSN, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(b.limit, func() { cancel(errBarrierSilent) })
	defer watchdog.Stop()
	b.status.commit.Store(&pendingCommit{pid: b.pid, began: time.Now(), watchdog: watchdog})
	defer b.status.commit.Store(nil)

	flushed, err := b.conn.CommitBarrier(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return flushed, err
}

// awaitSlots returns once the slots in synchronized_standby_slots have all the WAL that was flushed at the call.
func (b *barrier) awaitSlots(ctx context.Context) error {
	pause := backoff.NewExponentialBackOff(backoff.WithInitialInterval(2*time.Millisecond), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(500*time.Millisecond), backoff.WithMaxElapsedTime(0), backoff.WithRandomizationFactor(0))
	now, err := b.inspect(ctx)
	for flushed := now.Flushed; err == nil && now.Replicated < flushed; now, err = b.inspect(ctx) {
		if err := poll.Sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
	}
	return err
}

func (b *barrier) inspect(ctx context.Context) (replication.Standbys, error) {
	ctx, cancel := context.WithTimeout(ctx, b.limit)
	defer cancel()
	return b.conn.Standbys(ctx)
}

func (b *barrier) close() {
	if b.conn != nil {
		b.conn.Close()
		b.conn = nil
	}
}
