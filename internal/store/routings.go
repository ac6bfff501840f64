package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/route"
)

// Routing is all that a router is made from, besides the relay's id and its eras. A router made from it again turns
// the same row into the same record.
type Routing struct {
	Settings route.Settings
	History  route.History
	Declared []event.ColumnDef
}

// RecordRouting notes what the entries from now on are routed by. It writes nothing if that is unchanged, or the claim is stale.
func (s *Store) RecordRouting(ctx context.Context, routing Routing) error {
	_, err := s.conn.Exec(ctx, `
		INSERT INTO cdcrelay.routings (slot, after_seq, settings, column_history, column_defs)
		SELECT slot, (SELECT coalesce(max(seq), 0) FROM cdcrelay.history WHERE slot = $1), $3, $4, $5
		FROM cdcrelay.head WHERE slot = $1 AND generation = $2 AND NOT EXISTS (
			SELECT FROM (SELECT * FROM cdcrelay.routings WHERE slot = $1 ORDER BY id DESC LIMIT 1) latest
			WHERE (settings, column_history, column_defs) = ($3::jsonb, $4::jsonb, $5::jsonb))`,
		s.slot, s.generation, routing.Settings, routing.History, append([]event.ColumnDef{}, routing.Declared...))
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

// Routings lists every routing that the relay has recorded, the latest first. An entry was routed by the first whose AfterSeq
// is below its own.
func (s *Store) Routings(ctx context.Context) ([]PastRouting, error) {
	rows, _ := s.conn.Query(ctx, "SELECT after_seq, settings, column_history, column_defs FROM cdcrelay.routings WHERE slot = $1 ORDER BY id DESC", s.slot)
	routings, err := pgx.CollectRows(rows, pgx.RowToStructByPos[PastRouting])
	if err != nil {
		return nil, fmt.Errorf("reading the past routing settings: %w", err)
	}
	return routings, nil
}
