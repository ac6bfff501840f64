//go:build servers

package e2e

import (
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// In these tests something is wrong with one tenant. It must not hold the others up, or lose an event unnoticed.

// initForRole runs init as a superuser, and then has the commands log in as a new role with init's grants.
func (r *tenants) initForRole(flags ...string) (role string) {
	r.T.Helper()
	role = r.Name + "_relay"
	r.Exec("CREATE ROLE " + role + " LOGIN REPLICATION")
	r.MustRun(append([]string{"init", "--grant-to", role}, flags...)...)
	r.ConnectAsRole(url.User(role))
	return role
}

func (r *tenants) waitEmpty(name string) {
	r.T.Helper()
	Eventually(r.T, "retention has emptied "+name, func() bool { return Value[bool](r.Rig, "SELECT NOT EXISTS (TABLE "+name+".outbox)") })
}

func TestTenantsMissingRightsHoldNoOtherUp(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a", "tenant_b")
	role := r.initForRole("--retention", "0s")
	r.Exec("REVOKE DELETE ON tenant_b.outbox FROM " + role)
	r.Exec(tenantSQL("tenant_c") + "ALTER TABLE tenant_c.outbox ENABLE ROW LEVEL SECURITY")
	r.write("", "tenant_c", "tenant_b", "tenant_a")
	relay := r.StartRelay("--retention", "0s")
	relay.WaitStderr("BYPASSRLS")
	relay.WaitStderr("GRANT DELETE ON tenant_b.outbox")
	r.write("", "tenant_a", "tenant_c")
	r.wantInOrder()
	r.waitEmpty("tenant_a")
	r.MustExit(1, []string{"row security can hide rows of tenant_c.outbox"}, "status")
}

func TestTenantThatWaitedThroughARecoveryIsCaughtUp(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a", "tenant_b")
	role := r.initForRole()
	r.DropSlot()
	r.write("REVOKE SELECT ON tenant_b.outbox FROM "+role, "tenant_a", "tenant_b")
	r.MustRecover(1)
	r.Exec("GRANT SELECT ON tenant_b.outbox TO " + role)
	r.StartRelay()
	r.wantInOrder()
	r.Verify(0)
}

func TestEventOfATenantThatLacksItsKeyColumnIsParked(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a")
	r.MustRun("init")
	r.Exec(tenantSQL("tenant_b") + "ALTER TABLE tenant_b.outbox RENAME aggregateid TO old_name")
	r.Exec("INSERT INTO tenant_b.outbox (old_name, payload) VALUES ('early key', 'early')")
	r.write("", "tenant_a")
	r.StartRelay()
	r.WaitPublished(1)
	r.wantInOrder()
	r.MustExit(0, []string{"missing_column", "tenant_b.outbox:1"}, "dlq", "list")

	r.Exec("ALTER TABLE tenant_b.outbox RENAME old_name TO aggregateid")
	r.write("", "tenant_b")
	r.wantInOrder()
	r.MustRun("dlq", "retry", "--all")
	if key := string(r.WaitRecords(3)[2].Key); key != "early key" {
		t.Errorf("the retried event has the key %q", key)
	}
}

func TestRowsThatGoWithATruncateOrADropBeforeTheyAreRelayedAreReported(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a")
	r.MustRun("init")
	r.dropTrigger()
	r.Exec(tenantSQL("tenant_b") + tenantSQL("tenant_c") + tenantSQL("tenant_d") + "ALTER TABLE tenant_c.outbox SET UNLOGGED; ALTER TABLE tenant_d.outbox SET UNLOGGED")
	r.Exec("INSERT INTO tenant_b.outbox (payload) VALUES ('lost'); INSERT INTO tenant_c.outbox (payload) VALUES ('lost')")
	r.Exec("TRUNCATE tenant_b.outbox")
	Eventually(t, "Postgres has counted the inserts and the TRUNCATE", func() bool {
		return Value[bool](r.Rig, "SELECT sum(n_tup_ins) = 2 AND sum(n_live_tup) = 1 FROM pg_stat_user_tables WHERE relname = 'outbox'")
	})
	relay := r.StartRelay()
	relay.WaitStderr("rows were deleted from tenant_b.outbox")
	r.Exec("DROP SCHEMA tenant_c, tenant_d CASCADE")
	Eventually(t, "status reports the dropped tenant", func() bool { return strings.Contains(r.Run("status").Stdout, "rows were deleted from tenant_c.outbox") })
	if status := r.Run("status").Stdout; strings.Contains(status, "tenant_d") {
		t.Errorf("status reports a tenant that never had a row:\n%s", status)
	}
	r.MustRun("recover", "--allow-missing")
	r.MustRun("status")
}

func TestNewTenantIsTakenInWhileAnotherIsLocked(t *testing.T) {
	t.Parallel()
	// The open transaction would keep other tests from making their slots.
	r := newTenants(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})}, "tenant_a")
	r.MustRun("init")
	r.dropTrigger()
	r.Exec(tenantSQL("tenant_b"))
	r.write("", "tenant_b")
	migration, err := pgx.Connect(t.Context(), r.Postgres.URL(r.Name))
	Must(t, err)
	defer func() { _ = migration.Close(t.Context()) }()
	_, err = migration.Exec(t.Context(), "BEGIN; LOCK tenant_a.outbox")
	Must(t, err)
	r.StartRelay()
	r.wantInOrder()
}

