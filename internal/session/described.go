package session

import (
	"context"
	"fmt"
	"time"

	"cdcrelay/decode"
	"cdcrelay/internal/database"
	"cdcrelay/internal/poll"
)

const visibilityInterval = 20 * time.Millisecond

// whenDescribed runs on the source's goroutine each time that the stream describes the outbox, before the next row is
// routed. Its check of the catalog ends the session if the columns are no longer those that the routers know.
//
// The stream can show a transaction before queries see it: for a moment, or for as long as its commit waits for a
// synchronous standby. If that transaction migrated the table, a check of the catalog would still find the old
// columns. So the check of an unfamiliar layout waits until the transaction is visible. An earlier transaction's
// migration is visible already, or it would still hold the lock that the insert needed.
func (w *catalogWatch) whenDescribed(ctx context.Context, description decode.Description) error {
	table := w.outbox.TableWithOID(description.Layout.Table)
	if table != nil && table.Columns.History.IsCurrent(description.Layout) {
		// A check that began after the commit has seen all that came before it. That spares a backlog a check for each table.
		if uint64(description.Position.LSN) < w.checkedAt.Load() {
			return nil
		}
		return w.await(ctx)
	}
	if err := w.awaitVisible(ctx, description.Transaction); err != nil {
		return err
	}
	if err := w.await(ctx); err != nil || table == nil {
		return err
	}
	return w.outbox.CheckLayout(w.config, table, description.Layout, description.Position)
}

// awaitVisible returns once queries see a transaction that has committed. It holds a lock on its own id until then.
func (w *catalogWatch) awaitVisible(ctx context.Context, transaction uint32) error {
	conn, err := database.Connect(ctx, w.config)
	if err != nil {
		return err
	}
	defer database.Close(conn)
	return poll.Until(ctx, visibilityInterval, func() (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, StatementLimit)
		defer cancel()
		var running bool
		err := conn.QueryRow(ctx, `
			SELECT EXISTS (SELECT FROM pg_locks WHERE transactionid::text = $1::bigint::text AND mode = 'ExclusiveLock' AND granted)`,
			int64(transaction)).Scan(&running)
		if err != nil {
			return false, fmt.Errorf("waiting for a migration of the outbox to become visible: %w", err)
		}
		return !running, nil
	})
}
