//go:build servers

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"cdcrelay/internal/inspect"
	"cdcrelay/internal/repair"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

const spoolingLog = "spooling: events are stored in Postgres, and the slot moves on"

func spooledEvents(r *Rig) int { return Value[int](r, "SELECT spool_events FROM cdcrelay.head") }

func waitSpooled(r *Rig, events int) {
	r.T.Helper()
	Eventually(r.T, fmt.Sprintf("%d events are in the spool", events), func() bool { return spooledEvents(r) == events })
}

func mustSpool(r *Rig, events int64) (result repair.Spooled) {
	r.T.Helper()
	Must(r.T, json.Unmarshal([]byte(r.MustRun("spool", "--json").Stdout), &result))
	if result.Spool.Events != events {
		r.T.Fatalf("spool reports %+v, want %d events", result, events)
	}
	return result
}

func TestSpoolSavesTheSlotOfADeletingServiceThroughAnOutage(t *testing.T) {
	t.Parallel()
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run(delivery, func(t *testing.T) {
			t.Parallel()
			postgres := StartPostgres(t, stack.PostgresOptions{Settings: stack.Settings{"max_slot_wal_keep_size": "96MB"}})
			r := New(t, Options{Postgres: postgres, KafkaLink: true})
			r.Env["CDCRELAY_DELIVERY"] = delivery
			r.MustRun("init")
			r.KafkaLink.Refuse()
			relay := r.StartRelay()
			want := insertAndDelete(r, 5)
			r.Noise(56)
			relay.WaitLog(spoolingLog)

			for round := range 3 {
				want = append(want, insertAndDelete(r, 5)...)
				Eventually(t, "the slot lets go of its WAL", func() bool {
					return Value[bool](r, "SELECT pg_current_wal_lsn() - restart_lsn < 25 << 20 FROM pg_replication_slots WHERE NOT temporary")
				})
				r.Noise(32)
				r.Exec("CHECKPOINT")
				if round == 1 {
					relay.Kill()
					relay = r.StartRelay()
				}
			}
			waitSpooled(r, len(want))
			if status := r.Status(); status.State == inspect.Healthy || status.Spool.Events != 20 || status.LagSeconds == 0 || r.Published() > 0 {
				t.Errorf("with 20 events spooled, the status is %+v", status)
			}
			r.MustExit(1, []string{"20 events wait in the spool"}, "verify", "--wait", "1s")
			r.MustExit(1, []string{"20 spooled", "--force"}, "teardown", "--yes")

			r.KafkaLink.Heal()
			want = append(want, insertAndDelete(r, 5)...)
			r.Delivered(want)
			relay.WaitStderr("no longer spooling")
			r.MustRun("verify")
			if blocks := Value[int](r, "SELECT count(*) FROM cdcrelay.spool"); blocks > 0 {
				t.Errorf("%d blocks are left", blocks)
			}
		})
	}
}

func TestSpoolCommandFreesTheDiskAsTheRunbookSays(t *testing.T) {
	t.Parallel()
	const section = "Kafka is down and the disk is filling"
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), KafkaLink: true})
	r.MustRun("init")
	r.KafkaLink.Refuse()
	relay := r.StartListening()
	r.InsertMany(Load{Rows: 6000, Keys: 7, Padding: 200, PerTransaction: 2500})
	r.Noise(48)
	r.Runbook("recovery.md", section).Run(section)
	if held := Value[int64](r, "SELECT (pg_current_wal_lsn() - restart_lsn)::bigint FROM pg_replication_slots"); held > 20<<20 {
		t.Errorf("the slot still holds %d bytes", held)
	}
	r.InsertMany(Load{Rows: 10, Keys: 7})
	relay.WaitMetric(6010, "spooled_events")

	r.KafkaLink.Heal()
	r.Complete()
	relay.WaitMetric(0, "spooled_events")
	r.WaitStatus(inspect.Healthy, "")
}

func TestSpooledEventsArriveAsTheStreamWouldHaveSentThem(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.StartRelay("--header", "kind=type").Stop()
	before := Value[string](r, "SELECT routing::text FROM cdcrelay.head")
	began := r.CurrentLSN()
	want := slices.Concat(insertAndDelete(r, 2), insertKept(r, 1))
	committed := Value[string](r, `SELECT to_char(now() AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US')`)
	ended := r.CurrentLSN()
	r.Exec("ALTER TABLE outbox RENAME payload TO body")

	// It needs neither a broker nor the routing settings, and leaves those of the relay alone.
	env := r.Env
	r.Env = map[string]string{"CDCRELAY_DATABASE_URL": env["CDCRELAY_DATABASE_URL"]}
	if mustSpool(r, 3).ByRunningRelay || r.ConfirmedLSN() < ended || Value[string](r, "SELECT routing::text FROM cdcrelay.head") != before {
		t.Fatal("spool did not move the slot by itself, or changed the relay's settings")
	}
	r.Env = env
	r.Exec("ALTER TABLE outbox RENAME body TO content")
	r.StartRelay("--payload-column", "content")
	r.Delivered(want)
	for _, record := range r.Records() {
		inRange := Value[bool](r, "SELECT $1::pg_lsn BETWEEN $2::pg_lsn AND $3::pg_lsn AND $4::timestamptz <= ($5 || 'Z')::timestamptz",
			Header(record, "lsn"), began.String(), ended.String(), Header(record, "ce_time"), committed)
		if !inRange || string(record.Value) != "{}" {
			t.Errorf("a record has the value %q and the headers %s", record.Value, record.Headers)
		}
	}
}

