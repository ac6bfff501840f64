package store

import (
	"encoding/json"
	"fmt"
	"strings"

	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// Install writes the SQL that adds a relay to the schema. It returns text, so that `init` runs the very statements that
// `init --print-sql` prints. Each is safe to repeat, and expects the search path of the relay's sessions.
type Install struct {
	Slot, Publication string
	Tables            sqltext.TableSet
	// Where is nil for none.
	Where       *sqltext.Condition
	Routing     route.Settings
	ExactlyOnce bool
}

// findTablesSQL sets the PL/pgSQL variable outboxes, an array of regclass, and fails if there is no such table.
func (i Install) findTablesSQL() string {
	if table, single := i.Tables.Single(); single {
		return sqltext.OnUserPath("outboxes := ARRAY[" + sqltext.Literal(table.String()) + "::regclass];")
	}
	return "outboxes := ARRAY(SELECT oid FROM (" + replication.MatchingSQL(i.Tables) + ") matching ORDER BY oid);"
}

// CreateSQL makes the publication and the head of a new relay, unless the relay exists. existingRows is from RefuseRowsSQL
// or SkipRowsSQL, or is "".
func (i Install) CreateSQL(existingRows string) string {
	checks := fmt.Sprintf(`IF EXISTS (SELECT FROM cdcrelay.head WHERE slot = %[1]s) THEN RETURN; END IF;
IF EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = %[1]s) THEN
  RAISE 'a slot of this name exists already: choose another --slot';
END IF;`, sqltext.Literal(i.Slot))
	return sqltext.Block(checks + "\n" + i.publicationAndHeadSQL(existingRows))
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
		sqltext.Literal(i.Slot), sqltext.Literal(i.Publication), i.publicationAndHeadSQL("")))
}

func (i Install) publicationAndHeadSQL(existingRows string) string {
	routing, _ := json.Marshal(i.Routing) // Strings and booleans always marshal.
	slot, publication := sqltext.Literal(i.Slot), sqltext.Literal(i.Publication)
	selectors, records := "'[]'", `INSERT INTO cdcrelay.tables (slot, label, table_schema, table_name, table_oid)
SELECT `+slot+`, '', nspname, relname, c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = outboxes[1];`
	fingerprint := replication.FingerprintSQL
	if _, single := i.Tables.Single(); !single {
		first, _ := json.Marshal([]Selector{{Tables: i.Tables}})
		selectors, records, fingerprint = sqltext.Literal(string(first)), syncTablesSQL(i.Slot, i.Tables), replication.VersionSQL
		records += "\nUPDATE cdcrelay.tables SET from_lsn = '0/0' WHERE slot = " + slot + ";"
	}
	return fmt.Sprintf(`DECLARE
  adopted boolean := EXISTS (SELECT FROM pg_publication WHERE pubname = %[1]s);
  outboxes regclass[];
  outbox regclass;
BEGIN
%[3]s
IF outboxes = '{}' THEN
  RAISE 'no table matches --table';
END IF;
INSERT INTO cdcrelay.head (slot, publication, publication_adopted, publication_mark, publication_owner, routing, exactly_once, home, selectors, row_filter)
VALUES (%[2]s, %[1]s, adopted, '', 0, %[4]s, %[5]t, %[6]s, %[7]s, %[8]s);
%[9]s
%[10]s
IF NOT adopted THEN
%[11]s
FOREACH outbox IN ARRAY outboxes LOOP
%[12]s
END LOOP;
END IF;
UPDATE cdcrelay.head SET (publication_mark, publication_owner) = (
  SELECT %[13]s, pubowner FROM pg_publication p JOIN pg_class c ON c.oid = outboxes[1]
  LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid WHERE pubname = publication)
WHERE slot = %[2]s;
%[14]s
%[15]s
END;`, publication, slot, i.findTablesSQL(), sqltext.Literal(string(routing)), i.ExactlyOnce, homeSQL(sqltext.Literal(string(routing))),
		selectors, sqltext.Literal(i.Where.Text()), records, existingRows, replication.CreatePublicationSQL(i.Publication, nil), i.addTableSQL(),
		fingerprint, i.describeTablesSQL(), startCountingSQL(i.Slot))
}

