package store

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
)

// Rows is what queries need to know of the outbox.
type Rows struct {
	Table    sqltext.TableName
	IDColumn string
	// IDType is the id's base type, spelled for a cast, and IDEquals is its equality operator.
	IDType, IDEquals string
	// OrderColumn is empty for none.
	OrderColumn string
}

// idTextSQL is the id of the outbox row o as the stream prints it. A cast to text differs for char(n), inet and bool.
func (r Rows) idTextSQL() string {
	return `pg_catalog.concat(o.` + sqltext.Identifier(r.IDColumn) + `) COLLATE "C"`
}

// UnlistedSQL is the FROM and WHERE of the outbox rows o that neither the ledger nor a dead letter lists.
// The script of init runs it, and the statements that skip rows, on the user's search path.
func (r Rows) UnlistedSQL(slot string) string {
	return fmt.Sprintf(`FROM %[1]s o WHERE NOT EXISTS (
  SELECT FROM (
    SELECT pg_catalog.unnest(ids) FROM cdcrelay.ledger WHERE slot = %[2]s
    UNION ALL SELECT event_id FROM cdcrelay.dead_letters WHERE slot = %[2]s
  ) listed (id) WHERE listed.id = %[3]s)`, r.Table, sqltext.Literal(slot), r.idTextSQL())
}

// hashJoinsOnly goes before UnlistedSQL. The planner takes each entry to list ten ids, and could pick a quadratic plan.
const hashJoinsOnly = "SET LOCAL enable_nestloop = off;"

// SkipUnlistedSQL records as skipped every row that is not listed yet.
func (r Rows) SkipUnlistedSQL(slot string) string {
	return r.skipSQL(slot, r.UnlistedSQL(slot))
}

// SkipSentSQL records as skipped, in a ledger that is still empty, every row for which unsent is false.
func (r Rows) SkipSentSQL(slot string, unsent sqltext.Condition) string {
	return r.skipSQL(slot, fmt.Sprintf("FROM (SELECT * FROM %s WHERE %s IS FALSE) o", r.Table, unsent))
}

func (r Rows) skipSQL(slot, from string) string {
	return fmt.Sprintf(`INSERT INTO cdcrelay.ledger (slot, outcome, ids)
SELECT %s, 'skipped', pg_catalog.array_agg(id) FROM (
  SELECT %s, row_number() OVER () / %d %s
) unlisted (id, entry) GROUP BY entry;`, sqltext.Literal(slot), r.idTextSQL(), EntrySize, from)
}

// View is the outbox and the ledger as they were at one moment. It has its Store's connection until Close.
type View struct {
	tx   pgx.Tx
	slot string
	rows Rows
}

// ViewAt sees the database as a new slot's snapshot does, or as it is now if snapshot is nil.
func (s *Store) ViewAt(ctx context.Context, rows Rows, snapshot *replication.Snapshot) (*View, error) {
	tx, err := s.conn.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	if err != nil {
		return nil, err
	}
	// A view waits for Kafka as long as it takes.
	prepare := "SET LOCAL idle_in_transaction_session_timeout = 0;" + hashJoinsOnly
	if snapshot != nil {
		prepare = "SET TRANSACTION SNAPSHOT " + sqltext.Literal(snapshot.Name) + ";" + prepare
	}
	// The lock keeps the table from being rewritten or swapped, which would make it look empty.
	if _, err := tx.Exec(ctx, prepare+fmt.Sprintf("SELECT FROM %s LIMIT 0", rows.Table)); err != nil {
		return nil, fmt.Errorf("taking a snapshot of %s: %w", rows.Table, err)
	}
	return &View{tx: tx, slot: s.slot, rows: rows}, nil
}

// Close commits what SkipUnlisted wrote.
func (v *View) Close(ctx context.Context) error {
	return v.tx.Commit(ctx)
}

// CountUnlisted is the number of rows that were never published, parked or skipped.
func (v *View) CountUnlisted(ctx context.Context) (count int64, err error) {
	if err = v.tx.QueryRow(ctx, "SELECT count(*) "+v.rows.UnlistedSQL(v.slot)).Scan(&count); err != nil {
		return 0, fmt.Errorf("comparing %s with the ledger: %w", v.rows.Table, err)
	}
	return count, nil
}

// SkipUnlisted records the unlisted rows as skipped.
func (v *View) SkipUnlisted(ctx context.Context) error {
	_, err := v.tx.Exec(ctx, v.rows.SkipUnlistedSQL(v.slot))
	return err
}

