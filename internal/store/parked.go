package store

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

// ParkedCopy is the stored copy of a parked event's row, with the topic and key that it was last routed to.
// Its Values lie in the connection's buffer, so they are valid only during the visit. To keep them, call Clone.
type ParkedCopy struct {
	event.Event
	Fault event.Fault
	Topic string
	Key   []byte
}

// Clone returns a copy with values of its own.
func (c ParkedCopy) Clone() ParkedCopy {
	c.Values = slices.Clone(c.Values)
	for i, value := range c.Values {
		c.Values[i] = bytes.Clone(value)
	}
	return c
}

const atPositionsSQL = "slot = $1 AND (epoch, lsn, index) IN (" + positionsSQL + ")"

// batchStatements bounds the memory of a batch, which pgx encodes whole before sending it.
const batchStatements = 256

func sendInBatches[T any](ctx context.Context, conn *pgx.Conn, items []T, queue func(*pgx.Batch, T)) error {
	for chunk := range slices.Chunk(items, batchStatements) {
		batch := &pgx.Batch{}
		for _, item := range chunk {
			queue(batch, item)
		}
		if err := conn.SendBatch(ctx, batch).Close(); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) changeParked(ctx context.Context, changes event.Changes) error {
	if err := s.park(ctx, changes.Parked); err != nil {
		return err
	}
	if err := sendInBatches(ctx, s.conn, changes.FailedAgain, s.queueRetryFailure); err != nil {
		return err
	}
	if len(changes.Unparked) > 0 {
		at := columnsOf(changes.Unparked)
		if _, err := s.conn.Exec(ctx, "DELETE FROM cdcrelay.dead_letters WHERE "+atPositionsSQL, s.slot, at.epochs, at.lsns, at.indexes); err != nil {
			return err
		}
	}
	for chunk := range slices.Chunk(changes.Discarded, EntrySize) {
		if err := s.discard(ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) queueRetryFailure(batch *pgx.Batch, failure event.RetryFailure) {
	batch.Queue(`
		UPDATE cdcrelay.dead_letters SET cause = $5, detail = $6, tried_at = clock_timestamp(), request = nullif(request, 'retry')
		WHERE (slot, epoch, lsn, index) = ($1, $2, $3, $4)`,
		s.slot, failure.Position.Epoch, failure.Position.LSN, failure.Position.Index, failure.Fault.Cause, failure.Fault.Detail)
}

func (s *Store) discard(ctx context.Context, positions []event.Position) error {
	at := columnsOf(positions)
	rows, _ := s.conn.Query(ctx, "DELETE FROM cdcrelay.dead_letters WHERE "+atPositionsSQL+
		" RETURNING coalesce(event_id, ''), epoch, lsn, index, committed_at, topic, coalesce(key_hash, 0)", s.slot, at.epochs, at.lsns, at.indexes)
	receipts, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (r event.Receipt, err error) {
		err = row.Scan(&r.ID, &r.Position.Epoch, &r.Position.LSN, &r.Position.Index, &r.CommitTime, &r.Topic, &r.KeyHash)
		return r, err
	})
	if err != nil {
		return err
	}
	return s.appendEntries(ctx, event.Discarded, receipts)
}

// EachParkedFrom visits at most limit parked events from this position on, oldest first, holding one in memory at a time.
func (s *Store) EachParkedFrom(ctx context.Context, from event.Position, limit int, visit func(ParkedCopy) error) error {
	return s.eachParked(ctx, limit, visit, "slot = $1 AND (epoch, lsn, index) >= ($2, $3, $4)", s.slot, from.Epoch, from.LSN, from.Index)
}

// EachParkedAt visits the parked events at these positions, oldest first.
func (s *Store) EachParkedAt(ctx context.Context, positions []event.Position, visit func(ParkedCopy) error) error {
	at := columnsOf(positions)
	return s.eachParked(ctx, len(positions), visit, atPositionsSQL, s.slot, at.epochs, at.lsns, at.indexes)
}

func (s *Store) eachParked(ctx context.Context, limit int, visit func(ParkedCopy) error, where string, args ...any) error {
	return s.readLarge(ctx, func() error { return s.scanParked(ctx, limit, visit, where, args) })
}

func (s *Store) scanParked(ctx context.Context, limit int, visit func(ParkedCopy) error, where string, args []any) error {
	rows, _ := s.conn.Query(ctx, `
		SELECT epoch, lsn, index, committed_at, cause, detail, topic, key, column_names, column_types, row_values,
		       column_modifiers, coalesce(table_oid, 0), table_label
		FROM cdcrelay.dead_letters WHERE `+where+` ORDER BY epoch, lsn, index LIMIT `+fmt.Sprintf("$%d", len(args)+1), append(args, limit)...)
	defer rows.Close()

	layout := &event.Layout{}
	for rows.Next() {
		var l ParkedCopy
		var names []string
		var types []uint32
		var stored event.Layout
		var values []pgtype.DriverBytes
		if err := rows.Scan(&l.Position.Epoch, &l.Position.LSN, &l.Position.Index, &l.CommitTime,
			&l.Fault.Cause, &l.Fault.Detail, &l.Topic, &l.Key, &names, &types, &values, &stored.Modifiers, &stored.Table, &stored.Label); err != nil {
			return fmt.Errorf("reading a dead letter: %w", err)
		}
		for _, value := range values {
			l.Values = append(l.Values, value)
		}
		for i, name := range names {
			stored.Columns = append(stored.Columns, event.Column{Name: name, Type: types[i]})
		}
		if !stored.Equal(layout) {
			layout = &stored
		}
		l.Layout = layout
		err := visit(l)
		// pgx reuses this slice, and would keep a huge row in memory until another query had as many columns.
		clear(rows.RawValues())
		if err != nil {
			return err
		}
	}
	if err := rows.Err(); err != nil {
		return fmt.Errorf("reading the dead letters: %w", err)
	}
	return nil
}

// Reroute stores where these parked events go under today's settings, so that `dlq` shows the holds that apply.
func (s *Store) Reroute(ctx context.Context, records []*event.Record) error {
	if len(records) == 0 {
		return nil
	}
	return s.atomically(ctx, func() error {
		// This changes nothing, but takes the head's lock first and stops a stale instance.
		if err := s.updateHead(ctx, "generation = generation"); err != nil {
			return err
		}
		return sendInBatches(ctx, s.conn, records, func(batch *pgx.Batch, record *event.Record) {
			batch.Queue("UPDATE cdcrelay.dead_letters SET topic = $5, key = $6, key_hash = $7 WHERE (slot, epoch, lsn, index) = ($1, $2, $3, $4)",
				s.slot, record.Position.Epoch, record.Position.LSN, record.Position.Index, record.Topic, record.Key, record.KeyHash)
		})
	})
}

// Requests returns the retries and discards that operators have asked for, and that the relay has not carried out yet.
func (s *Store) Requests(ctx context.Context) (event.Requests, error) {
	requests := event.Requests{}
	var at event.Position
	var request event.Request
	rows, _ := s.conn.Query(ctx, "SELECT epoch, lsn, index, request FROM cdcrelay.dead_letters WHERE slot = $1 AND request IS NOT NULL ORDER BY 1, 2, 3", s.slot)
	_, err := pgx.ForEachRow(rows, []any{&at.Epoch, &at.LSN, &at.Index, &request}, func() error {
		requests[request] = append(requests[request], at)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("reading the dead letters' requests: %w", err)
	}
	return requests, nil
}

// AnyParked reports whether a parked event's id, cut to this many characters, is among the ids.
func (s *Store) AnyParked(ctx context.Context, ids []string, length int) (parked bool, err error) {
	err = s.conn.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM cdcrelay.dead_letters WHERE slot = $1 AND left(event_id, $3) IN (SELECT unnest($2::text[])))`,
		s.slot, ids, length).Scan(&parked)
	return parked, err
}
