package replication

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// Declarations describes a table's columns. A domain counts as its base type.
func Declarations(ctx context.Context, db Querier, table sqltext.TableName) ([]event.Declaration, error) {
	rows, _ := db.Query(ctx, `
		SELECT attname, base.oid, base.typname, greatest(atttypmod, t.typtypmod), attnotnull OR t.typnotnull,
		       coalesce(pg_get_expr(adbin, adrelid), ''),
		       (SELECT array_agg(enumlabel::text ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = base.oid)
		FROM pg_attribute
		JOIN pg_type t ON t.oid = atttypid
		JOIN pg_type base ON base.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
		LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
		WHERE attrelid = `+sqltext.FindTableSQL+` AND attnum > 0 AND NOT attisdropped ORDER BY attnum`, table.String())
	declarations, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (d event.Declaration, err error) {
		err = row.Scan(&d.Name, &d.Type, &d.TypeName, &d.Modifier, &d.NotNull, &d.Default, &d.Labels)
		return d, err
	})
	if err != nil {
		return nil, fmt.Errorf("reading the column definitions of %s: %w", table, err)
	}
	return declarations, nil
}