// EachUnlisted visits the unlisted rows by the order column, as events without a position or a time.
func (v *View) EachUnlisted(ctx context.Context, visit func(event.Event) error) error {
	// Without an order column, the rows' places on disk are the best guess.
	order := "o.ctid"
	if v.rows.OrderColumn != "" {
		order = "o." + sqltext.Identifier(v.rows.OrderColumn)
	}
	// The join and the sort see only addresses, so that no payload spills to temporary files.
	return eachRow(ctx, v.tx.Conn(), visit, fmt.Sprintf(`
		SELECT whole.* FROM (SELECT o.tableoid, o.ctid, %s %s ORDER BY 3, 2 OFFSET 0) u (part, place, rank),
		LATERAL (SELECT * FROM %s w WHERE w.ctid = u.place AND w.tableoid = u.part OFFSET 0) whole
		ORDER BY u.rank, u.place`, order, v.rows.UnlistedSQL(v.slot), v.rows.Table))
}

// Present returns those of the ids that the outbox has a row for.
func (v *View) Present(ctx context.Context, ids []string) (map[string]bool, error) {
	return v.idSet(ctx, fmt.Sprintf("SELECT %s FROM %s o WHERE %s ANY ($1::text[]::%s[])",
		v.rows.idTextSQL(), v.rows.Table, v.rows.idEqualsSQL("o"), v.rows.IDType), ids)
}

// ListedByRecovery returns those of the ids that are parked, or in an entry that reaches this LSN and that a
// recovery wrote. A recovery's LSNs are odd, which no commit's is.
func (v *View) ListedByRecovery(ctx context.Context, ids []string, from event.LSN) (map[string]bool, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	return v.idSet(ctx, `
		SELECT id FROM (
			SELECT unnest(ids) FROM cdcrelay.ledger WHERE slot = $2 AND max_lsn + 1 >= $3 AND (max_lsn - '0/0') % 2 = 1
			UNION ALL SELECT event_id FROM cdcrelay.dead_letters WHERE slot = $2 AND (lsn - '0/0') % 2 = 1
		) listed (id) WHERE id IN (SELECT unnest($1::text[]))`, ids, v.slot, from)
}

func (v *View) idSet(ctx context.Context, query string, args ...any) (map[string]bool, error) {
	found := map[string]bool{}
	var id string
	rows, _ := v.tx.Query(ctx, query, args...)
	_, err := pgx.ForEachRow(rows, []any{&id}, func() error {
		found[id] = true
		return nil
	})
	return found, err
}

// NewestRowsGone reports whether the outbox lacks a row that the last entry of published events lists.
// It passes over entries whose transactions may still be waiting for a standby, and so be invisible.
func (v *View) NewestRowsGone(ctx context.Context) (bool, error) {
	var ids []string
	err := v.tx.QueryRow(ctx, `
		SELECT (SELECT ids FROM cdcrelay.ledger WHERE slot = $1 AND outcome = 'published' AND `+visibleSQL+` ORDER BY seq DESC LIMIT 1)`,
		v.slot).Scan(&ids)
	if err != nil {
		return false, err
	}
	present, err := v.Present(ctx, ids)
	return slices.ContainsFunc(ids, func(id string) bool { return !present[id] }), err
}

// visibleSQL holds for a ledger entry once every transaction that it lists is visible. The stream can show a
// commit sooner than queries do. Transaction ids above all of today's come from before a restore.
const visibleSQL = `(recorded_by < pg_snapshot_xmin(pg_current_snapshot()) OR recorded_by > pg_snapshot_xmax(pg_current_snapshot()))`

// cloneRow copies all values into one allocation, and keeps NULL apart from empty.
func cloneRow(row [][]byte) [][]byte {
	values, text := make([][]byte, len(row)), bytes.Join(row, nil)
	if text == nil {
		text = []byte{}
	}
	for i, value := range row {
		if value != nil {
			values[i], text = text[:len(value):len(value)], text[len(value):]
		}
	}
	return values
}

// eachRow streams a query's rows in text format, the same bytes that the replication stream would give.
// After an error from visit the connection is closed, since the rest of the result could be very long.
func eachRow(ctx context.Context, conn *pgx.Conn, visit func(event.Event) error, query string, textArgs ...[]byte) error {
	result := conn.PgConn().ExecParams(ctx, printedOnUserPathSQL(query), textArgs, nil, nil, nil)
	layout := &event.Layout{}
	for _, field := range result.FieldDescriptions() {
		layout.Columns = append(layout.Columns, event.Column{Name: field.Name, Type: field.DataTypeOID})
	}
	for result.NextRow() {
		if err := visit(event.Event{Layout: layout, Values: cloneRow(result.Values())}); err != nil {
			_ = conn.PgConn().Conn().Close()
			_, _ = result.Close()
			return err
		}
	}
	if _, err := result.Close(); err != nil {
		return fmt.Errorf("reading the outbox: %w", err)
	}
	return restoreSafePath(ctx, conn)
}
