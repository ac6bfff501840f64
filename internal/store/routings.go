package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/route"
)

// Routing is all that a router for one table is made from, besides the relay's id and its eras. A router made from it again
// turns the same row into the same record.
type Routing struct {
	Settings route.Settings
	// Several is set if the records name their table.
	Several bool
	route.Table
}

// RecordRoutings notes what the entries from now on are routed by. It writes nothing for a table for which that is
// unchanged, or if the claim is stale.
func (s *Store) RecordRoutings(ctx context.Context, settings route.Settings, several bool, tables []route.Table) error {
	var lastSeq int64
	err := s.conn.QueryRow(ctx, "SELECT coalesce(max(seq), 0) FROM cdcrelay.history WHERE slot = $1", s.slot).Scan(&lastSeq)
	if err == nil {
		err = sendInBatches(ctx, s.conn, tables, func(batch *pgx.Batch, table route.Table) {
			batch.Queue(`
				INSERT INTO cdcrelay.routings (slot, after_seq, label, settings, several, table_schema, table_name, column_history, column_defs)
				SELECT slot, $3, $4, $5, $6, $7, $8, $9, $10 FROM cdcrelay.head WHERE slot = $1 AND generation = $2 AND NOT EXISTS (
					SELECT FROM (SELECT * FROM cdcrelay.routings WHERE slot = $1 AND label = $4 ORDER BY id DESC LIMIT 1) latest
					WHERE (settings, several, table_schema, table_name, column_history, column_defs) = ($5::jsonb, $6, $7, $8, $9::jsonb, $10::jsonb))`,
				s.slot, s.generation, lastSeq, string(table.Label), settings, several, table.Name.Schema, table.Name.Name, table.History,
				append([]event.ColumnDef{}, table.Declared...))
		})
	}
	if err != nil {
		return fmt.Errorf("recording the routing settings: %w", err)
	}
	return nil
}

// PastRouting is a Routing that was in force for the entries above AfterSeq, until another one was.
type PastRouting struct {
	AfterSeq int64
	Routing
}

// Routings lists every routing that the relay has recorded, the latest first. An event was routed by the first of its table
// whose AfterSeq is below its entry's number.
func (s *Store) Routings(ctx context.Context) ([]PastRouting, error) {
	rows, _ := s.conn.Query(ctx, `SELECT after_seq, settings, several, label, table_schema, table_name, column_history, column_defs
		FROM cdcrelay.routings WHERE slot = $1 ORDER BY id DESC`, s.slot)
	routings, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (r PastRouting, err error) {
		err = row.Scan(&r.AfterSeq, &r.Settings, &r.Several, &r.Label, &r.Name.Schema, &r.Name.Name, &r.History, &r.Declared)
		return r, err
	})
	if err != nil {
		return nil, fmt.Errorf("reading the past routing settings: %w", err)
	}
	return routings, nil
}
