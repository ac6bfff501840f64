package store

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
)

// OutboxTable is what queries need to know of one outbox table, or of a part of it.
type OutboxTable struct {
	Table    sqltext.TableName
	OID      uint32
	Label    event.Label
	IDColumn string
	// IDType is the id's base type, written for a cast, and IDEquals is its equality operator.
	IDType, IDEquals string
	// OrderColumn is empty for none.
	OrderColumn, OrderType string
	// Filter is --where, or nil. A row that does not match it is no event, but a listed row is found by its id all the same.
	Filter *sqltext.Condition
	// only is an SQL condition on the table's columns that narrows the rows, or "".
	only string
	// columns is the select list of a whole row, or "" for all the table's columns.
	columns string
}

// NewOutboxTable describes a table that has this id column.
func NewOutboxTable(table *replication.Table, label event.Label, idColumn string, filter *sqltext.Condition) OutboxTable {
	id := table.Column(idColumn)
	return OutboxTable{Table: table.Name, OID: table.OID, Label: label, IDColumn: id.Name, IDType: id.BaseType, IDEquals: id.Equals, Filter: filter}
}

// idTextSQL is the id of the outbox row o as the relay lists it. A cast to text would differ from what the stream prints for
// char(n), inet and bool.
func (r OutboxTable) idTextSQL() string {
	id := "pg_catalog.concat(o." + sqltext.Identifier(r.IDColumn) + ")"
	if r.Label != "" {
		id = "coalesce(" + sqltext.Literal(r.Label.Prefix()) + " || nullif(" + id + ", ''), '')"
	}
	return id + ` COLLATE "C"`
}

// filterSQL holds for the rows that are events. Like onlySQL it has bare column names.
func (r OutboxTable) filterSQL() string {
	if r.Filter == nil {
		return "true"
	}
	return r.Filter.String()
}

// ownIDs returns the ids that are this table's, without their label.
func (r OutboxTable) ownIDs(listed []string) (ids []string) {
	for _, id := range listed {
		if own, found := strings.CutPrefix(id, r.Label.Prefix()); found {
			ids = append(ids, own)
		}
	}
	return ids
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
	conn  *pgx.Conn
	extra int
	label event.Label
	// layout is learned from the first query, unless layouts is set. Then a row's last extra value is an index into those.
	layout  *event.Layout
	layouts []*event.Layout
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
	if fields := result.FieldDescriptions(); r.layout == nil && r.layouts == nil && len(fields) > 0 {
		r.layout = &event.Layout{Label: r.label}
		for _, field := range fields[:len(fields)-r.extra] {
			r.layout.Columns = append(r.layout.Columns, event.Column{Name: field.Name, Type: field.DataTypeOID})
		}
	}
	for ; result.NextRow(); count++ {
		values, layout := cloneRow(result.Values()), r.layout
		if r.layouts != nil {
			index, _ := strconv.Atoi(string(values[len(values)-1])) // The query has it as a constant.
			layout = r.layouts[index]
		}
		n := len(layout.Columns)
		if err := visit(event.Event{Layout: layout, Values: values[:n:n]}, values[len(values)-r.extra:]); err != nil {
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
