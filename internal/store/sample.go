package store

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
)

const (
	newestPages = 8
	newestRows  = 500
	// MaxSampledRowBytes is the size of the largest row that SampleNewest fetches. Reading a row takes several times its size.
	MaxSampledRowBytes = 8 << 20
)

// SampleNewest visits the rows in the last pages of the outbox, or of its largest partition. They are usually the newest.
// Rows above MaxSampledRowBytes stay in the database, and are only counted.
func (s *Store) SampleNewest(ctx context.Context, table *replication.Table, visit func(event.Event) error) (huge int, err error) {
	usage, err := table.Usage(ctx, s.conn)
	if err != nil {
		return 0, err
	}
	newest := fmt.Sprintf("(SELECT * FROM %s WHERE ctid >= '(%d,0)' LIMIT %d) newest", table.Name, max(0, usage.PagesOfLargest-newestPages), newestRows)
	size := rowBytesSQL(table)
	if _, err := s.sample(ctx, visit, "SELECT * FROM %s WHERE %s <= %d", newest, size, MaxSampledRowBytes); err != nil {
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
func (s *Store) SampleEvenly(ctx context.Context, table *replication.Table, percent float64, used, hidden []string,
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
	return s.sample(ctx, visit, "SELECT %s FROM %s TABLESAMPLE SYSTEM (%g) REPEATABLE (0)", strings.Join(selected, ", "), table.Name, percent)
}

func (s *Store) sample(ctx context.Context, visit func(event.Event) error, format string, args ...any) (*event.Layout, error) {
	reader := rowReader{conn: s.conn}
	err := reader.each(ctx, func(row event.Event, _ [][]byte) error { return visit(row) }, fmt.Sprintf(format, args...))
	return reader.layout, err
}
