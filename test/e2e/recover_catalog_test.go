//go:build servers

package e2e

import (
	"strings"
	"testing"

	"cdcrelay/replication"
	. "cdcrelay/test/rig"
)

const (
	// partitionedOutboxSQL leaves the aggregate type 'late' without a partition.
	partitionedOutboxSQL = `CREATE TABLE outbox (id uuid NOT NULL DEFAULT gen_random_uuid(), seq bigserial, aggregatetype text NOT NULL,
			aggregateid text, type text, payload jsonb) PARTITION BY LIST (aggregatetype);
		CREATE TABLE orders PARTITION OF outbox FOR VALUES IN ('order');`
	unmanagedOutboxSQL = `CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), seq bigserial, aggregatetype text,
			aggregateid text, type text, payload jsonb);`
	schemaPublicationSQL    = unmanagedOutboxSQL + `CREATE PUBLICATION {pub} FOR TABLES IN SCHEMA public WITH (publish = 'insert');`
	allTablesPublicationSQL = unmanagedOutboxSQL + `CREATE PUBLICATION {pub} FOR ALL TABLES WITH (publish = 'insert');`
)

func twoRowsSQL(table, aggregateType string) string {
	return `INSERT INTO ` + table + ` (aggregatetype, aggregateid, type, payload)
		SELECT '` + aggregateType + `', 'key-0', 'Tested', '{}' FROM generate_series(1, 2);`
}

// catalogTrap is a change of the catalog that lets inserts bypass the stream.
type catalogTrap struct {
	name, cause string
	// setup comes before init. Each of steps is a transaction, and they insert two rows. mend is the operator's part.
	setup string
	steps []string
	mend  string
	since int // the first Postgres in which it can happen
}

func catalogTraps() []catalogTrap {
	const alter = "ALTER PUBLICATION {pub} "
	rows, lateRows := twoRowsSQL("outbox", "order"), twoRowsSQL("outbox", "late")
	// An undone change is one transaction, so that the relay cannot look in between.
	return []catalogTrap{
		{name: "publication dropped", cause: "publication", steps: []string{"DROP PUBLICATION {pub}", rows}},
		{name: "table removed", cause: "does not include the table", steps: []string{alter + "DROP TABLE outbox", rows}},
		{name: "inserts unpublished", cause: "does not publish inserts", steps: []string{alter + "SET (publish = 'update')", rows}},
		{name: "row filter", cause: "has a row filter", since: 15, steps: []string{alter + "SET TABLE outbox WHERE (type = 'Other')", rows}},
		{name: "column list", cause: "has a column list", since: 15, steps: []string{alter + "SET TABLE outbox (id, aggregatetype, aggregateid, payload)", rows}},
		{name: "table removed and added", cause: "was altered", steps: []string{alter + "DROP TABLE outbox;" + rows + alter + "ADD TABLE outbox"}},
		{name: "inserts unpublished and back", cause: "was altered", steps: []string{alter + "SET (publish = '');" + rows + alter + "SET (publish = 'insert')"}},
		{name: "row filter and back", cause: "was altered", since: 15, steps: []string{alter + "SET TABLE outbox WHERE (type = 'Other');" + rows + alter + "SET TABLE outbox"}},
		{
			name: "not through the root", cause: "publish_via_partition_root", setup: partitionedOutboxSQL,
			steps: []string{alter + "SET (publish_via_partition_root = false)", rows},
		},
		{
			name: "unlogged partition", cause: "is unlogged", setup: partitionedOutboxSQL, mend: "ALTER TABLE late SET LOGGED",
			steps: []string{"CREATE UNLOGGED TABLE late PARTITION OF outbox FOR VALUES IN ('late');" + lateRows},
		},
		{
			name: "schema removed and added", cause: "was altered", since: 15, setup: schemaPublicationSQL,
			steps: []string{alter + "DROP TABLES IN SCHEMA public;" + rows + alter + "ADD TABLES IN SCHEMA public"},
		},
		{
			name: "table out of the schema and back", cause: "was altered", since: 15, setup: schemaPublicationSQL,
			steps: []string{"CREATE SCHEMA away; ALTER TABLE outbox SET SCHEMA away;" + twoRowsSQL("away.outbox", "order") + "ALTER TABLE away.outbox SET SCHEMA public"},
		},
		{
			name: "inheritance child", cause: "inherits from the outbox", setup: unmanagedOutboxSQL,
			steps: []string{"CREATE TABLE child () INHERITS (outbox);" + twoRowsSQL("child", "order")},
			mend:  "ALTER TABLE child NO INHERIT outbox; INSERT INTO outbox SELECT * FROM child",
		},
		{
			name: "unlogged under all tables", cause: "is unlogged", setup: allTablesPublicationSQL,
			steps: []string{"ALTER TABLE outbox SET UNLOGGED;" + rows}, mend: "ALTER TABLE outbox SET LOGGED",
		},
	}
}

func execForPublication(r *Rig, statements ...string) {
	r.T.Helper()
	for _, sql := range statements {
		r.Exec(strings.ReplaceAll(sql, "{pub}", r.Slot))
	}
}

