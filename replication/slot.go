package replication

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
)

// failoverVersion is the first Postgres that copies logical slots to its standbys.
const failoverVersion = 17

// ErrSlotExists is what CreateSlot returns when somebody else has made the slot first.
var ErrSlotExists = errors.New("the slot exists")

// GapProblem says that the slot may have missed events.
func GapProblem(format string, args ...any) *problem.Error {
	return problem.New(problem.Gap, format, args...).
		WithFix("run `cdcrelay recover` with the relay's settings; it publishes what was missed")
}

// Slot is a row of pg_replication_slots.
type Slot struct {
	Name string
	// Plugin and Database are empty for a physical slot.
	Plugin, Database string
	InThisDatabase   bool
	// ActivePID is 0 while nobody streams.
	ActivePID          int32
	Restart, Confirmed event.LSN
	// Lost is set once Postgres has invalidated the slot.
	Lost bool
	// LostBy is the invalidation_reason, which Postgres gives from version 17.
	LostBy   string
	Failover bool
	// TwoPhase is set if the slot sends transactions when they are prepared.
	TwoPhase bool
}

// InspectSlot reads a slot. It returns nil if there is no such slot.
func InspectSlot(ctx context.Context, db Querier, name string) (*Slot, error) {
	s := &Slot{Name: name}
	// to_jsonb reads the columns that only later versions have.
	err := db.QueryRow(ctx, `
		SELECT coalesce(plugin, ''), coalesce(database, ''), database IS NOT DISTINCT FROM current_database(),
		       coalesce(active_pid, 0), restart_lsn, confirmed_flush_lsn,
		       wal_status IS NOT DISTINCT FROM 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
		       to_jsonb(s) @> '{"failover": true}', two_phase, coalesce(to_jsonb(s) ->> 'invalidation_reason', '')
		FROM pg_replication_slots s WHERE slot_name = $1`, name).
		Scan(&s.Plugin, &s.Database, &s.InThisDatabase, &s.ActivePID, &s.Restart, &s.Confirmed, &s.Lost, &s.Failover, &s.TwoPhase, &s.LostBy)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the slot %s: %w", name, err)
	}
	return s, nil
}

// CheckOwnership refuses a slot that is plainly somebody else's, and that must never be moved or dropped.
func (s *Slot) CheckOwnership() error {
	if s == nil || s.InThisDatabase && s.Plugin == "pgoutput" {
		return nil
	}
	what := "a physical slot"
	if s.Plugin != "" {
		what = fmt.Sprintf("a %s slot of the database %q", s.Plugin, s.Database)
	}
	return problem.New(problem.Setup, "the name %s is taken by %s", s.Name, what).
		WithFix("choose another --slot; or, if nothing uses that one: SELECT pg_drop_replication_slot(%s);", sqltext.Literal(s.Name))
}

// CheckIdle fails while somebody streams from the slot. The error is transient: the server drops a silent client within 30
// s.
func (s *Slot) CheckIdle() error {
	if s != nil && s.ActivePID != 0 {
		return fmt.Errorf("the slot %s is in use by the Postgres process %d", s.Name, s.ActivePID)
	}
	return nil
}

// Snapshot is the database exactly as it was where a new slot's stream begins.
type Snapshot struct {
	// Start is the slot's consistent point.
	Start event.LSN
	// Name can be imported until the next command on the connection that made the slot.
	Name string
	// Exporter is the Postgres process whose open transaction keeps the snapshot.
	Exporter int32
}

// CreateSlot makes a slot, a failover slot where it can be one. Postgres first waits for every open writing transaction
// of the whole server. CreateSlot gives up on one that lasts another ten seconds, and uses db only to name it.
func (c *Conn) CreateSlot(ctx context.Context, db Querier, name string, temporary bool) (Snapshot, error) {
	snapshot, err := c.createSlot(ctx, name, temporary, "10s")
	if sqlState(err) == pgerrcode.LockNotAvailable {
		err = blockedCreation(ctx, db)
	}
	return snapshot, err
}

// AwaitNewSlot is CreateSlot, but waits for the open transactions until ctx ends.
func (c *Conn) AwaitNewSlot(ctx context.Context, name string, temporary bool) (Snapshot, error) {
	return c.createSlot(ctx, name, temporary, "0")
}

