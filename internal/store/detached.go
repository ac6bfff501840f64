package store

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
)

// DetachedTable is a former partition of the outbox.
type DetachedTable struct {
	OID  uint32
	Name sqltext.TableName
	// Readable is set if the relay's role may select from it. The outbox's grants do not cover it.
	Readable bool
	// Detacher is no older than the transaction that detached it.
	Detacher string
	// Columns has its columns' names at their numbers, less one. A dropped column's is empty.
	Columns []string
}

// DetachedTables describes those of the tables that still exist. It leaves out the partitions of any of them, which are read through it.
func (s *Store) DetachedTables(ctx context.Context, oids []uint32) ([]DetachedTable, error) {
	rows, _ := s.conn.Query(ctx, `
		SELECT c.oid, nspname, relname, has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'),
		       (SELECT a.xmin::text FROM pg_class a WHERE a.oid = c.oid OR a.oid IN (SELECT relid FROM pg_partition_ancestors(c.oid))
		        ORDER BY age(a.xmin) LIMIT 1),
		       ARRAY(SELECT CASE WHEN attisdropped THEN '' ELSE attname::text END FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum)
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE c.oid = ANY ($1) AND relkind IN ('r', 'p') AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid AND inhparent = ANY ($1))
		ORDER BY c.oid`, oids)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (t DetachedTable, err error) {
		err = row.Scan(&t.OID, &t.Name.Schema, &t.Name.Name, &t.Readable, &t.Detacher, &t.Columns)
		return t, err
	})
}

// Existing returns those of the tables that have not been dropped.
func (s *Store) Existing(ctx context.Context, oids []uint32) (existing []uint32, err error) {
	err = s.conn.QueryRow(ctx, "SELECT ARRAY(SELECT oid FROM pg_class WHERE oid = ANY ($1) ORDER BY oid)", oids).Scan(&existing)
	return existing, err
}

// column finds one of the outbox's columns in the table: by its name or, if it was renamed after the table left, by its number.
func (t DetachedTable) column(outbox *replication.Table, column replication.Column) string {
	for _, name := range t.Columns {
		if name == column.Name {
			return name
		}
	}
	if at := int(column.Number) - 1; at < len(t.Columns) && outbox.Column(t.Columns[at]) == nil {
		return t.Columns[at]
	}
	return ""
}

// Rows reads the table as if it were the outbox, which rows describes. It fails if the table has no id column.
// With beforeDetach, it leaves out what was written to the table after it had left, which was never in the outbox.
func (t DetachedTable) Rows(outbox *replication.Table, rows OutboxTable, beforeDetach bool) (_ OutboxTable, ok bool) {
	detached := OutboxTable{Table: t.Name, Label: rows.Label, Filter: rows.Filter}
	var list []string
	for _, column := range outbox.Columns {
		name := t.column(outbox, column)
		if name == "" {
			continue
		}
		list = append(list, sqltext.Identifier(name)+" AS "+sqltext.Identifier(column.Name))
		if column.Name == rows.IDColumn {
			detached.IDColumn = name
		}
		if column.Name == rows.OrderColumn {
			detached.OrderColumn = name
		}
	}
	detached.columns = strings.Join(list, ", ")
	if beforeDetach {
		detached.only = fmt.Sprintf("age(xmin) >= age(%s::xid)", sqltext.Literal(t.Detacher))
	}
	return detached, detached.IDColumn != ""
}

// CountUnlistedIn counts the unlisted rows of a detached table with the rights of the schema's owner.
func (s *Store) CountUnlistedIn(ctx context.Context, table DetachedTable, idColumn string) (count int64, err error) {
	err = s.conn.QueryRow(ctx, "SELECT cdcrelay.count_unlisted($1, $2, $3)", s.slot, table.OID, idColumn).Scan(&count)
	return count, err
}
