package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/poll"

	"github.com/jackc/pgx/v5"
)

// Marks are an outbox table and its partitions as they were when every row in them was last accounted for.
type Marks struct {
	// Tables holds the Attachment and the Storage of the outbox and of each partition.
	Tables []string
	// Detached are former partitions that still exist.
	Detached []uint32
	// Membership is that of replication.Publication, for a relay of several tables. IDType is the id column's, or "".
	Membership, IDType string
}

// seenMark stands for the attachment of a partition that only the stream has shown.
const seenMark = "+seen"

// NotePartition records a partition that the stream has named, unless the head knows it. The catalog keeps no trace of
// a partition that has been attached and detached again, so this is how its other rows come to be compared with the ledger.
func (s *Store) NotePartition(ctx context.Context, table, partition uint32) error {
	_, err := s.conn.Exec(ctx, `
		UPDATE cdcrelay.tables SET table_marks = table_marks || ($2::oid || '`+seenMark+`')
		WHERE slot = $1 AND table_oid = $3 AND until_lsn IS NULL AND table_marks <> '{}' AND $2 <> ALL (detached_tables)
		  AND NOT EXISTS (SELECT FROM unnest(table_marks) mark WHERE starts_with(mark, $2 || '+'))`, s.slot, partition, table)
	return err
}

// setMarks records the marks of some tables, by the record's number. A partition that the stream has named meanwhile keeps
// its mark, unless these have dealt with it.
func (s *Store) setMarks(ctx context.Context, marks map[int64]Marks) error {
	return sendInBatches(ctx, s.conn, slices.Sorted(maps.Keys(marks)), func(batch *pgx.Batch, number int64) {
		m := marks[number]
		batch.Queue(`UPDATE cdcrelay.tables t SET detached_tables = coalesce($3::oid[], '{}'), membership = $5, id_type = $6,
			unstreamed_rows = unstreamed_rows AND $5 = '', suspects = CASE WHEN $5 = '' THEN suspects ELSE '{}' END,
			lost_rows = lost_rows OR $5 <> '' AND `+suspectLeftSQL+`,
			table_marks = $4::text[] || ARRAY(SELECT mark FROM unnest(table_marks) mark JOIN pg_class c ON c.oid = substring(mark FROM '^[0-9]+')::oid
				WHERE mark = c.oid || '`+seenMark+`' AND until_lsn IS NULL AND c.oid <> ALL (coalesce($3, '{}'))
				  AND NOT EXISTS (SELECT FROM unnest($4) new WHERE starts_with(new, c.oid || '+')))
			WHERE slot = $1 AND number = $2`, s.slot, number, m.Detached, m.Tables, m.Membership, m.IDType)
	})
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

// ReconcileFailure is why the running relay cannot answer a request for now. It is stored in the result's place.
type ReconcileFailure struct {
	// Request is the number of the request that it was trying to answer.
	Request int64  `json:"failed_request"`
	Cause   string `json:"cause"`
	Fix     string `json:"fix"`
}

// SetReconcileFailure records a failure. It writes nothing if that is on record already.
func (s *Store) SetReconcileFailure(ctx context.Context, failure ReconcileFailure) error {
	if known, err := s.ReconcileFailure(ctx); err != nil || known == failure {
		return err
	}
	return s.updateHead(ctx, "reconcile_result = $3", failure)
}

// ReconcileFailure is the latest failure, or zero if a request has been answered since.
func (s *Store) ReconcileFailure(ctx context.Context) (failure ReconcileFailure, err error) {
	err = s.conn.QueryRow(ctx, "SELECT coalesce(reconcile_result, '{}') FROM cdcrelay.head WHERE slot = $1", s.slot).Scan(&failure)
	return failure, err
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
	return s.awaitPassed(ctx, "confirmable", keepWaiting)
}

// AwaitRead returns once a new stream would begin after the moment of the call, because every earlier event is settled or spooled.
func (s *Store) AwaitRead(ctx context.Context) error {
	return s.awaitPassed(ctx, "greatest(confirmable, spool_reached)", func() error { return nil })
}

// awaitPassed waits until an expression on the head's LSNs has passed the present end of the WAL.
func (s *Store) awaitPassed(ctx context.Context, position string, keepWaiting func() error) error {
	end, err := s.WALEnd(ctx)
	if err != nil {
		return err
	}
	// The pauses grow, so that waiting out an outage of Kafka adds little to the WAL that the slot holds.
	began, nextAsk := time.Now(), time.Now()
	for {
		var settled, mayAsk bool
		err := s.conn.QueryRow(ctx, "SELECT "+position+" > $2, has_table_privilege('cdcrelay.head', 'UPDATE') FROM cdcrelay.head WHERE slot = $1", s.slot, end).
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
