package replication

import (
	"context"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
)

// WALSegment is the least WAL that is worth any work to free, since Postgres removes it in files of this size.
const WALSegment = 16 << 20

// Retention is how much WAL a slot keeps, and how much it may. All are in bytes.
type Retention struct {
	// Held is the WAL from the slot's restart point on. Confirmed is the part of it that the slot has confirmed,
	// and that only waits for a later restart point.
	Held, Confirmed int64
	// Limit is max_slot_wal_keep_size, and is negative if that is unlimited.
	Limit int64
}

// InspectRetention reads a slot's Retention. A slot that is missing or lost holds nothing.
func InspectRetention(ctx context.Context, db Querier, slot string) (r Retention, err error) {
	err = db.QueryRow(ctx, `
		SELECT coalesce(pg_current_wal_flush_lsn() - restart_lsn, 0)::bigint, coalesce(confirmed_flush_lsn - restart_lsn, 0)::bigint, kept
		FROM pg_size_bytes(current_setting('max_slot_wal_keep_size')) kept LEFT JOIN pg_replication_slots ON slot_name = $1`, slot).
		Scan(&r.Held, &r.Confirmed, &r.Limit)
	if err != nil {
		return r, fmt.Errorf("reading how much WAL the slot %s holds: %w", slot, err)
	}
	return r, nil
}

// LogRestartPoint makes Postgres log a point from which slots can restart, so that they can free the WAL before it.
//
// By itself Postgres logs one only every 15 s, and a busy server can write more than a slot may hold in that time. Making a
// logical slot logs one too, and needs no right that the relay lacks. So this makes a temporary slot and drops it at once.
// It does not wait for open transactions, as the point is logged before that. It reports false if there is no free slot, or the
// role may not make one.
func LogRestartPoint(ctx context.Context, conn *pgx.Conn) (logged bool, err error) {
	made, err := conn.Exec(ctx, `
		SET LOCAL lock_timeout = '100ms';
		SELECT pg_drop_replication_slot(slot_name) FROM (
			SELECT (pg_create_logical_replication_slot('cdcrelay_restart_point_' || pg_backend_pid(), 'pgoutput', true)).slot_name
			WHERE (SELECT count(*) FROM pg_replication_slots) < current_setting('max_replication_slots')::integer
		) made`)
	switch sqlState(err) {
	case pgerrcode.LockNotAvailable:
		return true, nil
	case pgerrcode.ConfigurationLimitExceeded, pgerrcode.InsufficientPrivilege:
		return false, nil
	}
	return made.RowsAffected() > 0, err
}
