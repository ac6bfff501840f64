package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
)

const (
	// listedEntries is how many entries one query sizes up, to group them into chunks.
	listedEntries = 512
	// chunkBlockBytes bounds the blocks of a chunk, unless its first is larger.
	chunkBlockBytes = 1 << 20
)

// Cut fixes which lines a walk over the history covers, so that the walk can be spread over many snapshots.
type Cut struct {
	// lastSeq is the newest entry's.
	lastSeq int64
	// snapshot is a pg_snapshot. An event that had lost its last copy by then is counted as pruned or as a hole. One
	// that loses it later is not, so the walk must still visit its line.
	snapshot *string
}

// IncludeGone makes the walk visit the lines of all the events that have lost their last copy too.
func (c *Cut) IncludeGone() { c.snapshot = nil }

// Cut returns the history as this snapshot has it.
func (v *Snapshot) Cut(ctx context.Context) (cut Cut, err error) {
	err = v.tx.QueryRow(ctx, "SELECT coalesce(max(seq), 0), pg_current_snapshot()::text FROM cdcrelay.history WHERE slot = $1", v.slot).
		Scan(&cut.lastSeq, &cut.snapshot)
	return cut, err
}

// PublishedEntry is the selected lines of one ledger entry.
type PublishedEntry struct {
	Seq int64
	// Receipts are sorted by position.
	Receipts []event.Receipt
	// Block is nil unless the archive has the entry.
	Block *ArchivedBlock
	// Gone has the events that have lost their last copy, after Cut.IncludeGone. A row with such an id is another event's.
	Gone map[event.Position]bool
}

// walkedSQL is the FROM and WHERE of the entries from seq $11 to $12 that may have selected lines, as of the snapshot $13.
// Transaction ids above all of today's come from before a restore.
const walkedSQL = `FROM cdcrelay.history h WHERE slot = $1 AND outcome = 'published' AND seq BETWEEN $11 AND $12 AND ` + overlapsSQL + `
	AND (gone_by IS NULL OR $13::text IS NULL OR NOT pg_visible_in_snapshot(gone_by, $13::text::pg_snapshot) AND gone_by < pg_snapshot_xmax(pg_current_snapshot()))`

// EachPublished visits the entries that have selected lines, from the entry firstSeq on, in the order of their publishing.
// It gives them in chunks of some thousand lines. The visitor may use the Snapshot, and returns false to end the walk early.
//
// This changes the planner's settings for the rest of the snapshot, so call CountUnlisted and its like before it.
func (v *Snapshot) EachPublished(ctx context.Context, selected Range, cut Cut, firstSeq int64, visit func([]PublishedEntry) (bool, error)) error {
	// Left alone, the planner scans a middling outbox once for each chunk, and sorts the whole history.
	_, err := v.tx.Exec(ctx, "SET LOCAL enable_nestloop = on; SET LOCAL enable_seqscan = off; SET LOCAL enable_mergejoin = off; SET LOCAL enable_sort = off; SET LOCAL jit = off")
	if err != nil {
		return err
	}
	for {
		ends, err := v.chunkEnds(ctx, selected, cut, firstSeq)
		if err != nil || len(ends) == 0 {
			return err
		}
		for _, lastSeq := range ends {
			entries, err := v.readChunk(ctx, selected, cut, firstSeq, lastSeq)
			if err != nil {
				return fmt.Errorf("reading the ledger: %w", err)
			}
			if goOn, err := visit(entries); !goOn || err != nil {
				return err
			}
			firstSeq = lastSeq + 1
		}
	}
}

