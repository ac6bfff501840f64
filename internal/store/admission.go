package store

import (
	"context"
	"fmt"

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
// A table may leave with rows that the stream has not shown. Those are reported as lost, unless the table had joined and still
// exists: then it is compared with the ledger once more.
func syncTablesSQL(slot string, set sqltext.TableSet) string {
	slot = sqltext.Literal(slot)
	return fmt.Sprintf(`WITH matching AS MATERIALIZED (%[2]s), renamed AS (
  UPDATE cdcrelay.tables t SET table_schema = nspname, table_name = relname FROM matching m
  WHERE slot = %[1]s AND until_lsn IS NULL AND table_oid = m.oid AND (table_schema, table_name) <> (nspname::text, relname::text)
), ended AS (
  UPDATE cdcrelay.tables t SET until_epoch = epoch, until_lsn = pg_current_wal_insert_lsn(), waiting = '', waiting_fix = '',
    lost_rows = lost_rows OR suspects <> '{}' AND (table_marks = '{}' OR NOT EXISTS (SELECT FROM pg_class WHERE oid = table_oid))
  FROM cdcrelay.head h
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
