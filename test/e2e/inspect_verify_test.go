//go:build servers

package e2e

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cdcrelay/internal/store"
	. "cdcrelay/test/rig"
)

func tracedFate(r *Rig, id string) (fate store.TraceResult) {
	r.T.Helper()
	Must(r.T, json.Unmarshal([]byte(r.Run("trace", "--json", id).Stdout), &fate))
	return fate
}

func TestVerifyRaisesNoFalseAlarmUnderLoadAndCleanup(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.StartRelay("--retention", "1s")
	ctx, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for range 3 {
		writers.Go(func() {
			for ctx.Err() == nil {
				// The pause makes transactions overlap, and the savepoint gives rows an id other than their transaction's.
				_, _ = r.DB.Exec(ctx, `BEGIN; SAVEPOINT s; INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
					VALUES ('order', 'a', 'Tested', '{}'); SELECT pg_sleep(random() / 20); COMMIT`)
			}
		})
	}
	r.WaitRecords(10)
	var pending int64
	for range 6 {
		verdict := r.Verify(0, "--wait", "80s")
		if verdict.Unproven != "" {
			t.Fatalf("%+v", verdict)
		}
		pending += verdict.Pending + verdict.Published
	}
	if pending == 0 {
		t.Error("verify met no rows")
	}
}

func TestVerifyFindsARowThatAnIdleStreamPassed(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	relay := r.StartRelay()
	r.Insert("order", "a", "{}")
	r.WaitPublished(1)
	missed := r.LedgerLines("published")
	r.Exec("DELETE FROM cdcrelay.ledger")
	if verdict := r.Verify(1, "--wait", "80s"); !slices.Equal(verdict.Missed.IDs, missed) || verdict.Pending != 0 {
		t.Errorf("%+v", verdict)
	}
	relay.Stop()
	r.MustRun("recover")
	r.MustExit(0, []string{"Every outbox row is accounted for"}, "verify")
}

func TestVerifySaysWhatItCannotProveAndFailsOnAGap(t *testing.T) {
	t.Parallel()
	r := New(t, Options{KafkaLink: true})
	r.MustRun("init")
	id := r.Insert("order", "a", "{}")
	r.MustExit(1, []string{"On the way: 1\n", "no relay is running"}, "verify")
	r.KafkaLink.Hold()
	relay := r.StartRelay()
	r.MustExit(1, []string{"On the way: 1\n", "`cdcrelay status` says what it waits for"}, "verify", "--wait", "2s")
	relay.Kill()
	r.DropSlot()
	r.MustExit(1, []string{id, "is missing", "cdcrelay recover"}, "verify")
	r.MustExit(0, []string{"pending", "cdcrelay recover"}, "trace", id)
	r.Exec("DELETE FROM outbox")
	r.MustExit(1, []string{"is missing"}, "verify")
}

func TestTraceAndVerifyFollowEveryOutcome(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.CreateOutbox()
	skipped := r.Insert("order", "a", "{}")
	r.MustRun("init", "--existing", "skip")
	published, parked := r.Insert("order", "a", "{}"), r.Insert("bad name!", "a", "{}")
	for id, want := range map[string]string{skipped: "skipped", published: "pending", "'; not an id": "unknown", "00000000-0000-0000-0000-000000000000": "unknown"} {
		if fate := tracedFate(r, id); fate.Status != want {
			t.Errorf("%s is %s, want %s", id, fate.Status, want)
		}
	}

	r.StartRelay()
	r.WaitPublished(1)
	record, fate := r.WaitRecords(1)[0], tracedFate(r, " "+strings.ToUpper(published)+"\r\n")
	if fate.ID != published || fate.Status != "published" || *fate.LSN != Header(record, "lsn") || *fate.Topic != record.Topic ||
		time.Since(*fate.CommittedAt) > time.Hour || fate.RecordedAt.Before(*fate.CommittedAt) {
		t.Errorf("%+v", fate)
	}
	Eventually(t, "the event is parked", func() bool { return tracedFate(r, parked).Status == "parked" })
	r.MustExit(1, []string{parked, "cdcrelay dlq list"}, "verify")

	r.Exec("UPDATE cdcrelay.dead_letters SET request = 'discard'; UPDATE cdcrelay.head SET requests = requests + 1")
	Eventually(t, "the event is discarded", func() bool { return tracedFate(r, parked).Status == "discarded" })
	if v := r.Verify(0); v.Published != 1 || v.Skipped != 1 || !slices.Equal(v.Discarded.IDs, []string{parked}) {
		t.Errorf("%+v", v)
	}
}

func TestServiceCanTraceOnceGranted(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	role := r.Name + "_service"
	r.Exec(`CREATE TABLE "Out%s" ("Event Id" timestamptz PRIMARY KEY, aggregatetype text, aggregateid text, payload text)`)
	r.Env["CDCRELAY_TABLE"], r.Env["CDCRELAY_ID_COLUMN"] = `"Out%s"`, "Event Id"
	r.MustRun("init")
	r.Exec(`CREATE ROLE ` + role + `; GRANT USAGE ON SCHEMA cdcrelay TO ` + role + `; INSERT INTO "Out%s" VALUES ('2020-01-02 03:00Z', 'order', 'a', '')`)
	r.StartRelay()
	r.WaitPublished(1)
	ask := func() (status string, err error) {
		tx, err := r.DB.Begin(t.Context())
		Must(t, err)
		defer func() { Must(t, tx.Rollback(t.Context())) }()
		_, err = tx.Exec(t.Context(), "SET LOCAL TimeZone = 'Asia/Tokyo'; SET LOCAL ROLE "+role)
		Must(t, err)
		err = tx.QueryRow(t.Context(), "SELECT status FROM cdcrelay.trace('2020-01-02T04:00+01')").Scan(&status)
		return status, err
	}
	if _, err := ask(); err == nil || !strings.Contains(err.Error(), "permission denied for function") {
		t.Errorf("without a grant: %v", err)
	}
	r.Exec("GRANT EXECUTE ON FUNCTION cdcrelay.trace TO " + role)
	if status, err := ask(); status != "published" {
		t.Errorf("got %q, %v", status, err)
	}
}
