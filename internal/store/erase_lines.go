package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
)

// An erased event's line is its mark. The line moves to cdcrelay.retired with the outcome "erased", where only trace looks
// for it. So nothing compares it with the outbox or with Kafka, nothing replays it, and it is not counted as a hole.
// It expires like any line whose row is gone.

// FoundLine is a line of the history, with its place there.
type FoundLine struct {
	LinePlace
	Outcome event.Outcome
	ID      string
	// Position is zero for a skipped row.
	Position event.Position
	Topic    string
	// Partition and Offset are nil unless the event was published and the ledger has them.
	Partition *int32
	Offset    *int64
	// KeyHash and PayloadChecksum are 0 where they were not recorded.
	KeyHash         event.KeyHash
	PayloadChecksum uint32
	// Tallied is set if the deletion of the event's row has been matched already, or cannot be. See Tally.DeletesMatched.
	Tallied bool
	// Stale is set if the topic has lost events since, so that another record may be at the offset.
	Stale bool
}

// LinePlace says where the history has a line.
type LinePlace struct {
	Seq int64
	// Part is that of cdcrelay.retired, or 0 for the ledger. Place counts from 1.
	Part  int64
	Place int32
}

// LinesWithKeys returns the lines in the chosen entries that have one of these hashes, oldest first.
func (s *Store) LinesWithKeys(ctx context.Context, chosen Entries, hashes []event.KeyHash) ([]FoundLine, error) {
	return s.findLines(ctx, chosen, "key_hashes && $4::bigint[]", "key_hash = ANY ($4)", hashes)
}

// LinesWithIDs returns the lines in the chosen entries that have one of these ids, oldest first.
func (s *Store) LinesWithIDs(ctx context.Context, chosen Entries, ids []string) ([]FoundLine, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	const wanted = " IN (SELECT unnest($4::text[]))"
	return s.findLines(ctx, chosen, "EXISTS (SELECT FROM unnest(ids) id WHERE (id"+wanted+") IS TRUE)", "(id"+wanted+") IS TRUE", ids)
}

// findLines takes a condition on an entry and one on its lines, whose argument is $4.
func (s *Store) findLines(ctx context.Context, chosen Entries, ofEntry, ofLine string, wanted any) ([]FoundLine, error) {
	rows, _ := s.conn.Query(ctx, `
		SELECT seq, coalesce(part, 0), place, outcome, id, coalesce(epoch, 0), coalesce(lsn, 0), coalesce(index, 0), coalesce(topics[topic_number], ''),
		       nullif(partition, -1), nullif(kafka_offset, -1), coalesce(key_hash, 0), coalesce(payload_checksum, 0),
		       part IS NOT NULL OR seq <= (SELECT tally_seq FROM cdcrelay.head WHERE slot = $1),
		       `+staleSQL("topics[topic_number]", "topic_ids[topic_number]", "entry.seq")+`
		FROM (SELECT * FROM cdcrelay.history WHERE `+entriesSQL+` AND `+ofEntry+` OFFSET 0) entry,
		     unnest(ids, lsns, indexes, topic_numbers, partitions, offsets, key_hashes, payload_checksums)
		     WITH ORDINALITY line (id, lsn, index, topic_number, partition, kafka_offset, key_hash, payload_checksum, place)
		WHERE `+ofLine+` ORDER BY seq, part, place`, s.slot, chosen.Listed, chosen.After, wanted)
	lines, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (l FoundLine, err error) {
		var lsn int64
		var checksum int32
		err = row.Scan(&l.Seq, &l.Part, &l.Place, &l.Outcome, &l.ID, &l.Position.Epoch, &lsn, &l.Position.Index, &l.Topic,
			&l.Partition, &l.Offset, &l.KeyHash, &checksum, &l.Tallied, &l.Stale)
		l.Position.LSN, l.PayloadChecksum = event.LSN(lsn), uint32(checksum)
		return l, err
	})
	if err != nil {
		return nil, fmt.Errorf("searching the ledger: %w", err)
	}
	return lines, nil
}

// markLines turns lines into marks, and returns how far that has pruned what can be replayed. It does so only where an
// entry goes that counted the holes of other events.
func (s *Store) markLines(ctx context.Context, lines []LinePlace, key event.KeyHash) (pruned Pruned, err error) {
	byEntry := map[LinePlace][]int32{}
	for _, line := range lines {
		entry := LinePlace{Seq: line.Seq, Part: line.Part}
		byEntry[entry] = append(byEntry[entry], line.Place)
	}
	for entry, places := range byEntry {
		if err := s.copyAsMarks(ctx, entry, places, key); err != nil {
			return pruned, err
		}
		further, err := s.dropLines(ctx, entry, places)
		if err != nil {
			return pruned, err
		}
		pruned.extend(further)
	}
	return pruned, nil
}

