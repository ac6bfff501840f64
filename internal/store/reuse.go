package store

import (
	"context"
	"fmt"

	"cdcrelay/internal/sqltext"
)

// IDsStartedAfresh reports whether an outbox with integer ids has rows, and all below an id that the ledger lists.
func (s *Store) IDsStartedAfresh(ctx context.Context, rows OutboxTable) (afresh bool, err error) {
	// An earlier table may have had ids of another type.
	err = s.conn.QueryRow(ctx, fmt.Sprintf(`
		SELECT coalesce((SELECT max(%s) FROM %s) < (
			SELECT max(id::numeric) FROM cdcrelay.ledger, unnest(ids) id WHERE slot = $1 AND id ~ '^[0-9]+$'
		), false)`, sqltext.Identifier(rows.IDColumn), rows.Table), s.slot).Scan(&afresh)
	if err != nil {
		return false, fmt.Errorf("comparing the ids of %s with the ledger's: %w", rows.Table, err)
	}
	return afresh, nil
}
