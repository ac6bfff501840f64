//go:build servers && long

package e2e

import (
	"fmt"
	"slices"
	"testing"

	. "cdcrelay/test/rig"
)

// Each way of sending makes a router of its own, and the key's schema comes from the catalog.
func TestEveryWayOfSendingUsesTheSameFormat(t *testing.T) {
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run(delivery, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.MustRun("init", "--delivery", delivery)
			r.Exec("ALTER TABLE outbox ADD shard int, ADD at timestamptz")
			r.Env["CDCRELAY_DELIVERY"], r.Env["CDCRELAY_KEY_FORMAT"] = delivery, "json-schema"
			r.Env["CDCRELAY_PARTITION_COLUMN"], r.Env["CDCRELAY_TIMESTAMP_COLUMN"] = "shard", "at"
			topic := r.CreateTopic("order", 2, map[string]string{"message.timestamp.before.max.ms": "3600000"})
			insert := func(key string, shard int, age string) {
				r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload, shard, at)
					VALUES ('order', $1, 'Tested', '{}', $2, now() - $3::text::interval)`, key, shard, age)
			}
			want := func(optional bool, key string, partition int) string {
				return fmt.Sprintf(`%d {"schema":{"type":"string","optional":%t},"payload":%q}`, partition, optional, key)
			}
			wantRecords := func(expected ...string) {
				t.Helper()
				var got []string
				for _, record := range r.WaitRecords(len(expected)) {
					got = append(got, fmt.Sprintf("%d %s", record.Partition, record.Key))
				}
				if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(expected))) {
					t.Fatalf("got %q, want %q", got, expected)
				}
			}

			relay := r.StartRelay()
			start := r.CurrentLSN()
			insert("stray", 2, "0s")
			insert("old", 1, "2h")
			insert("live", 1, "0s")
			r.WaitParked(2)
			if got := Column[string](r, "SELECT cause FROM cdcrelay.dead_letters ORDER BY 1"); !slices.Equal(got, []string{"bad_partition", "bad_timestamp"}) {
				t.Fatalf("parked as %q", got)
			}
			_, err := r.Admin.CreatePartitions(t.Context(), 1, topic)
			Must(t, err)
			r.SetTopicConfig("order", "message.timestamp.before.max.ms", "86400000")
			Eventually(t, "the letters leave", func() bool { return r.Run("dlq", "retry", "--all").Code == 0 })
			sent := []string{want(false, "stray", 2), want(false, "old", 1), want(false, "live", 1)}
			wantRecords(sent...)

			r.MustRun("replay", "--from", start.String())
			sent = append(sent, sent...)
			wantRecords(sent...)

			relay.Stop()
			r.DropSlot()
			insert("missed", 0, "0s")
			r.MustRun("recover")
			r.StartRelay()
			r.Exec("ALTER TABLE outbox ALTER aggregateid DROP NOT NULL")
			insert("later", 0, "0s")
			wantRecords(append(sent, want(false, "missed", 0), want(true, "later", 0))...)
		})
	}
}
