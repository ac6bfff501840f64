package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
)

// ErrTableReplaced means that the outbox's name belongs to another table than the one whose rows the ledger lists.
var ErrTableReplaced = errors.New("the outbox has been replaced")

// Heading is a ledger entry without its lines.
type Heading struct {
	Seq     int64
	Outcome event.Outcome
	Age     time.Duration
	// Visible is set once a listed row that a query does not find is certain to be gone.
	Visible bool
}

// HeadingAfter returns the first entry above seq, or nil.
func (s *Store) HeadingAfter(ctx context.Context, seq int64) (*Heading, error) {
	rows, _ := s.conn.Query(ctx, `SELECT seq, outcome, clock_timestamp() - recorded_at, `+visibleSQL+`
		FROM cdcrelay.ledger WHERE slot = $1 AND seq > $2 ORDER BY seq LIMIT 1`, s.slot, seq)
	heading, err := pgx.CollectOneRow(rows, pgx.RowToAddrOfStructByPos[Heading])
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return heading, err
}

// SeqBeforeNewest is where to start reading to get the newest n entries.
func (s *Store) SeqBeforeNewest(ctx context.Context, n int64) (seq int64, err error) {
	err = s.conn.QueryRow(ctx, "SELECT coalesce((SELECT seq FROM cdcrelay.ledger WHERE slot = $1 ORDER BY seq DESC OFFSET $2 LIMIT 1), 0)",
		s.slot, n).Scan(&seq)
	return seq, err
}

// Pruning is what became of one entry's lines.
type Pruning struct {
	// Removed lines left the ledger. Kept ones stay, because their rows do or may.
	Removed, Kept int
	// Refusal is why the rows could not be deleted together, or "".
	Refusal string
}

// Expire deletes the entry's rows, and takes off the lines of all that are gone, in one transaction.
func (p *Pruner) Expire(ctx context.Context, entry Heading) (result Pruning, err error) {
	err = p.onOutbox(ctx, func() error {
		ids, err := p.lines(ctx, entry, EntrySize)
		if err != nil {
			return err
		}
		deleted, refusal, err := p.deleteRows(ctx, entry, ids)
		if err != nil {
			return err
		}
		doubtful := ids
		// What DELETE returns is gone, unless a rule stood in for it. Asking again would be dear.
		if refusal == "" && !p.hasRules {
			doubtful = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return deleted[id] })
		}
		present, err := p.present(ctx, doubtful)
		if err != nil {
			return err
		}
		result, err = p.takeOff(ctx, entry, ids, deleted, present)
		result.Refusal = refusal
		return err
	})
	return result, err
}

// Forget takes off the lines whose rows somebody else has deleted.
func (p *Pruner) Forget(ctx context.Context, entry Heading) (result Pruning, err error) {
	err = p.onOutbox(ctx, func() error {
		ids, err := p.lines(ctx, entry, EntrySize)
		if err != nil {
			return err
		}
		present, err := p.present(ctx, ids)
		if err == nil {
			result, err = p.takeOff(ctx, entry, ids, nil, present)
		}
		return err
	})
	return result, err
}

// Sample reports whether any of up to n of a visible entry's rows is gone. It picks others each time.
func (p *Pruner) Sample(ctx context.Context, entry Heading, n int) (anyGone bool, err error) {
	err = p.onOutbox(ctx, func() error {
		ids, err := p.lines(ctx, entry, n)
		if err != nil {
			return err
		}
		present, err := p.present(ctx, ids)
		anyGone = slices.ContainsFunc(ids, func(id string) bool { return !present[id] })
		return err
	})
	return anyGone, err
}

// NoteDeletes records that somebody else deletes rows.
func (s *Store) NoteDeletes(ctx context.Context) error {
	return s.updateHead(ctx, "deletes_seen = true")
}

// onOutbox is a transaction that gives way to services' locks, and in which the outbox is the head's table.
func (p *Pruner) onOutbox(ctx context.Context, work func() error) error {
	return p.atomically(ctx, func() error {
		// The planner may take a whole entry for a large part of the table, and read all of it.
		if _, err := p.conn.Exec(ctx, fmt.Sprintf(`SET LOCAL lock_timeout = '10ms'; SET LOCAL statement_timeout = '1min';
			SET LOCAL enable_seqscan = %t; SET CONSTRAINTS ALL IMMEDIATE; SELECT FROM %s LIMIT 0`, !p.Indexed, p.rows.Table)); err != nil {
			return err
		}
		var same bool
		err := p.conn.QueryRow(ctx, "SELECT table_oid = c.oid, relhasrules FROM cdcrelay.head, pg_class c WHERE slot = $1 AND c.oid = to_regclass($2)",
			p.slot, p.rows.Table.String()).Scan(&same, &p.hasRules)
		if err != nil {
			return err
		}
		if !same {
			return ErrTableReplaced
		}
		return work()
	})
}

