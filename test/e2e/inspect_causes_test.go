//go:build servers

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestStandbyWithOtherSettingsIsReported(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	active := r.StartRelay()
	old := []string{"--topic", r.Topic("old")}
	standby := r.StartListening(old...)
	if changes := fmt.Sprint(standby.WaitLog("standing by with other settings than the relay's")["changes"]); !strings.Contains(changes, "--topic is") {
		t.Errorf("the changes are %s", changes)
	}
	standby.WaitMetric(1, "settings_differ")
	r.WantFinding("settings", inspect.Passed, "")
	r.WantFinding("settings", inspect.Warning, r.Topic("old"), old...)
	r.WantFinding("settings", inspect.Warning, "--delivery is exactly-once here", "--delivery", "exactly-once")

	active.Stop()
	if line := standby.WaitLog("taking over with other settings than the relay had"); line["level"] != "WARN" {
		t.Errorf("the takeover logs %v", line)
	}
	standby.WaitMetric(1, "settings_changes_total")
	standby.WaitMetric(0, "settings_differ")
	r.WantFinding("settings", inspect.Warning, r.Topic("old"))
	if strings.Contains(active.Stderr(), "other settings") {
		t.Error("an instance with the relay's settings warns too")
	}
}

func TestMisnamedColumnsAndSlotsAreNamed(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	named := []string{"--slot", r.Name + "_named", "--trace-column", "tracecontxt"}
	r.MustExit(0, []string{"tracecontxt", "no trace headers"}, append([]string{"init"}, named...)...)
	r.StartRelay(named...).WaitStderr("no trace headers")
	r.WantFinding("table", inspect.Warning, "tracecontxt", named...)

	r.MustExit(1, []string{"pass --slot " + r.Name + "_named"}, "status")
	r.WantFinding("slot", inspect.Warning, "but it has "+r.Name+"_named")

	r.Exec(`ALTER TABLE outbox ADD customer text GENERATED ALWAYS AS (payload ->> 'customer') STORED`)
	seeFixAndPass(r, "table", inspect.Failure, "is generated", "--slot", r.Name+"_named", "--key-column", "customer")
}

func TestPrintedSQLWorksAsOnePsqlCommand(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.Exec(`CREATE TABLE outbox (id uuid, seq bigint, aggregatetype text, aggregateid text, payload jsonb) PARTITION BY HASH (id);
		CREATE TABLE whole PARTITION OF outbox FOR VALUES WITH (MODULUS 1, REMAINDER 0)`)
	r.PsqlCommand(r.MustRun("init", "--print-sql").Stdout)
	r.WantFinding("slot", inspect.Passed, "continues")
	seeFixAndPass(r, "retention", inspect.Warning, "no index", "--retention", "7d")

	r.Runbook("operations.md", "Slot nearly lost").Run("Slot nearly lost")
	Must(t, r.Postgres.AwaitTrue(`SELECT current_setting('max_slot_wal_keep_size') = '100GB'`))
}
