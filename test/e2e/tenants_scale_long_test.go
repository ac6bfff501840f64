//go:build servers && long

package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestEveryCommandWorksOverAThousandTables(t *testing.T) {
	const tables, rowsEach = 1000, 100
	r := newTenants(t, Options{PlainBinary: true, Postgres: StartPostgres(t, stack.PostgresOptions{})})
	for i := range tables {
		r.Exec(tenantSQL(fmt.Sprint("tenant_", i)))
	}
	fill := func(rounds int) {
		r.Exec(fmt.Sprintf(`DO $$ BEGIN FOR round IN 1..%d LOOP FOR tenant IN 0..%d LOOP
			EXECUTE format('INSERT INTO tenant_%%s.outbox (aggregateid, payload) SELECT n, repeat(''x'', 300) FROM generate_series(1, 4) n', tenant); COMMIT;
			END LOOP; END LOOP; END $$`, rounds, tables-1))
	}
	timed := func(args ...string) {
		began := time.Now()
		r.MustRun(args...)
		t.Log(args, time.Since(began).Round(time.Millisecond))
	}
	timed("init")
	fill(rowsEach / 4)
	relay := r.StartRelay()
	began := time.Now()
	r.WaitPublished(tables * rowsEach)
	t.Log("drain", time.Since(began))

	r.Exec(tenantSQL("tenant_new"))
	began = time.Now()
	r.write("", "tenant_new")
	r.WaitPublished(tables*rowsEach + 1)
	t.Log("a new tenant's first event", time.Since(began))
	for _, args := range [][]string{
		{"verify", "--wait", "1m"}, {"status"}, {"doctor"}, {"trace", "tenant_7.outbox:1"}, {"trace", "--key", "k"}, {"recover"},
		{"replay", "--from", "earliest", "--yes"}, {"erase", "--key", "k", "--yes"},
	} {
		timed(args...)
	}
	r.WaitStatus("healthy", "")
	time.Sleep(10 * time.Second)
	ticks := func() (sum int) {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", relay.PID()))
		Must(t, err)
		for _, field := range strings.Fields(string(stat))[13:15] {
			count, _ := strconv.Atoi(field)
			sum += count
		}
		return sum
	}
	before := ticks()
	time.Sleep(65 * time.Second)
	t.Logf("idle, it takes %.2f%% of a core", float64(ticks()-before)/65)
	if sessions := Value[int](r.Rig, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name <> 'test' AND usename IS NOT NULL`); sessions > 6 {
		t.Errorf("the relay has %d connections", sessions)
	}
	t.Log("peak MiB", relay.PeakRSS()>>20)
	if peak := relay.PeakRSS(); peak > 64<<20 {
		t.Errorf("the relay has used %d MiB", peak>>20)
	}
	relay.Stop()

	r.DropSlot()
	fill(1)
	began = time.Now()
	r.MustRecover(4 * tables)
	t.Log("recover after a gap", time.Since(began))
	r.StartRelay("--retention", "1s")
	began = time.Now()
	Within(t, 5*time.Minute, "retention has deleted every row", func() bool { return Value[bool](r.Rig, `SELECT NOT EXISTS (TABLE cdcrelay.ledger)`) })
	t.Log("retention", time.Since(began))
}
