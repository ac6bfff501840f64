package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
)

// Span is the extent of the published events that can be replayed in one epoch.
type Span struct {
	Epoch                   uint32
	FirstLSN, LastLSN       event.LSN
	FirstCommit, LastCommit time.Time
}

// Spans returns one Span for each epoch, in order. Entries that lie wholly within what was pruned do not count.
func (s *Store) Spans(ctx context.Context, pruned Pruned) ([]Span, error) {
	rows, _ := s.conn.Query(ctx, `
		SELECT epoch, min(min_lsn), max(max_lsn), min(min_commit), max(max_commit) FROM cdcrelay.history
		WHERE slot = $1 AND gone_at IS NULL AND outcome = 'published' AND (epoch, max_lsn) > ($2, $3) GROUP BY epoch ORDER BY epoch`,
		s.slot, pruned.Epoch, pruned.LSN)
	spans, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Span])
	if err != nil {
		return nil, fmt.Errorf("reading the ledger's range: %w", err)
	}
	return spans, nil
}

// ServerNow is where the server's clock and its WAL stand.
type ServerNow struct {
	Time time.Time
	LSN  event.LSN
}

// Now reads the server's clock and WAL position. They are no earlier than any commit that the snapshot sees.
func (v *Snapshot) Now(ctx context.Context) (now ServerNow, err error) {
	err = v.tx.QueryRow(ctx, "SELECT clock_timestamp(), pg_current_wal_insert_lsn()").Scan(&now.Time, &now.LSN)
	return now, err
}

// EpochsWithCommit lists the epochs in which a listed event has exactly this LSN.
func (v *Snapshot) EpochsWithCommit(ctx context.Context, lsn event.LSN) ([]uint32, error) {
	rows, _ := v.tx.Query(ctx, `
		SELECT DISTINCT epoch FROM cdcrelay.history WHERE slot = $1 AND $2 BETWEEN min_lsn AND max_lsn AND $3 = ANY (lsns)`,
		v.slot, lsn, int64(lsn))
	return pgx.CollectRows(rows, pgx.RowTo[uint32])
}

