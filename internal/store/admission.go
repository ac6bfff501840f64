package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
)

// This file decides which tables a relay of several has.
//
// An event's index counts the events of its transaction, so a transaction must give the same events each time it is read.
// An insert is an event if its table's name in the WAL matches the selector of that time (JoinTable), or if it lies within
// the stay that its table's record gives. A stay begins and ends at the end of the WAL, above all that has been read, and
// only a process that is about to start a stream sets either (SyncTables).

// labelSQL is the label for a table that joins. A table keeps the one that it has had. Another table of the same name gets
// ~2 and so on, since it may use the same ids again.
func labelSQL(slot, oid, schema, name string) string {
	return fmt.Sprintf(`coalesce(
    (SELECT label FROM cdcrelay.tables WHERE slot = %[1]s AND table_oid = %[2]s LIMIT 1),
    (SELECT concat(name, '~' || nullif((SELECT count(DISTINCT label) FROM cdcrelay.tables
       WHERE slot = %[1]s AND (label = name OR starts_with(label, name || '~'))) + 1, 1))
     FROM format('%%I.%%I', %[3]s, %[4]s) name))`, slot, oid, schema, name)
}

// matchingSQL is replication.MatchingSQL without the former partitions of the relay's tables, whose rows are listed under those.
func matchingSQL(slot string, set sqltext.TableSet) string {
	return fmt.Sprintf(`%[2]s AND c.oid NOT IN (
    SELECT unnest(detached_tables) FROM cdcrelay.tables WHERE slot = %[1]s AND until_lsn IS NULL
    UNION ALL SELECT former FROM cdcrelay.tables, unnest(table_marks) mark, CAST(substring(mark FROM '^[0-9]+') AS oid) former
    WHERE slot = %[1]s AND until_lsn IS NULL AND former <> table_oid)`, slot, replication.MatchingSQL(set))
}

// syncTablesSQL makes the records of a relay follow the catalog: it notes new names, and the tables that have left or joined.
// A table that was dropped with rows that the stream had not shown has lost those.
func syncTablesSQL(slot string, set sqltext.TableSet) string {
	slot = sqltext.Literal(slot)
	return fmt.Sprintf(`WITH matching AS MATERIALIZED (%[2]s), renamed AS (
  UPDATE cdcrelay.tables t SET table_schema = nspname, table_name = relname FROM matching m
  WHERE slot = %[1]s AND until_lsn IS NULL AND table_oid = m.oid AND (table_schema, table_name) <> (nspname::text, relname::text)
), ended AS (
  UPDATE cdcrelay.tables t SET until_epoch = epoch, until_lsn = pg_current_wal_insert_lsn(), waiting = '', waiting_fix = '',
    lost_rows = unstreamed_rows AND NOT EXISTS (SELECT FROM pg_class WHERE oid = table_oid) OR lost_rows FROM cdcrelay.head h
  WHERE (t.slot, h.slot) = (%[1]s, %[1]s) AND until_lsn IS NULL AND table_oid NOT IN (SELECT oid FROM matching)
)
INSERT INTO cdcrelay.tables (slot, label, table_schema, table_name, table_oid, from_epoch, from_lsn)
SELECT %[1]s, %[3]s, nspname, relname, m.oid, epoch, pg_current_wal_insert_lsn() FROM matching m, cdcrelay.head h
WHERE h.slot = %[1]s AND m.oid NOT IN (SELECT table_oid FROM cdcrelay.tables WHERE slot = %[1]s AND until_lsn IS NULL) ORDER BY m.oid;`,
		slot, matchingSQL(slot, set), labelSQL(slot, "m.oid", "nspname", "relname"))
}

