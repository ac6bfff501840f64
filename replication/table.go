package replication

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
)

// Column is a column of the outbox, as the catalog has it.
type Column struct {
	Name string
	// Type is spelled for a cast, without any length.
	Type      string
	Integer   bool
	Generated bool
	// BaseType is Type without any domains, and Equals is its equality operator, spelled with its schema.
	BaseType, Equals string
}

// RelationMarksSQL computes Relation.Attachment and Relation.Storage from pg_class c.
const RelationMarksSQL = "concat(c.oid, '+', (SELECT xmin FROM pg_inherits WHERE inhrelid = c.oid LIMIT 1)), concat(c.oid, '@', c.relfilenode)"

// Relation is the outbox, a partition of it, or a table that inherits from it.
type Relation struct {
	OID  uint32
	Name sqltext.TableName
	// Attachment changes when a partition is detached and attached again, and Storage when a table is rewritten.
	Attachment, Storage string

	kind, persistence byte
	isPartition       bool
}

// Table is the outbox.
type Table struct {
	Relation
	Columns []Column
	// Children are all the tables beneath it, in the order of their OIDs.
	Children []Relation
}

// baseTypeSQL is a FROM item that computes Column.BaseType and Column.Equals from pg_attribute. It takes the
// operator from the type's default index class, which only a superuser can define.
const baseTypeSQL = `LATERAL (
	WITH RECURSIVE chain (oid, base) AS (
		SELECT oid, typbasetype FROM pg_type WHERE oid = atttypid
		UNION ALL SELECT under.oid, typbasetype FROM pg_type under JOIN chain ON under.oid = base
	)
	SELECT format_type(chain.oid, -1), coalesce((
		SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
		FROM pg_opclass JOIN pg_am am ON am.oid = opcmethod AND amname = 'btree'
		JOIN pg_amop ON (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3)
		JOIN pg_operator op ON op.oid = amopopr WHERE opcdefault AND opcintype = chain.oid), 'OPERATOR(pg_catalog.=)')
	FROM chain WHERE base = 0) base (base_type, equals)`

// InspectTable returns nil if there is no such table.
func InspectTable(ctx context.Context, db Querier, name sqltext.TableName) (*Table, error) {
	rows, _ := db.Query(ctx, `
		WITH RECURSIVE family (oid, is_root) AS (
			SELECT `+sqltext.FindTableSQL+`::oid, true
			UNION SELECT inhrelid, false FROM pg_inherits JOIN family ON inhparent = family.oid
		)
		SELECT c.oid, nspname, relname, relkind, relpersistence, relispartition, `+RelationMarksSQL+`
		FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
		ORDER BY is_root DESC, c.oid`, name.String())
	family, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (r Relation, err error) {
		err = row.Scan(&r.OID, &r.Name.Schema, &r.Name.Name, &r.kind, &r.persistence, &r.isPartition, &r.Attachment, &r.Storage)
		return r, err
	})
	if err != nil {
		return nil, fmt.Errorf("looking up the table %s: %w", name, err)
	}
	if len(family) == 0 {
		return nil, nil
	}

	table := &Table{Relation: family[0], Children: family[1:]}
	rows, _ = db.Query(ctx, `
		SELECT attname, format_type(atttypid, -1), coalesce(nullif(typbasetype, 0), atttypid) IN (20, 21, 23), attgenerated <> '',
		       base_type, equals
		FROM pg_attribute JOIN pg_type t ON t.oid = atttypid, `+baseTypeSQL+`
		WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum`, table.OID)
	if table.Columns, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Column]); err != nil {
		return nil, fmt.Errorf("reading the columns of %s: %w", table.Name, err)
	}
	return table, nil
}

// Column returns nil if the table has none of that name.
func (t *Table) Column(name string) *Column {
	for i := range t.Columns {
		if t.Columns[i].Name == name {
			return &t.Columns[i]
		}
	}
	return nil
}

// Family is the table and its children.
func (t *Table) Family() []Relation {
	return append([]Relation{t.Relation}, t.Children...)
}

// CheckStreamable refuses a table into which a row could be inserted without the stream showing it.
func (t *Table) CheckStreamable() *problem.Error {
	for _, relation := range t.Family() {
		name := relation.Name
		switch {
		case relation.OID != t.OID && !relation.isPartition:
			return problem.New(problem.Setup, "the table %s inherits from the outbox, and the stream would miss its rows", name).
				WithFix("use declarative partitions instead, or detach it: ALTER TABLE %s NO INHERIT %s;", name, t.Name)
		case relation.kind != 'r' && relation.kind != 'p':
			return problem.New(problem.Setup, "%s is %s, whose rows Postgres cannot replicate", name, kindName(relation.kind)).
				WithFix("make the outbox, and each of its partitions, an ordinary table")
		case relation.persistence != 'p':
			return problem.New(problem.Setup, "%s is unlogged, so its rows never reach the WAL", name).
				WithFix("ALTER TABLE %s SET LOGGED;", name)
		}
	}
	return nil
}

func kindName(kind byte) string {
	switch kind {
	case 'v':
		return "a view"
	case 'm':
		return "a materialized view"
	case 'f':
		return "a foreign table"
	}
	return "not a table"
}

// CameWithRows reports whether a partition holds rows from before it was attached, which no stream shows.
// A row is that old if its transaction is older than the attaching one, or is the same and wrote it earlier.
func (t *Table) CameWithRows(ctx context.Context, db Querier, partition Relation) (bool, error) {
	return t.hasRows(ctx, db, partition, `
		SELECT format('tableoid IN (SELECT relid FROM pg_partition_tree(%s))
			AND (age(xmin) > age(%L::xid) OR xmin = %2$L::xid AND cmin::text::bigint < %s)', inhrelid, xmin, cmin)
		FROM pg_inherits WHERE inhrelid = $2`)
}

// MayHaveBeenUnlogged reports whether a table's rows were written anew by a transaction that changed no column,
// which is the trace that SET LOGGED leaves. VACUUM FULL keeps the rows' transaction ids, and TRUNCATE keeps no rows.
func (t *Table) MayHaveBeenUnlogged(ctx context.Context, db Querier, relation Relation) (bool, error) {
	return t.hasRows(ctx, db, relation, `
		SELECT format('tableoid = %s AND xmin = %L::xid', c.oid, c.xmin) FROM pg_class c
		WHERE c.oid = $2 AND relfilenode NOT IN (0, c.oid)
		  AND NOT EXISTS (SELECT FROM pg_attribute a WHERE attrelid = c.oid AND a.xmin = c.xmin)`)
}

// hasRows takes a query for a condition on the rows of the relation $2. If that returns none, no row is read.
func (t *Table) hasRows(ctx context.Context, db Querier, relation Relation, conditionSQL string) (bool, error) {
	var query string
	// Through the outbox, because the relay may have no rights on a partition. Its bounds spare the others.
	err := db.QueryRow(ctx, `
		SELECT format('SELECT EXISTS (SELECT FROM %s WHERE %s AND %s)',
			$1::oid::regclass, coalesce(pg_get_partition_constraintdef($2), 'true'), condition)
		FROM (`+conditionSQL+`) found (condition)`, t.OID, relation.OID).Scan(&query)
	if errors.Is(err, pgx.ErrNoRows) {
		return false, nil
	}
	var found bool
	if err == nil {
		err = db.QueryRow(ctx, query, pgx.QueryExecModeExec).Scan(&found)
	}
	if err != nil {
		return false, fmt.Errorf("looking in %s for rows that the stream has not shown: %w", relation.Name, err)
	}
	return found, nil
}
