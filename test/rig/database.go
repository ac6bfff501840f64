//go:build servers

package rig

import (
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
)

// Exec runs SQL in the rig's database. Without arguments it may hold several statements.
func (r *Rig) Exec(sql string, args ...any) {
	r.T.Helper()
	if _, err := r.DB.Exec(r.T.Context(), sql, args...); err != nil {
		r.T.Fatalf("%s: %v", sql, err)
	}
}

// Value returns the result of a query for one row of one column.
func Value[T any](r *Rig, sql string, args ...any) (value T) {
	r.T.Helper()
	if err := r.DB.QueryRow(r.T.Context(), sql, args...).Scan(&value); err != nil {
		r.T.Fatalf("%s: %v", sql, err)
	}
	return value
}

// Column returns the results of a query for one column.
func Column[T any](r *Rig, sql string, args ...any) []T {
	r.T.Helper()
	return collect(r, pgx.RowTo[T], sql, args...)
}

func collect[T any](r *Rig, scan pgx.RowToFunc[T], sql string, args ...any) []T {
	r.T.Helper()
	rows, _ := r.DB.Query(r.T.Context(), sql, args...) // CollectRows reports the error
	values, err := pgx.CollectRows(rows, scan)
	if err != nil {
		r.T.Fatalf("%s: %v", sql, err)
	}
	return values
}

// InsertSQL adds a row to the default table from an aggregate type, a key and a JSON payload.
const InsertSQL = `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
	VALUES ($1, $2, 'Tested', $3::text::jsonb) RETURNING id::text`

// Insert commits one row to the default table, and returns its id.
func (r *Rig) Insert(aggregateType, key, payload string) string {
	r.T.Helper()
	return Value[string](r, InsertSQL, aggregateType, key, payload)
}

// Load describes many rows for the default table.
type Load struct {
	Rows           int
	AggregateType  string // "order" by default
	Keys           int    // how many keys take turns; 1 by default
	Padding        int    // bytes added to each payload; they compress well
	PerTransaction int    // all rows in one transaction by default
}

// InsertMany commits a load, transaction after transaction.
func (r *Rig) InsertMany(load Load) {
	r.T.Helper()
	step := load.Rows
	if load.PerTransaction > 0 {
		step = load.PerTransaction
	}
	for first := 1; first <= load.Rows; first += step {
		r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
			SELECT coalesce(nullif($1, ''), 'order'), 'key-' || n % greatest($2::int, 1), 'Tested',
			       jsonb_build_object('n', n, 'padding', repeat('x', $3))
			FROM generate_series($4::int, $5::int) n`,
			load.AggregateType, load.Keys, load.Padding, first, min(first+step-1, load.Rows))
	}
}

// Noise writes about that much WAL to a table that is not the outbox.
func (r *Rig) Noise(megabytes int) {
	r.T.Helper()
	r.Exec(`CREATE TABLE IF NOT EXISTS noise (filler text)`)
	r.Exec(`INSERT INTO noise SELECT repeat('x', 1000) FROM generate_series(1, $1::int * 1000)`, megabytes)
	r.Exec(`TRUNCATE noise`)
}

// CurrentLSN is the end of the WAL written so far: no earlier than the end of any finished commit.
func (r *Rig) CurrentLSN() pglogrepl.LSN {
	r.T.Helper()
	return Value[pglogrepl.LSN](r, `SELECT pg_current_wal_lsn()::text`)
}

// ConfirmedLSN is how far the slot has moved.
func (r *Rig) ConfirmedLSN() pglogrepl.LSN {
	r.T.Helper()
	return Value[pglogrepl.LSN](r, `SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = $1`, r.Slot)
}

// WaitConfirmed waits until the slot has reached lsn.
func (r *Rig) WaitConfirmed(lsn pglogrepl.LSN) {
	r.T.Helper()
	Eventually(r.T, "the slot reaches "+lsn.String(), func() bool { return r.ConfirmedLSN() >= lsn })
}

// WalsenderPID is the server process that holds the slot, or 0 if none does.
func (r *Rig) WalsenderPID() int {
	r.T.Helper()
	return Value[int](r, `SELECT coalesce(max(active_pid), 0) FROM pg_replication_slots WHERE slot_name = $1`, r.Slot)
}

// DropSlot waits until nobody holds the slot, and drops it.
func (r *Rig) DropSlot() {
	r.T.Helper()
	Eventually(r.T, "the slot is free", func() bool { return r.WalsenderPID() == 0 })
	r.Exec(`SELECT pg_drop_replication_slot($1)`, r.Slot)
}
