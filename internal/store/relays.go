package store

import (
	"context"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/sqltext"
)

// OtherRelay is another relay of the same database.
type OtherRelay struct {
	Slot  string
	Table sqltext.TableName
}

// OtherRelays lists the database's relays but for this one, in the order of their slots' names.
func (s *Store) OtherRelays(ctx context.Context) ([]OtherRelay, error) {
	if installed, err := s.installed(ctx); !installed {
		return nil, err
	}
	rows, _ := s.conn.Query(ctx, "SELECT slot, table_schema, table_name FROM cdcrelay.head WHERE slot <> $1 ORDER BY slot", s.slot)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (relay OtherRelay, err error) {
		err = row.Scan(&relay.Slot, &relay.Table.Schema, &relay.Table.Name)
		return relay, err
	})
}
