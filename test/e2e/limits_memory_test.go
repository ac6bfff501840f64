//go:build servers

package e2e

import (
	"testing"
	"time"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// memoryPromise holds for events up to 1 MB, with default settings.
const memoryPromise = 64 << 20

func requirePeakBelow(t *testing.T, relay *Process, limit int64) {
	t.Helper()
	peak := relay.PeakRSS()
	t.Logf("peak resident memory: %.1f MiB", float64(peak)/(1<<20))
	if peak >= limit {
		t.Errorf("that is not below %d MiB", limit>>20)
	}
}

// insertRandomEvents commits events of about that size, which compress only to a half.
func insertRandomEvents(r *Rig, count, size int) {
	r.T.Helper()
	r.Exec(`WITH filler AS (SELECT string_agg(md5(n::text), '') AS text FROM generate_series(1, $2::int / 32) n)
		INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		SELECT 'order', 'key-' || n, 'Tested', to_jsonb(n || text) FROM filler, generate_series(1, $1::int) n`, count, size)
}

func TestMemoryStaysFlatWhileKafkaOutlastsTheSenderTimeout(t *testing.T) {
	t.Parallel()
	keepsMemoryAndStreamThroughAnOutage(t, true)
}

func keepsMemoryAndStreamThroughAnOutage(t *testing.T, shortTimeouts bool) {
	postgres := StartPostgres(t, stack.PostgresOptions{Settings: stack.Settings{"wal_sender_timeout": "5s"}})
	r := New(t, Options{Postgres: postgres, KafkaLink: true, PlainBinary: true, ShortTimeouts: shortTimeouts})
	r.MustRun("init")
	relay := r.StartRelay()
	r.Insert("order", "first", `{}`)
	r.WaitPublished(1)

	r.KafkaLink.Hold()
	r.InsertMany(Load{Rows: 200_000, Keys: 1000, Padding: 100, PerTransaction: 10_000})
	Throughout(t, r.Timeout(30*time.Second)+2*time.Second, "the relay stays connected", func() bool { return len(relay.Logs("interrupted; reconnecting")) == 0 })
	r.KafkaLink.Heal()

	r.WaitPublished(200_001)
	r.Complete()
	requirePeakBelow(t, relay, memoryPromise)
}

func TestMemoryStaysFlatForMegabyteEvents(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"--compression=none", "--compression=zstd", "--delivery=exactly-once"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), PlainBinary: true})
			r.Env["GOMAXPROCS"] = "32" // the runtime and the codecs keep buffers for each core
			r.CreateTopic("order", 12, nil)
			r.MustRun("init", setting)
			r.Exec(`ALTER TABLE outbox ALTER payload SET STORAGE EXTERNAL`) // spares the test Postgres's compression
			insertRandomEvents(r, 100, 1_000_000)
			r.InsertMany(Load{Rows: 20_000, Keys: 1000, Padding: 200})
			relay := r.StartRelay(setting)
			r.Complete()
			requirePeakBelow(t, relay, memoryPromise)
		})
	}
}
