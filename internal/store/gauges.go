package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
)

// WALUse is where the server's WAL ends, and what the slot costs it. `status`, the console and the metrics all read it.
//
// A lag in bytes is BytesAfter some position. The metrics measure from the slot, because that needs no rights on the schema.
// `status` measures from the head, which the slot follows a moment later, and which is still there when the slot is gone.
type WALUse struct {
	// At is the time by the database's clock.
	At       time.Time
	Database string
	// Flushed is the end of the server's WAL.
	Flushed event.LSN
	// Usable is false for a slot that is missing or invalidated. Such a slot holds nothing, and has no lag.
	Usable bool
	// Retained is the WAL that the server keeps for the slot, and Lag is the part that the slot has not confirmed.
	Retained, Lag int64
	// Safe is how much more WAL may be written before the slot is lost. It is nil without max_slot_wal_keep_size.
	Safe *int64
}

// BytesAfter returns how much WAL the server has beyond an LSN.
func (u WALUse) BytesAfter(lsn event.LSN) int64 {
	return max(0, int64(u.Flushed)-int64(lsn))
}

// WALUse reads the figures. It needs no rights and no schema, so it works whatever else is wrong.
func (s *Store) WALUse(ctx context.Context) (use WALUse, err error) {
	var restart, confirmed event.LSN
	err = s.conn.QueryRow(ctx, `
		SELECT clock_timestamp(), current_database(), flushed, slot_name IS NOT NULL,
		       coalesce(restart_lsn, flushed), coalesce(confirmed_flush_lsn, flushed), safe_wal_size
		FROM pg_current_wal_flush_lsn() flushed
		LEFT JOIN pg_replication_slots ON slot_name = $1 AND database = current_database() AND wal_status <> 'lost'`, s.slot).
		Scan(&use.At, &use.Database, &use.Flushed, &use.Usable, &restart, &confirmed, &use.Safe)
	use.Retained, use.Lag = use.BytesAfter(restart), use.BytesAfter(confirmed)
	return use, err
}

// OthersExpireRows reports whether something other than the relay seems to delete the old rows. It must have deleted the
// oldest published rows, and more than one: a single erasure does not keep the outbox from growing.
func (s *Store) OthersExpireRows(ctx context.Context) (expire bool, err error) {
	err = s.conn.QueryRow(ctx, `
		SELECT cardinality(deleted_commits) > 1 AND (pruned_commit IS NOT NULL OR coalesce(
			(SELECT part IS NOT NULL FROM cdcrelay.history WHERE slot = $1 AND outcome = 'published' ORDER BY seq, part NULLS FIRST LIMIT 1), false))
		FROM cdcrelay.head WHERE slot = $1`, s.slot).Scan(&expire)
	return expire, err
}

// CountParked is the number of parked events, held ones included. Before `init` there are none.
func (s *Store) CountParked(ctx context.Context) (count int64, err error) {
	if installed, err := s.installed(ctx); !installed {
		return 0, err
	}
	err = s.conn.QueryRow(ctx, "SELECT count(*) FROM cdcrelay.dead_letters WHERE slot = $1", s.slot).Scan(&count)
	return count, err
}

// Interval counts the events that the ledger recorded as published from Start on, for one step.
type Interval struct {
	Start  time.Time
	Events int64
}

// Throughput counts the published events in each step since a time, and leaves out the steps without any. It cannot count
// the events that have been erased, or have left the history.
func (s *Store) Throughput(ctx context.Context, since time.Time, step time.Duration) ([]Interval, error) {
	// Entries are numbered in the order of their recording, so the key finds the recent ones without a scan.
	// Of an entry's arrays, topic_numbers is the cheapest to unpack.
	rows, _ := s.conn.Query(ctx, `
		SELECT date_bin($3, recorded_at, $2), sum(cardinality(topic_numbers)) FROM cdcrelay.history
		WHERE slot = $1 AND outcome = 'published' AND recorded_at >= $2 AND seq > coalesce(
		  (SELECT seq FROM cdcrelay.history WHERE slot = $1 AND recorded_at < $2 ORDER BY seq DESC LIMIT 1), 0)
		GROUP BY 1 ORDER BY 1`, s.slot, since, step)
	intervals, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Interval])
	if err != nil {
		return nil, fmt.Errorf("counting the published events: %w", err)
	}
	return intervals, nil
}

// RecentTopics lists the topics in the ledger's latest entries of published events.
func (s *Store) RecentTopics(ctx context.Context) ([]string, error) {
	rows, _ := s.conn.Query(ctx, `
		SELECT DISTINCT unnest(topics) FROM (SELECT outcome, topics FROM cdcrelay.ledger WHERE slot = $1 ORDER BY seq DESC LIMIT 200) latest
		WHERE outcome = 'published'`, s.slot)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
