//go:build servers

package e2e

import (
	"strings"
	"testing"
	"time"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestSlotKeepsUpWithAQuietOutboxAndThenWritesNothing(t *testing.T) {
	t.Parallel()
	const slack = 1 << 20 // the relay does not write to free less than this
	postgres := StartPostgres(t, stack.PostgresOptions{Settings: stack.Settings{"autovacuum": "off"}})
	r, other := New(t, Options{Postgres: postgres}), New(t, Options{Postgres: postgres})
	r.MustRun("init")
	r.StartRelay()
	for range 5 {
		for _, writer := range []*Rig{r, other} {
			writer.Noise(5)
			end := r.CurrentLSN()
			Within(t, 10*time.Second, "the slot keeps up", func() bool { return r.ConfirmedLSN()+slack >= end })
		}
	}

	// One late write may free old segments. After that, not even a transaction id is used.
	nextXID := func() string { return Value[string](r, `SELECT pg_snapshot_xmax(pg_current_snapshot())::text`) }
	last, since := nextXID(), time.Now()
	Eventually(t, "the database stays at rest for 6 s", func() bool {
		if now := nextXID(); now != last {
			last, since = now, time.Now()
		}
		return time.Since(since) > 6*time.Second
	})
}

func TestRelayDoesNotHoldUpAFastShutdown(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), KafkaLink: true})
	r.MustRun("init")
	relay := r.StartRelay()
	r.Insert("order", "a", `{"n": 1}`)
	r.WaitPublished(1)
	Must(t, r.Postgres.StopFast(5*time.Second))
	Must(t, r.Postgres.Start())
	relay.WaitLogCount("streaming", 2)

	r.KafkaLink.Hold()
	r.Insert("order", "a", `{"n": 2}`)
	awaitStatusUpdates(r, 1)
	Must(t, r.Postgres.StopFast(5*time.Second))
	Must(t, r.Postgres.Start())
	r.KafkaLink.Heal()
	r.Insert("order", "a", `{"n": 3}`)
	r.AllowDuplicates("Postgres stopped while an event was on its way to Kafka")
	r.Complete()
}

func TestServicesCanStillUpdateAndDeleteWithoutPrimaryKeys(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE TABLE outbox (id uuid DEFAULT gen_random_uuid(), seq serial, aggregatetype text, aggregateid text, type text, payload jsonb);
		CREATE TABLE visits AS SELECT 1 AS n`)
	r.MustRun("init")
	r.StartRelay()
	r.Insert("order", "a", `{"n": 1}`)
	want := r.Outbox()

	r.Exec(`UPDATE outbox SET payload = '"changed"'; DELETE FROM outbox; TRUNCATE outbox; UPDATE visits SET n = 2; DELETE FROM visits`)

	r.Insert("order", "a", `{"n": 2}`)
	r.Delivered(append(want, r.Outbox()...))
}

func TestRelayRefusesToBeASynchronousStandby(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	relay := r.StartRelay()
	StartStandby(t, r.Postgres, stack.StandbyOptions{})
	Must(t, r.Postgres.Configure(stack.Settings{"synchronous_standby_names": "*"}))
	Must(t, r.Postgres.Reload())

	if result := relay.WaitExit(Patience); result.Code != 1 || !strings.Contains(result.Stderr, "synchronous_standby_names") {
		t.Errorf("the running relay exited with %d, want 1 and the setting's name", result.Code)
	}
	if result := r.MustExit(1, []string{"synchronous_standby_names", "cdcrelay doctor"}, "run"); strings.Contains(result.Stderr, `"streaming"`) {
		t.Error("a new relay streamed before it refused")
	}
	r.Insert("order", "a", `{}`)

	Must(t, r.Postgres.Configure(stack.Settings{"synchronous_standby_names": "standby"}))
	Must(t, r.Postgres.Reload())
	r.StartRelay()
	r.Complete()
}

func TestSilentPostgresLinkIsNoticed(t *testing.T) {
	t.Parallel()
	r := New(t, Options{PostgresLink: true})
	r.MustRun("init")
	relay := r.StartRelay()
	r.Insert("order", "a", `{"n": 1}`)
	r.WaitPublished(1)

	r.PostgresLink.DropSilently()
	r.Insert("order", "a", `{"n": 2}`)
	// The link can die with a ledger write on its way, and then that write is the first to notice.
	Within(t, 30*time.Second, "the relay notices", func() bool {
		return len(relay.Logs("interrupted; reconnecting"))+len(relay.Logs("the ledger cannot be written; nothing is sent until it can")) > 0
	})
	r.Complete()
}

func TestTerminatedWalsenderIsReplacedAndAQuietOneIsLeftAlone(t *testing.T) {
	t.Parallel()
	replacesOnlyATerminatedWalsender(t, true)
}

func replacesOnlyATerminatedWalsender(t *testing.T, shortTimeouts bool) {
	r := New(t, Options{ShortTimeouts: shortTimeouts})
	r.MustRun("init")
	relay := r.StartRelay()
	r.Exec(`SELECT pg_terminate_backend($1)`, r.WalsenderPID())
	r.Insert("order", "a", `{}`)
	Within(t, 30*time.Second, "the relay reconnects", func() bool { return len(relay.Logs("streaming")) == 2 })
	r.AllowDuplicates("the dying walsender may still have sent the event")
	r.Complete()

	Throughout(t, r.Timeout(30*time.Second)+2*time.Second, "the relay keeps its quiet link", func() bool { return len(relay.Logs("streaming")) == 2 && relay.Running() })
}

func TestEventArrivesAfterAnIdleKafkaLinkIsDroppedSilently(t *testing.T) {
	t.Parallel()
	r := New(t, Options{KafkaLink: true})
	r.MustRun("init")
	r.StartRelay()
	r.Insert("order", "a", `{"n": 1}`)
	r.WaitPublished(1)

	r.KafkaLink.DropSilently()
	r.Insert("order", "a", `{"n": 2}`)
	Within(t, 30*time.Second, "the event is published", func() bool { return r.Published() == 2 })
	r.Complete()
}