// TablesDiffer reports whether SyncTables has anything to do. It has not after a restore or in another cluster than the
// head's, where the recorded OIDs mean nothing.
func (s *Store) TablesDiffer(ctx context.Context, head *Head) (differ bool, err error) {
	if !head.Several() || head.Restored {
		return false, nil
	}
	err = s.conn.QueryRow(ctx, `
		WITH matching AS MATERIALIZED (SELECT oid, nspname::text COLLATE "C", relname::text COLLATE "C" FROM (`+matchingSQL("$1", head.TableSet())+`) m),
		recorded AS MATERIALIZED (SELECT table_oid, table_schema COLLATE "C", table_name COLLATE "C" FROM cdcrelay.tables WHERE slot = $1 AND until_lsn IS NULL)
		SELECT $2 IN ('', system_identifier::text) AND EXISTS ((TABLE matching EXCEPT TABLE recorded) UNION ALL (TABLE recorded EXCEPT TABLE matching))
		FROM pg_control_system()`, s.slot, head.SystemID).Scan(&differ)
	if err != nil {
		return false, fmt.Errorf("comparing the relay's tables with the catalog: %w", err)
	}
	return differ, nil
}

// SyncTables brings the records of a relay of several tables up to date, and reports whether that changed any.
// Call it with the relay's lock, while no stream is read, and then read the head again.
func (s *Store) SyncTables(ctx context.Context, head *Head) (changed bool, err error) {
	if changed, err = s.TablesDiffer(ctx, head); !changed {
		return false, err
	}
	return true, s.withTablesLocked(ctx, func() error {
		_, err := s.conn.Exec(ctx, syncTablesSQL(s.slot, head.TableSet()))
		return err
	})
}

// withTablesLocked keeps two processes from giving out one label.
func (s *Store) withTablesLocked(ctx context.Context, work func() error) error {
	err := s.atomically(ctx, func() error {
		if _, err := s.conn.Exec(ctx, "SELECT FROM cdcrelay.head WHERE slot = $1 FOR NO KEY UPDATE", s.slot); err != nil {
			return err
		}
		return work()
	})
	if err != nil {
		return fmt.Errorf("recording the relay's tables: %w", err)
	}
	return nil
}

// JoinTable records that a table's inserts are events from a position on, because the stream has shown one under a name
// that matches. The table may have been dropped since. It needs no claim, since only one process can read the slot.
func (s *Store) JoinTable(ctx context.Context, oid uint32, name sqltext.TableName, at event.Position) (joined TableRecord, err error) {
	joined = TableRecord{OID: oid, Name: name, From: at}
	return joined, s.withTablesLocked(ctx, func() error {
		var untilEpoch *uint32
		var untilLSN event.LSN
		err := s.conn.QueryRow(ctx, `
			WITH known AS (
				UPDATE cdcrelay.tables SET (from_epoch, from_lsn, from_index) = (SELECT * FROM (VALUES ($3::integer, $4::pg_lsn, $5::bigint), (from_epoch, from_lsn, from_index)) v ORDER BY 1, 2, 3 LIMIT 1)
				WHERE slot = $1 AND number = (
					SELECT min(number) FROM cdcrelay.tables WHERE slot = $1 AND table_oid = $2 AND (until_lsn IS NULL OR (until_epoch, until_lsn) > ($3, $4)))
				RETURNING label, until_epoch, until_lsn
			), added AS (
				INSERT INTO cdcrelay.tables (slot, label, table_schema, table_name, table_oid, from_epoch, from_lsn, from_index)
				SELECT $1, `+labelSQL("$1", "$2", "$6::text", "$7::text")+`, $6, $7, $2, $3, $4, $5 WHERE NOT EXISTS (TABLE known)
				RETURNING label, until_epoch, until_lsn
			)
			SELECT label, until_epoch, coalesce(until_lsn, '0/0') FROM (TABLE known UNION ALL TABLE added) either`,
			s.slot, oid, at.Epoch, at.LSN, at.Index, name.Schema, name.Name).Scan(&joined.Label, &untilEpoch, &untilLSN)
		if untilEpoch != nil {
			joined.Until = &event.Position{Epoch: *untilEpoch, LSN: untilLSN}
		}
		return err
	})
}

