package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"cdcrelay/replication"
)

// This file finds the tables of a relay of several that lost rows while they were outside the publication.

// writtenSQL tells from its storage whether the table of the record t has ever been written to. It waits for any migration of it.
var writtenSQL = `EXISTS (SELECT FROM pg_class WHERE oid IN (` + replication.FamilySQL("t.table_oid") + `)
	AND (relfilenode NOT IN (0, oid) OR pg_relation_size(oid) > 0))`

// NoteUnstreamedRows records which of these tables, whose inserts the stream does not show, have been written to.
// Postgres forgets that when a table is dropped.
func (s *Store) NoteUnstreamedRows(ctx context.Context, numbers []int64) error {
	if len(numbers) == 0 {
		return nil
	}
	_, err := s.conn.Exec(ctx, `UPDATE cdcrelay.tables t SET unstreamed_rows = true WHERE slot = $1 AND number = ANY ($2) AND NOT unstreamed_rows
		AND EXISTS (SELECT FROM (`+replication.FamilySQL("t.table_oid")+`) family WHERE pg_stat_get_tuples_inserted(oid) > 0)`, s.slot, numbers)
	return err
}

// NoteRowsBeforeJoining is NoteUnstreamedRows for a new table that has just been added to the publication.
// It goes by the table's pages, because the last inserts may not have been counted yet.
func (s *Store) NoteRowsBeforeJoining(ctx context.Context, number int64) error {
	_, err := s.conn.Exec(ctx, `UPDATE cdcrelay.tables t SET unstreamed_rows = true WHERE slot = $1 AND number = $2 AND table_marks = '{}'
		AND EXISTS (SELECT FROM (`+replication.FamilySQL("t.table_oid")+`) family WHERE pg_relation_size(oid) > 0)`, s.slot, number)
	return err
}

// NoteSuspects records and returns those of the joining tables that were outside the publication for a while, and have been
// written to. One that leaves before it has joined is then reported.
func (s *Store) NoteSuspects(ctx context.Context, numbers []int64) (suspects []int64, err error) {
	err = s.conn.QueryRow(ctx, `
		WITH found AS MATERIALIZED (SELECT number FROM cdcrelay.tables t JOIN cdcrelay.head h USING (slot)
			WHERE slot = $1 AND number = ANY ($2) AND CASE WHEN suspect THEN true WHEN t.table_marks <> '{}' OR t.lost_rows IS NULL AND NOT EXISTS (
				SELECT FROM pg_publication p JOIN pg_class c ON c.oid = t.table_oid LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid
				WHERE pubname = h.publication AND `+replication.AlwaysPublishedSQL+`)
			THEN pg_stat_get_tuples_inserted(t.table_oid) > 0 OR `+writtenSQL+` END
		), noted AS (UPDATE cdcrelay.tables SET suspect = true WHERE slot = $1 AND number IN (TABLE found) AND NOT suspect)
		SELECT ARRAY(TABLE found)`, s.slot, numbers).Scan(&suspects)
	if err != nil {
		return nil, fmt.Errorf("looking for rows that a new table has lost: %w", err)
	}
	return suspects, nil
}

// Joining is what is known of some tables whose rows have just been reconciled.
type Joining struct {
	// Numbers are those of their records, and Suspects are the ones that NoteSuspects returned.
	Numbers, Suspects []int64
	// Counted has the suspects' counters. Complete is set if every session has reported what it did before they joined.
	Counted  Counters
	Complete bool
	// Drawn is SequenceCounter.Drawn for each suspect, from before Counted was read.
	Drawn map[int64]int64
}

// NoteLostRows records which of the tables lost rows while they were outside the publication, and returns their names.
// Rolled-back inserts count too, so it errs towards yes. Any of these is enough:
//
//   - Rows were deleted or truncated, and Postgres has counted more inserts than the relay has events.
//   - A new table was written to before it joined, and rows were deleted. Its later events could hide that from the first rule.
//   - A new table's sequence shows more inserts than both, and the counts are incomplete or the table may have been truncated.
//   - A suspect has been dropped, and its counts with it.
func (s *Store) NoteLostRows(ctx context.Context, j Joining) (names []string, err error) {
	rows, _ := s.conn.Query(ctx, `
		WITH suspect AS MATERIALIZED (
			SELECT number, label, table_marks = '{}' AS is_new, unstreamed_rows, ($5::jsonb -> number::text)::bigint AS drawn,
				sum((counts -> 'inserts')::bigint) AS inserts, sum((counts -> 'deletes')::bigint) > 0 AS deleted, bool_or(new_storage) AS new_storage,
				bool_or(new_storage AND (counts -> 'inserts')::bigint > pg_stat_get_live_tuples(oid) + pg_stat_get_dead_tuples(oid)) AS truncated
			FROM cdcrelay.tables t, LATERAL (
				SELECT oid, relfilenode NOT IN (0, oid) AS new_storage, $4::jsonb -> 'tables' -> oid::text AS counts
				FROM pg_class WHERE oid IN (`+replication.FamilySQL("t.table_oid")+`)) family
			WHERE slot = $1 AND number = ANY ($3) GROUP BY t.slot, t.number
		), listed AS MATERIALIZED (
			SELECT substring(id FROM '^(?:"[^"]*"|[^":])*') AS label, count(*) AS events FROM (
				SELECT unnest(ids) FROM cdcrelay.history WHERE slot = $1
				UNION ALL SELECT event_id FROM cdcrelay.dead_letters WHERE slot = $1
			) line (id) WHERE EXISTS (TABLE suspect) GROUP BY 1
		), lost AS (
			SELECT number FROM suspect LEFT JOIN listed USING (label)
			WHERE (deleted OR truncated) AND inserts > coalesce(events, 0)
			   OR is_new AND unstreamed_rows AND deleted
			   OR is_new AND (new_storage OR NOT $6) AND drawn > greatest(inserts, events)
			UNION SELECT number FROM cdcrelay.tables WHERE slot = $1 AND number = ANY ($3) AND NOT EXISTS (SELECT FROM pg_class WHERE oid = table_oid)
		), noted AS (
			UPDATE cdcrelay.tables SET lost_rows = number IN (TABLE lost) OR coalesce(lost_rows, false) WHERE slot = $1 AND number = ANY ($2)
			RETURNING number, format('%I.%I', table_schema, table_name)
		)
		SELECT format FROM noted JOIN lost USING (number)`, s.slot, j.Numbers, j.Suspects, j.Counted, j.Drawn, j.Complete)
	if names, err = pgx.CollectRows(rows, pgx.RowTo[string]); err != nil {
		return nil, fmt.Errorf("looking for rows that a new table has lost: %w", err)
	}
	return names, nil
}
