package store

import (
	"context"
	"fmt"

	"cdcrelay/event"
	"cdcrelay/replication"
)

const (
	sampledPages = 8
	sampledRows  = 500
)

// DiskBytes is the size of the outbox, with its partitions and indexes.
func (s *Store) DiskBytes(ctx context.Context, table *replication.Table) (size int64, err error) {
	err = s.conn.QueryRow(ctx, "SELECT coalesce(sum(pg_total_relation_size(oid)), 0) FROM unnest($1::oid[]) oid", table.FamilyOIDs()).Scan(&size)
	return size, err
}

// EachSampled visits the rows in the last pages of the outbox, or of its largest partition. They are usually the newest.
func (s *Store) EachSampled(ctx context.Context, table *replication.Table, visit func(event.Event) error) error {
	var pages int64
	err := s.conn.QueryRow(ctx, "SELECT coalesce(max(pg_relation_size(oid)), 0) / current_setting('block_size')::int FROM unnest($1::oid[]) oid",
		table.FamilyOIDs()).Scan(&pages)
	if err != nil {
		return err
	}
	reader := rowReader{conn: s.conn}
	return reader.each(ctx, func(row event.Event, _ [][]byte) error { return visit(row) },
		fmt.Sprintf("SELECT * FROM %s WHERE ctid >= '(%d,0)' LIMIT %d", table.Name, max(0, pages-sampledPages), sampledRows))
}
