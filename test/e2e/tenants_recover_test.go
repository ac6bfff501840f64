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
	r.Exec("ALTER PUBLICATION " + r.Slot + " DROP TABLE tenant_b.outbox")
	r.write("", "tenant_a", "tenant_b")
	r.wantInOrder()
	r.Verify(0)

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
