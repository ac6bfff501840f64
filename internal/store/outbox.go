package store

import (
	"fmt"
	"slices"
	"strings"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// OutboxTables are all the tables that a query reads. It compares them with the ledger together, since a pass over the
// ledger for each would cost too much with a table for each tenant.
type OutboxTables []OutboxTable

// String names the tables in a message.
func (t OutboxTables) String() string {
	if len(t) == 1 {
		return t[0].Table.String()
	}
	return "the outbox tables"
}

func (t OutboxTables) names() []string {
	names := make([]string, len(t))
	for i := range t {
		names[i] = t[i].Table.String()
	}
	return names
}

// Unordered reports whether some table has no order column.
func (t OutboxTables) Unordered() bool {
	return slices.ContainsFunc(t, func(r OutboxTable) bool { return r.OrderColumn == "" })
}

// Finder returns a function that gives the index of the table that a listed id belongs to, or -1.
func (t OutboxTables) Finder() func(id string) int {
	indexes := make(map[event.Label]int, len(t))
	for i := range t {
		indexes[t[i].Label] = i + 1
	}
	isLabel := func(label event.Label) bool { return indexes[label] > 0 }
	return func(id string) int { return indexes[event.LabelOf(id, isLabel)] - 1 }
}

// lockSQL locks the tables, if there are any.
func (t OutboxTables) lockSQL(mode string) string {
	if len(t) == 0 {
		return ""
	}
	return "LOCK TABLE " + strings.Join(t.names(), ", ") + " IN " + mode + " MODE;"
}

// unionSQL puts queries together. The time to plan a UNION ALL grows faster than its length, so a long one is made of short
// ones, which an OFFSET keeps Postgres from merging again.
func unionSQL(queries []string) string {
	const width = 16
	if len(queries) == 1 {
		return queries[0]
	}
	if len(queries) <= width {
		return "(" + strings.Join(queries, ")\nUNION ALL (") + ")"
	}
	var groups []string
	for group := range slices.Chunk(queries, width) {
		groups = append(groups, "SELECT * FROM ("+unionSQL(group)+") some_tables OFFSET 0")
	}
	return unionSQL(groups)
}

// eventsSQL is a FROM item o with a row for each of the tables' rows that is an event. Its columns are the table's index
// (number), the row's address (part, place), xmin, its id as the relay lists it, and its rank in the order of publishing.
func (t OutboxTables) eventsSQL() string { return t.rowsSQL(OutboxTable.filterSQL) }

// everyRowSQL is eventsSQL with the rows that do not match --where.
func (t OutboxTables) everyRowSQL() string {
	return t.rowsSQL(func(OutboxTable) string { return "true" })
}

func (t OutboxTables) rowsSQL(condition func(OutboxTable) string) string {
	const columns = ") o (number, part, place, xmin, id, rank)"
	if len(t) == 0 {
		return `(SELECT 0, 0::oid, NULL::tid, NULL::xid, '' COLLATE "C", 0 WHERE false` + columns
	}
	comparable := !slices.ContainsFunc(t, func(r OutboxTable) bool { return r.OrderType != t[0].OrderType })
	queries := make([]string, len(t))
	for i, r := range t {
		// Without an order column, the rows' places on disk are the best guess.
		rank := "o.ctid"
		if r.OrderColumn != "" {
			rank = "o." + sqltext.Identifier(r.OrderColumn)
		}
		if !comparable {
			rank = "row_number() OVER (ORDER BY " + rank + ", o.ctid)"
		}
		queries[i] = fmt.Sprintf("SELECT %d, o.tableoid, o.ctid, o.xmin, %s, %s FROM %s o WHERE %s AND %s", i, r.idTextSQL(), rank, r.Table, r.onlySQL(), condition(r))
	}
	return "(" + unionSQL(queries) + columns
}

// UnlistedSQL is the FROM and WHERE of the rows o of eventsSQL that are not in the ledger, not parked and not in doubt.
// The script of init runs it on the user's search path.
func (t OutboxTables) UnlistedSQL(slot string) string {
	return t.absentFromSQL(slot, `SELECT pg_catalog.unnest(ids) FROM cdcrelay.ledger WHERE slot = %[1]s
    UNION ALL SELECT event_id COLLATE "default" FROM cdcrelay.doubts WHERE slot = %[1]s`)
}

// unlistedOrInDoubtSQL is UnlistedSQL with the rows in doubt.
func (t OutboxTables) unlistedOrInDoubtSQL(slot string) string {
	return t.absentFromSQL(slot, `SELECT id FROM cdcrelay.ledger l, unnest(ids) id WHERE l.slot = %[1]s
    AND NOT EXISTS (SELECT FROM cdcrelay.doubts d WHERE d.slot = %[1]s AND d.event_id = id)`)
}

// absentFromSQL selects the rows that are not parked, and whose ids the query does not give. The query takes the slot as %[1]s.
func (t OutboxTables) absentFromSQL(slot, idsQuery string) string {
	return fmt.Sprintf(`FROM %[2]s WHERE NOT EXISTS (
  SELECT FROM (
    `+idsQuery+`
    UNION ALL SELECT event_id FROM cdcrelay.dead_letters WHERE slot = %[1]s
  ) listed (id) WHERE listed.id = o.id)`, sqltext.Literal(slot), t.eventsSQL())
}

// hashJoinsOnly goes before UnlistedSQL. The planner takes each entry to list ten ids, and could pick a quadratic plan.
const hashJoinsOnly = "SET LOCAL enable_nestloop = off;"

// skipUnlistedSQL records as skipped every row that is not listed yet.
func (t OutboxTables) skipUnlistedSQL(slot string) string {
	return skipSQL(sqltext.Literal(slot), "o.id", t.UnlistedSQL(slot))
}

// skipSQL records as skipped the ids of the rows that a FROM gives.
func skipSQL(slot, id, from string) string {
	return fmt.Sprintf(`INSERT INTO cdcrelay.ledger (slot, outcome, ids) SELECT %s, 'skipped', pg_catalog.array_agg(id) FROM (
  SELECT %s, row_number() OVER () / %d %s
) unlisted (id, entry) GROUP BY entry;`, slot, id, EntrySize, from)
}
