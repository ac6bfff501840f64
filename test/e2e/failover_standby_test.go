//go:build servers

package e2e

import (
	"testing"
	"time"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

const (
	waitingForStandby = "waiting for the standby"
	// barrierSQL selects the relay's sessions that wait for a synchronous standby.
	barrierSQL = ` FROM pg_stat_activity WHERE application_name = 'cdcrelay' AND wait_event = 'SyncRep'`
)

// insertLocally commits an event without waiting for the standby. In the WAL it looks like a commit that still waits.
func insertLocally(r *Rig) {
	r.T.Helper()
	r.Exec(`BEGIN; SET LOCAL synchronous_commit = local;
		INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', 'a', 'Tested', '0'); COMMIT`)
}

func wantRecords(r *Rig, want int) {
	r.T.Helper()
	if got := len(r.Records()); got != want {
		r.T.Fatalf("Kafka has %d events, want %d", got, want)
	}
}

func TestPromotionUndoesNoPublishedEvent(t *testing.T) {
	t.Parallel()
	r, standby := NewWithOnlySynchronousStandby(t, Options{})
	r.Env["CDCRELAY_DATABASE_URL"] = stack.PostgresURL(r.Name, r.Postgres.Addr(), standby.Addr())
	relay := r.StartListening("--on-slot-loss", "recover")
	relay.WaitLog("streaming")
	r.Insert("order", "a", `1`)
	r.WaitRecords(1)

	standby.StopImmediate()
	insertLocally(r)
	Eventually(t, "the relay acts on the event", func() bool { return len(relay.Logs(waitingForStandby)) > 0 || len(r.Records()) > 1 })
	wantRecords(r, 1)
	relay.WaitMetric(1, "waiting", `on="standby"`)
	relay.WaitMetric(1, "unsettled_events")
	r.WaitStatus(inspect.Waiting, "standby")

	r.Exec(`SELECT pg_cancel_backend(pid)` + barrierSQL)
	relay.WaitLog("the wait for the standby was cancelled; waiting again")
	r.WaitStatus(inspect.Stalled, "standby")
	r.WantFinding("delivery", inspect.Failure, "synchronous_standby_names")
	wantRecords(r, 1)

	r.Postgres.StopImmediate()
	Must(t, standby.Start())
	Must(t, standby.Promote())
	r.UsePostgres(standby)
	r.Insert("order", "a", `2`)
	r.AllowDuplicates("the standby may have missed the ledger's entry for the first event")
	r.Complete()
}

func TestRelayFollowsTheSynchronousStandbyAsItComesAndGoes(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	relay := r.StartRelay()
	barriers := func() int {
		return Value[int](r, `SELECT count(*) FROM pg_stat_activity WHERE application_name = 'cdcrelay' AND query LIKE '%SAVEPOINT barrier%'`)
	}
	r.Insert("order", "a", `1`)
	r.WaitRecords(1)
	if barriers() != 0 {
		t.Error("the relay commits barriers without a standby")
	}

	r.SetOnPrimary("synchronous_standby_names", "absent")
	Eventually(t, "events are held back", func() bool {
		insertLocally(r)
		return barriers() == 1
	})
	relay.WaitLog(waitingForStandby)
	r.WantFinding("failover", inspect.Warning, "no standby is connected")

	r.SetOnPrimary("synchronous_standby_names", "")
	r.Complete()
	relay.WaitLog("no longer waiting for the standby")
	r.WaitStatus(inspect.Healthy, "")
	Eventually(t, "the barrier's connection is closed", func() bool { return barriers() == 0 })
}

func TestWaitForAnAbsentStandbyHoldsNoCommandUp(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	r.SetOnPrimary("synchronous_standby_names", "absent")
	waiting := func() []int { return Column[int](r, `SELECT pid`+barrierSQL) }
	relay := r.StartRelay()
	insertLocally(r)
	relay.WaitLog(waitingForStandby)

	began := time.Now()
	relay.Stop()
	if took := time.Since(began); took > 3*time.Second {
		t.Errorf("the stop took %s", took)
	}
	Eventually(t, "the stopped relay's wait ends", func() bool { return len(waiting()) == 0 })

	relay = r.StartRelay()
	relay.WaitLog(waitingForStandby)
	abandoned := waiting()[0]
	relay.Kill()
	relay = r.StartRelay()
	relay.WaitLog(waitingForStandby)
	if now := waiting(); len(now) != 1 || now[0] == abandoned {
		t.Errorf("the processes %v wait; the killed relay's was %d", now, abandoned)
	}

	relay.Kill()
	r.MustRun("teardown", "--force", "--yes")
	if len(waiting()) != 1 || Value[bool](r, `SELECT to_regnamespace('cdcrelay') IS NOT NULL`) {
		t.Error("the schema was not dropped beside the killed relay's wait")
	}
	wantRecords(r, 0)
}

func TestRowsFromTheTableWaitForTheStandby(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	settings := []string{"synchronous_standby_names"}
	if r.Postgres.Major >= 17 {
		r.Exec(`SELECT pg_create_physical_replication_slot('absent', true)`)
		settings = append(settings, "synchronized_standby_slots")
	}
	for published, setting := range settings {
		r.DropSlot()
		r.Insert("order", "a", `1`)
		r.SetOnPrimary(setting, "absent")

		recovery := r.Start("recover")
		if logged := recovery.WaitLog(waitingForStandby); logged["setting"] != setting {
			t.Errorf("logged %v, want %s", logged, setting)
		}
		r.WaitStatus(inspect.Blocked, "standby")
		wantRecords(r, published)

		r.SetOnPrimary(setting, "")
		if result := recovery.WaitExit(Patience); result.Code != 0 {
			t.Fatalf("recover exited with %d", result.Code)
		}
		r.Complete()
	}
}

func TestDatabaseWithASynchronousStandbyComesToRest(t *testing.T) {
	t.Parallel()
	r, _ := NewWithOnlySynchronousStandby(t, Options{})
	r.StartRelay()
	r.InsertMany(Load{Rows: 200, PerTransaction: 1})
	r.WaitPublished(200)
	r.Complete()

	const nextTransactionSQL = `SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint`
	before := Value[int](r, nextTransactionSQL)
	// A last ledger write and an automatic ANALYZE may still come.
	Throughout(t, 5*time.Second, "nothing is written", func() bool { return Value[int](r, nextTransactionSQL) <= before+3 })
}

func TestPromotedStandbyCannotVouchForTheOldPrimarysEvents(t *testing.T) {
	t.Parallel()
	r, standby := NewWithOnlySynchronousStandby(t, Options{})
	// New connections reach the standby as soon as it is promoted, while the stream still comes from the old primary.
	r.Env["CDCRELAY_DATABASE_URL"] = stack.PostgresURL(r.Name, standby.Addr(), r.Postgres.Addr())
	relay := r.StartRelay("--on-slot-loss", "recover")
	// An ordinary commit makes sure that the standby has all that the relay has written.
	r.Exec(`CREATE TABLE replicated ()`)
	Must(t, standby.Promote())

	insertLocally(r)

	relay.WaitLogCount("streaming", 2)
	r.UsePostgres(standby)
	r.Insert("order", "a", `1`)
	r.Complete()
	relay.WaitStderr("the server has been replaced")
}
