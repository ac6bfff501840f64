package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
)

// TraceResult says what became of one event. It is a row of the function cdcrelay.locate.
type TraceResult struct {
	ID string `json:"id"`
	// Status is published, discarded, erased, skipped, parked, spooled, pending or unknown.
	Status      string     `json:"status"`
	LSN         *string    `json:"lsn"`
	CommittedAt *time.Time `json:"committed_at"`
	RecordedAt  *time.Time `json:"recorded_at"`
	Topic       *string    `json:"topic"`
	Detail      *string    `json:"detail"`
	// Partition and Offset are nil unless the event is published and the ledger has them. The first release recorded neither.
	Partition *int32 `json:"partition"`
	Offset    *int64 `json:"offset"`
}

const inDoubtDetail = "the row that has this id now is in doubt, and may not have been sent; see cdcrelay verify"

const staleDetail = "its topic has lost events since, so Kafka may no longer have it, and another record may be at its offset; see cdcrelay verify --kafka"

// Trace says what became of the event with this id.
func (s *Store) Trace(ctx context.Context, id string) (TraceResult, error) {
	rows, _ := s.conn.Query(ctx, `
		SELECT id, status, lsn::text, committed_at, recorded_at, topic,
		       CASE WHEN EXISTS (SELECT FROM cdcrelay.doubts WHERE slot = $2 AND event_id = l.id) THEN $3 ELSE detail END, partition, l.offset
		FROM cdcrelay.locate($1, $2) l`, id, s.slot, inDoubtDetail)
	found, err := pgx.CollectRows(rows, pgx.RowToStructByPos[TraceResult])
	switch {
	case err != nil:
		return TraceResult{}, err
	case len(found) == 0:
		return TraceResult{}, pgx.ErrNoRows
	case len(found) > 1:
		return TraceResult{}, problem.New(problem.Usage, "%d tables have an event with the id %q", len(found), id).
			WithFix("put the table before it, such as %s or %s", found[0].ID, found[1].ID)
	}
	return found[0], nil
}

// TraceLSN lists the first events, up to limit, of the transaction that committed at a position's LSN. The position's epoch
// and index narrow that only if parts says that they were given. Pending events have no LSN yet, so it never lists those.
func (s *Store) TraceLSN(ctx context.Context, at event.Position, parts event.PositionParts, limit int) (events []TraceResult, more bool, err error) {
	rows, _ := s.conn.Query(ctx, `
		WITH settled AS MATERIALIZED (
			`+tracedLinesSQL("array_positions(lsns, $3)", "cdcrelay.history WHERE slot = $1 AND $2 BETWEEN min_lsn AND max_lsn")+`
			UNION ALL `+tracedParkedSQL+` AND lsn = $2
		)
		SELECT `+traceColumnsSQL+` FROM (
			TABLE settled UNION ALL `+tracedSpooledSQL("array_positions(lsns, $3)", "$2 BETWEEN min_lsn AND next_lsn")+`
		) found WHERE (NOT $4 OR epoch = $5) AND (NOT $6 OR index = $7) ORDER BY epoch, index LIMIT $8`,
		s.slot, at.LSN, int64(at.LSN), parts.Epoch, at.Epoch, parts.Index, at.Index, limit+1)
	if events, err = pgx.CollectRows(rows, pgx.RowToStructByPos[TraceResult]); err != nil {
		return nil, false, fmt.Errorf("looking for the LSN: %w", err)
	}
	return events[:min(len(events), limit)], len(events) > limit, nil
}

// The queries below give one row for each event that they find, all with the same columns. They take the slot as $1.
const (
	// traceColumnsSQL makes a TraceResult of such a row.
	traceColumnsSQL = `id, status, ('0/0'::pg_lsn + lsn)::text, committed_at, recorded_at, topic, detail, partition, kafka_offset`

	tracedParkedSQL = `SELECT coalesce(event_id, ''), 'parked', epoch, (lsn - '0/0')::bigint, index, committed_at, parked_at, topic,
		cause || ': ' || detail, NULL, NULL, key_hash, NULL, NULL FROM cdcrelay.dead_letters WHERE slot = $1`
)

// tracedLinesSQL selects some lines of the entries that a FROM and WHERE give. places is an array of the lines' subscripts.
// Taking a slice of each array unpacks it once for the entry, where a bare subscript would do that once for each line.
func tracedLinesSQL(places, entries string) string {
	return `SELECT ids[n] AS id, outcome AS status, epoch, lsns[n] AS lsn, indexes[n] AS index, commit_times[n] AS committed_at, recorded_at,
		topics[topic_numbers[n]] AS topic, CASE WHEN outcome <> 'discarded' AND ` +
		staleSQL("topics[topic_numbers[n]]", "topic_ids[topic_numbers[n]]", "line.seq") + ` THEN '` + staleDetail + `' END AS detail,
		nullif(partitions[n], -1) AS partition, nullif(offsets[n], -1) AS kafka_offset,
		nullif(key_hashes[n], 0) AS key_hash, payload_checksums[n] AS payload_checksum, recorded_by
	FROM (
		SELECT *, unnest(places) AS n FROM (
			SELECT seq, outcome, epoch, recorded_at, recorded_by, topics[:], topic_ids[:], ` + joinColumns(lineColumns, "%s[:]") + `, ` + places + ` AS places
			FROM ` + entries + ` OFFSET 0
		) unpacked
	) line`
}

// tracedSpooledSQL selects the events at some places in the spool's blocks that meet a condition. It leaves out those that
// the query has under the name settled, because a block stays until all its events are settled.
func tracedSpooledSQL(places, condition string) string {
	return `SELECT ids[n], 'spooled', epoch, lsns[n], indexes[n], commit_times[n], spooled_at, NULL, NULL, NULL, NULL, key_hashes[n], NULL, NULL
	FROM (
		SELECT *, unnest(places) AS n FROM (
			SELECT epoch, spooled_at, ids[:], lsns[:], indexes[:], commit_times[:], key_hashes[:], ` + places + ` AS places
			FROM cdcrelay.spool WHERE slot = $1 AND ` + condition + ` OFFSET 0
		) unpacked
	) line WHERE NOT EXISTS (SELECT FROM settled s WHERE (s.epoch, s.lsn, s.index) = (line.epoch, lsns[n], indexes[n]))`
}
