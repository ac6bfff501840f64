package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
)

// EntryInfo describes a ledger entry without its lines.
type EntryInfo struct {
	Seq     int64
	Outcome event.Outcome
	Age     time.Duration
	// Visible is set once a listed row that a query does not find is certain to be gone.
	Visible bool
}

// visibleSQL holds for a ledger entry once every transaction that it lists is visible. The stream can show a
// commit sooner than queries do. Transaction ids above all of today's come from before a restore.
const visibleSQL = `(recorded_by < pg_snapshot_xmin(pg_current_snapshot()) OR recorded_by > pg_snapshot_xmax(pg_current_snapshot()))`

// EntryAfter returns the first entry above seq, or nil.
func (s *Store) EntryAfter(ctx context.Context, seq int64) (*EntryInfo, error) {
	rows, _ := s.conn.Query(ctx, `SELECT seq, outcome, clock_timestamp() - recorded_at, `+visibleSQL+`
		FROM cdcrelay.ledger WHERE slot = $1 AND seq > $2 ORDER BY seq LIMIT 1`, s.slot, seq)
	info, err := pgx.CollectOneRow(rows, pgx.RowToAddrOfStructByPos[EntryInfo])
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return info, err
}

// SeqBeforeNewest returns the number after which EntryAfter gives the newest n entries.
func (s *Store) SeqBeforeNewest(ctx context.Context, n int64) (seq int64, err error) {
	err = s.conn.QueryRow(ctx, "SELECT coalesce((SELECT seq FROM cdcrelay.ledger WHERE slot = $1 ORDER BY seq DESC OFFSET $2 LIMIT 1), 0)",
		s.slot, n).Scan(&seq)
	return seq, err
}

// extent counts some published events, and spans their LSNs and commit times. All of them are of one epoch.
type extent struct {
	count                int64
	minLSN, maxLSN       event.LSN
	minCommit, maxCommit time.Time
}

func (e *extent) add(other extent) {
	if e.count == 0 {
		*e = other
		return
	}
	if other.count == 0 {
		return
	}
	e.count += other.count
	e.minLSN, e.maxLSN = min(e.minLSN, other.minLSN), max(e.maxLSN, other.maxLSN)
	if other.minCommit.Before(e.minCommit) {
		e.minCommit = other.minCommit
	}
	if other.maxCommit.After(e.maxCommit) {
		e.maxCommit = other.maxCommit
	}
}

func extentOf(line Line) extent {
	return extent{1, line.Position.LSN, line.Position.LSN, line.CommitTime, line.CommitTime}
}

// entry is a ledger entry with its lines.
type entry struct {
	EntryInfo
	epoch uint32
	lines []Line
	// holes are the events whose lines have left this entry, or the entries after it, because others deleted their rows.
	holes extent
}

// ids returns the ids of the entry's events. An event without an id cannot be matched with its row, so its line stays for good.
func (e *entry) ids() []string {
	ids := make([]string, 0, len(e.lines))
	for _, line := range e.lines {
		if line.ID != "" {
			ids = append(ids, line.ID)
		}
	}
	return ids
}

func (e *entry) linesByID() map[string][]Line {
	lines := make(map[string][]Line, len(e.lines))
	for _, line := range e.lines {
		lines[line.ID] = append(lines[line.ID], line)
	}
	return lines
}

func (s *Store) readEntry(ctx context.Context, info EntryInfo) (*entry, error) {
	var (
		e                      = &entry{EntryInfo: info}
		ids                    []string
		lsns, indexes          []int64
		commitTimes            []time.Time
		checksums, payloadSums []int32
		routing                int32
		payloadType            uint32
		routings               []int32
		payloadTypes           []uint32
	)
	err := s.conn.QueryRow(ctx, `
		SELECT coalesce(epoch, 0), ids, lsns, indexes, commit_times, checksums, payload_checksums, coalesce(routing_checksum, 0), coalesce(payload_type, 0),
		       routing_checksums, payload_types, holes, holes_min_lsn, holes_max_lsn, coalesce(holes_min_commit, 'epoch'), coalesce(holes_max_commit, 'epoch')
		FROM cdcrelay.ledger WHERE slot = $1 AND seq = $2`, s.slot, info.Seq).
		Scan(&e.epoch, &ids, &lsns, &indexes, &commitTimes, &checksums, &payloadSums, &routing, &payloadType, &routings, &payloadTypes,
			&e.holes.count, &e.holes.minLSN, &e.holes.maxLSN, &e.holes.minCommit, &e.holes.maxCommit)
	if err != nil {
		return nil, fmt.Errorf("reading the ledger: %w", err)
	}
	e.lines = make([]Line, len(ids))
	for i, id := range ids {
		line := &e.lines[i]
		line.Outcome, line.ID, line.Basis = info.Outcome, id, event.Basis{Routing: uint32(routing), PayloadType: payloadType}
		if len(routings) > 0 {
			line.Basis = event.Basis{Routing: uint32(routings[i]), PayloadType: payloadTypes[i]}
		}
		if lsns != nil { // Skipped entries hold ids alone.
			line.Position = event.Position{Epoch: e.epoch, LSN: event.LSN(lsns[i]), Index: uint32(indexes[i])}
			line.CommitTime, line.Checksum = commitTimes[i], uint32(checksums[i])
		}
		if payloadSums != nil { // Format 1 has none.
			line.PayloadChecksum = uint32(payloadSums[i])
		}
	}
	return e, nil
}

// keepPlacesSQL is a SET clause that cuts an entry down to the lines at the places $3, which count from 1.
var keepPlacesSQL = joinColumns(lineColumns, `%[1]s = CASE WHEN cardinality(%[1]s) > 0 THEN ARRAY(
		SELECT element FROM unnest(%[1]s) WITH ORDINALITY line (element, place) WHERE place IN (SELECT unnest($3::integer[])) ORDER BY place
	) ELSE %[1]s END`) + `, (min_lsn, max_lsn, min_commit, max_commit) = (
		SELECT '0/0'::pg_lsn + min(lsn), '0/0'::pg_lsn + max(lsn), min(committed), max(committed)
		FROM unnest(lsns, commit_times) WITH ORDINALITY line (lsn, committed, place) WHERE place IN (SELECT unnest($3::integer[])))`

// shortenEntry cuts an entry down to the lines at these places.
func (s *Store) shortenEntry(ctx context.Context, seq int64, places []int32) error {
	_, err := s.conn.Exec(ctx, "UPDATE cdcrelay.ledger SET "+keepPlacesSQL+" WHERE slot = $1 AND seq = $2", s.slot, seq, places)
	return err
}

// addHoles adds to the holes of the last published entry up to seq, and reports whether this epoch has one.
func (s *Store) addHoles(ctx context.Context, seq int64, epoch uint32, holes extent) (bool, error) {
	tag, err := s.conn.Exec(ctx, `
		UPDATE cdcrelay.ledger SET holes = holes + $4, holes_min_lsn = least(holes_min_lsn, $5), holes_max_lsn = greatest(holes_max_lsn, $6),
			holes_min_commit = least(holes_min_commit, $7), holes_max_commit = greatest(holes_max_commit, $8)
		WHERE slot = $1 AND epoch = $3 AND seq = (SELECT max(seq) FROM cdcrelay.ledger WHERE slot = $1 AND seq <= $2 AND outcome = 'published')`,
		s.slot, seq, epoch, holes.count, holes.minLSN, holes.maxLSN, holes.minCommit, holes.maxCommit)
	return tag.RowsAffected() > 0, err
}
