package replication

import (
	"context"
	"fmt"

	"cdcrelay/internal/sqltext"
)

// GeneratedColumn says whether the stream has a generated column.
type GeneratedColumn struct {
	// CanBePublished is set for a stored column on Postgres 18 or later.
	CanBePublished bool
	// PublishSQL makes the publication send such columns. It is "" if it does already.
	PublishSQL string
}

// InspectGenerated looks at one of the table's generated columns, and at a publication that need not exist.
func InspectGenerated(ctx context.Context, db Querier, publication string, table *Table, column string) (g GeneratedColumn, err error) {
	var exists, publishes bool
	// to_jsonb reads the column that older versions lack.
	err = db.QueryRow(ctx, `
		SELECT attgenerated = 's' AND current_setting('server_version_num')::int >= 180000,
		       p.oid IS NOT NULL, coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false)
		FROM pg_attribute LEFT JOIN pg_publication p ON pubname = $3 WHERE attrelid = $1 AND attname = $2`,
		table.OID, column, publication).Scan(&g.CanBePublished, &exists, &publishes)
	if err != nil {
		return g, fmt.Errorf("looking at the generated column %s: %w", sqltext.Identifier(column), err)
	}
	if !publishes {
		g.PublishSQL = fmt.Sprintf("ALTER PUBLICATION %s SET (publish_generated_columns = stored);", sqltext.Identifier(publication))
	}
	if !exists {
		g.PublishSQL = CreatePublicationSQL(publication, nil, table.Name) + " " + g.PublishSQL
	}
	return g, nil
}
