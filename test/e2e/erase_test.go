//go:build servers

package e2e

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"cdcrelay/event"
	"cdcrelay/internal/kafkacheck"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestEraseLeavesNoCopyAndOtherKeysReplayUnchanged(t *testing.T) {
	t.Parallel()
	for _, archive := range []string{"1h", "none"} {
		t.Run("archive "+archive, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.Env["CDCRELAY_ARCHIVE"] = archive
			r.MustRun("init")
			r.StartRelay()
			first := r.Insert("order", alice, secretPayload)
			r.WaitPublished(1)
			r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
				SELECT 'order', CASE WHEN n % 10 = 0 THEN $1 ELSE 'key-' || n % 3 END, 'Placed', CASE WHEN n % 10 = 0 THEN $2::jsonb ELSE to_jsonb(n) END
				FROM generate_series(1, 40) n`, alice, secretPayload)
			r.Insert("invoice", alice, secretPayload)
			r.Insert("order", strings.ToUpper(alice), `"another key"`)
			parked := r.InsertBadHeaders("order", alice)
			r.Insert("order", alice, secretPayload)
			otherParked := r.InsertBadHeaders("order", "bob")
			r.WaitPublished(43)
			r.WaitParked(3)
			counts := "8 rows, 8 marked, 2 parked, 6 archived, 6 in Kafka"
			if archive == "none" {
				counts = strings.Replace(counts, "6 archived, ", "", 1)
			}

			r.MustExit(2, []string{"--yes"}, "erase", "--key", alice)
			wantErased(r, mustErase(r, alice, "--dry-run"), counts)
			if !dumpHas(r, secret) || r.Parked() != 3 {
				t.Fatal("the dry run has changed something")
			}
			result := mustErase(r, alice)
			wantErased(r, result, counts)
			wantNoTraceOf(r, alice)

			var listed, inKafka []string
			for _, record := range result.Relays[0].Kafka {
				listed = append(listed, fmt.Sprint(record.Topic, *record.Partition, *record.Offset))
			}
			others := slices.DeleteFunc(r.Records(), func(record *kgo.Record) bool {
				if string(record.Key) == alice {
					inKafka = append(inKafka, fmt.Sprint(record.Topic, record.Partition, record.Offset))
				}
				return string(record.Key) == alice
			})
			if !slices.Equal(slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(inKafka))) {
				t.Errorf("erase lists %v, and Kafka has %v", listed, inKafka)
			}
			replayed := r.Replay("--from", "0/0")
			if got := recordsOfReplay(r, replayed.Run); len(got) != 37 || replayed.Erased != 8 || !reflect.DeepEqual(replayableParts(got), replayableParts(others)) {
				t.Errorf("the %d replayed records are not those of the other keys: %+v", len(got), replayed)
			}
			r.MustExit(0, []string{"erased", "Offset:"}, "trace", first)
			r.MustExit(0, []string{"erased"}, "trace", parked)
			r.MustExit(1, nil, "trace", "--key", alice)
			r.MustExit(0, []string{"Found nothing"}, "erase", "--key", alice, "--yes")

			// The relay has forgotten the key's parked events, so the key is not held any more.
			r.Insert("order", alice, `"a new customer"`)
			r.WaitPublished(38)
			r.AskDLQ(0, "discarded 1", "discard", otherParked, "--yes")
			if verdict := r.Verify(0); verdict.Erased != 8 {
				t.Errorf("got %+v", verdict)
			}
			r.MustRecover(0)
		})
	}
}

func TestErasedEventsAreNotSentFromTheSpoolOrTheSlot(t *testing.T) {
	t.Parallel()
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run(delivery, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{KafkaLink: true})
			r.Env["CDCRELAY_DELIVERY"], r.Env["CDCRELAY_ARCHIVE"] = delivery, "1h"
			r.MustRun("init")
			r.Insert("order", alice, secretPayload)
			insertKept(r, 2)
			insertSecretAndDelete(r)
			mustSpool(r, 4)
			r.KafkaLink.Refuse()
			r.Insert("order", alice, secretPayload)
			insertKept(r, 1)
			insertSecretAndDelete(r)

			const counts = "2 rows, 4 marked, 2 spooled, 2 in slot"
			wantErased(r, mustErase(r, alice, "--dry-run"), counts)
			wantErased(r, mustErase(r, alice), counts)
			r.MustExit(0, []string{"still holds 2 events", "cdcrelay spool"}, "erase", "--key", alice, "--yes")
			wantNoTraceOf(r, alice)

			// This time a relay has the events in memory.
			relay := r.StartRelay()
			r.Insert("order", alice, secretPayload)
			insertKept(r, 1)
			waitSpooled(r, 5)
			wantErased(r, mustErase(r, alice), "1 rows, 1 marked, 1 spooled")
			wantNoTraceOf(r, alice)

			r.KafkaLink.Heal()
			r.WaitPublished(4)
			r.Verify(0)
			relay.Stop()
			r.Complete()
			wantNoTraceOf(r, alice)
		})
	}
}

func TestErasedStartOfAPartlySpooledTransactionDoesNotComeBack(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.Exec(`SELECT pg_copy_logical_replication_slot($1::name, ($1 || '_early')::name)`, r.Slot)
	began := r.ConfirmedLSN().String()
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload) SELECT 'order', $1, 'Placed', $2 FROM generate_series(1, 3)`, alice, secretPayload)
	mustSpool(r, 3)
	// This is the state after a kill between the block's commit and the end of the transaction.
	r.DropSlot()
	r.Exec(`SELECT pg_copy_logical_replication_slot(($1 || '_early')::name, $1::name)`, r.Slot)
	r.Exec(`UPDATE cdcrelay.head SET spool_reached = $1, confirmable = $1`, began)

	wantErased(r, mustErase(r, alice), "3 rows, 3 marked, 3 spooled")
	if blocks := Value[int](r, `SELECT count(*) FROM cdcrelay.spool`); blocks > 0 {
		t.Errorf("%d blocks are left", blocks)
	}
	insertKept(r, 1)
	relay := r.StartRelay()
	r.Verify(0)
	relay.Stop()
	r.Complete()
}

func TestEraseOfAnEventThatARunningRelayWaitsFor(t *testing.T) {
	t.Parallel()
	r := New(t, Options{KafkaLink: true})
	r.Exec(`CREATE TABLE outbox (id uuid DEFAULT gen_random_uuid(), seq bigserial, aggregatetype text, aggregateid text, type text, payload jsonb)
			PARTITION BY LIST (aggregatetype);
		CREATE TABLE orders PARTITION OF outbox DEFAULT`)
	r.MustRun("init")
	r.KafkaLink.Refuse()
	relay := r.StartRelay()
	// An event without a topic is parked at once. So the head moves on, and lists the first event as unsettled.
	r.Insert("order", alice, secretPayload)
	want := insertKept(r, 1)
	r.Insert("no such topic!", "bob", `{}`)
	r.WaitParked(1)

	r.MustExit(0, []string{"was not searched"}, "erase", "--key", alice, "--dry-run")
	wantErased(r, mustErase(r, alice), "1 rows, 1 marked, 1 in slot")
	r.KafkaLink.Heal()
	want = append(want, insertKept(r, 1)...)
	r.WaitPublished(2)
	relay.Stop()
	r.Delivered(want)
}

func TestErasureNeedsNoConsentFromReleaseOrRecover(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ crash, loss bool }{
		"with counters": {}, "after a crash": {crash: true}, "but hides no loss": {loss: true}, "and hides none after a crash": {crash: true, loss: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
			r.MustRun("init")
			relay := r.StartRelay()
			insertKept(r, 2)
			for range 3 {
				r.Insert("order", alice, secretPayload)
				r.Insert("order", "carol", `{}`)
			}
			r.WaitPublished(8)
			relay.Stop()
			r.Insert("order", alice, secretPayload)
			wantErased(r, mustErase(r, alice), "4 rows, 4 marked, 1 in slot, 3 in Kafka")
			r.MustRun("release")

			if c.crash {
				r.Postgres.StopImmediate()
				Must(t, r.Postgres.Start())
			}
			insertKept(r, 1)
			r.Insert("order", "carol", `{}`)
			wantErased(r, mustErase(r, "carol"), "4 rows, 4 marked, 3 in Kafka")

			var consent []string
			if c.loss {
				insertAndDelete(r, 1)
				r.MustExit(1, []string{"--allow-missing"}, "recover")
				consent = []string{"--allow-missing"}
			} else if c.crash {
				consent = consentOn14(r)
			}
			r.MustRecover(1, consent...)
			if records := len(r.Records()); records != 9 {
				t.Errorf("Kafka has %d records", records)
			}
		})
	}
}

