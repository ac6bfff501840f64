package store

import (
	"context"
	"errors"
	"fmt"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// barrierSQL is the smallest transaction whose commit waits for the synchronous standbys.
//
// Postgres waits only for a transaction that wrote WAL. Locking a row does that without changing any data, so no other
// reader of the WAL is sent anything. The rollback to the savepoint frees the lock before the wait begins. Otherwise a
// killed relay's backend, which waits for as long as the standby is away, would keep teardown and migrations waiting too.
func (s *Store) barrierSQL() string {
	return "BEGIN; SET LOCAL synchronous_commit = on; SAVEPOINT barrier; " +
		"SELECT pg_current_wal_flush_lsn() FROM cdcrelay.head WHERE slot = " + sqltext.Literal(s.slot) + " FOR KEY SHARE; " +
		"ROLLBACK TO barrier; COMMIT"
}

// CommitBarrier returns once the synchronous standbys have all the WAL that was written before the call, which includes
// every commit that starts below the LSN returned. A cancelled wait also succeeds: see database.WaitWasCancelled.
func (s *Store) CommitBarrier(ctx context.Context) (event.LSN, error) {
	results, err := s.conn.PgConn().Exec(ctx, s.barrierSQL()).ReadAll()
	if err != nil {
		return 0, fmt.Errorf("waiting for the standby: %w", err)
	}
	for _, result := range results {
		if len(result.Rows) > 0 {
			return event.ParseLSN(string(result.Rows[0][0]))
		}
	}
	return 0, errors.New("waiting for the standby: the ledger's head is gone")
}

// EndAbandonedBarriers ends the backends that killed instances of this relay left waiting in CommitBarrier.
// Postgres does not notice that their clients are gone, so each restart would take one more connection.
func (s *Store) EndAbandonedBarriers(ctx context.Context) error {
	_, err := s.conn.Exec(ctx, `
		SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE usename = current_user AND datname = current_database() AND wait_event = 'SyncRep' AND query = $1`, s.barrierSQL())
	return err
}
