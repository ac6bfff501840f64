//go:build servers && long

package e2e

import (
	"fmt"
	"testing"
	"time"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestFullParkingStopsTheRelayInBoundedMemory(t *testing.T) {
	t.Parallel()
	const limit = 100_000
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), PlainBinary: true})
	wantSmall := func(relay *Process, when string) {
		t.Helper()
		peak := relay.PeakRSS()
		t.Logf("peak RSS %s: %.1f MiB", when, float64(peak)/(1<<20))
		if peak >= 64<<20 {
			t.Errorf("that is not under 64 MiB")
		}
	}
	timed := func(what string, do func()) {
		t.Helper()
		began := time.Now()
		do()
		t.Logf("%s took %s", what, time.Since(began).Round(10*time.Millisecond))
	}
	// whileFalling waits for a count to reach 0, for as long as it keeps falling.
	whileFalling := func(sql string) {
		for left := limit; left > 0; {
			before := left
			Eventually(t, "the relay makes progress", func() bool { time.Sleep(time.Second); left = Value[int](r, sql); return left < before })
		}
	}
	r.MustRun("init")
	r.InsertMany(Load{Rows: limit + 10, AggregateType: "bad name", Keys: 2 * limit, Padding: 200, PerTransaction: 5000})
	r.Insert("order", "a", `1`)
	committed := r.CurrentLSN()

	var relay *Process
	timed("parking", func() {
		relay = r.StartRelay()
		for parked := limit / 10; parked <= limit; parked += limit / 10 {
			Eventually(t, fmt.Sprint(parked, " events are parked"), func() bool { return r.Parked() >= parked })
		}
	})
	relay.WaitStderr("parking is full")
	Throughout(t, 2*time.Second, "the relay waits", func() bool { return r.ConfirmedLSN() < committed && len(r.Records()) == 0 })
	wantSmall(relay, "at the cap")
	timed("list", func() { r.WantParkedGroups(fmt.Sprintf("illegal_topic bad name %d+0", limit)) })
	timed("a failing retry", func() {
		r.Run("dlq", "retry", "--all", "--wait", "0") // It exits 1 if the first failure is in by then.
		whileFalling(`SELECT count(*) FROM cdcrelay.dead_letters WHERE tried_at < (SELECT max(parked_at) + '1 ms' FROM cdcrelay.dead_letters)`)
	})
	wantSmall(relay, "after a failing retry")
	relay.Stop()

	topic := r.CreateTopic("events", 3, nil)
	timed("the restart", func() {
		relay = r.StartRelay("--topic", topic)
		relay.WaitStderr("parking is full")
	})
	timed("the retry", func() {
		r.MustRun("dlq", "retry", "--all", "--wait", "0")
		whileFalling(`SELECT count(*) FROM cdcrelay.dead_letters`)
	})
	r.WaitConfirmed(committed)
	wantSmall(relay, "after rerouting and draining")

	want := r.Outbox()
	for i := range want {
		want[i].Topic = topic
	}
	r.Delivered(want)
}
