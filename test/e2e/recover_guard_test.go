//go:build servers

package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"

	"cdcrelay/internal/repair"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// insertAndDelete commits events as a deleting service does: each row goes in the transaction that inserted it.
func insertAndDelete(r *Rig, events int) (want []Expected) {
	r.T.Helper()
	for range events {
		tx, err := r.DB.Begin(r.T.Context())
		Must(r.T, err)
		var id string
		Must(r.T, tx.QueryRow(r.T.Context(), InsertSQL, "order", "key-0", "{}").Scan(&id))
		_, err = tx.Exec(r.T.Context(), "DELETE FROM outbox WHERE id::text = $1", id)
		Must(r.T, err)
		Must(r.T, tx.Commit(r.T.Context()))
		want = append(want, Expected{ID: id, Topic: r.Topic("order"), Key: "key-0"})
	}
	return want
}

// insertKept commits events of the same key as insertAndDelete, and keeps their rows.
func insertKept(r *Rig, events int) (want []Expected) {
	r.T.Helper()
	for range events {
		want = append(want, Expected{ID: r.Insert("order", "key-0", "{}"), Topic: r.Topic("order"), Key: "key-0"})
	}
	return want
}

func TestReleaseKeepsTheEventsThatOnlyTheSlotHolds(t *testing.T) {
	t.Parallel()
	for name, kafkaDown := range map[string]bool{"stopped": false, "with Kafka down": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{KafkaLink: true})
			r.MustRun("init")
			if kafkaDown {
				r.KafkaLink.Refuse()
				r.StartRelay()
			}
			want := slices.Concat(insertKept(r, 2), insertAndDelete(r, 3), insertKept(r, 1))

			r.MustExit(1, []string{"only copies of 3 events", "cdcrelay release --allow-missing"}, "release")
			if r.Slots() != 1 {
				t.Fatal("release dropped the slot")
			}
			r.MustExit(1, []string{"not proven"}, "verify", "--wait", "1s")
			r.MustExit(0, []string{"Events in the spool: 6"}, "release", "--allow-missing")
			want = append(want, insertKept(r, 2)...)
			r.KafkaLink.Heal()
			r.MustRecover(8)
			r.Delivered(want)
			r.MustRun("verify")
		})
	}
}

func TestReleaseDoesNotTakeAReusedIDForTheSlotsEvent(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	id := r.Insert("order", "key-0", `{"first": true}`)
	r.Exec(`TRUNCATE outbox; INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload) VALUES ('` + id + `', 'order', 'key-0', 'Tested', '{}')`)
	r.MustExit(1, []string{"only copies of 1 events"}, "release")
}

func TestRecoverPublishesWhatOnlyTheSlotHolds(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	want := insertAndDelete(r, 2)
	r.MustExit(1, []string{"no relay is running", "have not been sent"}, "verify")
	r.MustRecover(2)
	r.MustRun("verify")

	// The slot has missed nothing here, and the counters show it.
	want = append(want, insertAndDelete(r, 1)...)
	execForPublication(r, "ALTER PUBLICATION {pub} SET (publish = 'insert')")
	want = append(want, insertAndDelete(r, 1)...)
	r.MustRecover(2)

	// Here it has missed one.
	execForPublication(r, "ALTER PUBLICATION {pub} SET (publish = '')")
	insertAndDelete(r, 1)
	execForPublication(r, "ALTER PUBLICATION {pub} SET (publish = 'insert')")
	want = append(want, insertAndDelete(r, 1)...)
	r.MustExit(1, []string{"rows have been deleted"}, "run", "--on-slot-loss", "recover")
	r.Runbook("recovery.md", "Where recovery cannot be exact").Run("Where recovery cannot be exact")
	r.Delivered(want)
}

