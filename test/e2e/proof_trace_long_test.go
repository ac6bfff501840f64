//go:build servers && long

package e2e

import (
	"testing"
	"time"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// TestTraceIsQuickOnALedgerOfTenMillion logs the times that docs/performance.md reports. Each event has its row, and the
// limits allow for a busy machine.
func TestTraceIsQuickOnALedgerOfTenMillion(t *testing.T) {
	const events, perEntry, perKey = 10_000_000, 4000, 10
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), PlainBinary: true})
	r.Exec(`CREATE TABLE outbox (id uuid NOT NULL, aggregatetype text, aggregateid text, payload text)`)
	r.MustRun("init", "--no-slot")
	r.Exec(`INSERT INTO outbox SELECT md5(n::text)::uuid, 'order', 'order-' || n / $2, '{}' FROM (SELECT generate_series(0, $1::int - 1)) numbers (n)`, events, perKey)
	r.Exec(`ALTER TABLE outbox ADD PRIMARY KEY (id)`)
	// The events are spread over ten days.
	r.Exec(`INSERT INTO cdcrelay.ledger (slot, outcome, epoch, min_lsn, max_lsn, min_commit, max_commit, topics, topic_ids, topic_clusters,
			ids, lsns, indexes, commit_times, topic_numbers, checksums, payload_checksums, placements, partitions, offsets, key_hashes)
		SELECT $1, 'published', 0, line.* FROM generate_series(0, $2::int - 1, $3::int) first, LATERAL (
			SELECT '0/0'::pg_lsn + min(2 * n), '0/0'::pg_lsn + max(2 * n), min(committed), max(committed),
				'{orders}'::text[], ARRAY[gen_random_uuid()], '{cluster}'::text[],
				array_agg(md5(n::text)::uuid::text), array_agg(2 * n), array_agg(0), array_agg(committed), array_agg(1),
				array_agg(hashint4(n)), array_agg(hashint4(-n)), '{}'::integer[], array_agg(n % 12), array_agg(n / 12),
				array_agg(('x' || left(encode(sha256(('order-' || n / $4)::bytea), 'hex'), 16))::bit(64)::bigint)
			FROM (SELECT n, now() - interval '10 days' * (1 - n / $2::float8) FROM generate_series(first, first + $3 - 1) n) numbered (n, committed)
		) line`, r.Slot, events, perEntry, perKey)
	r.Exec(`INSERT INTO outbox VALUES (gen_random_uuid(), 'order', 'order-999998', '{}')`)
	r.Exec(`VACUUM ANALYZE`)

	timed := func(what string, limit time.Duration, code int, mention string, args ...string) {
		began := time.Now()
		r.MustExit(code, []string{mention}, append([]string{"trace"}, args...)...)
		took := time.Since(began)
		t.Logf("%s: %.2f s, against a target of %s", what, took.Seconds(), limit)
		if took > 10*limit {
			t.Errorf("%s took %s", what, took)
		}
	}
	idOf := func(n int) string { return Value[string](r, `SELECT md5($1::int::text)::uuid::text`, n) }
	timed("an id that is a day old", time.Second, 0, "published", idOf(events*9/10))
	timed("the oldest id", 5*time.Second, 0, "published", idOf(0))
	timed("an unknown id", 5*time.Second, 1, "unknown", idOf(-1))
	for _, index := range []string{"without", "with"} {
		if index == "with" {
			r.Exec(`CREATE INDEX ON outbox (aggregateid)`)
		}
		index = ", " + index + " an index on the key"
		timed("a key of the last day"+index, time.Second, 0, idOf(events-1), "--key", "order-999999")
		timed("a key with a pending event"+index, 5*time.Second, 0, "pending", "--key", "order-999998")
		timed("the oldest key"+index, 5*time.Second, 0, idOf(0), "--key", "order-0")
		timed("an unknown key"+index, 5*time.Second, 1, "neither", "--key", "nobody")
	}
}
