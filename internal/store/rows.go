package store

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// OutboxTable is what queries need to know of the outbox, or of a part of it.
type OutboxTable struct {
	Table    sqltext.TableName
	IDColumn string
	// IDType is the id's base type, written for a cast, and IDEquals is its equality operator.
	IDType, IDEquals string
	// OrderColumn is empty for none.
	OrderColumn string

	// only is an SQL condition on the table's columns that narrows the rows, or "".
	only string
	// columns is the select list of a whole row, or "" for all the table's columns.
	columns string
}

// idTextSQL is the id of the outbox row o as the stream prints it. A cast to text would differ for char(n), inet and bool.
func (r OutboxTable) idTextSQL() string {
	return `pg_catalog.concat(o.` + sqltext.Identifier(r.IDColumn) + `) COLLATE "C"`
}

// onlySQL is the condition that narrows the rows. Its column names are bare, so the table must be alone in its FROM.
func (r OutboxTable) onlySQL() string {
	if r.only == "" {
		return "true"
	}
	return "(" + r.only + ")"
}

// HasIntegerIDs reports whether the ids are of the kind that a sequence gives, and can give again after a restart.
func (r OutboxTable) HasIntegerIDs() bool {
	return integerBits[r.IDType] > 0
}

var integerBits = map[string]int{"smallint": 16, "integer": 32, "bigint": 64}

// canHoldID reports whether the id column's type can hold an id. A listed id from before a change of that type would fail its cast.
func (r OutboxTable) canHoldID(id string) bool {
	switch {
	case r.HasIntegerIDs():
		_, err := strconv.ParseInt(id, 10, integerBits[r.IDType])
		return err == nil
	case r.IDType == "uuid":
		return new(pgtype.UUID).Scan(id) == nil
	}
	return id != ""
}

// possibleIDs leaves out the ids that no row can have.
func (r OutboxTable) possibleIDs(ids []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !r.canHoldID(id) })
}

// UnlistedSQL is the FROM and WHERE of the outbox rows o that are not in the ledger, not parked and not in doubt.
// The script of init runs it, and the statements that skip rows, on the user's search path.
func (r OutboxTable) UnlistedSQL(slot string) string {
	return r.absentFromSQL(slot, `SELECT pg_catalog.unnest(ids) FROM cdcrelay.ledger WHERE slot = %[1]s
    UNION ALL SELECT event_id COLLATE "default" FROM cdcrelay.doubts WHERE slot = %[1]s`)
}

// unlistedOrInDoubtSQL is UnlistedSQL with the rows in doubt.
func (r OutboxTable) unlistedOrInDoubtSQL(slot string) string {
	return r.absentFromSQL(slot, `SELECT id FROM cdcrelay.ledger l, unnest(ids) id WHERE l.slot = %[1]s
    AND NOT EXISTS (SELECT FROM cdcrelay.doubts d WHERE d.slot = %[1]s AND d.event_id = id)`)
}

// absentFromSQL selects the rows that are not parked, and whose ids the query does not give. The query takes the slot as %[1]s.
func (r OutboxTable) absentFromSQL(slot, idsQuery string) string {
	return fmt.Sprintf(`FROM %[2]s o WHERE %[4]s AND NOT EXISTS (
  SELECT FROM (
    `+idsQuery+`
    UNION ALL SELECT event_id FROM cdcrelay.dead_letters WHERE slot = %[1]s
  ) listed (id) WHERE listed.id = %[3]s)`, sqltext.Literal(slot), r.Table, r.idTextSQL(), r.onlySQL())
}

// wholeRowSQL joins each address (u.part, u.place) with its row, as "whole". Sorts and joins with the ledger
// handle only addresses, so that no payload spills to temporary files.
func (r OutboxTable) wholeRowSQL() string {
	return fmt.Sprintf("LATERAL (%s WHERE w.ctid = u.place AND w.tableoid = u.part AND %s OFFSET 0) whole", r.allRowsSQL(), r.onlySQL())
}

// allRowsSQL selects the whole of every row w.
func (r OutboxTable) allRowsSQL() string {
	return fmt.Sprintf("SELECT %s FROM %s w", cmp.Or(r.columns, "*"), r.Table)
}

// missedSQL selects the rows to publish, by the order column. It gives these values of each "whole" row, and then its id.
func (r OutboxTable) missedSQL(slot, values string, doubts DoubtAction) string {
	// Without an order column, the rows' places on disk are the best guess.
	order := "o.ctid"
	if r.OrderColumn != "" {
		order = "o." + sqltext.Identifier(r.OrderColumn)
	}
	from := r.UnlistedSQL(slot)
	if doubts == ResendDoubts {
		from = r.unlistedOrInDoubtSQL(slot)
	}
	return fmt.Sprintf(`SELECT %s, u.id FROM (SELECT o.tableoid, o.ctid, %s, %s %s ORDER BY 3, 2 OFFSET 0) u (part, place, rank, id), %s
		ORDER BY u.rank, u.place`, values, order, r.idTextSQL(), from, r.wholeRowSQL())
}

// hashJoinsOnly goes before UnlistedSQL. The planner takes each entry to list ten ids, and could pick a quadratic plan.
const hashJoinsOnly = "SET LOCAL enable_nestloop = off;"

// SkipUnlistedSQL records as skipped every row that is not listed yet.
func (r OutboxTable) SkipUnlistedSQL(slot string) string {
	return r.skipSQL(slot, r.UnlistedSQL(slot))
}

