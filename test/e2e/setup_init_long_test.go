//go:build servers && long

package e2e

import (
	"testing"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestSlotIsAFailoverSlotFromInitOrTheFirstRun(t *testing.T) {
	t.Parallel()
	postgres := StartPostgres(t, stack.PostgresOptions{Bin: PostgresBin(t, 18)})
	direct, scripted := New(t, Options{Postgres: postgres}), New(t, Options{Postgres: postgres})
	direct.MustRun("init")
	scripted.RunPsql(scripted.MustRun("init", "--print-sql").Stdout)
	scripted.StartRelay().Stop()
	adopted := NewWithForeignSlot(t, Options{Postgres: postgres})
	adopted.MustAdopt(0)
	adopted.StartRelay().Stop()
	for _, r := range []*Rig{direct, scripted, adopted} {
		if !Value[bool](r, `SELECT failover FROM pg_replication_slots WHERE slot_name = $1`, r.Slot) {
			t.Errorf("%s is not a failover slot", r.Slot)
		}
		r.StartRelay()
		r.Insert("order", "a", `{}`)
		r.Complete()
	}
}