func TestEraseNeverTakesAnotherKeysEvents(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	// Under the earlier key column, the same value stood for somebody else.
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', 'bob', $1, '{}'), ('order', $1, 'Placed', $2)`, alice, secretPayload)
	r.MustRecover(2, "--key-column", "type", "--allow-changed")
	r.Exec(`DELETE FROM outbox WHERE aggregateid = 'bob'`)
	r.Insert("order", "bob", `{}`)
	colliding, anonymised := r.Insert("order", "carol", `{}`), r.Insert("order", alice, secretPayload)
	r.MustRecover(3, "--allow-changed")
	// No two keys with one hash are known, so another key's event is given this key's.
	r.Exec(`UPDATE cdcrelay.ledger SET key_hashes[array_position(ids, $1)] = $2 WHERE $1 = ANY (ids)`, colliding, event.HashKey([]byte(alice)))
	r.Exec(`UPDATE outbox SET aggregateid = 'nobody', payload = '{}' WHERE id = $1`, anonymised)

	wantErased(r, mustErase(r, alice), "1 rows, 2 marked, 2 in Kafka")
	if keys := Column[string](r, `SELECT aggregateid FROM outbox ORDER BY 1`); !slices.Equal(keys, []string{"bob", "carol", "nobody"}) || r.Published() != 3 {
		t.Errorf("the outbox has %v, and the ledger %d events", keys, r.Published())
	}
	// The changed row was in doubt before, and must not be taken for a missed one now.
	if verdict := r.Verify(1); verdict.Missed.Count+verdict.Pending > 0 || !slices.Contains(verdict.InDoubt.IDs, anonymised) {
		t.Errorf("got %+v", verdict)
	}
}

