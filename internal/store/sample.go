package store

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"

	"github.com/jackc/pgx/v5"
)

const (
	newestPages = 8
	newestRows  = 500
	// MaxSampledRowBytes is the size of the largest row that SampleNewest fetches. Reading a row takes several times its size.
	MaxSampledRowBytes = 8 << 20
)

// SampleNewest visits the rows in the last pages of the outbox, or of its largest partition. They are usually the newest.
// Rows above MaxSampledRowBytes stay in the database, and are only counted.
func (s *Store) SampleNewest(ctx context.Context, table *replication.Table, rows OutboxTable, visit func(event.Event) error) (huge int, err error) {
	usage, err := table.Usage(ctx, s.conn)
	if err != nil {
		return 0, err
	}
	newest := fmt.Sprintf("(SELECT * FROM %s WHERE ctid >= '(%d,0)' AND %s LIMIT %d) newest", table.Name, max(0, usage.PagesOfLargest-newestPages), rows.filterSQL(), newestRows)
	size := rowBytesSQL(table)
	if _, err := s.sample(ctx, rows.Label, visit, "SELECT * FROM %s WHERE %s <= %d", newest, size, MaxSampledRowBytes); err != nil {
		return 0, err
	}
	err = s.conn.QueryRow(ctx, fmt.Sprintf("SELECT count(*) FROM %s WHERE %s > %d", newest, size, MaxSampledRowBytes)).Scan(&huge)
	return huge, err
}

// rowBytesSQL is the size of a row's values before compression. Postgres knows that of text and bytea without reading them.
func rowBytesSQL(table *replication.Table) string {
	sizes := []string{"0::bigint"}
	for _, column := range table.Columns {
		value := sqltext.Identifier(column.Name)
		if base := strings.TrimPrefix(column.BaseType, "pg_catalog."); base != "text" && base != "bytea" {
			value = "pg_catalog.concat(" + value + ")" // Unlike a cast, this cannot run a user's function.
		}
		sizes = append(sizes, "coalesce(pg_catalog.octet_length("+value+"), 0)")
	}
	return strings.Join(sizes, " + ")
}

// SampleEvenly visits the rows in a percentage of the outbox's pages, which are the same ones while its size stays the same.
// It reads only the columns that are used or hidden. A hidden column is NULL in every row: only its type leaves the database.
// The rows' layout is returned even if there are none.
func (s *Store) SampleEvenly(ctx context.Context, table *replication.Table, rows OutboxTable, percent float64, used, hidden []string,
	visit func(event.Event) error,
) (*event.Layout, error) {
	var selected []string
	for _, column := range table.Columns {
		switch name := sqltext.Identifier(column.Name); {
		case slices.Contains(hidden, column.Name):
			selected = append(selected, fmt.Sprintf("CASE WHEN false THEN %[1]s END AS %[1]s", name))
		case slices.Contains(used, column.Name):
			selected = append(selected, name)
		}
	}
	return s.sample(ctx, rows.Label, visit, "SELECT %s FROM %s TABLESAMPLE SYSTEM (%g) REPEATABLE (0) WHERE %s", strings.Join(selected, ", "), table.Name, percent, rows.filterSQL())
}

func (s *Store) sample(ctx context.Context, label event.Label, visit func(event.Event) error, format string, args ...any) (*event.Layout, error) {
	reader := rowReader{conn: s.conn, label: label}
	err := reader.each(ctx, func(row event.Event, _ [][]byte) error { return visit(row) }, fmt.Sprintf(format, args...))
	return reader.layout, err
}

// HasEvents reports whether a table has any row that matches --where.
func (s *Store) HasEvents(ctx context.Context, rows OutboxTable) (found bool, err error) {
	if err = s.conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+OutboxTables{rows}.eventsSQL()+")", pgx.QueryExecModeExec).Scan(&found); err != nil {
		return false, fmt.Errorf("looking for rows in %s: %w", rows.Table, err)
	}
	return found, nil
}
