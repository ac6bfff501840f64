package store

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// DoubtReason says why the relay cannot tell whether a row was published. Its text is stored.
type DoubtReason string

const (
	// RowChanged rows differ from the event that the ledger lists under their id.
	RowChanged DoubtReason = "changed"
	// Reattached rows are unlisted, in a partition whose lines left the ledger while it was detached.
	Reattached DoubtReason = "reattached"
	// IDRetyped rows got new ids when the id column's type was changed.
	IDRetyped DoubtReason = "id_retyped"
	// Copied rows are unlisted, and equal events of a table whose place their own has taken.
	Copied DoubtReason = "copied"
)

// DoubtAction is what an operator has decided for the rows in doubt. Its text is stored.
type DoubtAction string

const (
	// KeepDoubts leaves them in doubt.
	KeepDoubts DoubtAction = ""
	// ResendDoubts publishes them.
	ResendDoubts DoubtAction = "resend"
	// SkipDoubts records them as skipped.
	SkipDoubts DoubtAction = "skip"
)

// Line is what the ledger says about one id in one entry. Only a published event has a receipt with checksums.
type Line struct {
	Outcome event.Outcome
	event.Receipt
}

// ListedRow is an outbox row, with every line that the ledger has for its id.
type ListedRow struct {
	ID    string
	Row   event.Event
	Lines []Line
	// Recent is set if the row was written by the transaction that ListedFilter.Since names, or a later one.
	Recent bool
}

// ListedFilter chooses which listed rows to compare with their lines.
type ListedFilter struct {
	// All takes every row. Otherwise a row that is older than one of its lines is taken to be that event.
	All bool
	// Since is a transaction id for ListedRow.Recent, or "".
	Since string
}

// writtenAfterSQL holds if the row o may have been written after the ledger entry l. It errs towards true: ages turn
// negative for transactions that are over two billion old, and ids above all of today's come from before a restore.
const writtenAfterSQL = "(age(o.xmin) < age(l.recorded_by::xid) OR l.recorded_by > (SELECT pg_snapshot_xmax(pg_current_snapshot())))"

// FindChanged gives the ids of the listed rows for which differs is true to found, some thousands at a time.
// It leaves out rows that are parked or in doubt already. Only found may use the Snapshot.
func (v *Snapshot) FindChanged(ctx context.Context, filter ListedFilter, differs func(ListedRow) (bool, error), found func(ids []string) error) error {
	rowsAt, reader, err := v.rowsAtSQL(ctx, 3)
	if err != nil {
		return err
	}
	// The first join reads only ids, and is usually empty, which spares the second.
	_, err = v.tx.Exec(ctx, fmt.Sprintf(`DECLARE listed NO SCROLL CURSOR FOR
		WITH suspect AS MATERIALIZED (
			SELECT DISTINCT number, part, place, o.id, o.xmin::text AS writer FROM %[1]s,
			     (SELECT unnest(ids), recorded_by FROM cdcrelay.ledger WHERE slot = %[2]s) l (id, recorded_by)
			WHERE l.id = o.id AND (%[3]t OR `+writtenAfterSQL+`)
			  AND NOT EXISTS (SELECT FROM cdcrelay.dead_letters WHERE slot = %[2]s AND event_id = o.id)
			  AND NOT EXISTS (SELECT FROM cdcrelay.doubts WHERE slot = %[2]s AND event_id = o.id)
		)
		SELECT printed.*, u.id, u.lines, coalesce(age(u.writer::xid) <= age(nullif(%[4]s, '')::xid), false), u.number FROM (
			SELECT number, part, place, o.id, writer, json_agg(json_build_object(
				'outcome', outcome, 'epoch', epoch, 'lsn', lsn, 'index', index, 'committed', committed, 'checksum', checksum,
				'payload', payload, 'routing', coalesce(own_routing, routing_checksum), 'type', coalesce(own_type, payload_type)::bigint))
			FROM (SELECT *, writer::xid AS xmin FROM suspect) o JOIN (
				SELECT outcome, epoch, recorded_by, routing_checksum, payload_type, line.* FROM cdcrelay.ledger,
				unnest(ids, lsns, indexes, commit_times, checksums, payload_checksums, routing_checksums, payload_types)
					line (id, lsn, index, committed, checksum, payload, own_routing, own_type)
				WHERE slot = %[2]s AND EXISTS (SELECT FROM suspect)
			) l ON l.id = o.id GROUP BY 1, 2, 3, 4, 5 HAVING %[3]t OR bool_and(`+writtenAfterSQL+`) OFFSET 0
		) u (number, part, place, id, writer, lines), %[5]s`,
		v.tables.eventsSQL(), sqltext.Literal(v.slot), filter.All, sqltext.Literal(filter.Since), rowsAt))
	if err != nil {
		return fmt.Errorf("comparing %s with the ledger: %w", v.tables, err)
	}

	for more := true; more; {
		var ids []string
		more, err = reader.fetch(ctx, func(row event.Event, extra [][]byte) error {
			lines, err := parseLines(extra[1])
			if err != nil {
				return err
			}
			listed := ListedRow{ID: string(extra[0]), Row: row, Lines: lines, Recent: string(extra[2]) == "t"}
			changed, err := differs(listed)
			if changed {
				ids = append(ids, listed.ID)
			}
			return err
		}, "listed")
		if err == nil && len(ids) > 0 {
			err = found(ids)
		}
		if err != nil {
			return err
		}
	}
	_, err = v.tx.Exec(ctx, "CLOSE listed")
	return err
}

