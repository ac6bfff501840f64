package store

import (
	"context"
	"fmt"
	"slices"

	"cdcrelay/event"
)

// EntrySize is the most events that one ledger entry lists.
const EntrySize = 4096

// WaitForStandbys makes Commit and Append return only once the synchronous standbys have the write.
// Exactly-once delivery needs that: Kafka forgets what the ledger holds, so a promotion must not lose it.
func (s *Store) WaitForStandbys() {
	s.waitsForStandbys = true
}

// unknownRecorder is above every transaction id, which readers of recorded_by take for one from another cluster.
const unknownRecorder = "9223372036854775807"

// ListingLate returns the Store for events that committed before a gap, and are listed only after it.
//
// A row that is older than its id's line is normally taken to be that event. Here the row may be a missed one that reused
// the id. So these entries do not say when they were written, and their rows are always compared by checksum.
func (s *Store) ListingLate() *Store {
	late := *s
	late.listsLate = true
	return &late
}

// Commit writes the changes and their progress in one transaction, unless the claim is stale.
func (s *Store) Commit(ctx context.Context, changes event.Changes) error {
	return s.commit(ctx, changes, func() error {
		if err := s.setProgress(ctx, changes.Progress, newEvents(changes), changes.WriteID); err != nil {
			return err
		}
		return s.changeSpool(ctx, changes)
	})
}

// Append is Commit for events that did not come from the stream. It leaves the head's position where it is.
func (s *Store) Append(ctx context.Context, changes event.Changes) error {
	return s.commit(ctx, changes, func() error {
		return s.updateHead(ctx, "progressed_at = clock_timestamp(), inserts_known = inserts_known + $3, last_write = $4", newEvents(changes), changes.WriteID)
	})
}

// newEvents counts the events that the changes list for the first time.
func newEvents(changes event.Changes) int {
	return len(changes.Published) - len(changes.Unparked) + len(changes.Parked)
}

func (s *Store) commit(ctx context.Context, changes event.Changes, writeHead func() error) error {
	return s.atomically(ctx, func() error {
		if s.waitsForStandbys {
			if _, err := s.conn.Exec(ctx, "SET LOCAL synchronous_commit = on"); err != nil {
				return err
			}
		}
		if err := s.allowLargeWrite(ctx, changes.CopiedBytes()); err != nil {
			return err
		}
		// The head's row lock comes first, as in SubmitRequest, so that the two cannot deadlock over parked events.
		if err := writeHead(); err != nil {
			return err
		}
		if err := s.changeParked(ctx, changes); err != nil {
			return fmt.Errorf("writing dead letters: %w", err)
		}
		return s.appendEntries(ctx, event.Published, changes.Published)
	})
}

// appendEntries lists the receipts in as many entries as they need. It keeps their order, which is the one that a replay follows.
func (s *Store) appendEntries(ctx context.Context, outcome event.Outcome, receipts []event.Receipt) error {
	for len(receipts) > 0 {
		entry := receipts[:min(len(receipts), EntrySize)]
		// An entry has one epoch, and a parked event can outlive its epoch.
		differs := func(r event.Receipt) bool { return r.Position.Epoch != entry[0].Position.Epoch }
		if other := slices.IndexFunc(entry, differs); other > 0 {
			entry = entry[:other]
		}
		if err := s.appendEntry(ctx, outcome, entry); err != nil {
			return fmt.Errorf("writing the ledger: %w", err)
		}
		if err := s.archiveEntry(ctx, entry); err != nil {
			return err
		}
		receipts = receipts[len(entry):]
	}
	return nil
}

func (s *Store) appendEntry(ctx context.Context, outcome event.Outcome, receipts []event.Receipt) error {
	values := entryColumns(receipts)
	values["slot"], values["outcome"] = s.slot, outcome
	values["recorded_by"] = nil
	if s.listsLate {
		values["recorded_by"] = unknownRecorder
	}
	return s.execWithArrays(ctx, appendEntrySQL, values)
}

// appendEntrySQL also ends any doubt about the rows whose ids get a new line.
var appendEntrySQL = func() string {
	columns := append([]string{
		"slot", "outcome", "epoch", "min_lsn", "max_lsn", "min_commit", "max_commit", "routing_checksum", "payload_type",
		"out_of_order", "topics", "topic_ids", "topic_clusters",
	}, lineColumns...)
	return `
		WITH settled AS (
			DELETE FROM cdcrelay.doubts WHERE slot = @slot
			AND event_id = ANY (CASE WHEN EXISTS (SELECT FROM cdcrelay.doubts WHERE slot = @slot) THEN @ids::text[] END)
		)
		INSERT INTO cdcrelay.ledger (recorded_by, ` + joinColumns(columns, "%s") + `)
		VALUES (coalesce(@recorded_by::text::xid8, pg_current_xact_id()), ` + joinColumns(columns, "@%s") + `)`
}()
