package replication

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"cdcrelay/event"
)

// Declarations describes the columns of each of these tables. A domain counts as its base type.
func Declarations(ctx context.Context, db Querier, tables ...uint32) (map[uint32][]event.ColumnDef, error) {
	// A default names no column, so it can be printed without its table, which a migration may have locked.
	rows, _ := db.Query(ctx, `
		SELECT attrelid, attname, base.oid, base.typname, greatest(atttypmod, t.typtypmod), attnotnull OR t.typnotnull,
		       coalesce(pg_get_expr(adbin, CASE WHEN attgenerated = '' THEN 0 ELSE adrelid END), ''),
		       (SELECT array_agg(enumlabel::text ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = base.oid)
		FROM pg_attribute
		JOIN pg_type t ON t.oid = atttypid
		JOIN pg_type base ON base.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
		LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
		WHERE attrelid = ANY ($1) AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum`, tables)
	var d event.ColumnDef
	declarations, err := collectByTable(rows, &d, []any{&d.Name, &d.Type, &d.TypeName, &d.Modifier, &d.NotNull, &d.Default, &d.Labels},
		func(a, b []event.ColumnDef) bool { return reflect.DeepEqual(a, b) })
	if err != nil {
		return nil, fmt.Errorf("reading the outbox's column definitions: %w", err)
	}
	return declarations, nil
}

// Attributes are some tables' columns as one query saw them.
type Attributes struct {
	// ByTable has, for each table's OID, one element for each attnum, in order.
	ByTable map[uint32][]event.Attribute
	// SystemID identifies the cluster, outside which the numbering means nothing.
	SystemID string
	// LSN is past the commit of every migration that the query saw.
	LSN event.LSN
}

// InspectAttributes reads the columns of the tables with these OIDs, including dropped ones.
func InspectAttributes(ctx context.Context, db Querier, tables ...uint32) (seen Attributes, err error) {
	rows, _ := db.Query(ctx, `
		SELECT attrelid, attname, attisdropped, attgenerated <> '', atthasdef OR atthasmissing
		FROM pg_attribute WHERE attrelid = ANY ($1) AND attnum > 0 ORDER BY attrelid, attnum`, tables)
	var a event.Attribute
	if seen.ByTable, err = collectByTable(rows, &a, []any{&a.Name, &a.Dropped, &a.Generated, &a.HasDefault}, slices.Equal); err == nil {
		err = db.QueryRow(ctx, `SELECT system_identifier::text, CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END
			FROM pg_control_system()`).Scan(&seen.SystemID, &seen.LSN)
	}
	if err != nil {
		return Attributes{}, fmt.Errorf("reading the numbers of the outbox's columns: %w", err)
	}
	return seen, nil
}