func (c *Conn) createSlot(ctx context.Context, name string, temporary bool, lockTimeout string) (Snapshot, error) {
	// The session stays idle in the snapshot's transaction, until the caller has imported it.
	if err := c.conn.Exec(ctx, "SET lock_timeout = '"+lockTimeout+"'; SET idle_in_transaction_session_timeout = 0").Close(); err != nil {
		return Snapshot{}, err
	}
	options := pglogrepl.CreateReplicationSlotOptions{Temporary: temporary, SnapshotAction: "EXPORT_SNAPSHOT"}
	if !temporary && MajorVersion(c.conn) >= failoverVersion {
		options.SnapshotAction = "(SNAPSHOT 'export', FAILOVER true)"
	}
	created, err := pglogrepl.CreateReplicationSlot(ctx, c.conn, sqltext.Identifier(name), "pgoutput", options)
	if err != nil {
		return Snapshot{}, explainCreation(name, temporary, err)
	}
	start, err := event.ParseLSN(created.ConsistentPoint)
	return Snapshot{Start: start, Name: created.SnapshotName, Exporter: c.PID}, err
}

func explainCreation(name string, temporary bool, err error) error {
	switch sqlState(err) {
	case pgerrcode.DuplicateObject:
		return ErrSlotExists
	case pgerrcode.ConfigurationLimitExceeded:
		purpose := "the relay"
		if temporary {
			purpose = "a snapshot, which needs one beside the relay's own while this command runs"
		}
		return problem.New(problem.Setup, "Postgres has no free replication slot for %s", purpose).
			WithFix("drop one that nothing uses and that is no relay's (SELECT slot_name FROM pg_replication_slots WHERE NOT active;), " +
				"or raise max_replication_slots and restart Postgres")
	}
	return fmt.Errorf("creating the slot %s: %w", name, err)
}

// OpenTransaction is a writing transaction that has not ended.
type OpenTransaction struct {
	// Name says which it is, and EndSQL is the statement that ends it.
	Name, EndSQL string
}

// OldestTransaction returns the oldest writing transaction of the whole server, or nil if there is none.
func OldestTransaction(ctx context.Context, db Querier) (*OpenTransaction, error) {
	var oldest OpenTransaction
	err := db.QueryRow(ctx, `
		SELECT blocker, fix FROM (
			SELECT backend_xid, format('process %s in the database %I', pid, datname), format('SELECT pg_terminate_backend(%s);', pid)
			FROM pg_stat_activity WHERE backend_xid IS NOT NULL
			UNION ALL
			SELECT transaction, format('the prepared transaction %L in the database %I', gid, database), format('ROLLBACK PREPARED %L;', gid)
			FROM pg_prepared_xacts
		) open (xid, blocker, fix) ORDER BY age(xid) DESC LIMIT 1`).Scan(&oldest.Name, &oldest.EndSQL)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("looking for open transactions: %w", err)
	}
	return &oldest, nil
}

func blockedCreation(ctx context.Context, db Querier) error {
	const cause = "a long open transaction keeps the slot from being created: %s"
	oldest, err := OldestTransaction(ctx, db)
	if oldest == nil || err != nil {
		return problem.New(problem.Setup, cause, "it has ended since").WithFix("run the command again")
	}
	return problem.New(problem.Setup, cause, oldest.Name).WithFix("wait for it to end, or end it (%s), then run the command again", oldest.EndSQL)
}

// EnableFailover marks a slot that was made by hand, or under an older Postgres, for copying to standbys.
func (c *Conn) EnableFailover(ctx context.Context, slot *Slot) error {
	if slot.Failover || MajorVersion(c.conn) < failoverVersion {
		return nil
	}
	return c.conn.Exec(ctx, "ALTER_REPLICATION_SLOT "+sqltext.Identifier(slot.Name)+" (FAILOVER true)").Close()
}

// DropSlot drops a slot, and waits until ctx ends for whoever streams from it to let go. A missing slot is no error.
func (c *Conn) DropSlot(ctx context.Context, name string) error {
	err := pglogrepl.DropReplicationSlot(ctx, c.conn, sqltext.Identifier(name), pglogrepl.DropReplicationSlotOptions{Wait: true})
	if err != nil && sqlState(err) != pgerrcode.UndefinedObject {
		return fmt.Errorf("dropping the slot %s: %w", name, err)
	}
	return nil
}

func sqlState(err error) string {
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		return answer.Code
	}
	return ""
}