// chunkEnds groups the next entries into chunks, and returns the last seq of each.
func (v *Snapshot) chunkEnds(ctx context.Context, selected Range, cut Cut, firstSeq int64) (ends []int64, err error) {
	var seq int64
	var lines, bytes, chunkLines, chunkBytes int
	rows, _ := v.tx.Query(ctx, `
		SELECT seq, cardinality(topic_numbers), coalesce((SELECT octet_length(block) FROM cdcrelay.archive a WHERE a.slot = $1 AND a.seq = h.seq), 0)
		`+walkedSQL+` ORDER BY seq LIMIT $14`, selected.args(v.slot, firstSeq, cut.lastSeq, cut.snapshot, listedEntries)...)
	_, err = pgx.ForEachRow(rows, []any{&seq, &lines, &bytes}, func() error {
		chunkLines, chunkBytes = chunkLines+lines, chunkBytes+bytes
		if len(ends) == 0 || seq > ends[len(ends)-1] && (chunkLines > EntrySize || chunkBytes > chunkBlockBytes) {
			ends, chunkLines, chunkBytes = append(ends, seq), lines, bytes
		}
		ends[len(ends)-1] = seq
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("reading the ledger: %w", err)
	}
	return ends, nil
}

func (v *Snapshot) readChunk(ctx context.Context, selected Range, cut Cut, firstSeq, lastSeq int64) (entries []PublishedEntry, err error) {
	var (
		part entryArrays
		gone bool
	)
	rows, _ := v.tx.Query(ctx, "SELECT "+entryArraysSQL+", gone_at IS NOT NULL AND $13::text IS NULL "+walkedSQL+" ORDER BY seq",
		selected.args(v.slot, firstSeq, lastSeq, cut.snapshot)...)
	_, err = pgx.ForEachRow(rows, append(part.targets(), &gone), func() error {
		part.scanned()
		// Cleanup may have split an entry into several parts.
		if len(entries) == 0 || entries[len(entries)-1].Seq != part.Seq {
			entries = append(entries, PublishedEntry{Seq: part.Seq, Gone: map[event.Position]bool{}})
		}
		entry := &entries[len(entries)-1]
		before := len(entry.Receipts)
		entry.Receipts = part.appendSelected(entry.Receipts, selected)
		for i := before; gone && i < len(entry.Receipts); i++ {
			entry.Gone[entry.Receipts[i].Position] = true
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(entry PublishedEntry) bool { return len(entry.Receipts) == 0 })
	for _, entry := range entries {
		slices.SortFunc(entry.Receipts, func(a, b event.Receipt) int { return a.Position.Compare(b.Position) })
	}
	return entries, v.addBlocks(ctx, entries)
}

func (v *Snapshot) addBlocks(ctx context.Context, entries []PublishedEntry) error {
	seqs := make([]int64, len(entries))
	for i, entry := range entries {
		seqs[i] = entry.Seq
	}
	rows, _ := v.tx.Query(ctx, archivedBlockSQL+" WHERE slot = $1 AND seq = ANY ($2)", v.slot, seqs)
	blocks, err := pgx.CollectRows(rows, scanArchivedBlock)
	for _, found := range blocks {
		at, _ := slices.BinarySearch(seqs, found.seq)
		entries[at].Block = found
	}
	return err
}

// entryArrays are the columns of a published entry that a replay or a check of Kafka needs.
type entryArrays struct {
	EntryLocations
	epoch                 uint32
	ids                   []string
	lsns, indexes         []int64
	commitTimes           []time.Time
	checksums, placements []int32
	// payloadChecksums is nil in an entry of format 1.
	payloadChecksums []int32
}

// entryArraysSQL is the select list for entryArrays.targets.
const entryArraysSQL = locationColumnsSQL + ", epoch, ids, lsns, indexes, commit_times, checksums, placements, payload_checksums"

func (e *entryArrays) targets() []any {
	return append(e.EntryLocations.targets(), &e.epoch, &e.ids, &e.lsns, &e.indexes, &e.commitTimes, &e.checksums, &e.placements, &e.payloadChecksums)
}

func (e *entryArrays) receipt(i int) event.Receipt {
	receipt := event.Receipt{
		ID: e.ids[i], Position: event.Position{Epoch: e.epoch, LSN: event.LSN(e.lsns[i]), Index: uint32(e.indexes[i])},
		CommitTime: e.commitTimes[i], Checksum: uint32(e.checksums[i]),
	}
	receipt.Topic, receipt.Location = e.At(i)
	if e.payloadChecksums != nil {
		receipt.PayloadChecksum = uint32(e.payloadChecksums[i])
	}
	if e.placements == nil {
		receipt.Placement = event.PlacementUnknown
	} else if len(e.placements) > 0 {
		receipt.Placement = event.Placement(e.placements[i])
	}
	return receipt
}

func (e *entryArrays) appendSelected(receipts []event.Receipt, selected Range) []event.Receipt {
	receipts = slices.Grow(receipts, len(e.ids))
	for i := range e.ids {
		if receipt := e.receipt(i); selected.contains(&receipt) {
			receipts = append(receipts, receipt)
		}
	}
	return receipts
}

// contains is selectedSQL for a line that has been read.
func (r Range) contains(line *event.Receipt) bool {
	return !line.Position.Before(r.From) && !r.To.Before(line.Position) &&
		(r.Since == nil || !line.CommitTime.Before(*r.Since)) && (r.Until == nil || !line.CommitTime.After(*r.Until)) &&
		(r.Topics == nil || slices.Contains(r.Topics, line.Topic))
}
