package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/block"
	"cdcrelay/internal/problem"
)

// archiveEntry stores the rows of the entry that this transaction has just written, if its receipts carry them.
func (s *Store) archiveEntry(ctx context.Context, receipts []event.Receipt) error {
	if receipts[0].Row == nil {
		return nil
	}
	rows := make([]event.Event, len(receipts))
	for i := range receipts {
		rows[i] = *receipts[i].Row
	}
	// Kafka answers partition by partition. In commit order, positions and times differ least from row to row.
	slices.SortFunc(rows, func(a, b event.Event) int { return a.Position.Compare(b.Position) })
	_, err := s.conn.Exec(ctx, `
		INSERT INTO cdcrelay.archive (slot, seq, epoch, min_lsn, max_lsn, min_commit, max_commit, events, block)
		SELECT slot, seq, epoch, min_lsn, max_lsn, min_commit, max_commit, $2, $3 FROM cdcrelay.ledger WHERE slot = $1 ORDER BY seq DESC LIMIT 1`,
		s.slot, len(rows), block.Encode(rows))
	if err != nil {
		return fmt.Errorf("writing the archive: %w", err)
	}
	return nil
}

// SetArchive records --archive, which is nil for none. It writes nothing if that is unchanged.
func (s *Store) SetArchive(ctx context.Context, age *time.Duration) error {
	stored, err := s.ArchiveSetting(ctx)
	if err != nil || stored == nil && age == nil || stored != nil && age != nil && *stored == *age {
		return err
	}
	return s.updateHead(ctx, "archive_age = coalesce($3, archive_age), archive_on = $3::interval IS NOT NULL", age)
}

// ArchiveSetting returns what SetArchive last recorded.
func (s *Store) ArchiveSetting(ctx context.Context) (age *time.Duration, err error) {
	err = s.conn.QueryRow(ctx, "SELECT CASE WHEN archive_on THEN archive_age END FROM cdcrelay.head WHERE slot = $1", s.slot).Scan(&age)
	return age, err
}

// ArchiveAge returns the last age that was set, or nil if the relay has never kept an archive.
func (s *Store) ArchiveAge(ctx context.Context) (age *time.Duration, err error) {
	err = s.conn.QueryRow(ctx, "SELECT archive_age FROM cdcrelay.head WHERE slot = $1", s.slot).Scan(&age)
	return age, err
}

// ArchivedBlock is the archive's copy of the rows of one ledger entry.
type ArchivedBlock struct {
	seq            int64
	epoch          uint32
	minLSN, maxLSN event.LSN
	data           []byte
}

const archivedBlockSQL = "SELECT seq, epoch, min_lsn, max_lsn, block FROM cdcrelay.archive"

func scanArchivedBlock(row pgx.CollectableRow) (*ArchivedBlock, error) {
	b := &ArchivedBlock{}
	return b, row.Scan(&b.seq, &b.epoch, &b.minLSN, &b.maxLSN, &b.data)
}

// Rows unpacks the block, and returns its events by position. Its only error is a problem that names the block's range.
func (b *ArchivedBlock) Rows(decoder *block.Decoder) ([]event.Event, error) {
	rows, err := decoder.Decode(b.data)
	if err == nil {
		return rows, nil
	}
	text := func(lsn event.LSN) string {
		return event.Position{Epoch: b.epoch, LSN: lsn}.Text(event.PositionParts{Epoch: b.epoch > 0})
	}
	return nil, problem.New(problem.Setup, "the archive's copy of the events from %s to %s cannot be read: %s", text(b.minLSN), text(b.maxLSN), err).
		WithFix("restore the row of cdcrelay.archive whose seq is %d from a backup, or delete it to do without these copies", b.seq)
}

