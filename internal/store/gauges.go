package store

import (
	"context"

	"cdcrelay/event"
)

// WALUse is what the slot costs the server.
type WALUse struct {
	// Flushed is the server's own position.
	Flushed event.LSN
	// Usable is false for a slot that is missing or invalidated. Such a slot holds nothing, and has no lag.
	Usable        bool
	Retained, Lag int64
	// Safe is how much more WAL may be written before the slot is lost. It is nil without max_slot_wal_keep_size.
	Safe *int64
}

// WALUse needs no rights and no schema, so it works whatever else is wrong.
func (s *Store) WALUse(ctx context.Context) (use WALUse, err error) {
	err = s.conn.QueryRow(ctx, `
		SELECT flushed, slot_name IS NOT NULL,
		       greatest(flushed - restart_lsn, 0)::bigint, greatest(flushed - confirmed_flush_lsn, 0)::bigint, safe_wal_size
		FROM pg_current_wal_flush_lsn() flushed
		LEFT JOIN pg_replication_slots ON slot_name = $1 AND database = current_database() AND wal_status <> 'lost'`, s.slot).
		Scan(&use.Flushed, &use.Usable, &use.Retained, &use.Lag, &use.Safe)
	return use, err
}

// ParkedVolume is the number of dead letters, and the bytes in their rows.
func (s *Store) ParkedVolume(ctx context.Context) (events, bytes int64, err error) {
	err = s.conn.QueryRow(ctx, "SELECT count(*), coalesce(sum(size), 0) FROM cdcrelay.dead_letters WHERE slot = $1", s.slot).Scan(&events, &bytes)
	return events, bytes, err
}

// OthersExpireRows reports whether others have deleted the oldest published rows, and more than one row.
// A single erasure, or rows deleted from among older ones, do not keep the outbox from growing.
func (s *Store) OthersExpireRows(ctx context.Context) (expire bool, err error) {
	err = s.conn.QueryRow(ctx, "SELECT pruned_commit IS NOT NULL AND cardinality(deleted_commits) > 1 FROM cdcrelay.head WHERE slot = $1", s.slot).Scan(&expire)
	return expire, err
}

// CountParked is the number of dead letters, held ones included. Before `init` there are none.
func (s *Store) CountParked(ctx context.Context) (count int64, err error) {
	if installed, err := s.installed(ctx); !installed {
		return 0, err
	}
	err = s.conn.QueryRow(ctx, "SELECT count(*) FROM cdcrelay.dead_letters WHERE slot = $1", s.slot).Scan(&count)
	return count, err
}
