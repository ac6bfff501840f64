package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
)

// maxInFlight bounds the ids that MissedRows keeps in memory. It is above the cap on parked events.
const maxInFlight = 150_000

// ErrTooFarBehind means that too many of the unlisted rows were merely waiting in the slot. Try again once it has caught up.
var ErrTooFarBehind = errors.New("the stream is too far behind to tell which rows it will not show")

// MissedRows is a copy of the rows that a Snapshot found unlisted, which Postgres keeps for the connection.
// It holds no lock and no snapshot, so reading it may wait for Kafka while migrations go on. Neither they nor a
// service's deletes change it. It can be read once.
type MissedRows struct {
	store  *Store
	reader rowReader
	// first is the first row, and firstID its id. They are read ahead, so that IsEmpty can tell.
	first   *event.Event
	firstID string
	// lastSeq and end are where the ledger and the WAL stood for the snapshot.
	lastSeq int64
	end     event.LSN
}

// CopyMissed copies the snapshot's unlisted rows, by the order column, and closes the snapshot.
// With ResendDoubts, the rows in doubt are among them.
func (s *Store) CopyMissed(ctx context.Context, snapshot *Snapshot, doubts DoubtAction) (_ *MissedRows, err error) {
	m := &MissedRows{store: s}
	if m.lastSeq, err = snapshot.LastSeq(ctx); err != nil {
		return nil, err
	}
	if _, m.end, err = snapshot.Bounds(ctx); err != nil {
		return nil, err
	}
	rowsAt, reader, err := snapshot.rowsAtSQL(ctx, 1)
	if err != nil {
		return nil, err
	}
	m.reader = reader
	from := snapshot.tables.UnlistedSQL(snapshot.slot)
	if doubts == ResendDoubts {
		from = snapshot.tables.unlistedOrInDoubtSQL(snapshot.slot)
	}
	query := fmt.Sprintf("SELECT printed.*, u.id, u.number FROM (SELECT number, part, place, rank, id %s ORDER BY rank, place OFFSET 0) u, %s ORDER BY u.rank, u.place", from, rowsAt)
	// Postgres makes the copy when the transaction commits, and so prints its values on the user's path, as the stream does.
	// A cursor that could scroll would make two copies.
	_, err = snapshot.tx.Exec(ctx, "SET LOCAL cursor_tuple_fraction = 1; DECLARE missed NO SCROLL CURSOR WITH HOLD FOR "+
		query+"; SELECT "+sqltext.UserPathSQL)
	if err == nil {
		err = snapshot.Close(ctx)
	}
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok && (answer.Code == pgerrcode.DiskFull || answer.Code == pgerrcode.ConfigurationLimitExceeded) {
		return nil, problem.New(problem.Setup, "Postgres has no room for a temporary copy of the rows to publish: %s", answer.Message).
			WithFix("raise temp_file_limit for the relay's role, or give Postgres more disk for temporary files")
	}
	if err != nil {
		return nil, fmt.Errorf("copying the rows to publish from %s: %w", snapshot.tables, err)
	}
	_, err = m.reader.fetchUpTo(ctx, 1, func(row event.Event, extra [][]byte) error {
		m.first, m.firstID = &row, string(extra[0])
		return nil
	}, "missed")
	return m, err
}

// IsEmpty reports whether the snapshot found no unlisted rows.
func (m *MissedRows) IsEmpty() bool {
	return m.first == nil
}

// LastSeq is the number of the snapshot's newest ledger entry, for ResolveDoubts.
func (m *MissedRows) LastSeq() int64 {
	return m.lastSeq
}

// EachUnstreamed is EachExcept for the rows that the stream has shown since the snapshot was taken.
// Call it after AwaitSettled. Cleanup must have taken no line off the ledger in between.
func (m *MissedRows) EachUnstreamed(ctx context.Context, visit func(event.Event) error) error {
	var ids []string
	err := m.store.conn.QueryRow(ctx, `SELECT ARRAY(
		SELECT id FROM cdcrelay.ledger, unnest(ids, lsns) line (id, lsn) WHERE slot = $1 AND seq > $2 AND min_lsn <= $3 AND lsn <= $4
		UNION ALL SELECT event_id FROM cdcrelay.dead_letters WHERE slot = $1 AND event_id IS NOT NULL LIMIT $5)`,
		m.store.slot, m.lastSeq, m.end, int64(m.end), maxInFlight).Scan(&ids)
	if err != nil {
		return fmt.Errorf("reading the ledger: %w", err)
	}
	if len(ids) == maxInFlight {
		return ErrTooFarBehind
	}
	inFlight := make(map[string]bool, len(ids))
	for _, id := range ids {
		inFlight[id] = true
	}
	return m.EachExcept(ctx, inFlight, visit)
}

// EachExcept visits the rows in order, as events without a position or a time. It leaves out those with these ids.
func (m *MissedRows) EachExcept(ctx context.Context, ids map[string]bool, visit func(event.Event) error) (err error) {
	if m.IsEmpty() {
		return nil
	}
	if !ids[m.firstID] {
		err = visit(*m.first)
	}
	for more := true; more && err == nil; {
		more, err = m.reader.fetch(ctx, func(row event.Event, extra [][]byte) error {
			if ids[string(extra[0])] {
				return nil
			}
			return visit(row)
		}, "missed")
	}
	return err
}

// CountParked is the number of rows from the table that were parked after the snapshot was taken, and still are.
func (m *MissedRows) CountParked(ctx context.Context) (count int64, err error) {
	err = m.store.conn.QueryRow(ctx, "SELECT count(*) FROM cdcrelay.dead_letters WHERE slot = $1 AND lsn >= $2 AND (lsn - '0/0') % 2 = 1",
		m.store.slot, m.end).Scan(&count)
	return count, err
}

// Close frees the copy.
func (m *MissedRows) Close(ctx context.Context) error {
	_, err := m.store.conn.Exec(ctx, "CLOSE missed")
	return err
}
