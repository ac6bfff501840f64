package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/block"
)

// errSpoolNotEmpty keeps a recovery from replacing the head's progress, which is the only guide to the spool.
var errSpoolNotEmpty = errors.New("the spool still holds events, which have to be published first")

// SpoolDamage is the error for spooled events that cannot be read back.
type SpoolDamage struct {
	// The events are at From or later, and below Next.
	From, Next event.Position
	Cause      string
}

func (d *SpoolDamage) Error() string {
	return fmt.Sprintf("the spool's events from %s up to %s cannot be read: %s", d.From, d.Next, d.Cause)
}

// AskToSpool has the relay spool until the broker takes events again. The request outlasts a restart.
func (s *Store) AskToSpool(ctx context.Context) error {
	if _, err := s.conn.Exec(ctx, "UPDATE cdcrelay.head SET spool_asked = true, requests = requests + 1 WHERE slot = $1", s.slot); err != nil {
		return fmt.Errorf("asking the relay to spool: %w", err)
	}
	return nil
}

// changeSpool stores the new blocks, and deletes those whose events are all settled. It is part of Commit.
func (s *Store) changeSpool(ctx context.Context, changes event.Changes) error {
	if changes.SpoolEnded {
		if err := s.updateHead(ctx, "spool_asked = false"); err != nil {
			return err
		}
	}
	if len(changes.Spooled) > 0 {
		// The slot is about to move past these events, so a standby that is promoted must have them.
		if _, err := s.conn.Exec(ctx, "SET LOCAL synchronous_commit = on"); err != nil {
			return err
		}
	}
	for _, spooled := range changes.Spooled {
		if err := s.insertSpoolBlock(ctx, spooled); err != nil {
			return err
		}
	}
	if !changes.SpoolShrank {
		return nil
	}
	settledBelow := changes.Progress.SpoolSettledBelow()
	_, err := s.conn.Exec(ctx, "DELETE FROM cdcrelay.spool WHERE slot = $1 AND (epoch, next_lsn, next_index) <= ($2, $3, $4)",
		s.slot, settledBelow.Epoch, settledBelow.LSN, settledBelow.Index)
	return err
}

func (s *Store) insertSpoolBlock(ctx context.Context, spooled event.SpoolBlock) error {
	n := len(spooled.Records)
	events, ids, lsns, commitTimes := make([]event.Event, n), make([]string, n), make([]int64, n), make([]time.Time, n)
	indexes, keyHashes := make([]int64, n), make([]int64, n)
	for i, record := range spooled.Records {
		indexes[i], keyHashes[i] = int64(record.Position.Index), int64(record.KeyHash)
		events[i], ids[i], lsns[i], commitTimes[i] = record.Event, record.ID, int64(record.Position.LSN), record.CommitTime
	}
	if err := s.nameTable(ctx, events); err != nil {
		return err
	}
	next := spooled.Next()
	_, err := s.conn.Exec(ctx, `
		INSERT INTO cdcrelay.spool (slot, epoch, from_lsn, from_index, next_lsn, next_index, min_lsn, min_commit, ids, lsns, indexes, commit_times, key_hashes, block)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)`,
		s.slot, next.Epoch, spooled.From.LSN, spooled.From.Index, next.LSN, next.Index, events[0].Position.LSN, events[0].CommitTime,
		ids, lsns, indexes, commitTimes, keyHashes, block.Encode(events))
	return err
}

// nameTable gives rows that were read from the outbox the table's OID, so that their columns are found after a rename.
func (s *Store) nameTable(ctx context.Context, events []event.Event) error {
	if !slices.ContainsFunc(events, func(e event.Event) bool { return e.Layout.Table == 0 }) {
		return nil
	}
	oids, err := s.tableOIDs(ctx)
	if err != nil {
		return err
	}
	named := map[*event.Layout]*event.Layout{}
	for i := range events {
		if layout := events[i].Layout; layout.Table == 0 {
			if named[layout] == nil {
				named[layout] = &event.Layout{Columns: layout.Columns, Modifiers: layout.Modifiers, Table: oids[layout.Label], Label: layout.Label}
			}
			events[i].Layout = named[layout]
		}
	}
	return nil
}

