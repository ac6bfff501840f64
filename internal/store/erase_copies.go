package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/block"
	"cdcrelay/internal/problem"
)

// Entries chooses ledger entries, or their blocks in the archive: those that it lists, and all above After.
// Its zero value chooses all.
type Entries struct {
	Listed []int64
	After  int64
}

// entriesSQL is the condition for Entries, given as $2 and $3.
const entriesSQL = "slot = $1 AND (seq = ANY ($2) OR seq > $3)"

// LastSeq is the number of the newest entry that has a line or a block left, or 0.
func (s *Store) LastSeq(ctx context.Context) (seq int64, err error) {
	err = s.conn.QueryRow(ctx, `SELECT coalesce(greatest((SELECT max(seq) FROM cdcrelay.history WHERE slot = $1),
		(SELECT max(seq) FROM cdcrelay.archive WHERE slot = $1)), 0)`, s.slot).Scan(&seq)
	return seq, err
}

// EachArchived visits the events in the archive's chosen blocks. It reads each block in a query of its own, so that a long
// search does not hold vacuum back. A block that cannot be read is an error.
func (s *Store) EachArchived(ctx context.Context, chosen Entries, visit func(seq int64, row event.Event) error) error {
	rows, _ := s.conn.Query(ctx, "SELECT seq FROM cdcrelay.archive WHERE "+entriesSQL+" ORDER BY seq", s.slot, chosen.Listed, chosen.After)
	seqs, err := pgx.CollectRows(rows, pgx.RowTo[int64])
	if err != nil {
		return fmt.Errorf("searching the archive: %w", err)
	}
	var decoder block.Decoder
	for _, seq := range seqs {
		rows, _ := s.conn.Query(ctx, archivedBlockSQL+" WHERE slot = $1 AND seq = $2", s.slot, seq)
		found, err := pgx.CollectOneRow(rows, scanArchivedBlock)
		if errors.Is(err, pgx.ErrNoRows) {
			continue // It has expired meanwhile.
		}
		if err != nil {
			return fmt.Errorf("searching the archive: %w", err)
		}
		events, err := found.Rows(&decoder)
		for i := 0; i < len(events) && err == nil; i++ {
			err = visit(seq, events[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// SpoolBlocks names each of the spool's blocks by the position at which it ends, oldest first.
func (s *Store) SpoolBlocks(ctx context.Context) ([]event.Position, error) {
	rows, _ := s.conn.Query(ctx, "SELECT next_lsn, next_index, epoch FROM cdcrelay.spool WHERE slot = $1 ORDER BY epoch, next_lsn, next_index", s.slot)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[event.Position])
}

const spoolBlockSQL = "(slot, epoch, next_lsn, next_index) = ($1, $2, $3, $4)"

// SpoolBlock returns all the events of a block, the settled ones too. It returns none if the block has gone meanwhile.
func (s *Store) SpoolBlock(ctx context.Context, decoder *block.Decoder, end event.Position) ([]event.Event, error) {
	var data []byte
	first := event.Position{Epoch: end.Epoch}
	err := s.conn.QueryRow(ctx, "SELECT min_lsn, block FROM cdcrelay.spool WHERE "+spoolBlockSQL, s.slot, end.Epoch, end.LSN, end.Index).Scan(&first.LSN, &data)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the spool: %w", err)
	}
	events, err := decoder.Decode(data)
	if err != nil {
		return nil, problem.New(problem.Setup, "%v", &SpoolDamage{From: first, Next: end, Cause: err.Error()}).
			WithFix("restore that row of cdcrelay.spool from a backup, or give it up with `cdcrelay recover --allow-missing`; then run this again")
	}
	return events, nil
}

// removeFromSpoolBlock keeps the block's row and its positions even if no event is left, because the blocks form a chain.
func (s *Store) removeFromSpoolBlock(ctx context.Context, end event.Position, unwanted []event.Position) error {
	events, err := s.SpoolBlock(ctx, new(block.Decoder), end)
	if err != nil {
		return err
	}
	kept, places := events[:0], []int32{}
	for i, e := range events {
		if _, goes := slices.BinarySearchFunc(unwanted, e.Position, event.Position.Compare); !goes {
			kept, places = append(kept, e), append(places, int32(i+1))
		}
	}
	_, err = s.conn.Exec(ctx, "UPDATE cdcrelay.spool SET block = $5, "+joinColumns([]string{"ids", "lsns", "indexes", "commit_times", "key_hashes"},
		`%[1]s = ARRAY(SELECT element FROM unnest(%[1]s) WITH ORDINALITY line (element, place) WHERE place IN (SELECT unnest($6::integer[])) ORDER BY place)`)+
		" WHERE "+spoolBlockSQL, s.slot, end.Epoch, end.LSN, end.Index, block.Encode(kept), places)
	return err
}