func TestEraseFollowsMigrationsOfTheKeyColumn(t *testing.T) {
	t.Parallel()
	const uuid = "0b9c1c0e-5f0b-4c56-9d5e-3a1f6f1d2c44"
	r := New(t, Options{})
	r.Env["CDCRELAY_ARCHIVE"] = "1h"
	r.MustRun("init")
	relay := r.StartRelay()
	r.Insert("order", strings.ToUpper(uuid), secretPayload)
	lineless := r.Insert("order", uuid, secretPayload)
	r.Insert("order", strings.Replace(uuid, "0", "1", 1), `{}`)
	r.InsertBadHeaders("order", "{"+uuid+"}")
	r.WaitPublished(3)
	r.WaitParked(1)
	relay.Stop()
	r.Insert("order", uuid, secretPayload)
	r.Exec(`DELETE FROM outbox WHERE id = $1`, lineless)
	r.Exec(`UPDATE cdcrelay.ledger SET ids[array_position(ids, $1)] = '', key_hashes[array_position(ids, $1)] = 0 WHERE $1 = ANY (ids)`, lineless)
	r.Exec(`ALTER TABLE outbox ALTER aggregateid TYPE uuid USING aggregateid::uuid; ALTER TABLE outbox RENAME aggregateid TO customer;
		ALTER TABLE outbox RENAME TO events`)

	wantErased(r, mustErase(r, " "+strings.ToUpper(strings.ReplaceAll(uuid, "-", ""))+"\n"), "3 rows, 3 marked, 1 parked, 2 archived, 1 in slot, 1 in Kafka")
	wantNoTraceOf(r, uuid)
	if rows := Value[int](r, `SELECT count(*) FROM events`); rows != 1 {
		t.Errorf("%d rows are left", rows)
	}
	wantErased(r, mustErase(r, "no uuid"), "")
	r.MustExit(0, []string{"not a valid uuid"}, "erase", "--key", "abc", "--dry-run")
}

func TestEraseFindsTheEventsOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	r := newShop(t, nil)
	loadFormat1(r)
	relayURL := r.Env["CDCRELAY_DATABASE_URL"]
	r.Env["CDCRELAY_DATABASE_URL"] = r.Postgres.URL(r.Name)
	r.MustRun("init")
	r.Env["CDCRELAY_DATABASE_URL"] = relayURL
	r.Exec(`GRANT DELETE ON outbox TO shop_relay`)

	r.MustExit(0, []string{"Found nothing", "have no key hash"}, "erase", "--key", "deleted", "--dry-run")
	r.MustExit(1, []string{"have no key hash"}, "trace", "--key", "deleted")

	ids := Column[string](r, `SELECT id::text FROM outbox WHERE aggregateid <> ''`)
	for _, key := range Column[string](r, `SELECT DISTINCT aggregateid FROM outbox WHERE aggregateid <> ''`) {
		r.MustRun("erase", "--key", key, "--yes")
	}
	marked := Column[string](r, `SELECT unnest(ids) FROM cdcrelay.retired WHERE outcome = 'erased'`)
	listed := Column[string](r, `SELECT unnest(ids) FROM cdcrelay.ledger UNION ALL SELECT event_id FROM cdcrelay.dead_letters`)
	for _, id := range ids {
		if !slices.Contains(marked, id) || slices.Contains(listed, id) {
			t.Errorf("%s is not erased", id)
		}
	}
	if len(marked) != len(ids) || len(ids) == 0 {
		t.Errorf("there are %d marks for %d rows", len(marked), len(ids))
	}
}

func TestEraseCoversEveryRelayOfTheTable(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Env["CDCRELAY_ARCHIVE"] = "1h"
	second := []string{"--slot", r.Slot + "_b", "--key-column", "type", "--topic", r.Topic("copy")}
	r.MustRun("init")
	r.MustRun(append([]string{"init"}, second...)...)
	r.StartRelay()
	r.StartRelay(second...)
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', 'bob', $1, '{}'), ('order', $1, 'Placed', $2)`, alice, secretPayload)
	insertSecretAndDelete(r)
	r.Verify(0)
	r.Verify(0, second...)

	wantErased(r, mustErase(r, alice), "1 rows, 2 marked, 2 archived, 2 in Kafka, 2 marked, 2 archived, 2 in Kafka")
	if dumpHas(r, secret) {
		t.Error("a copy is left")
	}
	for _, flags := range [][]string{nil, second} {
		r.Verify(0, flags...)
		r.WantReplayCount(1, append([]string{"--from", "0/0"}, flags...)...)
	}
}

func TestErasedEventsAreNeitherLostNorMended(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.StartRelay()
	r.Insert("order", alice, secretPayload)
	r.WaitPublished(1)
	others := publishSome(r, "order", 3)
	deleteTopic(r, "order")

	wantErased(r, mustErase(r, alice), "1 rows, 1 marked, 1 in Kafka")
	wantLost(r, allFound(kafkacheck.TopicDeleted, others))
	wantMended(r, allFound(kafkacheck.TopicDeleted, others))
}
