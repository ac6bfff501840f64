package store

import (
	"context"
	"fmt"

	"cdcrelay/internal/sqltext"
	"cdcrelay/route"
)

// StartColumnHistorySQL records the outbox's columns in a head that has just been made. It writes the JSON of the
// route.History that a first observation gives.
func StartColumnHistorySQL(slot string) string {
	return fmt.Sprintf(`UPDATE cdcrelay.head h SET column_history = jsonb_build_object(
    'table', h.table_oid::bigint, 'system_id', system_identifier::text, 'columns', (
      SELECT jsonb_agg(CASE
        WHEN attisdropped THEN jsonb_build_object('dropped_by', seen)
        WHEN attgenerated <> '' THEN jsonb_build_object('names', ARRAY[attname], 'was_generated', true)
        ELSE jsonb_build_object('names', ARRAY[attname], 'present_by', seen, 'had_default', atthasdef OR atthasmissing)
      END ORDER BY attnum)
      FROM pg_attribute, jsonb_build_object('epoch', h.epoch, 'lsn', pg_current_wal_insert_lsn()) seen
      WHERE attrelid = h.table_oid AND attnum > 0))
  FROM pg_control_system() WHERE h.slot = %s;`, sqltext.Literal(slot))
}

// setRouting stores the settings and the history together. That way the history's latest names always say which
// columns the stored settings meant.
func (s *Store) setRouting(ctx context.Context, routing route.Settings, history route.History) error {
	return s.updateHead(ctx, "routing = $3, column_history = $4", routing, history)
}
