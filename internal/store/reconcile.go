package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/poll"
)

// maxInFlight bounds the ids that MissedRows keeps in memory. It is above the cap on parked events.
const maxInFlight = 150_000

// ErrTooFarBehind means that too many of the unlisted rows were merely waiting in the slot. Try again once it has caught up.
var ErrTooFarBehind = errors.New("the stream is too far behind to tell which rows it will not show")

// Marks are the outbox's tables as they were when every row in them was last accounted for.
type Marks struct {
	// Tables holds the Attachment and the Storage of the outbox and of each partition.
	Tables []string
	// Detached are former partitions that still exist.
	Detached []uint32
}

// seenMark stands for the attachment of a partition that only the stream has shown.
const seenMark = "+seen"

// NotePartition records a partition that the stream has named, unless the head knows it. The catalog keeps no trace of
// a partition that has been attached and detached again, so this is how its other rows come to be compared with the ledger.
func (s *Store) NotePartition(ctx context.Context, oid uint32) error {
	_, err := s.conn.Exec(ctx, `
		UPDATE cdcrelay.head SET table_marks = table_marks || ($2::oid || '`+seenMark+`')
		WHERE slot = $1 AND $2 <> ALL (detached_tables) AND NOT EXISTS (SELECT FROM unnest(table_marks) mark WHERE starts_with(mark, $2 || '+'))`, s.slot, oid)
	return err
}

// ReconcileRequest is how `recover` asks the active instance to compare the whole outbox with the ledger.
type ReconcileRequest struct {
	// Asked is raised by each request. Done follows it.
	Asked, Done int64
	Doubts      DoubtAction
}

// Pending reports whether a request waits.
func (r ReconcileRequest) Pending() bool {
	return r.Asked > r.Done
}

// Reconciliation is what a comparison of rows with the ledger came to.
type Reconciliation struct {
	Published int64 `json:"published"`
	Parked    int64 `json:"parked"`
	// Resent and Skipped count the rows in doubt that an operator decided on. The resent ones are among those above.
	Resent  int64 `json:"resent"`
	Skipped int64 `json:"skipped"`
	// InDoubt are the rows that are still in doubt.
	InDoubt Listed `json:"in_doubt"`
}

// AskToReconcile stores a request, and returns its number. It replaces the decision of one that still waits.
func (s *Store) AskToReconcile(ctx context.Context, doubts DoubtAction) (asked int64, err error) {
	err = s.conn.QueryRow(ctx, `
		UPDATE cdcrelay.head SET reconcile_asked = reconcile_asked + 1, reconcile_doubts = $2, requests = requests + 1
		WHERE slot = $1 RETURNING reconcile_asked`, s.slot, doubts).Scan(&asked)
	return asked, err
}

// LastReconciliation is the result of the latest request that is done.
func (s *Store) LastReconciliation(ctx context.Context) (result Reconciliation, err error) {
	err = s.conn.QueryRow(ctx, "SELECT reconcile_result FROM cdcrelay.head WHERE slot = $1", s.slot).Scan(&result)
	return result, err
}

// FinishReconciliation records that the rows as of the baseline are accounted for, and answers the request if it was pending.
func (s *Store) FinishReconciliation(ctx context.Context, baseline Baseline, request ReconcileRequest, result Reconciliation) error {
	return s.atomically(ctx, func() error {
		if err := s.SetBaseline(ctx, baseline); err != nil || !request.Pending() {
			return err
		}
		return s.updateHead(ctx, "reconcile_done = $3, reconcile_result = $4, reconcile_doubts = CASE WHEN reconcile_asked = $3 THEN '' ELSE reconcile_doubts END", request.Asked, result)
	})
}

// WALEnd returns an LSN that is above every commit so far.
func (s *Store) WALEnd(ctx context.Context) (end event.LSN, err error) {
	err = s.conn.QueryRow(ctx, "SELECT pg_current_wal_insert_lsn()").Scan(&end)
	return end, err
}

