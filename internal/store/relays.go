package store

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// OtherRelay is another relay of the same database.
type OtherRelay struct {
	Slot string
	// Tables is its --table.
	Tables string
}

// OtherRelays lists the database's relays but for this one, in the order of their slots' names.
func (s *Store) OtherRelays(ctx context.Context) ([]OtherRelay, error) {
	if installed, err := s.installed(ctx); !installed {
		return nil, err
	}
	rows, _ := s.conn.Query(ctx, `SELECT slot, coalesce(selectors -> -1 ->> 'tables', (SELECT min(format('%I.%I', table_schema, table_name)) FROM cdcrelay.tables t WHERE t.slot = h.slot))
		FROM cdcrelay.head h WHERE slot <> $1 ORDER BY slot`, s.slot)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[OtherRelay])
}
