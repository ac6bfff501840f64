//go:build servers

package e2e

import (
	"slices"
	"testing"

	. "cdcrelay/test/rig"
)

func expectRemains(r *Rig, want ...string) {
	r.T.Helper()
	got := Column[string](r, `SELECT 'slot ' || slot_name FROM pg_replication_slots WHERE database = current_database()
		UNION ALL SELECT 'publication ' || pubname FROM pg_publication
		UNION ALL SELECT 'schema' FROM pg_namespace WHERE nspname = 'cdcrelay' ORDER BY 1`)
	if !slices.Equal(got, want) {
		r.T.Fatalf("the database has %q, want %q", got, want)
	}
}

func TestTeardownRemovesOneRelayAndTheSchemaWithTheLast(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	other := r.Slot + "_other"
	r.MustRun("init")
	r.Exec("CREATE TABLE second (LIKE outbox INCLUDING ALL); CREATE PUBLICATION theirs FOR TABLE second")
	r.MustRun("init", "--slot", other, "--table", "second", "--publication", "theirs")
	relay := r.StartRelay("--on-slot-loss", "recover")
	r.InsertMany(Load{Rows: 10})
	r.WaitRecords(10)

	r.MustExit(0, []string{"Would remove", "its slot", "the publication"}, "teardown", "--dry-run")
	r.MustExit(2, []string{"--yes"}, "teardown")
	expectRemains(r, "publication "+r.Slot, "publication theirs", "schema", "slot "+r.Slot, "slot "+other)
	r.MustExit(0, []string{`"drops_schema": false`}, "teardown", "--yes", "--json")
	relay.WaitExit(Patience)
	expectRemains(r, "publication theirs", "schema", "slot "+other)
	if lines := r.LedgerLines("published"); len(lines) > 0 {
		t.Errorf("%d lines remain", len(lines))
	}
	r.MustRun("verify", "--slot", other, "--table", "second")

	r.MustRun("teardown", "--yes", "--slot", other)
	expectRemains(r, "publication theirs")
	r.Complete()
	r.MustExit(1, []string{"has no relay"}, "teardown", "--yes")
}

func TestTeardownNeedsForceWhileEventsAreUndelivered(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.Insert("order", "a", "{}")
	r.MustExit(1, []string{"1 in the outbox", "--force"}, "teardown", "--yes")
	r.Exec("DELETE FROM outbox")
	r.MustExit(1, []string{"only the slot"}, "teardown", "--yes")

	r.StartRelay()
	r.WaitRecords(1)
	r.Insert("bad name!", "a", "{}")
	Eventually(t, "the event is parked", func() bool { return Value[int](r, "SELECT count(*) FROM cdcrelay.dead_letters") == 1 })
	r.MustExit(1, []string{"1 parked"}, "teardown", "--yes")
	r.MustExit(0, []string{"given up: 1 parked"}, "teardown", "--yes", "--force")
	expectRemains(r)
}

func TestTeardownWorksWithoutTableOrSlotAndSparesTheUsersObjects(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.DropSlot()
	r.Exec("DROP TABLE outbox; CREATE VIEW relays AS SELECT slot FROM cdcrelay.head")
	r.MustExit(0, []string{"The schema cdcrelay stays"}, "teardown", "--yes")
	expectRemains(r, "schema")
	if n := Value[int](r, "SELECT count(*) FROM relays"); n != 0 {
		t.Errorf("%d relays remain", n)
	}
}
