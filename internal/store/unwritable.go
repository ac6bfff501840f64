package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/event"
	"cdcrelay/replication"
)

// WriteFault is the reason why the relay cannot write its ledger.
type WriteFault struct {
	// Code is an SQLSTATE. A timeout counts as query_canceled, and a lost connection as connection_failure.
	Code string
	// Role is the relay's.
	Role string
	// Blocker is the transaction whose lock is in the way, if that is known.
	Blocker replication.Blocker
}

// WriteFaultOf classifies the error of a failed write.
func WriteFaultOf(err error, role string) WriteFault {
	fault := WriteFault{Code: pgerrcode.ConnectionFailure, Role: role}
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		fault.Code = answer.Code
	} else if errors.Is(err, context.DeadlineExceeded) {
		fault.Code = pgerrcode.QueryCanceled
	}
	return fault
}

// Obstacle puts the fault into words.
func (f WriteFault) Obstacle() event.Obstacle {
	explain := func(cause event.WaitCause, why, fix string) event.Obstacle {
		return event.Obstacle{Cause: cause, Detail: "the ledger cannot be written: " + why, Fix: fix}
	}
	switch {
	case f.Blocker.Known():
		return explain(event.LedgerLocked, fmt.Sprintf("the relay waits for a lock that %s holds", f.Blocker), f.Blocker.Fix())
	case f.Code == pgerrcode.LockNotAvailable:
		return explain(event.LedgerLocked, "another transaction holds a lock in the schema cdcrelay",
			"end that transaction; `cdcrelay status` names it")
	case f.Code == pgerrcode.DiskFull:
		return explain(event.LedgerFull, "its disk or tablespace is full", "enlarge the disk that holds the tables of the schema cdcrelay, or free space on it")
	case f.Code == pgerrcode.InsufficientPrivilege:
		return explain(event.LedgerDenied, "the relay's role lacks a right in the schema cdcrelay", strings.ReplaceAll(GrantSQL(f.Role), "\n", " "))
	case f.Code == pgerrcode.ReadOnlySQLTransaction:
		return explain(event.LedgerReadOnly, "the database is read-only",
			"make it writable again; a managed service may have made it read-only because its disk is nearly full")
	case f.Code == pgerrcode.QueryCanceled:
		return explain(event.LedgerSlow, "Postgres does not finish the write in time", "look for a slow disk or link, or for a trigger on the tables of the schema cdcrelay")
	case pgerrcode.IsConnectionException(f.Code), pgerrcode.IsOperatorIntervention(f.Code):
		return explain(event.LedgerDisconnected, "the connection to Postgres ends during the write",
			"see the log of Postgres, and look for a job that ends sessions, or for a proxy or firewall that cuts them")
	}
	return explain(event.LedgerError, "Postgres refuses the write with SQLSTATE "+f.Code, "mend what the error in the relay's log names")
}

// A relay that cannot write its ledger may be unable to write the reason in the head. So it shows the reason as a shared
// advisory lock, which takes no disk space and no rights, is visible to every role, and goes with the session.
// The upper half of the lock's key names the relay. The lower half is the SQLSTATE, read as a number in base 36.
const sqlstateBase = 36

// relayNoteSQL is the condition on pg_locks that finds the locks with such keys for the relay whose lock id is the given parameter.
func relayNoteSQL(lockID string) string {
	return `locktype = 'advisory' AND granted AND classid = ` + lockID + ` AND objsubid = 1
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`
}

func (s *Store) noteKey(fault WriteFault) int64 {
	code, _ := strconv.ParseInt(fault.Code, sqlstateBase, 32) // An SQLSTATE is five digits or letters.
	return int64(s.lockID())<<32 | code
}

// ShowWriteFault lets ShownWriteFault find the fault until HideWriteFault is called or the connection ends.
func (s *Store) ShowWriteFault(ctx context.Context, fault WriteFault) error {
	_, err := s.conn.Exec(ctx, "SELECT pg_try_advisory_lock_shared($1::bigint)", s.noteKey(fault))
	return err
}

// HideWriteFault undoes ShowWriteFault.
func (s *Store) HideWriteFault(ctx context.Context, fault WriteFault) error {
	_, err := s.conn.Exec(ctx, "SELECT pg_advisory_unlock_shared($1::bigint)", s.noteKey(fault))
	return err
}

// ShownWriteFault returns the fault that an instance of the relay shows, or nil. It reads no table of the schema.
func (s *Store) ShownWriteFault(ctx context.Context) (*WriteFault, error) {
	var fault WriteFault
	var code int64
	var pid int32
	err := s.conn.QueryRow(ctx, `
		SELECT objid::bigint, coalesce(usename, ''), pid
		FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE `+relayNoteSQL("$1")+` AND objid::bigint < 36 ^ 5
		ORDER BY cardinality(pg_blocking_pids(pid)) DESC, pid LIMIT 1`,
		s.lockID()).Scan(&code, &fault.Role, &pid)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	fault.Blocker, err = replication.BlockerOf(ctx, s.conn, pid)
	fault.Code = fmt.Sprintf("%05s", strings.ToUpper(strconv.FormatInt(code, sqlstateBase)))
	return &fault, err
}

// ExclusiveLocker returns a transaction that keeps everybody from reading some table of the schema, if there is one.
func (s *Store) ExclusiveLocker(ctx context.Context) (replication.Blocker, error) {
	return replication.ExclusiveLocker(ctx, s.conn, "SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'cdcrelay'")
}

// CheckHeadReadable fails with lock_not_available if the head's table is locked against readers.
func (s *Store) CheckHeadReadable(ctx context.Context) error {
	return s.tryOut(ctx, "SELECT FROM cdcrelay.head LIMIT 0")
}

// CheckWritable fails if missing rights or a table's lock would make Commit fail. It writes nothing, not even WAL:
// EXPLAIN checks a statement's rights and takes its locks, and does not run it.
func (s *Store) CheckWritable(ctx context.Context) error {
	return s.tryOut(ctx, `EXPLAIN UPDATE cdcrelay.head SET generation = generation;
		EXPLAIN INSERT INTO cdcrelay.ledger (slot) VALUES (''); EXPLAIN DELETE FROM cdcrelay.doubts WHERE slot = ''`)
}

// CheckHeadWritable writes the head and rolls that back, which also finds a lock on its row. It adds a little WAL.
func (s *Store) CheckHeadWritable(ctx context.Context) error {
	return s.tryOut(ctx, "UPDATE cdcrelay.head SET generation = generation WHERE slot = $1", s.slot)
}

// tryOut runs SQL in a transaction that waits only briefly for a lock, and is rolled back.
func (s *Store) tryOut(ctx context.Context, sql string, args ...any) error {
	tx, err := s.conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: "BEGIN; SET LOCAL lock_timeout = '3s'"})
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, sql, args...); err != nil {
		_ = tx.Rollback(ctx) // This fails only if the connection has died, which err says better.
		return err
	}
	return tx.Rollback(ctx)
}
