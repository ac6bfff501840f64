package replication

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/sqltext"
)

// MatchingSQL is a query for the oid, nspname and relname of a set's tables. A partition is read through its parent,
// and so is never one of them.
func MatchingSQL(set sqltext.TableSet) string {
	return `SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind IN ('r', 'p') AND NOT relispartition AND ` + set.MatchSQL("nspname", "relname")
}

// familiesSQL is FamilySQL for all the tables whose OIDs a query gives. Its rows are (root, oid).
func familiesSQL(rootsQuery string) string {
	return `WITH RECURSIVE family (root, oid) AS (
  SELECT oid, oid FROM (` + rootsQuery + `) roots UNION SELECT root, inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
) TABLE family`
}

// InspectTable reads a table's columns and partitions from the catalog. It returns nil if there is no such table.
func InspectTable(ctx context.Context, db Querier, name sqltext.TableName) (*Table, error) {
	tables, err := inspectTables(ctx, db, "SELECT "+sqltext.FindTableSQL+"::oid AS oid", name.String())
	if err != nil {
		return nil, fmt.Errorf("looking up the table %s: %w", name, err)
	}
	if len(tables) == 0 {
		return nil, nil
	}
	return tables[0], nil
}

// InspectMatching is InspectTable for all the tables of a Qualified set, in the order of their OIDs.
func InspectMatching(ctx context.Context, db Querier, set sqltext.TableSet) ([]*Table, error) {
	tables, err := inspectTables(ctx, db, MatchingSQL(set))
	if err != nil {
		return nil, fmt.Errorf("looking up the tables %s: %w", set, err)
	}
	return tables, nil
}

// InspectByOID is InspectTable for those of these tables that exist, in the order of their OIDs.
func InspectByOID(ctx context.Context, db Querier, oids ...uint32) ([]*Table, error) {
	tables, err := inspectTables(ctx, db, "SELECT oid FROM pg_class WHERE oid = ANY ($1) AND relkind IN ('r', 'p')", oids)
	if err != nil {
		return nil, fmt.Errorf("looking up the outbox: %w", err)
	}
	return tables, nil
}

// inspectTables takes two queries, however many tables there are.
func inspectTables(ctx context.Context, db Querier, rootsQuery string, args ...any) (tables []*Table, err error) {
	rows, _ := db.Query(ctx, `
		SELECT root, c.oid, nspname, relname, relkind, relpersistence, relispartition, `+RelationMarksSQL+`,
		       coalesce(inhparent, 0), coalesce(inhdetachpending, false),
		       has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') IS TRUE, row_security_active(c.oid)
		FROM (`+familiesSQL(rootsQuery)+`) family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
		LEFT JOIN pg_inherits ON inhrelid = c.oid AND inhseqno = 1
		ORDER BY root, c.oid = root DESC, c.oid`, args...)
	var r Relation
	var readable, rowSecurity bool
	_, err = pgx.ForEachRow(rows, []any{
		&r.Root, &r.OID, &r.Name.Schema, &r.Name.Name, &r.kind, &r.persistence, &r.isPartition, &r.Attachment, &r.Storage, &r.Parent, &r.Detaching,
		&readable, &rowSecurity,
	}, func() error {
		if r.OID == r.Root {
			tables = append(tables, &Table{Relation: r, Readable: readable, RowSecurity: rowSecurity})
		} else if last := len(tables) - 1; last >= 0 && tables[last].OID == r.Root {
			tables[last].Children = append(tables[last].Children, r)
		}
		return nil
	})
	if err != nil || len(tables) == 0 {
		return nil, err
	}
	rows, _ = db.Query(ctx, `
		WITH attribute AS MATERIALIZED (
			SELECT attrelid, attnum, attname, atttypid, attgenerated FROM pg_attribute WHERE attrelid = ANY ($1) AND attnum > 0 AND NOT attisdropped
		), type AS MATERIALIZED (
			SELECT atttypid, format_type(atttypid, -1) AS name, coalesce(nullif(typbasetype, 0), atttypid) IN (20, 21, 23) AS is_integer, base_type, equals
			FROM (SELECT DISTINCT atttypid FROM attribute) used JOIN pg_type t ON t.oid = atttypid, `+baseTypeSQL+`
		)
		SELECT attrelid, attname, name, is_integer, attgenerated <> '', base_type, equals, attnum
		FROM attribute JOIN type USING (atttypid) ORDER BY attrelid, attnum`, OIDs(tables))
	var c Column
	columns, err := collectByTable(rows, &c, []any{&c.Name, &c.Type, &c.Integer, &c.Generated, &c.BaseType, &c.Equals, &c.Number}, slices.Equal)
	for _, table := range tables {
		table.Columns = columns[table.OID]
	}
	return tables, err
}

