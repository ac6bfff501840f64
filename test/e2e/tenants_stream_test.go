//go:build servers

package e2e

import (
	"net/url"
	"slices"
	"testing"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
)

func TestTablesWithTheSameIDsAreToldApart(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a", "tenant_b", "other")
	r.MustExit(0, []string{"2 tables", "event trigger"}, "init")
	r.StartRelay("--archive", "1d")
	r.Exec(`INSERT INTO other.outbox (payload) VALUES ('no event')`)
	r.write("", "tenant_b", "tenant_a", "tenant_b")
	r.write("", "tenant_a")
	r.wantInOrder()
	if records := r.Records(); Header(records[0], "ce_source") == Header(records[1], "ce_source") || Header(records[0], "ce_id") != "1" {
		t.Errorf("two tables have the ce_source %s", Header(records[0], "ce_source"))
	}
	if verdict := r.Verify(0); verdict.Published != 4 {
		t.Errorf("verify counts %d events", verdict.Published)
	}
	r.WantFinding("table", inspect.Passed, "2 tables match")
	r.MustExit(2, []string{"tenant_a.outbox:1", "tenant_b.outbox:1"}, "trace", "1")
	r.MustExit(0, []string{"published", "Offset"}, "trace", "tenant_a.outbox:2")
	r.MustExit(1, []string{"unknown"}, "trace", "tenant_a.outbox:3")
	r.MustExit(0, []string{"tenant_a.outbox:2", "tenant_b.outbox:2"}, "trace", "--key", "k")
	r.MustRun("verify", "--kafka")
	r.MustExit(0, []string{"tenant_*.outbox", "An id is unique only within its table"}, "asyncapi")

	r.Exec(`DELETE FROM tenant_a.outbox WHERE id = 1; ALTER SCHEMA tenant_b RENAME TO tenant_c`)
	r.Verify(0)
	r.Replay("--from", "earliest")
	r.want = slices.Repeat(r.want, 2)
	r.wantInOrder()

	r.MustExit(0, []string{"2 rows of tenant_c.outbox"}, "erase", "--key", "k", "--only-table", "tenant_c.outbox", "--yes")
	r.MustExit(0, []string{"erased"}, "trace", "tenant_b.outbox:1")
	r.MustExit(0, []string{"published"}, "trace", "tenant_a.outbox:2")
	r.Verify(0)
	r.MustRun("teardown", "--yes")
	if Value[bool](r.Rig, `SELECT EXISTS (SELECT FROM pg_event_trigger) OR to_regnamespace('cdcrelay') IS NOT NULL`) {
		t.Error("teardown has left the trigger or the schema")
	}
}

func TestTopicsCanNameTheTenant(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a", "tenant_b")
	r.Env["CDCRELAY_TABLE"], r.Env["CDCRELAY_TOPIC"] = "tenant_b.outbox, tenant_a.outbox", r.Topic("{@schema}.{@table}")
	r.write("", "tenant_a")
	r.MustExit(1, []string{"tenant_a.outbox has rows"}, "init")
	r.MustRun("init", "--existing", "publish")
	r.StartRelay()
	r.write("", "tenant_b")
	for _, record := range r.WaitRecords(2) {
		if record.Topic != r.Topic(Header(record, "table")) {
			t.Errorf("an event of %s went to %s", Header(record, "table"), record.Topic)
		}
	}
	r.Exec(`ALTER TABLE tenant_b.outbox RENAME TO events`)
	Eventually(t, "status misses the listed table", func() bool { return r.Run("status").Code == 1 })
	r.MustExit(1, []string{"tenant_b.outbox, which --table lists, no longer exists"}, "verify")
}

func TestTenantsComeAndGoUnderARunningRelay(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a", "tenant_b")
	r.MustRun("init")
	r.StartRelay("--retention", "1s")
	r.write("", "tenant_a", "tenant_b")
	r.Exec(tenantSQL("tenant_c"))
	r.Exec(`BEGIN; INSERT INTO tenant_c.outbox (payload) VALUES ('rolled back'); ROLLBACK`)
	r.write("DELETE FROM tenant_c.outbox", "tenant_a", "tenant_c", "tenant_b")
	r.write("DROP SCHEMA tenant_b CASCADE", "tenant_b", "tenant_a")
	r.Exec(tenantSQL("tenant_b"))
	r.write("", "tenant_b", "tenant_c")
	r.wantInOrder()
	if records := r.Records(); Header(records[1], "ce_source") == Header(records[7], "ce_source") {
		t.Error("a new table has the ce_source and the ids of the one whose name it took")
	}
	r.Verify(0)
	Eventually(t, "retention has emptied the tables and the ledger", func() bool {
		return Value[bool](r.Rig, `SELECT NOT EXISTS (TABLE tenant_a.outbox UNION ALL TABLE tenant_b.outbox UNION ALL TABLE tenant_c.outbox) AND NOT EXISTS (TABLE cdcrelay.ledger)`)
	})
	r.MustRun("status")
}