func TestColumnOfWhereCanChangeItsTypeInOneTenant(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a")
	if r.Postgres.Major < 15 {
		r.MustExit(1, []string{"Postgres 15"}, "init", "--where", "type <> 'Internal'")
		return
	}
	r.MustRun("init", "--where", "type <> 'Internal'")
	r.Exec("INSERT INTO tenant_a.outbox (type) VALUES ('Internal')")
	r.write("", "tenant_a")
	Eventually(t, "Postgres has counted the inserts", func() bool {
		return Value[bool](r.Rig, "SELECT n_tup_ins = 2 FROM pg_stat_user_tables WHERE relname = 'outbox'")
	})
	r.Exec("ALTER PUBLICATION " + r.Slot + " DROP TABLE tenant_a.outbox; ALTER TABLE tenant_a.outbox ALTER type TYPE varchar(20)")
	r.StartRelay().WaitStderr("reconciled")
	r.write("", "tenant_a")
	r.wantInOrder()
	r.Verify(0)
}

func TestInitAddsTheTenantsThatItCan(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{})
	owner, role := r.Name+"_owner", r.Name+"_relay"
	r.Exec("CREATE ROLE " + owner + " LOGIN; CREATE ROLE " + role + " LOGIN REPLICATION; GRANT CREATE ON DATABASE " + r.Name + " TO " + owner)
	asOwner := func(sql string) { r.Exec("SET ROLE " + owner + ";" + sql + "RESET ROLE") }
	asOwner(tenantSQL("tenant_a"))
	r.ConnectAsRole(url.User(owner))
	r.MustRun("init", "--no-slot", "--grant-to", role, "--publication", "own_name")
	r.Exec(tenantSQL("tenant_foreign"))
	asOwner(tenantSQL("tenant_b"))
	r.MustExit(0, []string{"tenant_foreign.outbox"}, "init", "--no-slot", "--grant-to", role)
	r.write("", "tenant_b")
	r.ConnectAsRole(url.User(role))
	r.StartRelay()
	r.wantInOrder()

	script := r.MustRun("init", "--no-slot", "--print-sql").Stdout
	if _, err := r.DB.Exec(t.Context(), script); err == nil || !strings.Contains(err.Error(), "another --publication or --where") {
		t.Errorf("a script for another publication gives %v", err)
	}
}

func TestRestoreIntoTheSameClusterKeepsTheTenantsLabels(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a", "tenant_b")
	r.MustRun("init")
	relay := r.StartRelay()
	r.write("", "tenant_a", "tenant_b")
	r.WaitPublished(2)
	relay.Stop()
	r.write("", "tenant_a")
	dump, err := exec.CommandContext(t.Context(), r.Postgres.Tool("pg_dump"), "--clean", r.Postgres.URL(r.Name)).Output()
	Must(t, err)
	r.DropSlot()
	restore := exec.CommandContext(t.Context(), r.Postgres.Tool("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", r.Postgres.URL(r.Name))
	restore.Stdin = strings.NewReader(string(dump))
	Must(t, restore.Run())

	r.MustExit(1, []string{RecoverHint}, "run")
	r.MustExit(1, []string{"cdcrelay recover"}, "init", "--no-slot", "--table", "tenant_*.outbox,more_*.outbox")
	r.MustRecover(1)
	r.StartRelay()
	r.write("", "tenant_a")
	r.wantInOrder()
	if records := r.Records(); Header(records[0], "ce_source") != Header(records[3], "ce_source") {
		t.Errorf("the tenant's ce_source has become %s", Header(records[3], "ce_source"))
	}
	r.Verify(0)
}

func TestTenantThatWasRenamedJustBeforeADumpIsNotSentAgain(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a", "tenant_b")
	r.MustRun("init")
	relay := r.StartRelay()
	r.write("", "tenant_a", "tenant_b")
	r.WaitPublished(2)
	relay.Stop()
	r.Exec(tenantSQL("tenant_new") + "ALTER SCHEMA tenant_b RENAME TO tenant_c")
	r.write("", "tenant_new", "tenant_c")
	r.MoveToPostgres(restoreDump(r.Rig))

	r.MustExit(0, []string{"In doubt", "tenant_c.outbox:1"}, "recover", "--allow-missing")
	r.MustRecover(0, "--skip-changed")
	r.wantOnce()
	r.Verify(0)
}
