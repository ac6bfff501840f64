package store

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
)

// A line outlives its row in up to two stages, both in the table cdcrelay.retired:
//
//  1. While the archive has the entry's block, the event can be replayed as before.
//  2. Once the last copy is gone, the event counts as pruned or as a hole (see countGone). The line stays for a while
//     longer, so that trace can still say what became of the event.

// expiryBatch is the most rows that one transaction expires. With full entries, that is a million events.
const expiryBatch = 256

// retireLines copies the entry's lines at these places, which count from 1, before they leave the ledger. It reports
// whether the archive still has their rows.
func (s *Store) retireLines(ctx context.Context, entry *entry, places []int32, byRelay bool) (archived bool, err error) {
	var part int64
	err = s.conn.QueryRow(ctx, `
		INSERT INTO cdcrelay.retired OVERRIDING USER VALUE
		SELECT l.*, 0, $3, CASE WHEN a.seq IS NULL THEN clock_timestamp() END, CASE WHEN a.seq IS NULL THEN pg_current_xact_id() END
		FROM cdcrelay.ledger l LEFT JOIN cdcrelay.archive a ON (a.slot, a.seq) = (l.slot, l.seq) WHERE l.slot = $1 AND l.seq = $2
		FOR UPDATE OF l -- or else the copy could miss offsets that Relocate is just writing
		RETURNING part, gone_at IS NULL`, s.slot, entry.Seq, byRelay).Scan(&part, &archived)
	if err != nil || len(places) == len(entry.lines) {
		return archived, err
	}
	_, err = s.conn.Exec(ctx, "UPDATE cdcrelay.retired SET "+keepPlacesSQL+" WHERE slot = $1 AND seq = $2 AND part = $4", s.slot, entry.Seq, places, part)
	return archived, err
}

// ExpireArchive deletes some of the blocks that have reached the age. It returns how long it is until the next one does,
// which is not above zero if there is more to do now, or nil if the archive is empty.
func (s *Store) ExpireArchive(ctx context.Context, age time.Duration) (next *time.Duration, err error) {
	err = s.atomically(ctx, func() error {
		// Blocks are written in the order of their seq, so the primary key finds the oldest.
		expired, err := s.conn.Exec(ctx, `
			DELETE FROM cdcrelay.archive WHERE slot = $1 AND seq = ANY (ARRAY(
				SELECT seq FROM (SELECT seq, recorded_at FROM cdcrelay.archive WHERE slot = $1 ORDER BY seq LIMIT $3) oldest
				WHERE recorded_at <= clock_timestamp() - $2::interval))`, s.slot, age, expiryBatch)
		if err != nil {
			return err
		}
		pruned, marked, err := s.markGone(ctx)
		if err != nil || !marked && expired.RowsAffected() == 0 {
			return err
		}
		// This also undoes the work of an instance that has lost its claim.
		return s.updateHead(ctx, notePrunedSQL(3), pruned.Epoch, pruned.LSN, pruned.CommitTime)
	})
	if err == nil {
		err = s.conn.QueryRow(ctx, "SELECT (SELECT recorded_at + $2::interval - clock_timestamp() FROM cdcrelay.archive WHERE slot = $1 ORDER BY seq LIMIT 1)",
			s.slot, age).Scan(&next)
	}
	if err != nil {
		return nil, fmt.Errorf("expiring the archive: %w", err)
	}
	return next, nil
}

