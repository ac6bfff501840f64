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
)

// SampleNewest visits the rows in the last pages of the outbox, or of its largest partition. They are usually the newest.
func (s *Store) SampleNewest(ctx context.Context, table *replication.Table, visit func(event.Event) error) error {
	usage, err := table.Usage(ctx, s.conn)
	if err == nil {
		_, err = s.sample(ctx, visit, "SELECT * FROM %s WHERE ctid >= '(%d,0)' LIMIT %d", table.Name, max(0, usage.PagesOfLargest-newestPages), newestRows)
	}
	return err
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
