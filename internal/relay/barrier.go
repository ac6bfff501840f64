package relay

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// The pause between two looks at the standbys' slots doubles from the first of these to the second.
const (
	shortestSlotPause = 2 * time.Millisecond
	longestSlotPause  = 500 * time.Millisecond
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
//
// The source's goroutine calls await and close. The clerk calls observe and keepAlive, and the loop reads held.
type barrier struct {
	config config.Config
	log    *slog.Logger
	// streamWaits is set if the events of the stream come from a failover slot wherever the server has such slots.
	streamWaits bool

	// standbys is the latest reading on the ledger's connection.
	standbys atomic.Pointer[replication.Standbys]
	// held is nil unless events wait.
	held atomic.Pointer[heldEvents]
	// commit is nil unless the barrier's own commit is under way.
	commit atomic.Pointer[pendingCommit]

	conn *pgx.Conn
	pid  int32
	// The synchronous standbys have every commit that starts below synchronized, and the listed slots those below replicated.
	synchronized, replicated event.LSN
	// failure is returned for ever, because the events that it concerned were dropped and nothing may overtake them.
	failure error
}

// heldEvents describes the batch that waits at the barrier.
type heldEvents struct {
	since time.Time
	count int
	// oldest is the commit time of the first event.
	oldest time.Time
	// setting is the one that names the standby.
	setting string
}

// pendingCommit lets the clerk tell a commit that waits for the standby from a link that has died.
type pendingCommit struct {
	pid   int32
	began time.Time
	// watchdog gives the commit up unless it is reset.
	watchdog *time.Timer
}

func (b *barrier) observe(standbys replication.Standbys) {
	b.standbys.Store(&standbys)
}

// keepAlive gives the barrier's commit more time if db shows that it really waits for a standby, which may take days.
func (b *barrier) keepAlive(ctx context.Context, db replication.Querier) error {
	commit := b.commit.Load()
	if commit == nil || time.Since(commit.began) < tickInterval {
		return nil
	}
	waits, err := replication.WaitsForStandby(ctx, db, commit.pid)
	if waits {
		commit.watchdog.Reset(statementLimit)
	}
	return err
}

// await returns once the records may be published.
func (b *barrier) await(ctx context.Context, records []*event.Record) error {
	standbys := b.standbys.Load()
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
	held := heldEvents{since: time.Now(), count: len(records), oldest: records[0].CommitTime, setting: "synchronous_standby_names"}
	b.held.Store(&held)
	defer b.held.Store(nil)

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
	forSlots := held
	forSlots.setting = "synchronized_standby_slots"
	b.held.Store(&forSlots)
	if err := b.awaitSlots(ctx); err != nil {
		return err
	}
	b.replicated = covered
	return nil
}

// connect refuses any other server than the one that the events came from. A standby that has just been promoted
// would let the barrier's commit pass, although it may lack those events.
func (b *barrier) connect(ctx context.Context, source *replication.Standbys) error {
	if b.conn != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, statementLimit)
	defer cancel()
	var err error
	if b.conn, err = database.Connect(ctx, b.config); err != nil {
		return err
	}
	reached, err := replication.InspectStandbys(ctx, b.conn)
	if err != nil {
		return err
	}
	if !reached.ServerStarted.Equal(source.ServerStarted) {
		return errors.New("the server has been replaced or restarted since the events were read")
	}
	b.pid = reached.PID
	return store.New(b.conn, b.config.Slot).EndAbandonedBarriers(ctx)
}

func (b *barrier) commitUntilReplicated(ctx context.Context) (event.LSN, error) {
	for {
		flushed, err := b.commitOnce(ctx)
		if err != nil || !database.WaitWasCancelled(b.conn) {
			return flushed, err
		}
		b.log.Warn("the wait for the standby was cancelled; waiting again")
	}
}

func (b *barrier) commitOnce(ctx context.Context) (event.LSN, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(statementLimit, func() { cancel(errBarrierSilent) })
	defer watchdog.Stop()
	b.commit.Store(&pendingCommit{pid: b.pid, began: time.Now(), watchdog: watchdog})
	defer b.commit.Store(nil)

	flushed, err := store.New(b.conn, b.config.Slot).CommitBarrier(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return flushed, err
}

// awaitSlots returns once the slots in synchronized_standby_slots have all the WAL that was flushed at the call.
func (b *barrier) awaitSlots(ctx context.Context) error {
	first, err := b.inspect(ctx)
	for now, pause := first, shortestSlotPause; err == nil && now.Replicated < first.Flushed; pause = min(2*pause, longestSlotPause) {
		if !sleep(ctx, pause) {
			return ctx.Err()
		}
		now, err = b.inspect(ctx)
	}
	return err
}

func (b *barrier) inspect(ctx context.Context) (replication.Standbys, error) {
	ctx, cancel := context.WithTimeout(ctx, statementLimit)
	defer cancel()
	return replication.InspectStandbys(ctx, b.conn)
}

func (b *barrier) close() {
	if b.conn == nil {
		return
	}
	database.Close(b.conn)
	// pgx cancels an interrupted commit in the background. If the process ended first, the backend would go on waiting.
	select {
	case <-b.conn.PgConn().CleanupDone():
	case <-time.After(time.Second):
	}
	b.conn = nil
}
