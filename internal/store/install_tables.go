package store

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"

	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
)

// This file has the SQL with which `init` gives an existing relay more tables.

// addTableSQL is PL/pgSQL that adds the table outbox, a regclass, to the publication.
func (i Install) addTableSQL() string {
	return fmt.Sprintf("EXECUTE %s || outbox::text || %s;",
		sqltext.Literal("ALTER PUBLICATION "+sqltext.Identifier(i.Publication)+" ADD TABLE "), sqltext.Literal(replication.WhereSQL(i.Where)))
}

// tryAddTableSQL is addTableSQL within a loop, which it continues with a warning if Postgres refuses the table.
func (i Install) tryAddTableSQL() string {
	return fmt.Sprintf(`-- The table is added for good only outside the block, whose subtransaction would hide that it came with the table itself.
BEGIN
%[1]s
RAISE SQLSTATE 'CDC00';
EXCEPTION WHEN SQLSTATE 'CDC00' THEN NULL;
WHEN OTHERS THEN
  RAISE WARNING 'cdcrelay could not publish the table %%: %%', outbox, SQLERRM;
  CONTINUE;
END;
%[1]s`, i.addTableSQL())
}

// unpublishedSQL is a query for the matching tables that the publication lacks, and can take.
func (i Install) unpublishedSQL() string {
	return replication.MatchingSQL(i.Tables) + fmt.Sprintf(` AND relpersistence = 'p' AND EXISTS (
  SELECT FROM pg_publication p WHERE pubname = %s AND NOT puballtables
    AND NOT EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = c.oid))`, sqltext.Literal(i.Publication))
}

// PublishTablesSQL adds each matching table that it lacks to the publication of a relay of several tables, unless that was adopted.
// A table that cannot be added waits, and does not keep the others out.
func (i Install) PublishTablesSQL() string {
	return sqltext.Block(fmt.Sprintf(`DECLARE outbox regclass; BEGIN
IF EXISTS (SELECT FROM cdcrelay.head WHERE slot = %[2]s AND (publication, row_filter) <> (%[5]s, %[6]s)) THEN
  RAISE 'the relay was made with another --publication or --where: give init the same ones';
END IF;
FOR outbox IN SELECT m.oid FROM (%[1]s) m, cdcrelay.head WHERE slot = %[2]s AND NOT publication_adopted AND selectors -> -1 ->> 'tables' = %[3]s LOOP
%[4]s
END LOOP;
END;`, i.unpublishedSQL(), sqltext.Literal(i.Slot), sqltext.Literal(i.Tables.String()), i.tryAddTableSQL(), sqltext.Literal(i.Publication), sqltext.Literal(i.Where.Text())))
}

// ReselectSQL makes Tables the --table of an existing relay from the present end of the WAL on. existingRows is as for
// CreateSQL, and applies to the tables that this adds. Run it with the relay's lock, after SyncTables.
func (i Install) ReselectSQL(existingRows string) string {
	slot := sqltext.Literal(i.Slot)
	tables, _ := json.Marshal(i.Tables) // Text always marshals.
	return sqltext.Block(fmt.Sprintf(`DECLARE
  last bigint := (SELECT max(number) FROM cdcrelay.tables WHERE slot = %[1]s);
  outboxes regclass[];
BEGIN
-- The mark of a relay that had one table becomes that table's membership, and a mark of the publication alone.
UPDATE cdcrelay.tables t SET membership = substring(publication_mark FROM '^.*/') FROM cdcrelay.head h WHERE h.slot = %[1]s AND t.slot = h.slot AND selectors = '[]';
UPDATE cdcrelay.head SET publication_mark = regexp_replace(publication_mark, '/.*/', '/'), selectors = selectors || jsonb_build_object(
  'tables', %[2]s::jsonb, 'from', jsonb_build_object('epoch', epoch, 'lsn', pg_current_wal_insert_lsn())) WHERE slot = %[1]s;
%[3]s
UPDATE cdcrelay.tables SET lost_rows = false WHERE slot = %[1]s AND number > last;
outboxes := ARRAY(SELECT table_oid FROM cdcrelay.tables WHERE slot = %[1]s GROUP BY table_oid HAVING min(number) > last);
%[4]s
END;`, slot, sqltext.Literal(string(tables)), syncTablesSQL(i.Slot, i.Tables), existingRows))
}

// triggerName names a relay's event trigger, and that trigger's function in the cdcrelay schema.
func triggerName(slot string) string {
	return fmt.Sprintf("cdcrelay_%.44s_%08x", slot, crc32.ChecksumIEEE([]byte(slot)))
}

// dropTriggerSQL removes the relay's event trigger, if it has one.
func dropTriggerSQL(slot string) string {
	return "DROP FUNCTION IF EXISTS cdcrelay." + sqltext.Identifier(triggerName(slot)) + "() CASCADE;"
}

// TriggerSQL makes an event trigger that adds each new matching table to the publication, in the transaction that makes the
// table. So the stream has even its first row. The grantee, unless it is "", gets its rights on the table too.
// Only a superuser can make one, and for any other role this does nothing. One that exists is kept, unless replace is set.
//
// The function has its tables and its grantee in its text. If it read them from the head, the relay's role could have any
// table published and granted. It never fails a migration: it warns, and the relay then asks for `init`.
func (i Install) TriggerSQL(grantee string, mayDelete, replace bool) string {
	name, grant := sqltext.Identifier(triggerName(i.Slot)), ""
	if grantee != "" {
		grant = grantTableSQL(grantee, mayDelete)
	}
	body := fmt.Sprintf(`DECLARE outbox regclass; BEGIN
FOR outbox IN SELECT oid FROM (%[1]s AND EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE objid IN (c.oid, n.oid))) new LOOP
%[2]s
BEGIN
%[3]s
EXCEPTION WHEN OTHERS THEN
  RAISE WARNING 'cdcrelay could not grant its rights on the table %%: %%', outbox, SQLERRM;
END;
END LOOP;
END`, i.unpublishedSQL(), i.tryAddTableSQL(), grant)
	return sqltext.Block(fmt.Sprintf(`IF (SELECT rolsuper FROM pg_roles WHERE rolname = current_user)
  AND EXISTS (SELECT FROM cdcrelay.head WHERE slot = %[1]s AND NOT publication_adopted AND selectors -> -1 ->> 'tables' = %[2]s)
  AND (%[3]t OR NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = %[4]s)) THEN
%[5]s
CREATE FUNCTION cdcrelay.%[6]s() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %[7]s;
CREATE EVENT TRIGGER %[6]s ON ddl_command_end
  WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'CREATE SCHEMA', 'ALTER TABLE', 'ALTER SCHEMA') EXECUTE FUNCTION cdcrelay.%[6]s();
END IF;`, sqltext.Literal(i.Slot), sqltext.Literal(i.Tables.String()), replace, sqltext.Literal(triggerName(i.Slot)), dropTriggerSQL(i.Slot), name, sqltext.Literal(body)))
}

// HasTrigger reports whether the relay has the event trigger of TriggerSQL.
func (s *Store) HasTrigger(ctx context.Context) (found bool, err error) {
	err = s.conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = $1 AND evtenabled <> 'D')", triggerName(s.slot)).Scan(&found)
	return found, err
}