// ReadSpool returns the events of the first block that reaches past from, and the position at which the next block begins.
// Some of the events may be below from. If that block is missing or damaged, the error is a *SpoolDamage.
func (s *Store) ReadSpool(ctx context.Context, decoder *block.Decoder, from event.Position) (events []event.Event, next event.Position, err error) {
	begins, first := event.Position{Epoch: from.Epoch}, event.Position{Epoch: from.Epoch}
	next.Epoch = from.Epoch
	var data []byte
	err = s.conn.QueryRow(ctx, `
		SELECT coalesce(b.from_lsn, spool_next_lsn), coalesce(b.from_index, spool_next_index),
		       coalesce(b.next_lsn, spool_next_lsn), coalesce(b.next_index, spool_next_index), b.min_lsn, b.block
		FROM cdcrelay.head LEFT JOIN (
			SELECT * FROM cdcrelay.spool WHERE slot = $1 AND (epoch, next_lsn, next_index) > ($2, $3, $4)
			ORDER BY epoch, next_lsn, next_index LIMIT 1
		) b ON true WHERE head.slot = $1`, s.slot, from.Epoch, from.LSN, from.Index).
		Scan(&begins.LSN, &begins.Index, &next.LSN, &next.Index, &first.LSN, &data)
	if err != nil {
		return nil, next, fmt.Errorf("reading the spool: %w", err)
	}
	if from.Before(begins) {
		return nil, next, &SpoolDamage{From: from, Next: begins, Cause: "their block was deleted from the table cdcrelay.spool"}
	}
	if events, err = decoder.Decode(data); err != nil {
		return nil, next, &SpoolDamage{From: first, Next: next, Cause: err.Error()}
	}
	if len(events) > 0 && (events[0].Position.Before(begins) || !events[len(events)-1].Position.Before(next)) {
		return nil, next, &SpoolDamage{From: first, Next: next, Cause: "their block holds other events"}
	}
	return events, next, nil
}

// EachSpooled visits the spool's unsettled events, oldest first. It passes over damaged blocks, and tells damaged of each unless that is nil.
// If a relay is publishing meanwhile, events that it has settled since the progress was read may be left out.
func (s *Store) EachSpooled(ctx context.Context, progress event.Progress, visit func(event.Event) error, damaged func(*SpoolDamage)) error {
	var decoder block.Decoder
	for from := progress.FirstUnsettled(); progress.Spool.Events > 0 && from.Before(progress.Spool.Next); {
		events, next, err := s.ReadSpool(ctx, &decoder, from)
		if damage, ok := errors.AsType[*SpoolDamage](err); ok {
			if next, err = damage.Next, nil; damaged != nil {
				damaged(damage)
			}
		}
		if err != nil || !from.Before(next) {
			return err
		}
		for _, e := range events {
			if e.Position.Before(from) || progress.Settled(e.Position) {
				continue
			}
			if err := visit(e); err != nil {
				return err
			}
		}
		from = next
	}
	return nil
}

// ClearSpool gives up whatever is left in the spool. A recovery calls it once it has published all that could be read.
func (s *Store) ClearSpool(ctx context.Context) error {
	return s.atomically(ctx, func() error {
		if err := s.updateHead(ctx, "spool_events = 0, spool_asked = false"); err != nil {
			return err
		}
		_, err := s.conn.Exec(ctx, "DELETE FROM cdcrelay.spool WHERE slot = $1", s.slot)
		return err
	})
}

// requireEmptySpool fails with errSpoolNotEmpty if events wait in the spool.
func (s *Store) requireEmptySpool(ctx context.Context) error {
	events, err := s.CountSpooled(ctx)
	if events > 0 {
		return errSpoolNotEmpty
	}
	return err
}

// CountSpooled is the number of events that wait in the spool. Before `init` there are none.
func (s *Store) CountSpooled(ctx context.Context) (events int64, err error) {
	if installed, err := s.installed(ctx); !installed {
		return 0, err
	}
	err = s.conn.QueryRow(ctx, "SELECT coalesce(max(spool_events), 0) FROM cdcrelay.head WHERE slot = $1", s.slot).Scan(&events)
	return events, err
}

// SpoolContents describes the events that wait in the spool.
type SpoolContents struct {
	Events int64 `json:"events"`
	// Bytes is the size of their compressed blocks.
	Bytes int64 `json:"bytes"`
	// Oldest is the first commit time in the oldest block, or nil for an empty spool.
	Oldest *time.Time `json:"oldest"`
}

// SpoolContents sums up the spool without unpacking any block.
func (s *Store) SpoolContents(ctx context.Context) (SpoolContents, error) {
	rows, _ := s.conn.Query(ctx, `
		SELECT (SELECT spool_events FROM cdcrelay.head WHERE slot = $1), coalesce(sum(octet_length(block)), 0)::bigint, min(min_commit)
		FROM cdcrelay.spool WHERE slot = $1`, s.slot)
	contents, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[SpoolContents])
	if err != nil {
		return contents, fmt.Errorf("reading the spool: %w", err)
	}
	return contents, nil
}