// SettledAfter reports whether an event that committed after the time lies below the position.
func (v *Snapshot) SettledAfter(ctx context.Context, committed time.Time, below event.Position) (found bool, err error) {
	err = v.tx.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM cdcrelay.history WHERE slot = $1 AND max_commit > $2 AND (epoch, max_lsn) < ($3, $4))`,
		v.slot, committed, below.Epoch, below.LSN).Scan(&found)
	return found, err
}

// Range picks the events that lie within both of its ranges, ends included.
type Range struct {
	From, To event.Position
	// Since and Until bound the commit time. Nil is no bound.
	Since, Until *time.Time
	// Topics is nil for all.
	Topics []string
}

// selectedSQL is the condition on a row (epoch, lsn, index, committed_at, topic), given Range.args.
const selectedSQL = `(epoch, lsn, index) BETWEEN ($2::bigint, $3::bigint, $4::bigint) AND ($5::bigint, $6::bigint, $7::bigint)
	AND committed_at BETWEEN coalesce($8::timestamptz, '-infinity') AND coalesce($9::timestamptz, 'infinity')
	AND ($10::text[] IS NULL OR topic = ANY ($10))`

// overlapsSQL is the condition on an entry that it may have selected lines, given Range.args. It unpacks none of them.
const overlapsSQL = `(epoch, max_lsn, 4294967295) >= ($2::bigint, '0/0'::pg_lsn + $3::bigint, $4::bigint)
	AND (epoch, min_lsn, 0) <= ($5::bigint, '0/0'::pg_lsn + $6::bigint, $7::bigint)
	AND max_commit >= coalesce($8::timestamptz, '-infinity') AND min_commit <= coalesce($9::timestamptz, 'infinity')
	AND ($10::text[] IS NULL OR topics && $10)`

// args are the arguments $1 to $10 of a query about the range, and then the further ones.
func (r Range) args(slot string, further ...any) []any {
	return append([]any{slot, r.From.Epoch, int64(r.From.LSN), r.From.Index, r.To.Epoch, int64(r.To.LSN), r.To.Index, r.Since, r.Until, r.Topics}, further...)
}

// KnownTopics lists the topics of all the events that the relay has a line or a parked copy of.
func (v *Snapshot) KnownTopics(ctx context.Context) ([]string, error) {
	rows, _ := v.tx.Query(ctx, `
		SELECT unnest(topics) FROM cdcrelay.history WHERE slot = $1 UNION SELECT topic FROM cdcrelay.dead_letters WHERE slot = $1 ORDER BY 1`, v.slot)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// CountParked counts the selected parked events that have one of the keys, or any key if that is nil.
func (v *Snapshot) CountParked(ctx context.Context, selected Range, keys [][]byte) (count int64, err error) {
	err = v.tx.QueryRow(ctx, `
		SELECT count(*) FROM (
			SELECT epoch, (lsn - '0/0')::bigint AS lsn, index, committed_at, topic, key FROM cdcrelay.dead_letters WHERE slot = $1
		) parked WHERE `+selectedSQL+` AND ($11::bytea[] IS NULL OR key = ANY ($11))`, selected.args(v.slot, keys)...).Scan(&count)
	return count, err
}

// CountWithOutcome counts the selected events whose lines have this outcome.
func (v *Snapshot) CountWithOutcome(ctx context.Context, selected Range, outcome event.Outcome) (count int64, err error) {
	err = v.tx.QueryRow(ctx, `
		SELECT count(*) FROM (
			SELECT epoch, line.*, topics[topic_number] AS topic
			FROM cdcrelay.history, unnest(lsns, indexes, commit_times, topic_numbers) line (lsn, index, committed_at, topic_number)
			WHERE slot = $1 AND outcome = $11 AND `+overlapsSQL+`
		) lines WHERE `+selectedSQL, selected.args(v.slot, outcome)...).Scan(&count)
	return count, err
}

// CountHoles counts the published events that may lie within the range, and have left the ledger because others deleted
// their rows. It can count too many, because only the span of each run of them is known, and not their topics.
func (v *Snapshot) CountHoles(ctx context.Context, selected Range) (count int64, err error) {
	err = v.tx.QueryRow(ctx, `
		SELECT coalesce(sum(holes), 0) FROM cdcrelay.ledger WHERE slot = $1 AND holes > 0
		AND (epoch, holes_max_lsn - '0/0') >= ($2::bigint, $3::bigint) AND (epoch, holes_min_lsn - '0/0') <= ($4::bigint, $5::bigint)
		AND holes_max_commit >= coalesce($6::timestamptz, '-infinity') AND holes_min_commit <= coalesce($7::timestamptz, 'infinity')`,
		v.slot, selected.From.Epoch, int64(selected.From.LSN), selected.To.Epoch, int64(selected.To.LSN), selected.Since, selected.Until).Scan(&count)
	return count, err
}

// OpenHistorySnapshot is OpenSnapshot for the relay's own tables alone. It locks no outbox, and must not be asked about one.
func (s *Store) OpenHistorySnapshot(ctx context.Context) (*Snapshot, error) {
	tx, err := s.conn.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	if err != nil {
		return nil, err
	}
	return &Snapshot{tx: tx, slot: s.slot}, nil
}

// Replayable is the part of the history whose rows cleanup has left in the outbox or in the archive.
// From and To are written as the flags of `replay` take them.
type Replayable struct {
	From     string    `json:"from"`
	To       string    `json:"to"`
	FromTime time.Time `json:"from_time"`
	ToTime   time.Time `json:"to_time"`
}

// Replayable returns the range that can be replayed, or nil if there is none. It does not read the outbox's rows.
func (s *Store) Replayable(ctx context.Context, head *Head) (*Replayable, error) {
	spans, err := s.Spans(ctx, head.Pruned)
	return ReplayableOf(spans, head), err
}

// ReplayableOf is Store.Replayable for spans that the caller has read already.
func ReplayableOf(spans []Span, head *Head) *Replayable {
	if len(spans) == 0 {
		return nil
	}
	first, last, parts := spans[0], spans[len(spans)-1], event.PositionParts{Epoch: head.Epoch() > 0}
	available := &Replayable{
		From: head.Pruned.Earliest(spans).Text(parts), To: event.Position{Epoch: last.Epoch, LSN: last.LastLSN}.Text(parts),
		FromTime: first.FirstCommit.UTC(), ToTime: last.LastCommit.UTC(),
	}
	if cut := head.Pruned.CommitTime; cut != nil && !available.FromTime.After(*cut) {
		available.FromTime = cut.Add(time.Microsecond).UTC()
	}
	return available
}

func (r *Replayable) String() string {
	if r == nil {
		return "nothing"
	}
	return fmt.Sprintf("%s to %s (%s to %s)", r.From, r.To, r.FromTime.Format(time.RFC3339Nano), r.ToTime.Format(time.RFC3339Nano))
}

// Above returns the lowest position from which no published event has been taken off the ledger.
func (p Pruned) Above() event.Position {
	if p.CommitTime == nil {
		return event.Position{}
	}
	return event.Position{Epoch: p.Epoch, LSN: p.LSN + 1}
}

// Earliest returns the position that `--from earliest` means: the first listed event above all that was pruned.
func (p Pruned) Earliest(spans []Span) event.Position {
	if len(spans) > 0 {
		if listed := (event.Position{Epoch: spans[0].Epoch, LSN: spans[0].FirstLSN}); p.Above().Before(listed) {
			return listed
		}
	}
	return p.Above()
}
