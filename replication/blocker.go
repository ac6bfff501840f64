package replication

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/sqltext"
)

// Blocker is the transaction whose lock keeps others waiting. The zero Blocker means that none is known.
type Blocker struct {
	// PID is its process. A prepared transaction has no process, so Prepared is set, and GID is its name.
	PID      int32
	Prepared bool
	GID      string
}

// Known reports whether a transaction was found.
func (b Blocker) Known() bool { return b != Blocker{} }

func (b Blocker) String() string {
	if b.Prepared {
		return "the prepared transaction " + sqltext.Literal(b.GID)
	}
	return fmt.Sprintf("Postgres process %d", b.PID)
}

// Fix says how to end the transaction.
func (b Blocker) Fix() string {
	if b.Prepared {
		return "have whatever prepared it finish it; or, if it is abandoned: ROLLBACK PREPARED " + sqltext.Literal(b.GID) + ";"
	}
	return fmt.Sprintf("end that transaction: SELECT pg_terminate_backend(%d);", b.PID)
}

// preparedLocksSQL is a query with the locks of prepared transactions, each with its gid. Such a lock has no process. It
// shares its virtual transaction with the lock that the transaction holds on its own id.
const preparedLocksSQL = `SELECT held.*, gid FROM pg_locks held
	JOIN pg_locks own ON own.pid IS NULL AND own.virtualtransaction = held.virtualtransaction
	JOIN pg_prepared_xacts ON transaction = own.transactionid WHERE held.pid IS NULL`

// BlockerOf returns the transaction that a process is waiting for in the end. Postgres also counts as blockers those that are
// merely ahead in a lock's queue, and ending one of them would leave the cause in place. So this follows the waits
// to a transaction that waits for no lock itself.
func BlockerOf(ctx context.Context, db Querier, pid int32) (Blocker, error) {
	// pg_blocking_pids gives 0 for a prepared transaction. If several have locked the object, the strongest lock is in the way.
	return scanBlocker(db.QueryRow(ctx, `
		WITH RECURSIVE waits (waiter, blocker) AS (
			SELECT $1::int, unnest(pg_blocking_pids($1)) UNION SELECT blocker, unnest(pg_blocking_pids(blocker)) FROM waits WHERE blocker <> 0)
		SELECT blocker, gid FROM waits LEFT JOIN LATERAL (
			SELECT gid FROM pg_locks w JOIN (`+preparedLocksSQL+`) p
			  ON (p.locktype, p.database, p.relation, p.page, p.tuple, p.transactionid, p.classid, p.objid, p.objsubid) IS NOT DISTINCT FROM
			     (w.locktype, w.database, w.relation, w.page, w.tuple, w.transactionid, w.classid, w.objid, w.objsubid)
			WHERE blocker = 0 AND w.pid = waiter AND NOT w.granted
			ORDER BY array_position('{AccessExclusiveLock,ExclusiveLock,ShareRowExclusiveLock,ShareLock,ShareUpdateExclusiveLock,RowExclusiveLock}', p.mode)
			LIMIT 1) prepared ON true
		WHERE gid IS NOT NULL OR blocker <> 0 AND cardinality(pg_blocking_pids(blocker)) = 0 ORDER BY blocker LIMIT 1`, pid))
}

// ExclusiveLocker returns a transaction that keeps everybody from reading one of the tables whose OIDs a query selects. That
// is the holder of an exclusive lock on it or on one of its indexes. If such a lock is only awaited, readers queue behind
// the waiter, so it is the transaction that the waiter waits for.
func ExclusiveLocker(ctx context.Context, db Querier, tablesSQL string, args ...any) (Blocker, error) {
	first, err := scanBlocker(db.QueryRow(ctx, `
		WITH tables (oid) AS (`+tablesSQL+`)
		SELECT coalesce(pid, 0), gid FROM (SELECT *, NULL AS gid FROM pg_locks WHERE pid IS NOT NULL UNION ALL `+preparedLocksSQL+`) locks
		WHERE mode = 'AccessExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
		  AND relation IN (SELECT oid FROM tables UNION ALL SELECT indexrelid FROM pg_index WHERE indrelid IN (SELECT oid FROM tables))
		ORDER BY granted DESC LIMIT 1`, args...))
	if first.PID == 0 {
		return first, err
	}
	if last, err := BlockerOf(ctx, db, first.PID); last.Known() || err != nil {
		return last, err
	}
	return first, nil
}

// ExclusiveLockerOf is ExclusiveLocker for tables with their partitions. It takes no lock on them.
func ExclusiveLockerOf(ctx context.Context, db Querier, tables sqltext.TableSet) (Blocker, error) {
	if table, single := tables.Single(); single {
		return ExclusiveLocker(ctx, db, FamilySQL(sqltext.FindTableSQL), table.String())
	}
	return ExclusiveLocker(ctx, db, "SELECT oid FROM ("+familiesSQL(MatchingSQL(tables))+") family")
}

func scanBlocker(row pgx.Row) (blocker Blocker, err error) {
	var gid *string
	if err := row.Scan(&blocker.PID, &gid); err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return Blocker{}, fmt.Errorf("looking for the holder of a lock: %w", err)
	}
	if gid != nil {
		blocker.Prepared, blocker.GID = true, *gid
	}
	return blocker, nil
}
