package setup

import (
	"encoding/json"
	"fmt"
	"strings"

	"cdcrelay/internal/config"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

const defaultColumns = `
  id            uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  seq           bigint GENERATED ALWAYS AS IDENTITY,  -- orders the rows that a recovery publishes
  aggregatetype text NOT NULL,
  aggregateid   text NOT NULL,
  type          text NOT NULL,
  payload       jsonb NOT NULL,
  headers       jsonb,
  created_at    timestamptz NOT NULL DEFAULT clock_timestamp()
`

// script writes the SQL that Init runs and PrintSQL prints. Every step is safe to repeat, and
// expects the search path of the relay's sessions.
type script struct {
	cfg config.Config
	Options
}

// PrintSQL returns the steps of Init for a DBA or a migration tool. It needs no connection.
func PrintSQL(cfg config.Config, options Options) string {
	s := script{cfg, options}
	owners := []string{s.table(), store.SchemaSQL(), s.relay()}
	if s.Unordered {
		owners = append(owners, s.acceptUnordered())
	}
	if s.GrantTo != "" {
		owners = append(owners, s.grants())
	}
	steps := strings.Join(owners, "\n\n")
	if s.NoSlot || cfg.AdoptSlot {
		return migration(steps)
	}
	return strings.Join([]string{
		"-- Step 1, as the owner of the outbox: the table, the cdcrelay schema and the publication.\nBEGIN;",
		onSafePath(steps), "COMMIT;",
		"-- Step 2, as a role with REPLICATION, in a transaction of its own: the slot.\n" + s.slot(), onSafePath(s.ready()),
	}, "\n\n") + "\n"
}

// migration is one statement, so that it is atomic whether or not its runner opens a transaction.
func migration(steps string) string {
	return `-- As the owner of the outbox: the table, the cdcrelay schema and the publication.
-- The first "cdcrelay run" makes or adopts the slot, and publishes the rows that were written in between.
` + onSafePath(steps) + "\n"
}

// onSafePath gives printed steps the search path that the relay's own sessions have, and then restores the caller's.
func onSafePath(steps string) string {
	return sqltext.Block(`DECLARE
  callers_path pg_catalog.text := pg_catalog.current_setting('search_path');
BEGIN
-- Only pg_catalog stays on the search path, so that no function of another role is called by mistake.
PERFORM pg_catalog.set_config('` + sqltext.UserPathSetting + `', ` + sqltext.CurrentPathSQL + `, true);
PERFORM ` + sqltext.SafePathSQL + `;

` + steps + `

PERFORM set_config('search_path', callers_path, true);
END;`)
}

func (s script) slotName() string  { return sqltext.Literal(s.cfg.Slot) }
func (s script) tableName() string { return sqltext.Literal(s.cfg.Table.String()) }

// findOutbox sets the variable outbox, a regclass, and fails if there is no such table.
func (s script) findOutbox() string {
	return sqltext.OnUserPath("outbox := " + s.tableName() + "::regclass;")
}

func (s script) rows() store.OutboxTable {
	return store.OutboxTable{Table: s.cfg.Table, IDColumn: s.cfg.Routing.IDColumn}
}

// createsTable is false for a table that the user named, so that a typo cannot give a relay that carries nothing.
func (s script) createsTable() bool {
	return s.CreateTable || !s.cfg.Explicit.Table && !s.cfg.AdoptSlot
}

const prelude = `-- Two of these at once would collide in the catalog.
PERFORM ` + store.SchemaLockSQL + `;`

func (s script) table() string {
	body := prelude
	if s.createsTable() {
		body += "\n" + sqltext.OnUserPath(fmt.Sprintf("IF to_regclass(%s) IS NULL THEN\nCREATE TABLE %s (%s);\nEND IF;", s.tableName(), s.cfg.Table, defaultColumns))
	}
	return sqltext.Block(body)
}

func (s script) relay() string {
	if s.cfg.AdoptSlot {
		return s.adoptingRelay()
	}
	steps := []string{
		fmt.Sprintf("IF EXISTS (SELECT FROM cdcrelay.head WHERE slot = %s) THEN RETURN; END IF;", s.slotName()),
		fmt.Sprintf(`IF EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = %s) THEN
  RAISE 'a slot of this name exists already: choose another --slot';
END IF;`, s.slotName()),
	}
	switch s.Existing {
	case Refuse:
		steps = append(steps, sqltext.OnUserPath(fmt.Sprintf(`IF EXISTS (SELECT FROM %s) THEN
  RAISE 'the outbox has rows: choose --existing publish or --existing skip';
END IF;`, s.cfg.Table)))
	case Skip:
		steps = append(steps, sqltext.OnUserPath(s.rows().SkipUnlistedSQL(s.cfg.Slot)))
	case Publish:
		// A row that commits later is not listed, so the backfill or the stream has it, whatever a poller does to it.
		if s.Unsent != nil {
			steps = append(steps, sqltext.OnUserPath(s.rows().SkipSentSQL(s.cfg.Slot, *s.Unsent)))
		}
	}
	return sqltext.Block(strings.Join(append(steps, s.publicationAndHead()), "\n"))
}

func (s script) publicationAndHead() string {
	routing, _ := json.Marshal(s.cfg.Routing) // Strings and booleans always marshal.
	return fmt.Sprintf(`DECLARE
  adopted boolean := EXISTS (SELECT FROM pg_publication WHERE pubname = %[1]s);
  outbox regclass;
BEGIN
%[6]s
  IF NOT adopted THEN
%[2]s
  END IF;
  INSERT INTO cdcrelay.head (slot, table_schema, table_name, table_oid, table_marks,
    publication, publication_adopted, publication_mark, publication_owner, routing, exactly_once)
  SELECT %[3]s, nspname, relname, c.oid,
    %[7]s,
    pubname, adopted, %[4]s, pubowner, %[5]s, %[8]t
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  JOIN pg_publication p ON pubname = %[1]s
  LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid
  WHERE c.oid = outbox;
  %[9]s
  %[10]s
END;`, sqltext.Literal(s.cfg.Publication), sqltext.OnUserPath(replication.CreatePublicationSQL(s.cfg.Publication, s.cfg.Table)),
		s.slotName(), replication.FingerprintSQL, sqltext.Literal(string(routing)), s.findOutbox(), replication.FamilyMarksSQL("outbox"), s.cfg.ExactlyOnce,
		store.StartColumnHistorySQL(s.cfg.Slot), store.StartCountingSQL(s.cfg.Slot, s.cfg.Routing.IDColumn))
}

func (s script) acceptUnordered() string {
	return fmt.Sprintf("UPDATE cdcrelay.head SET unordered_backfill = true WHERE slot = %s AND state = 'new';", s.slotName())
}

// slot has no block and no FROM: within either, making a slot fails if another session changes the catalog meanwhile.
// Plain SQL cannot ask for a failover slot only where the server knows them, so that is left to the first run.
func (s script) slot() string {
	return fmt.Sprintf(`-- From Postgres 17, the first "cdcrelay run" makes it a failover slot.
-- A slot that was lost later is for "cdcrelay recover": a new one would hide the gap.
SELECT pg_catalog.pg_create_logical_replication_slot(%[1]s, 'pgoutput')
WHERE EXISTS (SELECT FROM cdcrelay.head WHERE slot = %[1]s AND state = 'new')
  AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = %[1]s);`, s.slotName())
}

func (s script) ready() string {
	return sqltext.OnUserPath(fmt.Sprintf(`-- If rows may be older than the slot, or some have been deleted since step 1, the state stays 'new', for the first "cdcrelay run".
UPDATE cdcrelay.head h SET state = 'ready', confirmable = confirmed_flush_lsn FROM pg_replication_slots
WHERE slot = %[1]s AND slot_name = slot AND state = 'new' AND generation = 0 AND NOT EXISTS (SELECT %[2]s)
  AND deletes_known >= (SELECT pg_catalog.sum(pg_catalog.pg_stat_get_tuples_deleted(oid))::bigint FROM (%[3]s) family);`,
		s.slotName(), s.rows().UnlistedSQL(s.cfg.Slot), replication.FamilySQL("h.table_oid")))
}