// AwaitSettled returns once every event that had committed before the call is in the ledger or parked.
// It calls keepWaiting whenever it has to wait, and stops with that function's error.
func (s *Store) AwaitSettled(ctx context.Context, keepWaiting func() error) error {
	end, err := s.WALEnd(ctx)
	if err != nil {
		return err
	}
	// The pauses grow, so that waiting out an outage of Kafka adds little to the WAL that the slot holds.
	began, nextAsk := time.Now(), time.Now()
	for {
		var settled, mayAsk bool
		err := s.conn.QueryRow(ctx, "SELECT confirmable > $2, has_table_privilege('cdcrelay.head', 'UPDATE') FROM cdcrelay.head WHERE slot = $1", s.slot, end).
			Scan(&settled, &mayAsk)
		if err != nil || settled {
			return err
		}
		if err := keepWaiting(); err != nil {
			return err
		}
		waited := time.Since(began)
		if mayAsk && !time.Now().Before(nextAsk) {
			nextAsk = time.Now().Add(min(time.Second+waited/2, time.Minute))
			if err := s.AskForProgress(ctx); err != nil {
				return err
			}
		}
		if err := poll.Sleep(ctx, min(50*time.Millisecond+waited/20, 2*time.Second)); err != nil {
			return err
		}
	}
}

// AskForProgress has the active instance write its position, which it does not do for a little WAL without events.
func (s *Store) AskForProgress(ctx context.Context) error {
	_, err := s.conn.Exec(ctx, "UPDATE cdcrelay.head SET requests = requests + 1 WHERE slot = $1", s.slot)
	return err
}

// MissedRows is a copy of the rows that a Snapshot found unlisted, which Postgres keeps for the connection.
// It holds no lock and no snapshot, so reading it may wait for Kafka while migrations go on.
type MissedRows struct {
	store  *Store
	reader rowReader
	// lastSeq and end are where the ledger and the WAL stood for the snapshot.
	lastSeq int64
	end     event.LSN
}

// CopyMissed copies the rows that EachMissed would visit. The copy is made by the snapshot's Close, and can be used after it.
func (s *Store) CopyMissed(ctx context.Context, snapshot *Snapshot, doubts DoubtAction) (_ *MissedRows, err error) {
	m := &MissedRows{store: s, reader: rowReader{conn: s.conn, extra: 1}}
	if m.lastSeq, err = snapshot.LastSeq(ctx); err != nil {
		return nil, err
	}
	if _, m.end, err = snapshot.Bounds(ctx); err != nil {
		return nil, err
	}
	_, err = snapshot.tx.Exec(ctx, "DECLARE missed SCROLL CURSOR WITH HOLD FOR "+snapshot.rows.missedSQL(snapshot.slot, doubts))
	return m, err
}

// IsEmpty reports whether the snapshot found no unlisted rows.
func (m *MissedRows) IsEmpty(ctx context.Context) (bool, error) {
	moved, err := m.store.conn.Exec(ctx, "MOVE ABSOLUTE 1 IN missed")
	if err == nil {
		_, err = m.store.conn.Exec(ctx, "MOVE ABSOLUTE 0 IN missed")
	}
	return moved.RowsAffected() == 0, err
}

// Each visits the rows in order, except those that the stream has shown since the snapshot was taken.
// Call it after AwaitSettled. Cleanup must have taken no line off the ledger in between.
func (m *MissedRows) Each(ctx context.Context, visit func(event.Event) error) error {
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
	for more := true; more && err == nil; {
		more, err = m.reader.fetch(ctx, func(row event.Event, extra [][]byte) error {
			if inFlight[string(extra[0])] {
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

// TerminateIfBlocking ends the session with this process id if another waits for a table that it has locked, and
// reports whether it did. A waiting ALTER TABLE holds up every insert that comes after it.
func (s *Store) TerminateIfBlocking(ctx context.Context, pid int32) (ended bool, err error) {
	err = s.conn.QueryRow(ctx, `
		SELECT CASE WHEN EXISTS (SELECT FROM pg_locks WHERE locktype = 'relation' AND NOT granted AND $1 = ANY (pg_blocking_pids(pid)))
			THEN pg_terminate_backend($1) ELSE false END`, pid).Scan(&ended)
	return ended, err
}

// PID is the process id of the Store's session. The one in the startup message may be a proxy's invention.
func (s *Store) PID(ctx context.Context) (pid int32, err error) {
	err = s.conn.QueryRow(ctx, "SELECT pg_backend_pid()").Scan(&pid)
	return pid, err
}