// RemoveFromArchive takes the events at these positions out of their blocks, and returns how many it found. Their lines
// stay, so a replay reports them as missing unless the outbox still has their rows.
//
// It needs no claim. Call it within a transaction, which then holds the rewritten blocks locked. A block that cannot be
// read is an error, since it may hold one of the events.
func (s *Store) RemoveFromArchive(ctx context.Context, positions []event.Position) (removed int, err error) {
	at := columnsOf(positions)
	found, _ := s.conn.Query(ctx, `SELECT seq FROM cdcrelay.archive a WHERE slot = $1 AND EXISTS (
		SELECT FROM (`+positionsSQL+`) p (epoch, lsn, index) WHERE p.epoch = a.epoch AND lsn BETWEEN min_lsn AND max_lsn) ORDER BY seq`,
		s.slot, at.epochs, at.lsns, at.indexes)
	seqs, err := pgx.CollectRows(found, pgx.RowTo[int64])
	if err != nil {
		return 0, fmt.Errorf("searching the archive: %w", err)
	}
	unwanted := make(map[event.Position]bool, len(positions))
	for _, position := range positions {
		unwanted[position] = true
	}
	for _, seq := range seqs {
		count, err := s.removeFromBlock(ctx, seq, unwanted)
		if err != nil {
			return removed, err
		}
		removed += count
	}
	return removed, nil
}

// removeFromBlock keeps a block that it has emptied, because the block's expiry is what ends the keeping of its entry's lines.
func (s *Store) removeFromBlock(ctx context.Context, seq int64, unwanted map[event.Position]bool) (removed int, err error) {
	found, _ := s.conn.Query(ctx, archivedBlockSQL+" WHERE slot = $1 AND seq = $2 FOR UPDATE", s.slot, seq)
	blocks, err := pgx.CollectRows(found, scanArchivedBlock)
	if err != nil || len(blocks) == 0 {
		return 0, err
	}
	rows, err := blocks[0].Rows(new(block.Decoder))
	if err != nil {
		return 0, err
	}
	before := len(rows)
	if rows = slices.DeleteFunc(rows, func(row event.Event) bool { return unwanted[row.Position] }); len(rows) == before {
		return 0, nil
	}
	_, err = s.conn.Exec(ctx, "UPDATE cdcrelay.archive SET events = $3, block = $4 WHERE slot = $1 AND seq = $2", s.slot, seq, len(rows), block.Encode(rows))
	return before - len(rows), err
}

// ArchiveSummary is the size and the range of an archive. From and To are written as the flags of `replay` take them.
type ArchiveSummary struct {
	Events int64 `json:"events"`
	// Bytes is the size of the blocks, without Postgres's overhead.
	Bytes    int64     `json:"bytes"`
	From     string    `json:"from"`
	To       string    `json:"to"`
	FromTime time.Time `json:"from_time"`
	ToTime   time.Time `json:"to_time"`
	// AgeSeconds is how long a block is kept.
	AgeSeconds float64 `json:"age_seconds"`
}

// ArchiveSummary returns nil if the archive is empty. It reads no block.
func (s *Store) ArchiveSummary(ctx context.Context, head *Head) (*ArchiveSummary, error) {
	var (
		summary *ArchiveSummary
		epoch   ArchiveSummary
		span    Span
	)
	text := func(lsn event.LSN) string {
		return event.Position{Epoch: span.Epoch, LSN: lsn}.Text(event.PositionParts{Epoch: head.Epoch() > 0})
	}
	rows, _ := s.conn.Query(ctx, `
		SELECT epoch, min(min_lsn), max(max_lsn), min(min_commit), max(max_commit), sum(events), sum(octet_length(block)),
		       (SELECT coalesce(extract(epoch FROM archive_age), 0)::float8 FROM cdcrelay.head WHERE slot = $1)
		FROM cdcrelay.archive WHERE slot = $1 GROUP BY epoch ORDER BY epoch`, s.slot)
	_, err := pgx.ForEachRow(rows, []any{
		&span.Epoch, &span.FirstLSN, &span.LastLSN, &span.FirstCommit, &span.LastCommit, &epoch.Events, &epoch.Bytes, &epoch.AgeSeconds,
	}, func() error {
		if summary == nil {
			summary = &ArchiveSummary{From: text(span.FirstLSN), FromTime: span.FirstCommit.UTC(), AgeSeconds: epoch.AgeSeconds}
		}
		summary.To, summary.ToTime = text(span.LastLSN), span.LastCommit.UTC()
		summary.Events, summary.Bytes = summary.Events+epoch.Events, summary.Bytes+epoch.Bytes
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("measuring the archive: %w", err)
	}
	return summary, nil
}
