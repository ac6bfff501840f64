//go:build servers

package e2e

import (
	"testing"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
)

const (
	viaRoot = "publish_via_partition_root"
	// parentAndOutboxSQL makes an outbox that can be attached to a table two levels below app.events.
	parentAndOutboxSQL = `CREATE SCHEMA app;
		CREATE TABLE outbox (id uuid NOT NULL DEFAULT gen_random_uuid(), seq bigserial, aggregatetype text, aggregateid text, type text, payload jsonb);
		CREATE TABLE app.events (LIKE outbox) PARTITION BY LIST (type);
		CREATE TABLE tested PARTITION OF app.events FOR VALUES IN ('Tested') PARTITION BY LIST (aggregatetype);`
	attachOutboxSQL = `ALTER TABLE tested ATTACH PARTITION outbox FOR VALUES IN ('order');`
)

func TestOutboxThatIsPublishedUnderItsParentsNameIsRefused(t *testing.T) {
	t.Parallel()
	tables := []string{"ALL TABLES", "TABLE app.events", "TABLE outbox, tested"}
	if SharedPostgres().Major >= 15 {
		tables = append(tables, "TABLES IN SCHEMA app", "TABLE outbox, TABLES IN SCHEMA app")
	}
	for _, published := range tables {
		t.Run(published, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.Exec(parentAndOutboxSQL + attachOutboxSQL + `CREATE PUBLICATION theirs FOR ` + published + ` WITH (publish_via_partition_root)`)
			r.Env["CDCRELAY_PUBLICATION"] = "theirs"

			r.WantFinding("publication", inspect.Failure, viaRoot)
			r.MustExit(1, []string{viaRoot, "is a partition"}, "init")
			r.Exec(`SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, r.Slot)
			r.MustExit(1, []string{viaRoot, "--table"}, "init", "--adopt-slot")
		})
	}
}

func TestOutboxThatIsAPartitionIsRelayedUnderItsOwnName(t *testing.T) {
	t.Parallel()
	for name, publication := range map[string]string{"the relay's own": "", "all tables": `CREATE PUBLICATION theirs FOR ALL TABLES`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.Exec(parentAndOutboxSQL + attachOutboxSQL + publication)
			r.Env["CDCRELAY_PUBLICATION"] = "theirs"
			r.MustRun("init")
			r.StartRelay()
			r.InsertMany(Load{Rows: 3})
			r.Complete()
		})
	}
}

func TestOutboxThatBecomesAPartitionStopsTheRelay(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(parentAndOutboxSQL + `CREATE PUBLICATION theirs FOR ALL TABLES WITH (publish = 'insert', publish_via_partition_root)`)
	r.Env["CDCRELAY_PUBLICATION"] = "theirs"
	r.MustRun("init")
	const detachSQL = `ALTER TABLE tested DETACH PARTITION outbox`

	relay := r.StartRelay()
	r.Exec(attachOutboxSQL)
	relay.MustFail(Patience, viaRoot)
	r.WantFinding("publication", inspect.Failure, viaRoot)
	r.InsertMany(Load{Rows: 2})
	r.Exec(detachSQL)
	r.MustRun("recover")
	r.Complete()

	// Only the slot shows a time as a partition that is over before the relay looks.
	r.Exec(attachOutboxSQL)
	r.InsertMany(Load{Rows: 2})
	r.Exec(detachSQL)
	r.MustExit(1, []string{viaRoot, RecoverHint}, "run")
	r.Exec("VACUUM FULL outbox") // This makes the recovery look in the slot for deleted rows.
	r.MustRecover(2, consentOn14(r)...)
	r.StartRelay()
	r.InsertMany(Load{Rows: 2})
	r.Complete()
}
