//go:build servers && long

package e2e

import (
	"strings"
	"syscall"
	"testing"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

var expandingJSON = []string{"--value-format", "json", "--expand-json"}

// insertSparseArrays commits payloads of 3 KB that --expand-json turns into 350 KB, since each object gets every member.
func insertSparseArrays(r *Rig, count int, key string) {
	r.Exec(`WITH sparse AS (SELECT jsonb_agg(jsonb_build_object('member' || n, n)) AS items FROM generate_series(1, 150) n)
		INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		SELECT 'order', $2, 'Tested', jsonb_build_object('items', items) FROM sparse, generate_series(1, $1::int)`, count, key)
}

func TestMemoryStaysFlatWhenAFormatMultipliesTheRows(t *testing.T) {
	t.Parallel()
	r := New(t, Options{KafkaLink: true, PlainBinary: true})
	r.MustRun(append([]string{"init"}, expandingJSON...)...)
	relay := r.StartListening(expandingJSON...)
	r.KafkaLink.Hold()
	insertSparseArrays(r, 300, "streamed")
	relay.WaitMetric(1, "waiting", `on="kafka"`)
	r.KafkaLink.Heal()
	r.WaitPublished(300)
	requirePeakBelow(t, relay.Process, memoryPromise)

	blocker := r.InsertBadHeaders("order", "held")
	insertSparseArrays(r, 300, "held")
	r.WaitParked(301)
	r.MustRun("dlq", "discard", blocker)
	r.WaitPublished(600)
	requirePeakBelow(t, relay.Process, memoryPromise)

	replay := r.Start(append([]string{"replay", "--from", r.Status().Replayable.From}, expandingJSON...)...)
	var peak int64
	Eventually(t, "the replay ends", func() bool {
		if now, err := stack.PeakRSS(replay.PID()); err == nil {
			peak = max(peak, now)
		}
		return !replay.Running()
	})
	t.Logf("peak resident memory of the replay: %.1f MiB", float64(peak)/(1<<20))
	if replay.Wait() != 0 || peak == 0 || peak >= memoryPromise {
		t.Errorf("the replay exited with %d", replay.Wait())
	}
}

func TestMemoryStaysFlatWhenAPayloadHasVeryManyValues(t *testing.T) {
	t.Parallel()
	r := New(t, Options{PlainBinary: true})
	r.MustRun(append([]string{"init"}, expandingJSON...)...)
	relay := r.StartRelay(expandingJSON...)
	for _, element := range []string{`1`, `{}`, `{"a": 1}`} {
		r.Insert("order", "a", `{"items": [`+strings.Repeat(element+", ", 950_000/(len(element)+2))+element+`]}`)
	}
	r.WaitPublished(3)
	requirePeakBelow(t, relay, memoryPromise)
}

func newRigWithBinaryPayloads(t *testing.T, options Options) *Rig {
	options.Postgres = StartPostgres(t, stack.PostgresOptions{})
	r := New(t, options)
	r.CreateOutbox()
	r.Exec(`ALTER TABLE outbox ALTER payload TYPE bytea USING ''`)
	r.MustRun("init")
	return r
}

func insertBytes(r *Rig, key string, size int) string {
	return Value[string](r, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		VALUES ('order', $1, 'Tested', repeat('x', $2)::bytea) RETURNING id::text`, key, size)
}

func TestHugeByteaCostsAtMostThreeTimesItsSize(t *testing.T) {
	t.Parallel()
	const size = 200_000_000
	r := newRigWithBinaryPayloads(t, Options{PlainBinary: true})
	relay := r.StartRelay()
	id := insertBytes(r, "huge", size)
	r.WaitParked(1)
	requirePeakBelow(t, relay, 3*size)
	relay.Stop()

	relay = r.StartRelay()
	relay.WaitLog("events are parked")
	r.AskDLQ(1, "failed too_large", "retry", id)
	requirePeakBelow(t, relay, 3*size)
	if stored := Value[int](r, `SELECT max(length(value)) FROM cdcrelay.dead_letters, unnest(row_values) value`); stored != 2*size+len(`\x`) {
		t.Errorf("the parked copy has %d bytes", stored)
	}
	r.AskDLQ(0, "discarded 1", "discard", id)
	insertBytes(r, "huge", 1)
	r.WaitPublished(1)
}

func TestRowThatPostgresCannotSendIsNamedAndLosesNoOtherEvent(t *testing.T) {
	t.Parallel()
	r := newRigWithBinaryPayloads(t, Options{})
	relay := r.StartListening()
	want := []Expected{{ID: insertBytes(r, "a", 1)}, {ID: insertBytes(r, "a", 540_000_000)}, {ID: insertBytes(r, "a", 1)}}
	// The slot holds the only copy of this one, behind the row that it cannot send.
	want = append(want, Expected{ID: insertBytes(r, "a", 1)})
	r.Exec(`DELETE FROM outbox WHERE id::text = $1`, want[3].ID)
	for i := range want {
		want[i].Topic, want[i].Key = r.Topic("order"), "a"
	}
	if fix, _ := relay.WaitLog("blocked")["fix"].(string); !strings.Contains(fix, "octet_length") {
		t.Errorf("the fix is %s", fix)
	}
	if wait := r.WaitStatus(inspect.Blocked, "recover").WaitingFor; !strings.Contains(wait.Detail, "too large") || !strings.Contains(wait.Fix, "smaller payload") {
		t.Errorf("status says %+v", wait)
	}
	r.MustExit(1, []string{"octet_length"}, "recover", "--allow-missing")
	r.Exec(`UPDATE outbox SET payload = 'a reference' WHERE octet_length(payload) > 500000000`)
	r.MustRun("recover", "--allow-missing")
	r.WaitStatus(inspect.Healthy, "")
	r.Delivered(want)
}

func TestStandbyLeavesALeaderAloneThatMovesALargeDeadLetterSlowly(t *testing.T) {
	t.Parallel()
	const size, bytesPerSecond = 40_000_000, 1_500_000
	r := New(t, Options{PostgresLink: true, ShortTimeouts: true, Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	leader := r.StartRelay()
	r.Env["CDCRELAY_DATABASE_URL"] = r.Postgres.URL(r.Name)
	standby := r.StartWaitingInstance()

	r.PostgresLink.Slow(bytesPerSecond)
	id := Value[string](r, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		VALUES ('not a topic', 'a', 'Tested', to_jsonb(repeat('x', $1))) RETURNING id::text`, size)
	r.WaitParked(1)
	r.PostgresLink.SlowBothWays(bytesPerSecond)
	r.AskDLQ(1, "failed illegal_topic", "retry", id)
	if len(standby.Logs("streaming")) > 0 || len(leader.Logs("streaming")) > 1 {
		t.Fatal("the leader's session was ended")
	}

	r.Start("dlq", "retry", id)
	Eventually(t, "the leader reads the dead letter", func() bool {
		return Value[bool](r, `SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'ClientWrite' AND state_change < now() - interval '4 s'`)
	})
	leader.Signal(syscall.SIGSTOP)
	standby.WaitLog("streaming")
}
