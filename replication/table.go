package replication

import (
	"fmt"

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
	// Number is the column's place in the table, which it keeps through a rename.
	Number int16
}

// RelationMarksSQL computes Relation.Attachment and Relation.Storage from pg_class c.
const RelationMarksSQL = "concat(c.oid, '+', (SELECT xmin FROM pg_inherits WHERE inhrelid = c.oid LIMIT 1)), concat(c.oid, '@', c.relfilenode)"

// FamilySQL is a query for the OIDs of a table, given as an SQL expression, and of all the tables beneath it.
// Unlike pg_partition_tree it takes no locks.
func FamilySQL(table string) string {
	return `WITH RECURSIVE family (oid) AS (
  SELECT (` + table + `)::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
) SELECT oid FROM family`
}

// FamilyMarksSQL is an array of the Attachment and the Storage of each of those tables.
func FamilyMarksSQL(table string) string {
	return "ARRAY(SELECT unnest(ARRAY[" + RelationMarksSQL + "]) FROM pg_class c WHERE c.oid IN (" + FamilySQL(table) + "))"
}

// Relation is the outbox, a partition of it, or a table that inherits from it.
type Relation struct {
	OID  uint32
	Name sqltext.TableName
	// Parent is the table that it is a partition of or inherits from, or 0. Root is the outbox that it belongs to.
	Parent, Root uint32
	// Attachment changes when a partition is detached and attached again, and Storage when a table is rewritten or truncated.
	Attachment, Storage string
	// Detaching is set while a DETACH PARTITION CONCURRENTLY of it has begun and not finished.
	Detaching bool

	kind, persistence byte
	isPartition       bool
}

// HoldsRows reports whether the table stores rows itself. Those of a partitioned table are all in its partitions.
func (r Relation) HoldsRows() bool {
	return r.kind == 'r'
}

// HasFirstStorage reports whether the table has never been rewritten or truncated.
func (r Relation) HasFirstStorage() bool {
	return r.Storage == fmt.Sprintf("%d@%[1]d", r.OID)
}

// Table is the outbox.
type Table struct {
	Relation
	Columns []Column
	// Children are all the tables beneath it, in the order of their OIDs.
	Children []Relation
	// Readable is set if the session's role may select from it.
	Readable bool
	// RowSecurity is set if policies can hide rows from that role.
	RowSecurity bool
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
		JOIN pg_operator op ON op.oid = amopopr WHERE opcdefault AND opcintype = chain.oid), 'OPERATOR(pg_catalog.=)'), chain.oid
	FROM chain WHERE base = 0) base (base_type, equals, base_oid)`

// Column returns the column with this name, or nil.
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

// ParentOf is the table of the family that one of its children belongs to.
func (t *Table) ParentOf(child Relation) Relation {
	for _, relation := range t.Children {
		if relation.OID == child.Parent {
			return relation
		}
	}
	return t.Relation
}

// FamilyOIDs returns the OIDs of the table and its children.
func (t *Table) FamilyOIDs() (oids []uint32) {
	for _, relation := range t.Family() {
		oids = append(oids, relation.OID)
	}
	return oids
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
