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

// suspectLeftSQL holds for the record t if one of its suspects has been dropped or detached. A detached partition that the
// record has a mark of does not count, since it is compared with the ledger by itself.
var suspectLeftSQL = `EXISTS (SELECT FROM unnest(t.suspects) suspect WHERE NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = suspect AND (
	c.oid IN (` + replication.FamilySQL("t.table_oid") + `) OR EXISTS (SELECT FROM unnest(t.table_marks) mark WHERE starts_with(mark, suspect || '+')))))`

// NoteUnstreamedRows records which of these tables, whose inserts the stream does not show, have been written to.
// Postgres forgets that when a table is dropped.
func (s *Store) NoteUnstreamedRows(ctx context.Context, numbers []int64) error {
	if len(numbers) == 0 {
		return nil
	}
	return s.noteUnstreamed(ctx, numbers, "pg_stat_get_tuples_inserted(oid) > 0")
}

// NoteRowsBeforeJoining is NoteUnstreamedRows for a new table that has just been added to the publication.
// It goes by the table's pages, because the last inserts may not have been counted yet.
func (s *Store) NoteRowsBeforeJoining(ctx context.Context, number int64) error {
	return s.noteUnstreamed(ctx, []int64{number}, "t.table_marks = '{}' AND pg_relation_size(oid) > 0")
}

// noteUnstreamed takes a condition on the record t and the oid of its table or of a partition.
func (s *Store) noteUnstreamed(ctx context.Context, numbers []int64, written string) error {
	_, err := s.conn.Exec(ctx, `
		WITH found AS MATERIALIZED (
			SELECT number, array_agg(oid) AS oids FROM cdcrelay.tables t, LATERAL (`+replication.FamilySQL("t.table_oid")+`) family
			WHERE slot = $1 AND number = ANY ($2) AND `+written+` GROUP BY number)
		UPDATE cdcrelay.tables t SET unstreamed_rows = true, suspects = ARRAY(SELECT DISTINCT unnest(suspects || oids)) FROM found
		WHERE slot = $1 AND t.number = found.number AND NOT (unstreamed_rows AND suspects @> oids)`, s.slot, numbers)
	return err
}

// NoteSuspects records and returns those of the joining tables that were outside the publication for a while, and have been
// written to. Such a table is reported as having lost rows if it, or a partition of it, leaves before it has joined.
func (s *Store) NoteSuspects(ctx context.Context, numbers []int64) (suspects []int64, err error) {
	err = s.conn.QueryRow(ctx, `
		WITH found AS MATERIALIZED (
			SELECT number, ARRAY(`+replication.FamilySQL("t.table_oid")+`) AS oids FROM cdcrelay.tables t JOIN cdcrelay.head h USING (slot)
			WHERE slot = $1 AND number = ANY ($2) AND CASE WHEN suspects <> '{}' THEN true WHEN t.table_marks <> '{}' OR t.lost_rows IS NULL AND NOT EXISTS (
				SELECT FROM pg_publication p JOIN pg_class c ON c.oid = t.table_oid LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid
				WHERE pubname = h.publication AND `+replication.AlwaysPublishedSQL+`)
			THEN pg_stat_get_tuples_inserted(t.table_oid) > 0 OR `+writtenSQL+` END
		), noted AS (
			UPDATE cdcrelay.tables t SET suspects = ARRAY(SELECT DISTINCT unnest(suspects || oids)) FROM found
			WHERE slot = $1 AND t.number = found.number AND NOT suspects @> oids
		)
		SELECT ARRAY(SELECT number FROM found)`, s.slot, numbers).Scan(&suspects)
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