// describeTablesSQL records the tables of a relay that has just been made. Their columns are written as the JSON of the
// route.History that a first observation gives.
func (i Install) describeTablesSQL() string {
	return fmt.Sprintf(`UPDATE cdcrelay.tables t SET table_marks = %[2]s, lost_rows = false,
  membership = CASE WHEN h.selectors = '[]' THEN '' ELSE (
    SELECT substring(%[3]s FROM '^.*/') FROM pg_publication p JOIN pg_class c ON c.oid = t.table_oid
    LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid WHERE pubname = h.publication) END,
  id_type = coalesce((SELECT format_type(coalesce(nullif(typbasetype, 0), atttypid), -1) FROM pg_attribute JOIN pg_type y ON y.oid = atttypid
    WHERE attrelid = t.table_oid AND attname = h.routing ->> 'id_column'), ''),
  column_history = jsonb_build_object('table', t.table_oid::bigint, 'system_id', system_identifier::text, 'columns', (
    SELECT jsonb_agg(CASE
      WHEN attisdropped THEN jsonb_build_object('dropped_by', seen)
      WHEN attgenerated <> '' THEN jsonb_build_object('names', ARRAY[attname], 'was_generated', true)
      ELSE jsonb_build_object('names', ARRAY[attname], 'present_by', seen, 'had_default', atthasdef OR atthasmissing) END ORDER BY attnum)
    FROM pg_attribute, jsonb_build_object('epoch', h.epoch, 'lsn', pg_current_wal_insert_lsn()) seen WHERE attrelid = t.table_oid AND attnum > 0))
FROM cdcrelay.head h, pg_control_system() WHERE h.slot = %[1]s AND t.slot = h.slot;`,
		sqltext.Literal(i.Slot), replication.FamilyMarksSQL("t.table_oid"), replication.FingerprintSQL)
}

// forOutboxesSQL runs PL/pgSQL on the user's path for each of the array outboxes. It finds the table's full name in name,
// and what stands before its ids in prefix.
func (i Install) forOutboxesSQL(statements string) string {
	return fmt.Sprintf(`DECLARE
  name text;
  prefix text;
BEGIN
FOR name, prefix IN SELECT format('%%I.%%I', table_schema, table_name), %s FROM cdcrelay.tables t
  WHERE slot = %s AND until_lsn IS NULL AND table_oid = ANY (outboxes::oid[]) LOOP
%s
END LOOP;
END;`, prefixSQL("t"), sqltext.Literal(i.Slot), sqltext.OnUserPath(statements))
}

// eventsOfSQL is an expression for the text of a FROM item o with those of the events in the table name that meet a condition.
func (i Install) eventsOfSQL(condition string) string {
	return "'(SELECT * FROM ' || name || " + sqltext.Literal(" WHERE "+OutboxTable{Filter: i.Where}.filterSQL()+" AND "+condition+") o")
}

// RefuseRowsSQL fails if a new table has any event.
func (i Install) RefuseRowsSQL() string {
	return i.forOutboxesSQL(`DECLARE has_rows boolean; BEGIN
EXECUTE 'SELECT EXISTS (SELECT FROM ' || ` + i.eventsOfSQL("true") + ` || ')' INTO has_rows;
IF has_rows THEN
  RAISE 'the outbox has rows: choose --existing publish or --existing skip';
END IF;
END;`)
}

// SkipRowsSQL records as skipped the events of the new tables, or only those for which unsent is false if that is not nil.
func (i Install) SkipRowsSQL(unsent *sqltext.Condition) string {
	condition := "true"
	if unsent != nil {
		condition = unsent.String() + " IS FALSE"
	}
	const rows = "\x00" // No name has this character.
	id := "coalesce($2 || nullif(pg_catalog.concat(o." + sqltext.Identifier(i.Routing.IDColumn) + "), ''), '')"
	before, after, _ := strings.Cut(skipSQL("$1", id, "FROM "+rows), rows)
	return i.forOutboxesSQL(fmt.Sprintf("EXECUTE %s || %s || %s USING %s::text, prefix;", sqltext.Literal(before), i.eventsOfSQL(condition), sqltext.Literal(after), sqltext.Literal(i.Slot)))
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
// A relay of several tables is left to the first run, since plain SQL cannot read tables whose names it does not know.
func (i Install) ReadySQL() string {
	table, single := i.Tables.Single()
	if !single {
		return `NULL; -- The first "cdcrelay run" publishes any rows that are older than the slot.`
	}
	rows := OutboxTables{{Table: table, IDColumn: i.Routing.IDColumn, Filter: i.Where}}
	return sqltext.OnUserPath(fmt.Sprintf(`-- If rows may be older than the slot, or some have been deleted since step 1, the state stays 'new', for the first "cdcrelay run".
UPDATE cdcrelay.head h SET state = 'ready', confirmable = confirmed_flush_lsn FROM pg_replication_slots
WHERE slot = %[1]s AND slot_name = slot AND state = 'new' AND generation = 0 AND NOT EXISTS (SELECT %[2]s)
  AND deletes_known >= (SELECT pg_catalog.sum(pg_catalog.pg_stat_get_tuples_deleted(oid))::bigint FROM (%[3]s) family);`,
		sqltext.Literal(i.Slot), rows.UnlistedSQL(i.Slot), familiesSQL("h.slot")))
}
