package store

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// Install writes the SQL that adds a relay to the schema. It returns text, so that `init` runs the very statements that
// `init --print-sql` prints. Each is safe to repeat, and expects the search path of the relay's sessions.
type Install struct {
	Slot, Publication string
	Table             sqltext.TableName
	Routing           route.Settings
	ExactlyOnce       bool
}

// Rows describes the outbox as far as the settings alone can.
func (i Install) Rows() OutboxTable {
	return OutboxTable{Table: i.Table, IDColumn: i.Routing.IDColumn}
}

// findOutboxSQL sets the PL/pgSQL variable outbox, a regclass, and fails if there is no such table.
func (i Install) findOutboxSQL() string {
	return sqltext.OnUserPath("outbox := " + sqltext.Literal(i.Table.String()) + "::regclass;")
}

// CreateSQL makes the publication and the head of a new relay, unless the relay exists. The steps given run first.
func (i Install) CreateSQL(steps ...string) string {
	checks := fmt.Sprintf(`IF EXISTS (SELECT FROM cdcrelay.head WHERE slot = %[1]s) THEN RETURN; END IF;
IF EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = %[1]s) THEN
  RAISE 'a slot of this name exists already: choose another --slot';
END IF;`, sqltext.Literal(i.Slot))
	return sqltext.Block(strings.Join(slices.Concat([]string{checks}, steps, []string{i.publicationAndHeadSQL()}), "\n"))
}

// AdoptSQL is CreateSQL for a slot that exists, and leaves the relay adopting. The rest of an adoption needs Kafka.
func (i Install) AdoptSQL() string {
	return sqltext.Block(fmt.Sprintf(`IF EXISTS (SELECT FROM cdcrelay.head WHERE slot = %[1]s) THEN RETURN; END IF;
IF NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = %[1]s AND plugin = 'pgoutput' AND database = current_database() AND NOT two_phase) THEN
  RAISE 'this database has no such pgoutput slot to adopt: check --slot';
END IF;
IF (SELECT active FROM pg_replication_slots WHERE slot_name = %[1]s) THEN
  RAISE 'the slot is still active: stop its reader first';
END IF;
IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = %[2]s) THEN
  RAISE 'there is no such publication to adopt: check --publication';
END IF;
%[3]s
-- "cdcrelay init", or the first "cdcrelay run", publishes what the slot's reader had not confirmed.
UPDATE cdcrelay.head SET state = 'adopting', slot_adopted = true WHERE slot = %[1]s;`,
		sqltext.Literal(i.Slot), sqltext.Literal(i.Publication), i.publicationAndHeadSQL()))
}

func (i Install) publicationAndHeadSQL() string {
	routing, _ := json.Marshal(i.Routing) // Strings and booleans always marshal.
	return fmt.Sprintf(`DECLARE
  adopted boolean := EXISTS (SELECT FROM pg_publication WHERE pubname = %[1]s);
  outbox regclass;
BEGIN
%[6]s
  IF NOT adopted THEN
%[2]s
  END IF;
  INSERT INTO cdcrelay.head (slot, table_schema, table_name, table_oid, table_marks,
    publication, publication_adopted, publication_mark, publication_owner, routing, exactly_once, home)
  SELECT %[3]s, nspname, relname, c.oid,
    %[7]s,
    pubname, adopted, %[4]s, pubowner, %[5]s, %[8]t,
    %[11]s
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  JOIN pg_publication p ON pubname = %[1]s
  LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid
  WHERE c.oid = outbox;
  %[9]s
  %[10]s
END;`, sqltext.Literal(i.Publication), sqltext.OnUserPath(replication.CreatePublicationSQL(i.Publication, i.Table)),
		sqltext.Literal(i.Slot), replication.FingerprintSQL, sqltext.Literal(string(routing)), i.findOutboxSQL(), replication.FamilyMarksSQL("outbox"), i.ExactlyOnce,
		startColumnHistorySQL(i.Slot), startCountingSQL(i.Slot, i.Routing.IDColumn), homeSQL(sqltext.Literal(string(routing))))
}

// startColumnHistorySQL records the outbox's columns in a head that has just been made. It writes the JSON of the
// route.History that a first observation gives.
func startColumnHistorySQL(slot string) string {
	return fmt.Sprintf(`UPDATE cdcrelay.head h SET column_history = jsonb_build_object(
    'table', h.table_oid::bigint, 'system_id', system_identifier::text, 'columns', (
      SELECT jsonb_agg(CASE
        WHEN attisdropped THEN jsonb_build_object('dropped_by', seen)
        WHEN attgenerated <> '' THEN jsonb_build_object('names', ARRAY[attname], 'was_generated', true)
        ELSE jsonb_build_object('names', ARRAY[attname], 'present_by', seen, 'had_default', atthasdef OR atthasmissing)
      END ORDER BY attnum)
      FROM pg_attribute, jsonb_build_object('epoch', h.epoch, 'lsn', pg_current_wal_insert_lsn()) seen
      WHERE attrelid = h.table_oid AND attnum > 0))
  FROM pg_control_system() WHERE h.slot = %s;`, sqltext.Literal(slot))
}

// AcceptUnorderedSQL records the consent to publish the rows from before the first slot without an order column.
func (i Install) AcceptUnorderedSQL() string {
	return fmt.Sprintf("UPDATE cdcrelay.head SET unordered_backfill = true WHERE slot = %s AND state = 'new';", sqltext.Literal(i.Slot))
}

// CreateSlotSQL makes the slot of a new relay.
//
// It has no block and no FROM: within either, making a slot fails if another session changes the catalog meanwhile.
// Plain SQL cannot ask for a failover slot only where the server knows them, so that is left to the first run.
func (i Install) CreateSlotSQL() string {
	return fmt.Sprintf(`-- From Postgres 17, the first "cdcrelay run" makes it a failover slot.
-- A slot that was lost later is for "cdcrelay recover": a new one would hide the gap.
SELECT pg_catalog.pg_create_logical_replication_slot(%[1]s, 'pgoutput')
WHERE EXISTS (SELECT FROM cdcrelay.head WHERE slot = %[1]s AND state = 'new')
  AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = %[1]s);`, sqltext.Literal(i.Slot))
}

// ReadySQL follows CreateSlotSQL. It makes a new relay ready, unless a row can have been written before the slot existed.
func (i Install) ReadySQL() string {
	return sqltext.OnUserPath(fmt.Sprintf(`-- If rows may be older than the slot, or some have been deleted since step 1, the state stays 'new', for the first "cdcrelay run".
UPDATE cdcrelay.head h SET state = 'ready', confirmable = confirmed_flush_lsn FROM pg_replication_slots
WHERE slot = %[1]s AND slot_name = slot AND state = 'new' AND generation = 0 AND NOT EXISTS (SELECT %[2]s)
  AND deletes_known >= (SELECT pg_catalog.sum(pg_catalog.pg_stat_get_tuples_deleted(oid))::bigint FROM (%[3]s) family);`,
		sqltext.Literal(i.Slot), i.Rows().UnlistedSQL(i.Slot), replication.FamilySQL("h.table_oid")))
}