// ForgetTables resets what the relay knows of its tables, and finds them again by name. Call it after a restore or an
// upgrade, whose OIDs, transaction ids and counters do not continue the old cluster's. A relay of one table gives its OID.
// A table that is not found is marked as Vanished.
func (s *Store) ForgetTables(ctx context.Context, only uint32) error {
	return s.atomically(ctx, func() error {
		if err := s.updateHead(ctx, `counters = counters || '{"era": "", "xid": "", "tables": {}}'`); err != nil {
			return err
		}
		_, err := s.conn.Exec(ctx, `
			UPDATE cdcrelay.tables SET detached_tables = '{}', membership = '', head_oid = DEFAULT, (table_oid, table_marks) = (
				SELECT found, CASE WHEN found = 0 AND until_lsn IS NULL THEN ARRAY[$3] ELSE '{}' END FROM coalesce(nullif($2::oid, 0), (
					SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
					WHERE (nspname, relname) = (table_schema, table_name) AND until_lsn IS NULL), 0) found)
			WHERE slot = $1`, s.slot, only, vanishedMark)
		return err
	})
}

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

// NoteLostRows finds out whether these tables, whose rows have just been reconciled, lost any while they were outside the
// publication. That is so if rows have been deleted or truncated, and Postgres has counted more inserts than the relay has
// events. Rolled-back inserts count too, so it errs towards yes. It returns the names of the tables that did.
func (s *Store) NoteLostRows(ctx context.Context, numbers []int64, counted Counters) (names []string, err error) {
	rows, _ := s.conn.Query(ctx, `
		WITH joined AS MATERIALIZED (
			SELECT number, label, sum((counts -> 'inserts')::bigint) AS inserts,
				(sum((counts -> 'deletes')::bigint) > 0 OR bool_or(EXISTS (SELECT FROM pg_class WHERE oid = family.oid AND relfilenode NOT IN (0, oid)
					AND (counts -> 'inserts')::bigint > pg_stat_get_live_tuples(oid) + pg_stat_get_dead_tuples(oid))))
				AND (t.table_marks <> '{}' OR t.lost_rows IS NULL AND NOT EXISTS (
					SELECT FROM pg_publication p JOIN pg_class c ON c.oid = t.table_oid LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid
					WHERE pubname = h.publication AND `+replication.AlwaysPublishedSQL+`)) AS suspect
			FROM cdcrelay.tables t JOIN cdcrelay.head h USING (slot),
				LATERAL (`+replication.FamilySQL("t.table_oid")+`) family, LATERAL (SELECT $3::jsonb -> 'tables' -> family.oid::text) found (counts)
			WHERE slot = $1 AND number = ANY ($2) GROUP BY t.slot, t.number, h.publication
		), listed AS MATERIALIZED (
			SELECT substring(id FROM '^(?:"[^"]*"|[^":])*') AS label, count(*) AS events FROM (
				SELECT unnest(ids) FROM cdcrelay.history WHERE slot = $1
				UNION ALL SELECT event_id FROM cdcrelay.dead_letters WHERE slot = $1
			) line (id) WHERE EXISTS (SELECT FROM joined WHERE suspect) GROUP BY 1
		), judged AS (
			SELECT number, coalesce(suspect AND inserts > coalesce(events, 0), false) AS lost FROM joined LEFT JOIN listed USING (label)
		), noted AS (
			UPDATE cdcrelay.tables t SET lost_rows = lost OR coalesce(lost_rows, false) FROM judged WHERE slot = $1 AND t.number = judged.number
			RETURNING format('%I.%I', table_schema, table_name), lost
		)
		SELECT format FROM noted WHERE lost`, s.slot, numbers, counted)
	if names, err = pgx.CollectRows(rows, pgx.RowTo[string]); err != nil {
		return nil, fmt.Errorf("looking for rows that a new table has lost: %w", err)
	}
	return names, nil
}