func TestRecoverCarriesDeletedRowsThroughColumnChanges(t *testing.T) {
	t.Parallel()
	for name, gap := range map[string]string{"sound slot": "", "after a gap": "ALTER PUBLICATION {pub} SET (publish = 'insert')"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := NewWithHistory(t, Options{})
			want := append(r.Outbox(), insertAndDelete(r, 2)...)
			r.Exec(`ALTER TABLE outbox ADD tenant text DEFAULT 'acme'`)
			want = append(want, insertAndDelete(r, 1)...)
			execForPublication(r, `ALTER TABLE outbox RENAME payload TO body;`+gap)

			r.MustRecover(3, "--header", "tenant=tenant", "--payload-column", "body", "--allow-changed")
			r.Delivered(want)
			var tenants []string
			for _, record := range r.Records() {
				if string(record.Value) == "{}" {
					tenants = append(tenants, Header(record, "tenant"))
				}
			}
			if !slices.Equal(tenants, []string{"", "", "acme"}) {
				t.Errorf("the events have the tenants %q", tenants)
			}
		})
	}
}

func TestEventsOfAReplacedTableArePublishedOrParked(t *testing.T) {
	t.Parallel()
	recoverReplaced := func(t *testing.T, flags ...string) (r *Rig, old []Expected, result repair.Recovery) {
		r = NewWithHistory(t, Options{})
		old = insertAndDelete(r, 2)
		r.Exec(`DROP TABLE outbox; CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregatetype text, aggregateid text, body jsonb, shard int);
			INSERT INTO outbox (aggregatetype, aggregateid, body, shard) VALUES ('order', 'other', '[]', 0)`)
		flags = append([]string{"recover", "--json", "--payload-column", "body", "--allow-changed"}, flags...)
		Must(t, json.Unmarshal([]byte(r.MustRun(flags...).Stdout), &result))
		return r, old, result
	}
	t.Run("a setting that has moved still finds the old column", func(t *testing.T) {
		t.Parallel()
		r, old, result := recoverReplaced(t)
		var payloads []string
		for _, record := range r.Records() {
			if id := Header(record, "id"); id == old[0].ID || id == old[1].ID {
				payloads = append(payloads, string(record.Value))
			}
		}
		if result.Published != 3 || !slices.Equal(payloads, []string{"{}", "{}"}) {
			t.Errorf("recover gave %+v, and the old events have the payloads %q", result, payloads)
		}
	})
	t.Run("a column that the old table never had", func(t *testing.T) {
		t.Parallel()
		r, old, result := recoverReplaced(t, "--partition-column", "shard")
		parked := Column[string](r, "SELECT event_id FROM cdcrelay.dead_letters ORDER BY lsn")
		if result.Published != 1 || !slices.Equal(parked, []string{old[0].ID, old[1].ID}) {
			t.Errorf("recover gave %+v, and parked %q", result, parked)
		}
	})
}

func TestFailedRecoveryKeepsASlotThatHoldsOnlyCopies(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{KafkaLink: true})
	r.DropSlot()
	want := append(r.Outbox(), insertKept(r, 2)...)
	recovery := startAndHoldAtPublishing(r, "recover")
	want = append(want, insertAndDelete(r, 1)...)
	recovery.Signal(syscall.SIGINT)
	recovery.MustFail(Patience, "the unfinished slot remains")

	r.KafkaLink.Heal()
	r.MustRun("recover", "--allow-missing")
	r.AllowDuplicates("the interrupted recovery had records on their way to Kafka")
	r.Delivered(want)
}

func TestTeardownReadsTheSlotBehindAProxyThatInventsProcessIDs(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	proxy, err := stack.StartProcessIDProxy(r.Postgres.Addr())
	Must(t, err)
	defer proxy.Close()
	r.Env["CDCRELAY_DATABASE_URL"] = stack.PostgresURL(r.Name, proxy.Addr().String())
	r.Env["CDCRELAY_BROKERS"] = "127.0.0.1:1"
	r.StartRelay()
	insertAndDelete(r, 1)

	if result := r.MustExit(1, nil, "teardown", "--yes"); !strings.Contains(result.Stderr, "only the slot") || r.Slots() != 1 {
		t.Errorf("teardown ended with %+v", result)
	}
}

func TestReleaseKeepsPayloadsThatAReplacedColumnHasLost(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	insertKept(r, 2)
	r.Exec("ALTER TABLE outbox ADD payload_new text; ALTER TABLE outbox DROP payload; ALTER TABLE outbox RENAME payload_new TO payload")
	r.MustExit(1, []string{"only copies of 2 events"}, "release")
}
