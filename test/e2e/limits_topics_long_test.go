//go:build servers && long

package e2e

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	. "cdcrelay/test/rig"
)

// The broker is a stand-in, because a real one takes minutes to create so many topics.
func TestFloodsOfTopicsAndHeadersTakeBoundedMemory(t *testing.T) {
	t.Parallel()
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(3))
	Must(t, err)
	t.Cleanup(broker.Close)
	r := New(t, Options{PlainBinary: true})
	r.Env["CDCRELAY_BROKERS"] = broker.ListenAddrs()[0]
	r.MustRun("init")
	relay := r.StartRelay()

	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload) SELECT 't' || n, 'a', 'Tested', '{}' FROM generate_series(1, 30000) n`)
	withHeaders := `INSERT INTO outbox (aggregatetype, aggregateid, type, payload, headers)
		SELECT 't1', $1, 'Tested', '{}', (SELECT jsonb_object_agg(to_hex(n), 1) FROM generate_series(1, $2::int) n) FROM generate_series(1, $3::int)`
	r.Exec(withHeaders, "at the limit", 1024, 1000)
	r.Exec(withHeaders, "past the limit", 30_000, 1)
	r.WaitParked(20_001)
	Eventually(t, "the other events are published", func() bool {
		return Value[int](r, `SELECT coalesce(sum(cardinality(ids)), 0) FROM cdcrelay.ledger`) == 11_000
	})
	const causes = `SELECT string_agg(cause || ' ' || n, ', ' ORDER BY cause) FROM (SELECT cause, count(*) n FROM cdcrelay.dead_letters GROUP BY 1) c`
	if got := Value[string](r, causes); got != "bad_headers 1, too_many_topics 20000" {
		t.Errorf("parked: %s", got)
	}

	peak := relay.PeakRSS() >> 20
	t.Logf("peak resident memory: %d MiB", peak)
	if peak > 96 {
		t.Errorf("the relay took %d MiB", peak)
	}
}
