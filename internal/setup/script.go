package setup

import (
	"fmt"
	"strings"

	"cdcrelay/internal/config"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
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
	install store.Install
}

func newScript(cfg config.Config, options Options) script {
	return script{cfg, options, store.Install{
		Slot: cfg.Slot, Publication: cfg.Publication, Tables: cfg.Tables, Where: cfg.Where, Routing: cfg.Routing, ExactlyOnce: cfg.ExactlyOnce,
	}}
}

// PrintSQL returns the steps of Init for a DBA or a migration tool. It needs no connection.
func PrintSQL(cfg config.Config, options Options) string {
	s := newScript(cfg, options)
	owners := []string{s.table(), store.SchemaSQL(), s.relay()}
	if s.several() {
		owners = append(owners, s.newTables(s.GrantTo != ""))
	}
	if s.Unordered {
		owners = append(owners, s.install.AcceptUnorderedSQL())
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
		"-- Step 2, as a role with REPLICATION, in a transaction of its own: the slot.\n" + s.install.CreateSlotSQL(), onSafePath(s.install.ReadySQL()),
	}, "\n\n") + "\n"
}

// migration wraps the steps in one statement, so that they are atomic whether or not the migration tool opens a transaction.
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

// createsTable reports whether a missing table is made. One that the user named needs --create-table, so that a typo is noticed.
func (s script) createsTable() bool {
	return s.CreateTable || !s.cfg.Explicit.Table && !s.cfg.AdoptSlot
}

const prelude = `-- Two of these at once would collide in the catalog.
PERFORM ` + store.SchemaLockSQL + `;`

func (s script) table() string {
	body := prelude
	for _, name := range s.cfg.Tables.Names() {
		if s.createsTable() {
			body += "\n" + sqltext.OnUserPath(fmt.Sprintf("IF to_regclass(%s) IS NULL THEN\nCREATE TABLE %s (%s);\nEND IF;", sqltext.Literal(name.String()), name, defaultColumns))
		}
	}
	return sqltext.Block(body)
}

func (s script) several() bool {
	_, single := s.cfg.Tables.Single()
	return !single
}

// newTables publishes the tables that have come since an earlier init, and has those that are yet to come published at once.
func (s script) newTables(replaceTrigger bool) string {
	return s.install.PublishTablesSQL() + "\n" + s.install.TriggerSQL(s.GrantTo, s.cfg.Retention != nil, replaceTrigger)
}

// relay makes the publication and the head, and deals with the rows that the outbox has already.
func (s script) relay() string {
	if s.cfg.AdoptSlot {
		return s.install.AdoptSQL()
	}
	return s.install.CreateSQL(s.existingRows())
}

func (s script) existingRows() string {
	switch {
	case s.Existing == Refuse:
		return s.install.RefuseRowsSQL()
	case s.Existing == Skip || s.Unsent != nil:
		// A row that commits later is not listed, so the backfill or the stream has it, whatever a poller does to it.
		return s.install.SkipRowsSQL(s.Unsent)
	}
	return ""
}