func TestRecoverPublishesTheSpoolBeforeTheMissedRows(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	want := r.Outbox()
	want = append(want, insertKept(r, 3)...)
	mustSpool(r, 3)
	r.DropSlot()
	want = append(want, insertKept(r, 2)...)
	r.MustExit(1, []string{"cannot be spooled", "cdcrelay recover"}, "spool")
	r.MustRecover(5)
	r.Delivered(want)
	r.MustRun("verify")
}

func TestDamagedSpoolIsNamedAndNothingIsSentPastIt(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]string{
		"a changed byte": "UPDATE cdcrelay.spool SET block = set_byte(block, 30, get_byte(block, 30) # 1)",
		"a deleted row":  "DELETE FROM cdcrelay.spool",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.MustRun("init")
			first := insertKept(r, 2)
			mustSpool(r, 2)
			r.Exec(damage)
			end := Value[string](r, "SELECT spool_next_lsn || '#1' FROM cdcrelay.head")
			r.Insert("order", "key-1", "{}")
			mustSpool(r, 3)

			r.Start("run").MustFail(Patience, "to "+end+" cannot be read", "recover --allow-missing")
			r.MustExit(1, []string{"to " + end + " cannot be read"}, "recover")
			if r.Published() > 0 {
				t.Fatalf("events were published past %v", first)
			}
			r.MustRecover(3, "--allow-missing")
			r.ResumeAndAudit()
		})
	}
}

func TestBlockedRelayStillSpools(t *testing.T) {
	t.Parallel()
	postgres := StartPostgres(t, stack.PostgresOptions{})
	for _, block := range []struct{ cause, cure string }{
		{"UPDATE cdcrelay.head SET cluster_id = 'another'", "UPDATE cdcrelay.head SET cluster_id = ''"},
		{"ALTER TABLE outbox RENAME payload TO body", "ALTER TABLE outbox RENAME body TO payload"},
	} {
		r := New(t, Options{Postgres: postgres})
		r.MustRun("init")
		want := insertAndDelete(r, 3)
		r.Exec(block.cause)
		r.Noise(8)
		relay := r.StartListening("--spool-above", "4MB")
		relay.WaitLog("blocked")
		waitSpooled(r, 3)

		r.Exec(block.cure)
		r.Delivered(want)
		relay.Stop()
	}
}

func TestRowsThatReuseASpooledEventsIDAreInDoubt(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec("CREATE TABLE outbox (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, aggregatetype text, aggregateid text, payload text)")
	r.MustRun("init")
	const insert = "INSERT INTO outbox (aggregatetype, aggregateid, payload) SELECT 'order', 'key', $1 FROM generate_series(1, 5)"
	r.Exec(insert, "old")
	r.MustExit(0, []string{"Events in the spool: 5"}, "release")
	r.Exec("TRUNCATE outbox RESTART IDENTITY")
	r.Exec(insert, "new")

	if result := r.MustRecover(5, "--allow-missing"); result.InDoubt.Count != 5 {
		t.Fatalf("the recovery came to %+v", result)
	}
	r.MustRecover(5, "--resend-changed")
	if records := r.WaitRecords(10); string(records[4].Value) != "old" || string(records[5].Value) != "new" {
		t.Errorf("the records have %q, then %q", records[4].Value, records[5].Value)
	}
}

func TestSpooledRowsKeepTheirColumnsThroughARenameAndARestore(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	relay := r.StartRelay("--archive", "1d")
	Eventually(t, "the head has the setting", func() bool { return Value[bool](r, "SELECT archive_on FROM cdcrelay.head") })
	relay.Stop()
	want := insertKept(r, 2)
	mustSpool(r, 2)
	r.Exec("ALTER TABLE outbox RENAME payload TO body; ALTER TABLE outbox RENAME aggregateid TO swapped")
	r.Exec("ALTER TABLE outbox RENAME type TO aggregateid; ALTER TABLE outbox RENAME swapped TO type")
	r.Env["CDCRELAY_PAYLOAD_COLUMN"], r.Env["CDCRELAY_KEY_COLUMN"], r.Env["CDCRELAY_TYPE_COLUMN"] = "body", "type", "aggregateid"
	r.MustRun("release")
	r.MoveToPostgres(restoreDump(r))

	r.MustExit(0, []string{"Events in the spool, which come first and are counted below: 2", "Rows to publish: 2."}, "recover", "--dry-run")
	r.MustRecover(2)
	r.Delivered(want)
	if archived := Value[int](r, "SELECT coalesce(sum(events), 0) FROM cdcrelay.archive"); archived != 2 {
		t.Errorf("the recovery archived %d events", archived)
	}
}

func TestReleaseOfASlotWithAGapKeepsItsEventsInOrder(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.Exec("ALTER PUBLICATION " + r.Slot + " SET (publish = 'update')")
	r.Exec("ALTER PUBLICATION " + r.Slot + " SET (publish = 'insert')")
	want := slices.Concat(insertKept(r, 1), insertAndDelete(r, 1), insertKept(r, 1))
	r.MustExit(0, []string{"out of order", "Events in the spool: 3"}, "release", "--allow-missing")
	r.MustRecover(3, "--allow-missing")
	r.Delivered(want)
}
