//go:build servers

package e2e

import (
	"testing"

	. "cdcrelay/test/rig"
)

func TestRecoveryTellsTablesWithTheSameIDsApart(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a", "tenant_b", "tenant_c")
	r.Exec(`ALTER TABLE tenant_c.outbox ADD extra bytea, ADD seq timestamptz DEFAULT clock_timestamp()`)
	r.MustRun("init")
	relay := r.StartRelay()
	r.write("", "tenant_a", "tenant_a", "tenant_b")
	r.WaitPublished(3)
	relay.Stop()

	r.DropSlot()
	r.Exec(tenantSQL("tenant_d"))
	r.write("", "tenant_b", "tenant_c", "tenant_c", "tenant_d", "tenant_a")
	r.Exec(`ALTER SCHEMA tenant_a RENAME TO closed_a`)
	r.MustRecover(5)
	r.wantOnce()
	r.StartRelay()
	r.write("", "tenant_d", "tenant_b")
	r.wantInOrder()
	r.Verify(0)
}

func TestRetentionSparesAnotherTablesRowWithTheSameID(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a", "tenant_b")
	r.MustRun("init")
	r.Exec(`INSERT INTO tenant_b.outbox (aggregatetype, aggregateid, payload) VALUES ('no topic!', 'other', 'parked')`)
	r.write("", "tenant_a")
	r.StartRelay("--retention", "1s")
	Eventually(t, "the published row is deleted", func() bool { return Value[bool](r.Rig, `SELECT NOT EXISTS (TABLE tenant_a.outbox)`) })
	r.MustExit(0, []string{"tenant_b.outbox:1"}, "dlq", "list")
	if Value[int](r.Rig, `SELECT count(*) FROM tenant_b.outbox`) != 1 {
		t.Error("the parked event's row was deleted")
	}
}

func TestRowsCopiedIntoATableOfTheSameNameAreInDoubt(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a")
	r.MustRun("init")
	r.StartRelay()
	r.write("", "tenant_a", "tenant_a")
	r.WaitPublished(2)
	r.Exec(`CREATE TABLE tenant_a.copy ` + tenantColumns + `; INSERT INTO tenant_a.copy TABLE tenant_a.outbox;
		SELECT setval('tenant_a.copy_id_seq', 2); DROP TABLE tenant_a.outbox; ALTER TABLE tenant_a.copy RENAME TO outbox`)
	r.write("", "tenant_a")
	if verdict := r.Verify(1); verdict.InDoubt.Count != 2 {
		t.Fatalf("the verdict is %+v", verdict)
	}
	r.MustRecover(0, "--skip-changed")
	r.Verify(0)
	r.wantInOrder()
}

func TestTableThatWasTakenOutOfThePublicationJoinsAgain(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a", "tenant_b")
	r.MustRun("init")
	relay := r.StartRelay()
	r.write("", "tenant_a", "tenant_b")
	// A session that ends reports its counts at once.
	r.RunPsql("ALTER PUBLICATION " + r.Slot + " DROP TABLE tenant_b.outbox")
	r.write("", "tenant_a", "tenant_b")
	r.wantInOrder()
	r.Verify(0)

	Eventually(t, "the relay has counted that, and so will not put it down to the gap", func() bool {
		return Value[bool](r.Rig, "SELECT counters @> '{\"unpublished\": 1}' FROM cdcrelay.head")
	})

	r.Exec("DROP PUBLICATION " + r.Slot)
	r.write("", "tenant_a", "tenant_b")
	relay.MustFail(Patience, RecoverHint)
	r.MustRecover(2)
	r.StartRelay()
	r.wantOnce()
	r.write("", "tenant_b")
	r.wantInOrder()
	r.Verify(0)
}

func TestTenantThatIsDroppedDuringAGapNeedsConsent(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		// join makes tenant_b before the gap.
		join    func(r *tenants)
		inGap   string
		mention string
	}{
		"one that was relayed": {mention: "tenant_b.outbox was dropped", join: func(r *tenants) {
			r.Exec(tenantSQL("tenant_b"))
			relay := r.StartRelay()
			relay.WaitStderr("reconciled")
			relay.Stop()
		}},
		"one that init had only just added": {mention: "tenant_b.outbox was dropped", join: func(r *tenants) {
			r.Exec(tenantSQL("tenant_b"))
			r.Env["CDCRELAY_TABLE"] += ",more_*.outbox"
			r.MustRun("init")
		}},
		"one that was made during the gap": {mention: "a table was dropped", join: func(*tenants) {}, inGap: tenantSQL("tenant_b")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newTenants(t, Options{}, "tenant_a")
			r.MustRun("init")
			test.join(r)
			r.DropSlot()
			r.Exec(test.inGap + "INSERT INTO tenant_b.outbox (payload) VALUES ('lost')")
			r.Exec("DROP SCHEMA tenant_b CASCADE")
			r.write("", "tenant_a")
			r.MustExit(1, []string{test.mention, "--allow-missing"}, "recover")
			r.MustRecover(1, "--allow-missing")

			relay := r.StartRelay()
			r.write("", "tenant_a")
			r.WaitPublished(2)
			relay.Stop()
			r.DropSlot()
			r.write("", "tenant_a")
			r.MustRecover(1)
			r.wantInOrder()
		})
	}
}

func TestRecoveryOfADroppedPublicationNeedsNoConsent(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a", "tenant_b")
	r.MustRun("init")
	r.Exec("DROP PUBLICATION " + Value[string](r.Rig, "SELECT pubname FROM pg_publication"))
	r.write("", "tenant_a", "tenant_b")
	r.MustRecover(2)
	r.wantOnce()
}
