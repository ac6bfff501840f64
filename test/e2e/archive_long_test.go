//go:build servers && long

package e2e

import (
	"testing"
	"time"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestArchivesExpiryKeepsPaceWithADrainAndItsSpaceIsUsedAgain(t *testing.T) {
	const rounds, events, age = 3, 200_000, 2 * time.Second
	postgres := StartPostgres(t, stack.PostgresOptions{Settings: stack.Settings{"autovacuum": "on", "autovacuum_naptime": "1s"}})
	r := New(t, Options{Postgres: postgres, PlainBinary: true})
	r.MustRun("init")
	size := func() int64 { return Value[int64](r, `SELECT pg_total_relation_size('cdcrelay.archive')`) }
	var largest int64
	for round := 1; round <= rounds; round++ {
		r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
			SELECT 'order', 'k' || n % 1000, 'T', jsonb_build_array(md5(n::text), sha512(int4send(n))) FROM generate_series(1, $1) n`, events)
		relay := r.StartRelay("--archive", age.String())
		var overdue time.Duration
		var peak int64
		Within(t, 5*time.Minute, "the backlog is published, and its copies have expired", func() bool {
			oldest := Value[time.Duration](r, `SELECT coalesce(clock_timestamp() - min(recorded_at), '0') FROM cdcrelay.archive`)
			overdue, peak = max(overdue, oldest-age), max(peak, size())
			return Value[int](r, `SELECT coalesce(sum(cardinality(topic_numbers)), 0) FROM cdcrelay.ledger`) == round*events && archivedEvents(r) == 0
		})
		memory := relay.PeakRSS()
		relay.Stop()
		t.Logf("round %d: expiry was at most %s late, the table at most %d KiB, and the relay at most %d MiB", round, overdue, peak>>10, memory>>20)
		if largest = max(largest, peak); overdue > 10*time.Second || memory > 64<<20 {
			t.Error("expiry fell behind, or the relay took too much memory")
		}
	}
	// Autovacuum leaves a few dead rows alone, and one of those at the table's end keeps the file from shrinking.
	Within(t, 2*time.Minute, "autovacuum frees the space for new blocks", func() bool {
		return Value[bool](r, `SELECT n_tup_del > 10000 AND n_dead_tup < n_tup_del / 100 FROM pg_stat_all_tables
			WHERE relid = (SELECT reltoastrelid FROM pg_class WHERE oid = 'cdcrelay.archive'::regclass)`)
	})
	r.Exec(`VACUUM cdcrelay.archive`)
	if left := size(); left > largest/4 {
		t.Errorf("the empty archive takes %d KiB", left>>10)
	}
}

func TestLargeReplayFromTheArchiveStaysWithinItsMemory(t *testing.T) {
	const events = 300_000
	r := New(t, Options{PlainBinary: true})
	r.MustRun("init")
	relay := r.StartRelay("--archive", "1h", "--retention", "0s")
	r.InsertMany(Load{Rows: events, Keys: 1000, PerTransaction: 1000})
	Within(t, 5*time.Minute, "only the archive has the rows", func() bool {
		return archivedEvents(r) == events && Value[bool](r, `SELECT NOT EXISTS (SELECT FROM outbox)`)
	})
	relay.Stop()

	running := r.Start("replay", "--from", "earliest", "--json")
	var memory int64
	Within(t, 5*time.Minute, "the replay ends", func() bool {
		peak, err := stack.PeakRSS(running.PID())
		if err == nil {
			memory = max(memory, peak)
		}
		return !running.Running()
	})
	result := r.ReplayResult(running.WaitExit(Patience))
	t.Logf("the replay took at most %d MiB", memory>>20)
	if result.Sent != events || result.Archived != events || memory == 0 || memory > 64<<20 {
		t.Errorf("got %+v", result)
	}
}
