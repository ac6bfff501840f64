//go:build servers && long

package e2e

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"cdcrelay/internal/repair"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

var (
	spoolEvents = flag.Int("spool-events", 500_000, "the larger size for TestSpoolScalesWithItsEvents, which also runs a tenth of it")
	spoolWALMBs = flag.Int("spool-wal-rate", 20, "the MB of WAL a second that other tables write in TestSlotSurvivesTwoGigabytesOfOtherWAL")
)

// insertBacklog commits events of about 150 bytes, a thousand to a transaction, as a deleting service leaves them: in the WAL alone.
func insertBacklog(r *Rig, events int) {
	r.Exec(fmt.Sprintf(`DO $$ BEGIN FOR start IN 1..%d BY 1000 LOOP
		INSERT INTO outbox SELECT n, 'order', 'key-' || n %% 1000, repeat(md5(n::text), 4) FROM generate_series(start, start + 999) n;
		COMMIT;
	END LOOP; END $$`, events))
}

// timeDelivery runs a relay until it has published everything, and returns how long that took.
func timeDelivery(r *Rig, what string, events int) time.Duration {
	end, started := r.CurrentLSN(), time.Now()
	relay := r.StartRelay()
	Within(r.T, time.Hour, what, func() bool {
		time.Sleep(4 * PollInterval)
		return Value[bool](r, "SELECT confirmable >= $1::pg_lsn FROM cdcrelay.head", end.String())
	})
	took, peak := time.Since(started), relay.PeakRSS()>>20
	relay.Stop()
	r.T.Logf("%s: %d events in %.1f s, %.0f a second, %d MiB", what, events, took.Seconds(), float64(events)/took.Seconds(), peak)
	if listed := r.Published(); listed != events || peak > 64 {
		r.T.Fatalf("%d events were published, in %d MiB", listed, peak)
	}
	return took
}

func TestSpoolScalesWithItsEvents(t *testing.T) {
	postgres := StartPostgres(t, stack.PostgresOptions{Settings: stack.Settings{"autovacuum": "off", "max_wal_size": "16GB"}})
	backlog := func(events int) *Rig {
		r := New(t, Options{Postgres: postgres, PlainBinary: true})
		r.CreateTopic("order", 12, nil)
		r.Exec(`CREATE TABLE outbox (id bigint PRIMARY KEY, aggregatetype text, aggregateid text, payload text)`)
		r.MustRun("init")
		insertBacklog(r, events)
		return r
	}
	direct := backlog(*spoolEvents / 10)
	timeDelivery(direct, "a drain from the slot", *spoolEvents/10)
	direct.DropSlot()

	var took []time.Duration
	for _, events := range []int{*spoolEvents / 10, *spoolEvents} {
		r := backlog(events)
		spooled, cost := measureCommand[repair.Spooled](r, "spool")
		t.Logf("into the spool: %d events, %.0f a second, %d bytes each", events, float64(events)/cost.elapsed.Seconds(), spooled.Spool.Bytes/int64(events))
		if spooled.Spool.Events != int64(events) {
			t.Fatalf("%d of %d events were spooled", spooled.Spool.Events, events)
		}
		took = append(took, cost.elapsed+timeDelivery(r, "out of the spool", events))
		r.DropSlot()
	}
	// Wide enough for a machine that grows busier meanwhile, and far below a quadratic hundredfold.
	if took[1] > 40*took[0] {
		t.Errorf("ten times the events took %s, against %s", took[1], took[0])
	}
}

func TestSlotSurvivesTwoGigabytesOfOtherWAL(t *testing.T) {
	const step = 8
	postgres := StartPostgres(t, stack.PostgresOptions{Settings: stack.Settings{"max_slot_wal_keep_size": "256MB", "max_wal_size": "256MB"}})
	r := New(t, Options{Postgres: postgres, KafkaLink: true, PlainBinary: true})
	r.MustRun("init")
	r.KafkaLink.Refuse()
	relay := r.StartRelay()

	var want []Expected
	var mostHeld int64
	first, started := r.CurrentLSN(), time.Now()
	for written := 0; written < 2048; written = int(r.CurrentLSN()-first) >> 20 {
		time.Sleep(time.Until(started.Add(time.Duration(written) * time.Second / time.Duration(*spoolWALMBs))))
		want = append(want, insertAndDelete(r, 2)...)
		r.Noise(step)
		mostHeld = max(mostHeld, Value[int64](r, "SELECT coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint FROM pg_replication_slots WHERE NOT temporary"))
		if !relay.Running() {
			t.Fatalf("the relay exited after %d MB, at %.0f MB a second", written, float64(written)/time.Since(started).Seconds())
		}
	}
	t.Logf("2 GB at %.0f MB a second: the slot held at most %d MB", 2048/time.Since(started).Seconds(), mostHeld>>20)
	r.KafkaLink.Heal()
	r.Delivered(want)
}
