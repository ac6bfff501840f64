package store

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"cdcrelay/event"
	"cdcrelay/replication"
)

// ErasedEvent identifies an erased event that the slot may still send. Nothing can be taken out of the WAL, so every reader
// of the slot passes over these. The commit time is part of it because a promotion or a restore can use an LSN again.
type ErasedEvent struct {
	LSN   event.LSN `json:"lsn"`
	Index uint32    `json:"index"`
	// Committed is in Unix microseconds.
	Committed int64 `json:"committed"`
}

// AsErased returns what identifies the event in Head.ErasedInSlot.
func AsErased(e *event.Event) ErasedEvent {
	return ErasedEvent{e.Position.LSN, e.Position.Index, e.CommitTime.UnixMicro()}
}

// erasedInSlotSQL gives Head.ErasedInSlot. It reads the list only until the slot has passed all of it.
const erasedInSlotSQL = "CASE WHEN erased_in_slot_lsn >= greatest(confirmable, spool_reached) THEN erased_in_slot END"

// Erasure is all that erasing a key changes in one relay's records.
type Erasure struct {
	Key event.KeyHash
	// Lines become marks. So do the Unsent events, which are parked, spooled or in the slot, and the Unlisted ids of rows.
	Lines    []LinePlace
	Unsent   []event.Receipt
	Unlisted []string

	// Parked, Archived and Spooled are the copies to remove. Spooled has them in order, by the end of their block.
	Parked, Archived []event.Position
	Spooled          map[event.Position][]event.Position
	// Unsettled are the spool's and the slot's events that will now never be published. Of those, SpooledUnsettled were spooled.
	Unsettled        []ErasedEvent
	SpooledUnsettled int64

	// RowIDs are those of the rows that are deleted. OtherRows have the id of an erased event, and another key.
	RowIDs, OtherRows []string
	// Tally is how much more of Postgres's counters the relay can account for.
	Tally Tally
}

// Erasing runs work in the one transaction that erases a key, for all the relays that are on this Store's connection.
func (s *Store) Erasing(ctx context.Context, work func() error) error {
	return s.atomically(ctx, func() error {
		if err := work(); err != nil || replication.MajorVersion(s.conn.PgConn()) < 15 {
			return err
		}
		// The tally has the deletes now, so Postgres should count them at once too.
		_, err := s.conn.Exec(ctx, "SELECT pg_stat_force_next_flush()")
		return err
	})
}

// Erase writes an Erasure. Call it within Erasing, with the head as it was read after the claim.
func (s *Store) Erase(ctx context.Context, head *Head, e *Erasure) error {
	// The head comes first, as in the relay's own commits.
	if err := s.passOver(ctx, head, e); err != nil {
		return err
	}
	if err := s.removeCopies(ctx, e); err != nil {
		return fmt.Errorf("removing the copies of the key's rows: %w", err)
	}
	listed, err := s.listForMarking(ctx, e.Unsent, e.Unlisted)
	if err != nil {
		return fmt.Errorf("marking the key's events as erased: %w", err)
	}
	pruned, err := s.markLines(ctx, slices.Concat(e.Lines, listed), e.Key)
	if err != nil {
		return fmt.Errorf("marking the key's events as erased: %w", err)
	}
	if err := s.changeDoubts(ctx, e); err != nil {
		return err
	}
	// Once the statistics have started again, the tally says nothing about them until new counters are stored.
	return s.updateHead(ctx, notePrunedSQL(3)+`, inserts_known = inserts_known + $6, deletes_known = deletes_known + $7, deletes_matched = deletes_matched + $8,
		erasures = erasures + $9::boolean::integer,
		erased_rows = (SELECT jsonb_build_object('run', run, 'rows', $7::bigint + `+erasedRowsSQL+`)
			FROM (SELECT `+statsRunSQL+`) now (run) WHERE run IS DISTINCT FROM counters ->> 'era')`,
		pruned.Epoch, pruned.LSN, pruned.CommitTime, e.Tally.InsertsKnown, e.Tally.DeletesKnown, e.Tally.DeletesMatched, len(e.Lines) > 0)
}