// OIDs returns the tables' OIDs, without their children's.
func OIDs(tables []*Table) []uint32 {
	oids := make([]uint32, len(tables))
	for i, table := range tables {
		oids[i] = table.OID
	}
	return oids
}

// collectByTable groups rows that are sorted by their first column, a table's OID. The targets scan the other columns into
// item. A table whose items equal those of the one before it shares them, which saves most of the memory for many tenants.
func collectByTable[T any](rows pgx.Rows, item *T, targets []any, equal func(a, b []T) bool) (map[uint32][]T, error) {
	byTable := map[uint32][]T{}
	var oid, open uint32
	var items, previous []T
	finish := func() {
		if len(items) > 0 && !equal(items, previous) {
			previous = slices.Clone(items)
		}
		if len(items) > 0 {
			byTable[open] = previous
		}
		items = items[:0]
	}
	_, err := pgx.ForEachRow(rows, append([]any{&oid}, targets...), func() error {
		if oid != open {
			finish()
		}
		open, items = oid, append(items, *item)
		return nil
	})
	finish()
	return byTable, err
}

// CatalogDigest returns a short text that changes whenever one of a set's tables or the publication does. It lets a relay of
// many tables see that nothing has changed without reading them all.
func CatalogDigest(ctx context.Context, db Querier, set sqltext.TableSet, publication string) (digest string, err error) {
	err = db.QueryRow(ctx, `
		WITH family AS MATERIALIZED (`+familiesSQL(MatchingSQL(set))+`)
		SELECT concat_ws('/', count(*), sum(hashtextextended(version, 0))) FROM (
			SELECT concat_ws(' ', c.oid, c.xmin, n.xmin, relfilenode, (SELECT max(xmin::text) FROM pg_inherits WHERE inhrelid = c.oid),
				(SELECT sum(xmin::text::bigint) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0))
			FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
			UNION ALL SELECT concat_ws(' ', p.oid, p.xmin, d.objid) FROM pg_publication p
			LEFT JOIN pg_depend d ON (refclassid, refobjid) = ('pg_publication'::regclass, p.oid) WHERE pubname = $1
			UNION ALL SELECT concat_ws(' ', oid, xmin) FROM pg_enum
		) catalog (version)`, publication).Scan(&digest)
	if err != nil {
		return "", fmt.Errorf("looking for changes of the tables %s: %w", set, err)
	}
	return digest, nil
}

// Writer is a transaction that may be inserting into a table.
type Writer struct {
	Table uint32
	// PID is 0 for a prepared transaction.
	PID int32
	// VirtualID can change when the transaction is prepared. ID does not, but is "" until the first write.
	VirtualID, ID string
}

// IsSameTransaction reports whether two looks have found one transaction.
func (w Writer) IsSameTransaction(other Writer) bool {
	return w.VirtualID == other.VirtualID || w.ID != "" && w.ID == other.ID
}

// OpenWriters lists the writers of these tables, prepared transactions included. One with subtransactions comes once for each.
func OpenWriters(ctx context.Context, db Querier, tables []uint32) ([]Writer, error) {
	if len(tables) == 0 {
		return nil, nil // Reading pg_locks holds every other session's locking up for a moment.
	}
	rows, _ := db.Query(ctx, `
		WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
		SELECT writing.relation, coalesce(writing.pid, 0), writing.virtualtransaction, coalesce(own.transactionid::text, '')
		FROM locks writing LEFT JOIN locks own ON own.virtualtransaction = writing.virtualtransaction AND own.locktype = 'transactionid'
		WHERE writing.relation = ANY ($1) AND writing.mode = 'RowExclusiveLock'
		  AND writing.database = (SELECT oid FROM pg_database WHERE datname = current_database())
		ORDER BY 1, 2`, tables)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Writer])
}
