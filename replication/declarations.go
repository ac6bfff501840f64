package replication

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// Declarations describes a table's columns. A domain counts as its base type.
func Declarations(ctx context.Context, db Querier, table sqltext.TableName) ([]event.ColumnDef, error) {
	rows, _ := db.Query(ctx, `
		SELECT attname, base.oid, base.typname, greatest(atttypmod, t.typtypmod), attnotnull OR t.typnotnull,
		       coalesce(pg_get_expr(adbin, adrelid), ''),
		       (SELECT array_agg(enumlabel::text ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = base.oid)
		FROM pg_attribute
		JOIN pg_type t ON t.oid = atttypid
		JOIN pg_type base ON base.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
		LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
		WHERE attrelid = `+sqltext.FindTableSQL+` AND attnum > 0 AND NOT attisdropped ORDER BY attnum`, table.String())
	declarations, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (d event.ColumnDef, err error) {
		err = row.Scan(&d.Name, &d.Type, &d.TypeName, &d.Modifier, &d.NotNull, &d.Default, &d.Labels)
		return d, err
	})
	if err != nil {
		return nil, fmt.Errorf("reading the column definitions of %s: %w", table, err)
	}
	return declarations, nil
}

// Attributes are a table's columns as one query saw them.
type Attributes struct {
	// Attributes has one element for each attnum, in order.
	Attributes []event.Attribute
	// SystemID identifies the cluster, outside which the numbering means nothing.
	SystemID string
	// LSN is past the commit of every migration that the query saw.
	LSN event.LSN
}

// InspectAttributes reads the columns of the table with this OID, including dropped ones.
func InspectAttributes(ctx context.Context, db Querier, table uint32) (seen Attributes, err error) {
	rows, _ := db.Query(ctx, `
		SELECT attname, attisdropped, attgenerated <> '', atthasdef OR atthasmissing, system_identifier::text,
		       CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END
		FROM pg_attribute, pg_control_system() WHERE attrelid = $1 AND attnum > 0 ORDER BY attnum`, table)
	seen.Attributes, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (a event.Attribute, err error) {
		err = row.Scan(&a.Name, &a.Dropped, &a.Generated, &a.HasDefault, &seen.SystemID, &seen.LSN)
		return a, err
	})
	if err != nil {
		return Attributes{}, fmt.Errorf("reading the numbers of the outbox's columns: %w", err)
	}
	return seen, nil
}
