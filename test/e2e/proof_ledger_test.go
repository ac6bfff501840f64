//go:build servers

package e2e

import (
	"fmt"
	"slices"
	"testing"

	"cdcrelay/event"
	. "cdcrelay/test/rig"
)

func inBothDeliveryModes(t *testing.T, test func(t *testing.T, delivery string)) {
	t.Helper()
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run(delivery, func(t *testing.T) {
			t.Parallel()
			test(t, delivery)
		})
	}
}

// wantLedgerToLocateItsEvents fails unless each line of the ledger has the location and the key of a record with its id.
func wantLedgerToLocateItsEvents(r *Rig, lines int) {
	r.T.Helper()
	metadata, err := r.Admin.Metadata(r.T.Context())
	Must(r.T, err)
	var inKafka []string
	for _, record := range r.Records() {
		inKafka = append(inKafka, fmt.Sprintf("%s %s %s %x %d %d %d", Header(record, "id"), record.Topic, metadata.Cluster,
			[16]byte(metadata.Topics[record.Topic].ID), record.Partition, record.Offset, event.HashKey(record.Key)))
	}
	listed := Column[string](r, `
		SELECT concat_ws(' ', id, topics[n], topic_clusters[n], replace(topic_ids[n]::text, '-', ''), part, at, hash)
		FROM cdcrelay.ledger, unnest(ids, topic_numbers, partitions, offsets, key_hashes) line (id, n, part, at, hash)`)
	if len(listed) != lines {
		r.T.Errorf("the ledger has %d lines, want %d", len(listed), lines)
	}
	for _, line := range listed {
		if !slices.Contains(inKafka, line) {
			r.T.Fatalf("the ledger lists %s, and Kafka has %q", line, inKafka)
		}
	}
}

func TestLedgerLocatesEventsHoweverTheyWerePublished(t *testing.T) {
	t.Parallel()
	inBothDeliveryModes(t, func(t *testing.T, delivery string) {
		r := New(t, Options{})
		r.Env["CDCRELAY_DELIVERY"] = delivery
		r.MustRun("init")
		r.CreateTopic("small", 1, map[string]string{"max.message.bytes": "2000"})
		insert := func() {
			r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
				SELECT 'type' || n % 2, 'key-' || n % 5, 'Placed', '{}' FROM generate_series(1, 10) n`)
		}
		insert()
		r.MustRecover(10)

		relay := r.StartRelay()
		r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
			SELECT 'small', 'large', 'Placed', jsonb_agg(md5(n::text)) FROM generate_series(1, 500) n`)
		Eventually(t, "the event is parked", func() bool { return Value[int](r, `SELECT count(*) FROM cdcrelay.dead_letters`) == 1 })
		r.SetTopicConfig("small", "max.message.bytes", "1000000")
		r.MustRun("dlq", "retry", "--all")
		r.WaitPublished(11)

		r.KillBeforeLedger(relay, insert, 21)
		r.StartRelay()
		r.WaitPublished(21)
		wantLedgerToLocateItsEvents(r, 21)
	})
}

func TestLedgerStaysUnder80BytesOfWALPerEvent(t *testing.T) {
	t.Parallel()
	const events = 20_000
	r := New(t, Options{PlainBinary: true})
	r.MustRun("init")
	// Random ids and keys that never repeat are the worst case, because neither compresses.
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		SELECT 'type' || n % 4, gen_random_uuid(), 'Placed', to_jsonb(n) FROM generate_series(1, $1) n`, events)
	r.StartRelay()
	r.WaitPublished(events)
	// Other tests write WAL too, so the entries are written again by a statement whose own WAL Postgres counts.
	type plan struct {
		Plan struct {
			Bytes float64 `json:"WAL Bytes"`
		}
	}
	r.Exec(`CREATE TABLE copied (LIKE cdcrelay.ledger INCLUDING ALL EXCLUDING IDENTITY)`)
	plans := Value[[]plan](r, `EXPLAIN (ANALYZE, WAL, FORMAT JSON) INSERT INTO copied SELECT * FROM cdcrelay.ledger`)
	perEvent := plans[0].Plan.Bytes / events
	t.Logf("%.1f bytes of WAL per event", perEvent)
	if perEvent < 36 || perEvent >= 80 {
		t.Errorf("the entries take %.1f bytes of WAL per event", perEvent)
	}
}