func parseLines(text []byte) ([]Line, error) {
	var stored []struct {
		Outcome                    event.Outcome
		Epoch, Index, Type         uint32
		LSN                        uint64
		Committed                  time.Time
		Checksum, Payload, Routing int32
	}
	if err := json.Unmarshal(text, &stored); err != nil {
		return nil, fmt.Errorf("reading the ledger: %w", err)
	}
	lines := make([]Line, len(stored))
	for i, l := range stored {
		lines[i] = Line{l.Outcome, event.Receipt{
			Position: event.Position{Epoch: l.Epoch, LSN: event.LSN(l.LSN), Index: l.Index}, CommitTime: l.Committed,
			Checksum: uint32(l.Checksum), PayloadChecksum: uint32(l.Payload), Basis: event.Basis{Routing: uint32(l.Routing), PayloadType: l.Type},
		}}
	}
	return lines, nil
}

// Doubt records that the rows with these ids are in doubt.
func (v *Snapshot) Doubt(ctx context.Context, reason DoubtReason, ids []string) error {
	_, err := v.tx.Exec(ctx, "INSERT INTO cdcrelay.doubts (slot, event_id, reason) SELECT $1, unnest($2::text[]), $3 ON CONFLICT DO NOTHING",
		v.slot, ids, reason)
	return err
}

// DoubtUnlisted records that all the unlisted rows are in doubt.
func (v *Snapshot) DoubtUnlisted(ctx context.Context, reason DoubtReason) error {
	_, err := v.tx.Exec(ctx, "INSERT INTO cdcrelay.doubts (slot, event_id, reason) SELECT $1, o.id, $2 "+v.tables.UnlistedSQL(v.slot)+" ON CONFLICT DO NOTHING", v.slot, reason)
	return err
}

// DropListedDoubts ends the doubts with this reason about rows that are listed or parked after all.
func (v *Snapshot) DropListedDoubts(ctx context.Context, reason DoubtReason) error {
	_, err := v.tx.Exec(ctx, `DELETE FROM cdcrelay.doubts WHERE slot = $1 AND reason = $2 AND event_id IN (
		SELECT unnest(ids) FROM cdcrelay.ledger WHERE slot = $1 UNION ALL SELECT event_id FROM cdcrelay.dead_letters WHERE slot = $1)`, v.slot, reason)
	return err
}

// IDsLost reports whether the ledger lists ids that no row can have under the id column's present type.
func (v *Snapshot) IDsLost(ctx context.Context) (bool, error) {
	for _, table := range v.tables {
		var ids []string
		err := v.tx.QueryRow(ctx, `SELECT ARRAY(SELECT id FROM cdcrelay.ledger, LATERAL (SELECT id FROM unnest(ids) id WHERE starts_with(id, $3) AND id <> '' LIMIT 1) first
			WHERE slot = $1 ORDER BY seq LIMIT $2)`, v.slot, EntrySize, table.Label.Prefix()).Scan(&ids)
		if own := table.ownIDs(ids); err != nil || len(table.possibleIDs(own)) < len(own) {
			return err == nil, err
		}
	}
	return false, nil
}

// InDoubt returns those of the ids that are in doubt.
func (v *Snapshot) InDoubt(ctx context.Context, ids []string) (map[string]bool, error) {
	return idSet(ctx, v.tx.Conn(), "SELECT event_id FROM cdcrelay.doubts WHERE slot = $1 AND event_id = ANY ($2)", v.slot, ids)
}

