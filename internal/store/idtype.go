package store

import (
	"context"

	"cdcrelay/replication"
)

// IDTypeAgainst returns the type of the outbox's id column if that cannot hold text, as with a UUID that is cut short.
// Otherwise, and if the column is gone, it returns "".
func (s *Store) IDTypeAgainst(ctx context.Context, head *Head, text string) (string, error) {
	if head.Several() {
		return "", nil
	}
	table, err := replication.InspectTable(ctx, s.conn, head.Table)
	if err != nil || table == nil {
		return "", err
	}
	if id := table.Column(head.Routing.IDColumn); id != nil && !(OutboxTable{IDType: id.BaseType}).canHoldID(text) {
		return id.BaseType, nil
	}
	return "", nil
}