// SkipSentSQL records as skipped, in a ledger that is still empty, every row for which unsent is false.
func (r OutboxTable) SkipSentSQL(slot string, unsent sqltext.Condition) string {
	return r.skipSQL(slot, fmt.Sprintf("FROM (SELECT * FROM %s WHERE %s IS FALSE) o", r.Table, unsent))
}

func (r OutboxTable) skipSQL(slot, from string) string {
	return fmt.Sprintf(`INSERT INTO cdcrelay.ledger (slot, outcome, ids)
SELECT %s, 'skipped', pg_catalog.array_agg(id) FROM (
  SELECT %s, row_number() OVER () / %d %s
) unlisted (id, entry) GROUP BY entry;`, sqltext.Literal(slot), r.idTextSQL(), EntrySize, from)
}

// cloneRow copies all of a row's values into one allocation. NULL stays nil, and an empty value stays empty.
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

// rowVisitor is given an outbox row, as an event without a position or a time, and the values that its query selects after it.
type rowVisitor func(row event.Event, extra [][]byte) error

// rowReader streams the rows of queries in text format, the same bytes that the replication stream would give.
// All its queries must select the same columns: the outbox's, and then some extra ones.
type rowReader struct {
	conn   *pgx.Conn
	extra  int
	layout *event.Layout
}

// each visits the rows of a query.
func (r *rowReader) each(ctx context.Context, visit rowVisitor, query string, textArgs ...[]byte) error {
	if _, err := r.read(ctx, visit, printedOnUserPathSQL(query), textArgs); err != nil {
		return err
	}
	return restoreSafePath(ctx, r.conn)
}

// fetch visits the next EntrySize rows of a cursor, and reports whether there may be more.
func (r *rowReader) fetch(ctx context.Context, visit rowVisitor, cursor string) (more bool, err error) {
	return r.fetchUpTo(ctx, EntrySize, visit, cursor)
}

func (r *rowReader) fetchUpTo(ctx context.Context, rows int, visit rowVisitor, cursor string) (more bool, err error) {
	// The values are printed on the user's path, as the stream prints them.
	if _, err := r.conn.Exec(ctx, "SELECT set_config('search_path', current_setting($1), false)", sqltext.UserPathSetting); err != nil {
		return false, err
	}
	count, err := r.read(ctx, visit, "FETCH "+strconv.Itoa(rows)+" FROM "+cursor, nil)
	if err == nil {
		_, err = r.conn.Exec(ctx, "SET search_path = "+sqltext.SafePath)
	}
	return count == rows, err
}

// read runs a query, visits its rows and counts them. If visit fails it closes the connection, since the rest could be very long.
func (r *rowReader) read(ctx context.Context, visit rowVisitor, query string, textArgs [][]byte) (count int, err error) {
	result := r.conn.PgConn().ExecParams(ctx, query, textArgs, nil, nil, nil)
	if fields := result.FieldDescriptions(); r.layout == nil && len(fields) > 0 {
		r.layout = &event.Layout{}
		for _, field := range fields[:len(fields)-r.extra] {
			r.layout.Columns = append(r.layout.Columns, event.Column{Name: field.Name, Type: field.DataTypeOID})
		}
	}
	for ; result.NextRow(); count++ {
		values, n := cloneRow(result.Values()), len(r.layout.Columns)
		if err := visit(event.Event{Layout: r.layout, Values: values[:n:n]}, values[n:]); err != nil {
			_ = r.conn.PgConn().Conn().Close()
			_, _ = result.Close()
			return count, err
		}
	}
	if _, err := result.Close(); err != nil {
		return count, fmt.Errorf("reading the outbox: %w", err)
	}
	return count, nil
}

// textArray encodes an argument for rowReader.each.
func textArray(conn *pgx.Conn, values []string) ([]byte, error) {
	return conn.TypeMap().Encode(pgtype.TextArrayOID, pgtype.TextFormatCode, values, nil)
}

// idSet collects a query's one column of text.
func idSet(ctx context.Context, conn *pgx.Conn, query string, args ...any) (map[string]bool, error) {
	set := map[string]bool{}
	var id string
	rows, _ := conn.Query(ctx, query, args...)
	_, err := pgx.ForEachRow(rows, []any{&id}, func() error {
		set[id] = true
		return nil
	})
	return set, err
}

// idEqualsSQL is the id of the outbox row with this alias, followed by its type's own "=", which its index
// answers. That operator may be outside pg_catalog, as citext's is. The cast makes the types fit it exactly,
// so that no other operator in its schema can be chosen. Compare with a value of IDType.
func (r OutboxTable) idEqualsSQL(alias string) string {
	return alias + "." + sqltext.Identifier(r.IDColumn) + "::" + r.IDType + " " + r.IDEquals
}

// printedOnUserPathSQL makes a query print its values as the stream does, which is on the user's path: a regclass
// or a regtype has its schema only if that is not on the path. Postgres has resolved the query's own names
// by the time that the path changes. Call restoreSafePath once the rows are read.
func printedOnUserPathSQL(query string) string {
	return "SELECT * FROM (" + query + ") printed WHERE (SELECT " + sqltext.UserPathSQL + ") IS NOT NULL"
}

// restoreSafePath ends a switch to the user's path. Outside a transaction, that has ended with its statement.
func restoreSafePath(ctx context.Context, conn *pgx.Conn) error {
	if conn.PgConn().TxStatus() != 'T' {
		return nil
	}
	_, err := conn.Exec(ctx, "SELECT "+sqltext.SafePathSQL)
	return err
}