// Doubts counts the rows that are recorded as in doubt and still exist, and names at most that many.
func (v *Snapshot) Doubts(ctx context.Context, named int) (doubts Listed, err error) {
	err = v.tx.QueryRow(ctx, fmt.Sprintf(`
		WITH doubt AS MATERIALIZED (
			SELECT event_id FROM cdcrelay.doubts d WHERE slot = $1 AND EXISTS (SELECT FROM cdcrelay.doubts WHERE slot = $1)
			AND EXISTS (SELECT FROM %s WHERE o.id = d.event_id)
		)
		SELECT count(*), ARRAY(SELECT event_id FROM doubt ORDER BY length(event_id), event_id LIMIT $2) FROM doubt`,
		v.tables.everyRowSQL()), v.slot, named).Scan(&doubts.Count, &doubts.IDs)
	return doubts, err
}

// Doubts is Snapshot.Doubts without a look at the outbox, for use just after ResolveDoubts.
func (s *Store) Doubts(ctx context.Context, named int) (doubts Listed, err error) {
	err = s.conn.QueryRow(ctx, `
		SELECT count(*), ARRAY(SELECT event_id FROM cdcrelay.doubts WHERE slot = $1 ORDER BY length(event_id), event_id LIMIT $2)
		FROM cdcrelay.doubts WHERE slot = $1`, s.slot, named).Scan(&doubts.Count, &doubts.IDs)
	return doubts, err
}

// CountDoubts is the number of doubts on record. It does not read the outbox, so it counts rows that have been deleted since.
func (s *Store) CountDoubts(ctx context.Context) (count int64, err error) {
	err = s.conn.QueryRow(ctx, "SELECT count(*) FROM cdcrelay.doubts WHERE slot = $1", s.slot).Scan(&count)
	return count, err
}

// LastSeq returns the number of the newest ledger entry in the snapshot, or 0.
func (v *Snapshot) LastSeq(ctx context.Context) (seq int64, err error) {
	err = v.tx.QueryRow(ctx, "SELECT coalesce(max(seq), 0) FROM cdcrelay.ledger WHERE slot = $1", v.slot).Scan(&seq)
	return seq, err
}

// ResolveDoubts follows the Close of a snapshot that recorded doubts, and takes the snapshot's LastSeq. It drops the doubts
// about ids that were listed while the snapshot was open, since those ledger writes could not see them yet, and about
// rows that are gone. With SkipDoubts it records all the others as skipped, and returns their number.
func (s *Store) ResolveDoubts(ctx context.Context, tables OutboxTables, lastSeq int64, action DoubtAction) (skipped int64, err error) {
	if count, err := s.CountDoubts(ctx); count == 0 {
		return 0, err
	}
	// The head's row lock orders this with the ledger's writes. They wait meanwhile, so the outbox is not read here.
	err = s.atomically(ctx, func() error {
		if err := s.updateHead(ctx, "generation = generation"); err != nil {
			return err
		}
		_, err := s.conn.Exec(ctx, `DELETE FROM cdcrelay.doubts WHERE slot = $1
			AND event_id IN (SELECT unnest(ids) FROM cdcrelay.ledger WHERE slot = $1 AND seq > $2)`, s.slot, lastSeq)
		return err
	})
	if err != nil {
		return 0, err
	}
	// The rows of a table that waits are not gone, although they are not read.
	_, err = s.conn.Exec(ctx, `DELETE FROM cdcrelay.doubts d WHERE slot = $1 AND NOT EXISTS (SELECT FROM `+tables.everyRowSQL()+` WHERE o.id = d.event_id)
		AND NOT EXISTS (SELECT FROM cdcrelay.tables t WHERE t.slot = $1 AND waiting <> '' AND starts_with(event_id, `+prefixSQL("t")+`))`, s.slot)
	if err != nil || action != SkipDoubts {
		return 0, err
	}
	err = s.conn.QueryRow(ctx, `
		WITH doubt AS (DELETE FROM cdcrelay.doubts WHERE slot = $1 RETURNING event_id), entries AS (
			INSERT INTO cdcrelay.ledger (slot, outcome, ids) SELECT $1, 'skipped', array_agg(event_id)
			FROM (SELECT event_id, row_number() OVER () / $2 FROM doubt) numbered (event_id, entry) GROUP BY entry
		) SELECT count(*) FROM doubt`, s.slot, EntrySize).Scan(&skipped)
	return skipped, err
}