// markGone takes the retired lines that are older than every block to their second stage. It returns how far that has
// pruned what can be replayed, and whether there were any.
func (s *Store) markGone(ctx context.Context) (pruned Pruned, marked bool, err error) {
	type part struct {
		seq     int64
		epoch   uint32
		byRelay bool
		extent  extent
	}
	rows, _ := s.conn.Query(ctx, `
		UPDATE cdcrelay.retired SET gone_at = clock_timestamp(), gone_by = pg_current_xact_id()
		WHERE slot = $1 AND gone_at IS NULL AND seq < (SELECT coalesce(min(seq), $2) FROM cdcrelay.archive WHERE slot = $1)
		RETURNING seq, epoch, by_relay, cardinality(topic_numbers), min_lsn, max_lsn, min_commit, max_commit`, s.slot, int64(math.MaxInt64))
	parts, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (p part, err error) {
		e := &p.extent
		err = row.Scan(&p.seq, &p.epoch, &p.byRelay, &e.count, &e.minLSN, &e.maxLSN, &e.minCommit, &e.maxCommit)
		return p, err
	})
	if err != nil {
		return pruned, false, err
	}
	for _, p := range parts {
		byRelay, others := p.extent, extent{}
		if !p.byRelay {
			byRelay, others = others, byRelay
		}
		further, err := s.countGone(ctx, p.seq, p.epoch, byRelay, others)
		if err != nil {
			return pruned, false, err
		}
		pruned.extend(further)
	}
	return pruned, len(parts) > 0, nil
}

// countGone accounts for published events of the entry seq that can no longer be replayed, and returns how far that has
// pruned what can be.
//
// Retention takes the oldest events, so a replay is whole above the latest that it took. Others can delete any row.
// Those events are counted as holes in the nearest entry that stays before them, and only once there is no such
// entry do they move the start of what can be replayed.
func (s *Store) countGone(ctx context.Context, seq int64, epoch uint32, byRelay, others extent) (Pruned, error) {
	if others.count > 0 {
		counted, err := s.addHoles(ctx, seq, epoch, others)
		if err != nil {
			return Pruned{}, err
		}
		if !counted {
			byRelay.add(others)
		}
	}
	if byRelay.count == 0 {
		return Pruned{}, nil
	}
	return Pruned{Epoch: epoch, LSN: byRelay.maxLSN, CommitTime: &byRelay.maxCommit}, nil
}

// extend moves p up to other wherever that is further.
func (p *Pruned) extend(other Pruned) {
	if (event.Position{Epoch: p.Epoch, LSN: p.LSN}).Before(event.Position{Epoch: other.Epoch, LSN: other.LSN}) {
		p.Epoch, p.LSN = other.Epoch, other.LSN
	}
	if p.CommitTime == nil || other.CommitTime != nil && other.CommitTime.After(*p.CommitTime) {
		p.CommitTime = other.CommitTime
	}
}

// notePrunedSQL is Pruned.extend for the head. Its three arguments, from the given number on, are the fields of a Pruned.
func notePrunedSQL(first int) string {
	return fmt.Sprintf(`pruned_lsn = CASE WHEN ($%[1]d::integer, $%[2]d::pg_lsn) > (pruned_epoch, pruned_lsn) THEN $%[2]d ELSE pruned_lsn END,
		pruned_epoch = greatest(pruned_epoch, $%[1]d), pruned_commit = greatest(pruned_commit, $%[3]d)`, first, first+1, first+2)
}

// ExpireRetired deletes some of the lines whose rows have been gone for this long. Its result is like that of ExpireArchive.
func (s *Store) ExpireRetired(ctx context.Context, age time.Duration) (next *time.Duration, err error) {
	err = s.atomically(ctx, func() error {
		var deleted int
		var latest *time.Time
		err := s.conn.QueryRow(ctx, `
			WITH deleted AS (
				DELETE FROM cdcrelay.retired WHERE ctid = ANY (ARRAY(
					SELECT ctid FROM cdcrelay.retired WHERE slot = $1 AND gone_at <= now() - $2::interval ORDER BY gone_at LIMIT $3))
				RETURNING outcome, max_commit
			) SELECT count(*), max(max_commit) FILTER (WHERE outcome = 'published') FROM deleted`, s.slot, age, expiryBatch).Scan(&deleted, &latest)
		if err != nil || deleted == 0 {
			return err
		}
		return s.updateHead(ctx, "forgotten_commit = greatest(forgotten_commit, $3)", latest)
	})
	if err == nil {
		err = s.conn.QueryRow(ctx, "SELECT min(gone_at) + $2::interval - clock_timestamp() FROM cdcrelay.retired WHERE slot = $1", s.slot, age).Scan(&next)
	}
	if err != nil {
		return nil, fmt.Errorf("expiring the lines of deleted rows: %w", err)
	}
	return next, nil
}
