//go:build servers

package e2e

import (
	"testing"

	. "cdcrelay/test/rig"
)

func TestRowsOutsideWhereAreNeitherMissedNorDeleted(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a")
	r.Env["CDCRELAY_WHERE"] = "type NOT LIKE 'Internal%'"
	if r.Postgres.Major < 15 {
		r.MustExit(1, []string{"--where", "Postgres 15"}, "init")
		return
	}
	internal := func(name string) string {
		return `INSERT INTO ` + name + `.outbox (aggregateid, type) VALUES ('k', 'Internal'), ('k', NULL)`
	}
	r.Exec(internal("tenant_a"))
	for where, mention := range map[string]string{"missing = 1": "missing", "id < random()": "--where", "outbox.id > 0": "bare columns"} {
		r.MustExit(2, []string{mention}, "init", "--where", where)
	}
	r.MustRun("init")
	r.MustExit(2, []string{"cannot change"}, "run", "--where", "id > 0")
	delete(r.Env, "CDCRELAY_WHERE")

	relay := r.StartRelay("--retention", "1s")
	r.Exec(tenantSQL("tenant_b"))
	r.write(internal("tenant_b"), "tenant_a", "tenant_b")
	r.wantInOrder()
	r.Verify(0)
	Eventually(t, "the events' rows are deleted", func() bool { return Value[bool](r.Rig, `SELECT NOT EXISTS (TABLE cdcrelay.ledger)`) })
	relay.Stop()

	r.Exec("DROP PUBLICATION " + r.Slot)
	r.write(internal("tenant_a"), "tenant_a")
	r.MustRecover(1, "--allow-missing")
	r.StartRelay()
	r.write(internal("tenant_b"), "tenant_b")
	r.Verify(0)
	r.wantInOrder()
	r.MustRun("erase", "--key", "k", "--yes")
	if left := Value[int](r.Rig, `SELECT count(*) FROM (TABLE tenant_a.outbox UNION ALL TABLE tenant_b.outbox) rows`); left != 8 {
		t.Errorf("%d rows are left, want the 8 that are no events", left)
	}
}