// lines returns the entry's ids, or a run of n from a random place. An event without an id cannot be
// matched with its row, so its line is left out, and stays for good.
func (p *Pruner) lines(ctx context.Context, entry Heading, n int) (ids []string, err error) {
	err = p.conn.QueryRow(ctx, `
		SELECT array_remove(ids[first:first + $3 - 1], '') FROM cdcrelay.ledger,
		LATERAL (SELECT 1 + $3 * floor(random() * ceil(cardinality(ids) / $3::integer::float8))::integer OFFSET 0) run (first)
		WHERE slot = $1 AND seq = $2`, p.slot, entry.Seq, n).Scan(&ids)
	return ids, err
}

// takeOff keeps the lines whose rows are present, or may only be invisible.
func (p *Pruner) takeOff(ctx context.Context, entry Heading, ids []string, deleted, present map[string]bool) (Pruning, error) {
	kept, byOthers := []string{}, false
	for _, id := range ids {
		switch {
		case present[id], !deleted[id] && !entry.Visible:
			kept = append(kept, id)
		case !deleted[id]:
			byOthers = true
		}
	}
	result := Pruning{Removed: len(ids) - len(kept), Kept: len(kept)}
	if result.Removed == 0 {
		return result, nil
	}
	if _, err := p.conn.Exec(ctx, "SET LOCAL lock_timeout = '2s'"); err != nil {
		return result, err
	}
	var latest Pruned
	var ofThisTable bool
	cut := func(query string, staying []string) error {
		return p.conn.QueryRow(ctx, query, p.slot, entry.Seq, staying, p.rows.Table.String()).
			Scan(&latest.Epoch, &latest.LSN, &latest.CommitTime, &ofThisTable)
	}
	err := pgx.ErrNoRows
	if len(kept) == 0 {
		err = cut(dropEntrySQL, []string{""})
	}
	if errors.Is(err, pgx.ErrNoRows) {
		err = cut(shortenEntrySQL, append(kept, ""))
	}
	if err != nil {
		return result, fmt.Errorf("pruning the ledger: %w", err)
	}
	if entry.Outcome != event.Published {
		latest, byOthers = Pruned{}, false
	}
	// Last, because delivery writes this row too.
	return result, p.updateHead(ctx, `
		pruned_lsn = CASE WHEN ($3::integer, $4::pg_lsn) > (pruned_epoch, pruned_lsn) THEN $4 ELSE pruned_lsn END,
		pruned_epoch = greatest(pruned_epoch, $3), pruned_commit = greatest(pruned_commit, $5), deletes_seen = deletes_seen OR $6`,
		latest.Epoch, latest.LSN, latest.CommitTime, byOthers && ofThisTable)
}

// ofTableSQL holds for an entry that is younger than the table $4, going by its row type. The rows that a
// replaced table took with it were not deleted.
const ofTableSQL = "(SELECT age(t.xmin) NOT BETWEEN 0 AND age(recorded_by::xid) FROM pg_type t WHERE typrelid = to_regclass($4))"

// dropEntrySQL deletes the entry $2 unless it lists one of the ids $3. It returns the latest of what went.
const dropEntrySQL = `DELETE FROM cdcrelay.ledger WHERE slot = $1 AND seq = $2 AND NOT ids && $3::text[]
	RETURNING coalesce(epoch, 0), max_lsn, max_commit, ` + ofTableSQL

// shortenEntrySQL cuts the entry $2 down to the ids $3, and returns the same.
const shortenEntrySQL = `
	WITH line AS MATERIALIZED (
		SELECT u.*, id IN (SELECT unnest($3::text[])) AS stays FROM cdcrelay.ledger,
		unnest(ids, lsns, indexes, commit_times, topic_numbers, checksums, placements) WITH ORDINALITY u (id, lsn, index, committed, topic, checksum, placement, n)
		WHERE slot = $1 AND seq = $2
	), shortened AS (
		UPDATE cdcrelay.ledger SET (ids, lsns, indexes, commit_times, topic_numbers, checksums, placements, min_lsn, max_lsn, min_commit, max_commit) = (
			SELECT array_agg(id), array_agg(lsn) FILTER (WHERE lsn IS NOT NULL), array_agg(index) FILTER (WHERE lsn IS NOT NULL),
			       array_agg(committed) FILTER (WHERE lsn IS NOT NULL), array_agg(topic) FILTER (WHERE lsn IS NOT NULL),
			       array_agg(checksum) FILTER (WHERE lsn IS NOT NULL), coalesce(array_agg(placement) FILTER (WHERE placement IS NOT NULL), placements),
			       '0/0'::pg_lsn + min(lsn), '0/0'::pg_lsn + max(lsn), min(committed), max(committed)
			FROM (SELECT * FROM line WHERE stays ORDER BY n) staying)
		WHERE slot = $1 AND seq = $2
	)
	SELECT coalesce(epoch, 0), '0/0'::pg_lsn + gone.lsn, gone.committed, ` + ofTableSQL + `
	FROM cdcrelay.ledger, (SELECT max(lsn), max(committed) FROM line WHERE NOT stays) gone (lsn, committed)
	WHERE slot = $1 AND seq = $2`