func TestCatalogTrapsAreReportedAndRecovered(t *testing.T) {
	t.Parallel()
	for _, trap := range catalogTraps() {
		if SharedPostgres().Major < trap.since {
			continue
		}
		for when, running := range map[string]bool{"at start": false, "while running": true} {
			t.Run(trap.name+" "+when, func(t *testing.T) {
				t.Parallel()
				r := New(t, Options{PlainBinary: !running})
				execForPublication(r, trap.setup)
				r.MustRun("init")
				if running {
					relay := r.StartRelay()
					execForPublication(r, trap.steps...)
					relay.MustFail(Patience, trap.cause, RecoverHint)
				} else {
					execForPublication(r, trap.steps...)
					r.MustExit(1, []string{trap.cause, RecoverHint}, "run")
				}

				if trap.mend != "" {
					r.MustExit(1, []string{trap.cause}, "recover")
					r.Exec(trap.mend)
					r.MustExit(1, []string{RecoverHint}, "run")
				}
				var consent []string
				if strings.HasSuffix(trap.mend, "SET LOGGED") {
					consent = consentOn14(r) // That rewrites the table, which Postgres 14's counters cannot tell from a truncation.
				}
				r.MustRecover(2, consent...)
				r.ResumeAndAudit()
			})
		}
	}
}

func TestNoEventOvertakesOneThatThePublicationLeftOut(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	relay := r.StartRelay()
	r.Insert("order", "key-0", "{}")
	r.WaitRecords(1)
	execForPublication(r, "ALTER PUBLICATION {pub} DROP TABLE outbox;"+twoRowsSQL("outbox", "order")+"ALTER PUBLICATION {pub} ADD TABLE outbox")
	r.Insert("order", "key-0", "{}")

	relay.MustFail(Patience, "was altered")
	r.Runbook("recovery.md", "A changed publication or table").Run("A changed publication or table")
	r.ResumeAndAudit()
}

func TestGeneratedKeyColumnStopsTheRelay(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	relay := r.StartRelay()
	r.Exec(`ALTER TABLE outbox DROP aggregateid, ADD aggregateid text GENERATED ALWAYS AS ('key-0') STORED`)
	r.Exec(`INSERT INTO outbox (aggregatetype, type, payload) VALUES ('order', 'Tested', '{}')`)
	relay.MustFail(Patience, "aggregateid", "is generated")
	r.MustExit(1, []string{"aggregateid", "is generated"}, "run")
	if records := r.Records(); len(records) != 3 {
		t.Errorf("Kafka has %d records, want only the 3 that have a key", len(records))
	}
}

func TestRecoverLeavesAnAdoptedPublicationToItsOwner(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	execForPublication(r, allTablesPublicationSQL)
	r.MustRun("init")
	execForPublication(r, "ALTER PUBLICATION {pub} SET (publish = '')", twoRowsSQL("outbox", "order"))

	r.MustExit(1, []string{"not the relay's own to alter"}, "recover")
	execForPublication(r, "ALTER PUBLICATION {pub} SET (publish = 'insert')")
	r.MustRecover(2)
	r.ResumeAndAudit()
}

func TestHarmlessCatalogChangesStopNothing(t *testing.T) {
	t.Parallel()
	changes := []string{
		"CREATE TABLE late PARTITION OF outbox FOR VALUES IN ('late');" + twoRowsSQL("outbox", "late"),
		"CREATE TABLE later (LIKE outbox)", "ALTER TABLE outbox ATTACH PARTITION later FOR VALUES IN ('later')", twoRowsSQL("outbox", "later"),
		"ALTER PUBLICATION {pub} OWNER TO pg_database_owner", "ALTER TABLE outbox OWNER TO pg_database_owner",
		"VACUUM FULL outbox", "CREATE INDEX ON outbox (id)", "ALTER TABLE outbox ADD note text",
		"ALTER TABLE outbox ADD luck float DEFAULT random()", "ALTER TABLE outbox ALTER type TYPE varchar(50)",
	}
	for when, running := range map[string]bool{"at start": false, "while running": true} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.Exec(partitionedOutboxSQL)
			r.PublishHistory()
			var relay *Process
			if running {
				relay = r.StartRelay()
			}
			for _, change := range changes {
				execForPublication(r, change, twoRowsSQL("outbox", "order"))
				if running {
					r.WaitPublished(len(r.Outbox()))
				}
			}
			if running {
				Eventually(t, "the relay has looked at the last change", func() bool {
					return Value[bool](r, `SELECT table_marks @> ARRAY[`+replication.RelationMarksSQL+`] FROM cdcrelay.tables, pg_class c WHERE relname = 'orders'`)
				})
				relay.Stop()
			}
			r.ResumeAndAudit()
		})
	}
}

func TestRenamedOutboxNeedsOnlyItsNewName(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	r.Exec(`ALTER TABLE outbox RENAME TO events; ` + twoRowsSQL("events", "order"))
	r.MustExit(1, []string{"--table"}, "run")

	r.Env["CDCRELAY_TABLE"] = "events"
	r.Exec(`CREATE VIEW outbox AS SELECT * FROM events`) // for the test's own queries
	r.ResumeAndAudit()
}
