package store

import (
	"context"
	"fmt"
	"time"

	"cdcrelay/internal/poll"
	"cdcrelay/internal/timescale"
)

// aliveNote is the lower half of an advisory lock's key, like the SQLSTATEs in unwritable.go, and is above all of those.
const aliveNote = 1 << 30

// shownAliveSQL is true while a session runs ShowAlive for the relay whose lock id is the given parameter.
func shownAliveSQL(lockID string) string {
	return fmt.Sprintf("EXISTS (SELECT FROM pg_locks WHERE %s AND objid = %d)", relayNoteSQL(lockID), aliveNote)
}

// silenceLimit is how long a session that holds one of the relay's advisory locks may be idle before Postgres ends it.
var silenceLimit = timescale.Of(30 * time.Second)

func (s *Store) limitSilence(ctx context.Context, limit time.Duration) error {
	_, err := s.conn.Exec(ctx, fmt.Sprint("SET idle_session_timeout = ", limit.Milliseconds()))
	return err
}

// ShowAlive shows, until ctx ends, that the holder of the relay's lock is not frozen. That process calls it on a second
// connection. If it does freeze, Postgres ends this session for its silence.
func (s *Store) ShowAlive(ctx context.Context, interval time.Duration) error {
	if err := s.limitSilence(ctx, silenceLimit); err != nil {
		return err
	}
	if _, err := s.conn.Exec(ctx, "SELECT pg_try_advisory_lock_shared($1::bigint)", int64(s.lockID())<<32|aliveNote); err != nil {
		return err
	}
	return poll.Until(ctx, interval, func() (bool, error) { return false, s.conn.Ping(ctx) })
}

// ShownAlive reports whether some session runs ShowAlive.
func (s *Store) ShownAlive(ctx context.Context) (alive bool, err error) {
	err = s.conn.QueryRow(ctx, "SELECT "+shownAliveSQL("$1"), s.lockID()).Scan(&alive)
	return alive, err
}

// readLarge runs a query whose result may be large. Postgres counts a session as idle once it has handed the last bytes to its
// kernel, which on a slow link is long before they arrive. So the holder of the lock lifts its limit on silence meanwhile.
// If it freezes then, whoever wants the lock ends its session.
func (s *Store) readLarge(ctx context.Context, read func() error) error {
	if !s.locked {
		return read()
	}
	if err := s.limitSilence(ctx, time.Hour); err != nil {
		return err
	}
	if err := read(); err != nil {
		return err
	}
	return s.limitSilence(ctx, silenceLimit)
}

// allowLargeWrite is the like of readLarge for the open transaction. Postgres counts that as idle until the whole of a
// statement has arrived.
func (s *Store) allowLargeWrite(ctx context.Context, bytes int) error {
	if bytes < 256<<10 {
		return nil
	}
	_, err := s.conn.Exec(ctx, "SET LOCAL idle_in_transaction_session_timeout = '1h'")
	return err
}