func TestTenantThatCameAndWentWhileTheRelayWasDownIsRelayed(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a")
	r.Env["CDCRELAY_DELIVERY"] = "exactly-once"
	r.MustRun("init")
	relay := r.StartRelay()
	r.KillBeforeLedger(relay, func() { r.write("", "tenant_a", "tenant_a") }, 2)
	r.Exec(tenantSQL("tenant_b") + tenantSQL("tenant_c"))
	r.write("DROP SCHEMA tenant_b CASCADE; DELETE FROM tenant_c.outbox", "tenant_b", "tenant_a", "tenant_c")
	r.MustExit(1, []string{"tenant_c.outbox is new"}, "verify")
	r.StartRelay()
	r.wantInOrder()
	r.Verify(0)
	r.MustExit(0, []string{"published"}, "trace", "tenant_b.outbox:1")
}

func TestRelayAddsANewTableToItsPublication(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a")
	r.MustRun("init")
	r.dropTrigger()
	r.Exec(tenantSQL("tenant_b") + tenantSQL("tenant_c") + `CREATE SCHEMA tenant_d; CREATE TABLE tenant_d.outbox (id int)`)
	r.write("", "tenant_b", "tenant_b")
	r.Exec(`INSERT INTO tenant_c.outbox (payload) VALUES ('lost'); DELETE FROM tenant_c.outbox`)
	relay := r.StartRelay()
	relay.WaitStderr("rows were deleted from tenant_c.outbox")
	r.write("", "tenant_a", "tenant_b", "tenant_c")
	r.wantInOrder()
	r.MustExit(1, []string{"rows were deleted from tenant_c.outbox", "tenant_d.outbox has no column"}, "status")

	r.Exec(`DROP SCHEMA tenant_d CASCADE`)
	r.MustRun("recover", "--allow-missing")
	r.Verify(0)
	r.MustRun("status")
}

func TestRelayAsksForInitWhereItsRoleMayNotAddATable(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a")
	role, owner := r.Name+"_relay", r.Env["CDCRELAY_DATABASE_URL"]
	r.Exec("CREATE ROLE " + role + " LOGIN REPLICATION")
	r.MustRun("init", "--no-slot", "--grant-to", role)
	r.ConnectAsRole(url.User(role))
	relay := r.StartRelay()
	r.Exec(tenantSQL("tenant_b")) // The trigger publishes and grants this one.
	r.write("", "tenant_b")
	r.wantInOrder()

	r.dropTrigger()
	r.Exec(tenantSQL("tenant_c"))
	r.write("", "tenant_a", "tenant_c")
	relay.WaitStderr("cdcrelay init --no-slot --grant-to")
	r.WaitRecords(2)
	r.MustExit(1, []string{"tenant_c.outbox"}, "status")
	r.MustExit(1, []string{"tenant_c.outbox"}, "verify")
	r.MustRun("init", "--no-slot", "--grant-to", role, "--database-url", owner)
	r.wantInOrder()
	r.Verify(0)
}

func TestInitChangesTheTablesOfARelay(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a", "tenant_b")
	r.Env["CDCRELAY_TABLE"] = "tenant_a.outbox"
	r.MustRun("init")
	r.write("DELETE FROM tenant_a.outbox", "tenant_a")
	r.Exec(`INSERT INTO tenant_b.outbox (payload) VALUES ('sent by the poller')`)

	r.Env["CDCRELAY_TABLE"] = "tenant_*.outbox"
	r.MustExit(2, []string{"cdcrelay init"}, "run")
	r.MustExit(1, []string{"tenant_b.outbox has rows"}, "init")
	r.MustRun("init", "--existing", "skip")
	r.write("", "tenant_b", "tenant_a")
	relay := r.StartRelay()
	r.wantInOrder()
	r.Verify(0)
	relay.Stop()

	r.write("", "tenant_a")
	r.MustRun("init", "--table", "tenant_b.outbox")
	r.Exec(`INSERT INTO tenant_a.outbox (payload) VALUES ('no longer an event')`)
	r.write("", "tenant_b")
	delete(r.Env, "CDCRELAY_TABLE")
	r.StartRelay()
	r.Verify(0)
	r.wantInOrder()
}