// erasedRowsSQL gives Counters.Erased from the head.
const erasedRowsSQL = "coalesce(CASE WHEN erased_rows ->> 'run' = " + statsRunSQL + " THEN (erased_rows -> 'rows')::bigint END, 0)"

// passOver makes the head stop waiting for the unsettled events, and lists those that the slot may send.
// That includes spooled ones: the slot sends a transaction again from its start if only a part of it was spooled.
func (s *Store) passOver(ctx context.Context, head *Head, e *Erasure) error {
	erased := map[event.Position]bool{}
	for _, unsent := range e.Unsettled {
		erased[event.Position{Epoch: head.Epoch(), LSN: unsent.LSN, Index: unsent.Index}] = true
	}
	unsettled := columnsOf(slices.DeleteFunc(slices.Clone(head.Progress.Unsettled), func(at event.Position) bool { return erased[at] }))

	inSlot, last := []ErasedEvent{}, event.LSN(0)
	for _, unsent := range slices.Concat(head.ErasedInSlot, e.Unsettled) {
		if unsent.LSN >= head.Progress.Resume() {
			inSlot, last = append(inSlot, unsent), max(last, unsent.LSN)
		}
	}
	return s.updateHead(ctx, "unsettled_lsns = $3, unsettled_indexes = $4, spool_events = spool_events - $5, erased_in_slot = $6, erased_in_slot_lsn = $7",
		unsettled.lsns, unsettled.indexes, e.SpooledUnsettled, inSlot, last)
}

func (s *Store) removeCopies(ctx context.Context, e *Erasure) error {
	if err := s.changeParked(ctx, event.Changes{Unparked: e.Parked}); err != nil {
		return err
	}
	for _, end := range slices.SortedFunc(maps.Keys(e.Spooled), event.Position.Compare) {
		if err := s.removeFromSpoolBlock(ctx, end, e.Spooled[end]); err != nil {
			return err
		}
	}
	if _, err := s.conn.Exec(ctx, "DELETE FROM cdcrelay.spool WHERE slot = $1 AND (SELECT spool_events = 0 FROM cdcrelay.head WHERE slot = $1)", s.slot); err != nil {
		return err
	}
	_, err := s.RemoveFromArchive(ctx, e.Archived)
	return err
}

// changeDoubts ends any doubt about the deleted rows. A row that was given another key since its event was published has just
// lost its line. It would pass for one that was never published, so it is put in doubt, as any changed row is.
func (s *Store) changeDoubts(ctx context.Context, e *Erasure) error {
	if _, err := s.conn.Exec(ctx, "DELETE FROM cdcrelay.doubts WHERE slot = $1 AND event_id = ANY ($2)", s.slot, e.RowIDs); err != nil || len(e.OtherRows) == 0 {
		return err
	}
	_, err := s.conn.Exec(ctx, `
		INSERT INTO cdcrelay.doubts (slot, event_id, reason) SELECT $1, id, 'changed' FROM (
			SELECT unnest($2::text[])
			EXCEPT SELECT event_id FROM cdcrelay.dead_letters WHERE slot = $1
			EXCEPT SELECT id FROM cdcrelay.ledger, unnest(ids) id WHERE slot = $1 AND id IN (SELECT unnest($2::text[]))
		) unlisted (id) ON CONFLICT DO NOTHING`, s.slot, e.OtherRows)
	return err
}

// InDoubt returns those of the ids whose rows are in doubt.
func (s *Store) InDoubt(ctx context.Context, ids []string) (map[string]bool, error) {
	return idSet(ctx, s.conn, "SELECT event_id FROM cdcrelay.doubts WHERE slot = $1 AND event_id = ANY ($2)", s.slot, ids)
}
