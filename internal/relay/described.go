package relay

import (
	"context"
	"fmt"
	"time"

	"cdcrelay/decode"
	"cdcrelay/internal/database"
)

const visibilityInterval = 20 * time.Millisecond

// whenDescribed returns what must be done each time that the stream describes the outbox, before the next row is
// routed. checkCatalog ends the session if the columns are no longer those that its routers know.
//
// The stream can show a transaction before queries see it: for a moment, or for as long as its commit waits for a
// synchronous standby. If that transaction migrated the table, a check of the catalog would still find the old
// columns. So the check of an unfamiliar layout waits until the transaction is visible. An earlier transaction's
// migration is visible already, or it would still hold the lock that the insert needed.
func (s *session) whenDescribed(decoder *decode.Decoder, checkCatalog func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		description := decoder.LastDescription()
		if s.outbox.Columns.History.IsCurrent(description.Layout) {
			return checkCatalog(ctx)
		}
		if err := s.awaitVisible(ctx, description.Transaction); err != nil {
			return err
		}
		if err := checkCatalog(ctx); err != nil {
			return err
		}
		return s.outbox.CheckLayout(s.Config, description.Layout, description.Position)
	}
}

// awaitVisible returns once queries see a transaction that has committed. It holds a lock on its own id until then.
func (s *session) awaitVisible(ctx context.Context, transaction uint32) error {
	conn, err := database.Connect(ctx, s.Config)
	if err != nil {
		return err
	}
	defer database.Close(conn)
	for {
		var running bool
		query, cancel := context.WithTimeout(ctx, statementLimit)
		err := conn.QueryRow(query, `
			SELECT EXISTS (SELECT FROM pg_locks WHERE transactionid::text = $1::bigint::text AND mode = 'ExclusiveLock' AND granted)`,
			int64(transaction)).Scan(&running)
		cancel()
		if err != nil {
			return fmt.Errorf("waiting for a migration of the outbox to become visible: %w", err)
		}
		if !running {
			return nil
		}
		if !sleep(ctx, visibilityInterval) {
			return ctx.Err()
		}
	}
}