// copyAsMarks leaves out the checksums, against which a guess at the payload could be tested. Only the marks of
// published events have a topic.
func (s *Store) copyAsMarks(ctx context.Context, entry LinePlace, places []int32, key event.KeyHash) error {
	var part int64
	err := s.conn.QueryRow(ctx, `
		INSERT INTO cdcrelay.retired OVERRIDING USER VALUE
		SELECT l.*, 0, true, NULL::timestamptz, NULL::xid8 FROM cdcrelay.ledger l WHERE slot = $1 AND seq = $2 AND $3::bigint = 0
		UNION ALL SELECT * FROM cdcrelay.retired WHERE slot = $1 AND seq = $2 AND part = $3
		RETURNING part`, s.slot, entry.Seq, entry.Part).Scan(&part)
	if err != nil {
		return err
	}
	if _, err := s.conn.Exec(ctx, "UPDATE cdcrelay.retired SET "+keepPlacesSQL+" WHERE slot = $1 AND seq = $2 AND part = $4", s.slot, entry.Seq, places, part); err != nil {
		return err
	}
	_, err = s.conn.Exec(ctx, `
		UPDATE cdcrelay.retired SET outcome = 'erased', recorded_at = clock_timestamp(), gone_at = clock_timestamp(), gone_by = pg_current_xact_id(),
			topics = CASE WHEN outcome = 'published' THEN topics END, by_relay = true, holes = 0,
			checksums = NULL, payload_checksums = NULL, placements = NULL, key_hashes = array_fill($4::bigint, ARRAY[cardinality(ids)])
		WHERE slot = $1 AND seq = $2 AND part = $3`, s.slot, entry.Seq, part, key)
	return err
}

// dropLines takes the lines at these places out of an entry or a retired part, and deletes that if they were its last.
func (s *Store) dropLines(ctx context.Context, at LinePlace, places []int32) (Pruned, error) {
	var staying []int32
	err := s.conn.QueryRow(ctx, `SELECT ARRAY(SELECT generate_series(1, cardinality(ids)) EXCEPT SELECT unnest($4::integer[]))
		FROM cdcrelay.history WHERE slot = $1 AND seq = $2 AND coalesce(part, 0) = $3`, s.slot, at.Seq, at.Part, places).Scan(&staying)
	switch {
	case err != nil:
	case at.Part > 0 && len(staying) > 0:
		_, err = s.conn.Exec(ctx, "UPDATE cdcrelay.retired SET "+keepPlacesSQL+" WHERE slot = $1 AND seq = $2 AND part = $4", s.slot, at.Seq, staying, at.Part)
	case at.Part > 0:
		_, err = s.conn.Exec(ctx, "DELETE FROM cdcrelay.retired WHERE slot = $1 AND seq = $2 AND part = $3", s.slot, at.Seq, at.Part)
	case len(staying) > 0:
		err = s.shortenEntry(ctx, at.Seq, staying)
	default:
		entry, err := s.readEntry(ctx, EntryInfo{Seq: at.Seq})
		if err != nil {
			return Pruned{}, err
		}
		if _, err := s.conn.Exec(ctx, "DELETE FROM cdcrelay.ledger WHERE slot = $1 AND seq = $2", s.slot, at.Seq); err != nil {
			return Pruned{}, err
		}
		return s.countGone(ctx, at.Seq, entry.epoch, extent{}, entry.holes)
	}
	return Pruned{}, err
}

// listForMarking gives a line to events and rows that have none, and returns the places of those lines.
func (s *Store) listForMarking(ctx context.Context, unsent []event.Receipt, unlisted []string) ([]LinePlace, error) {
	before, err := s.LastSeq(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.appendEntries(ctx, event.Discarded, unsent); err != nil {
		return nil, err
	}
	if len(unlisted) > 0 {
		if _, err := s.conn.Exec(ctx, "INSERT INTO cdcrelay.ledger (slot, outcome, ids) VALUES ($1, 'skipped', $2)", s.slot, unlisted); err != nil {
			return nil, err
		}
	}
	rows, _ := s.conn.Query(ctx, "SELECT seq, 0, generate_series(1, cardinality(ids)) FROM cdcrelay.ledger WHERE slot = $1 AND seq > $2 AND outcome <> 'published'", s.slot, before)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[LinePlace])
}

// ForgetKey takes a key's hash out of the marks. Anyone who guessed the key could test the guess against it. It needs no claim.
func (s *Store) ForgetKey(ctx context.Context, key event.KeyHash) error {
	_, err := s.conn.Exec(ctx, "UPDATE cdcrelay.retired SET key_hashes = NULL WHERE slot = $1 AND outcome = 'erased' AND key_hashes[1] = $2", s.slot, key)
	if err != nil {
		return fmt.Errorf("removing the key's hash from the ledger: %w", err)
	}
	return nil
}
