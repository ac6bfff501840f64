//go:build servers

package e2e

import (
	"reflect"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/inspect"
	"cdcrelay/internal/replay"
	"cdcrelay/internal/store"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func archivedEvents(r *Rig) int {
	return Value[int](r, `SELECT coalesce(sum(events), 0) FROM cdcrelay.archive`)
}

func awaitArchived(r *Rig, events int) {
	r.T.Helper()
	Eventually(r.T, "the archive has all the events, and no others", func() bool { return archivedEvents(r) == events })
}

// wantReplayAsPublished replays all that there is, and compares it with what the relay sent.
func wantReplayAsPublished(r *Rig, flags ...string) replay.Result {
	r.T.Helper()
	result := r.Replay(append(flags, "--from", "0/0")...)
	if got, want := recordsOfReplay(r, result.Run), recordsOfReplay(r, ""); result.Run == "" || !reflect.DeepEqual(replayableParts(got), replayableParts(want)) {
		r.T.Fatalf("the %d replayed records differ from the %d published ones: %+v", len(got), len(want), result)
	}
	return result
}

func TestArchiveReplaysRowsThatWereDeletedUpdatedDroppedOrLostAColumn(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE TABLE outbox (id uuid DEFAULT gen_random_uuid(), seq bigserial, aggregatetype text, aggregateid text, type text, payload jsonb, tenant text)
			PARTITION BY LIST (aggregatetype);
		CREATE INDEX ON outbox (id);
		CREATE TABLE invoices PARTITION OF outbox FOR VALUES IN ('invoice');
		CREATE TABLE others PARTITION OF outbox DEFAULT;
		ALTER TABLE outbox ALTER tenant SET DEFAULT 'acme'`)
	r.Env["CDCRELAY_ARCHIVE"], r.Env["CDCRELAY_HEADER"] = "1h", "tenant=tenant"
	r.MustRun("init")
	relay := r.StartRelay()
	r.InsertMany(Load{Rows: 5000, Keys: 7, PerTransaction: 500})
	r.InsertMany(Load{Rows: 10, AggregateType: "invoice"})
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, payload) VALUES ('order', '', NULL)`)
	awaitArchived(r, 5011)
	relay.Stop()

	r.Exec(`DELETE FROM outbox WHERE seq % 2 = 0; UPDATE outbox SET payload = '"edited"'; DROP TABLE invoices; ALTER TABLE outbox DROP tenant`)
	if result := wantReplayAsPublished(r); result.Archived != 5011 {
		t.Errorf("got %+v", result)
	}
	r.MustExit(1, []string{"has no column", "tenant"}, "replay", "--from", "earliest", "--allow-changed")
	delete(r.Env, "CDCRELAY_HEADER")
	r.WantReplayCount(5011, "--from", "earliest")
	if today := r.Replay("--from", "earliest", "--allow-changed", "--dry-run"); today.Changed != 5011 || today.Archived != 5011 {
		t.Errorf("under today's settings: %+v", today)
	}
	r.Exec(`DROP TABLE outbox`)
	r.WantReplayCount(10, "--from", "earliest", "--only-topic", r.Topic("invoice"))
}

func TestArchiveOutlivesTheLedgersLinesAndThenExpires(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	r.WantFinding("archive", inspect.Passed, "not set")
	relay := r.StartRelay("--archive", "1h")
	kept := r.Insert("order", "kept", `{}`)
	r.WaitPublished(1)
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload) SELECT 'order', 'k' || n % 3, 'T', to_jsonb(n) FROM generate_series(1, 300) n;
		DELETE FROM outbox WHERE aggregateid <> 'kept' AND payload <> '150'`)
	awaitArchived(r, 301)
	r.WaitRemaining(2)
	deleted := Header(r.Records()[7], "id")

	wantReplayAsPublished(r)
	r.MustExit(0, []string{"Archive:", "301 events in", "kept for 1h"}, "status")
	if status := r.Status(); status.Archive.From != status.Replayable.From || status.Archive.To != status.Replayable.To || status.Archive.Bytes == 0 {
		t.Errorf("the archive is %+v, and the range %+v", status.Archive, status.Replayable)
	}
	r.WantFinding("archive", inspect.Warning, "cannot be replayed")
	r.WantFinding("archive", inspect.Passed, "1h", "--archive", "1h")
	r.MustExit(0, []string{"--archive 7d"}, "init", "--retention", "1m")
	if out := r.MustRun("init", "--retention", "1m", "--archive", "1h").Stdout; strings.Contains(out, "--archive") {
		t.Errorf("init recommends what is set:\n%s", out)
	}

	// Without the setting, a block still goes at the last age that was set, and no sooner.
	relay.Stop()
	r.Exec(`UPDATE cdcrelay.archive SET recorded_at = recorded_at - interval '1 h' WHERE seq = (SELECT min(seq) FROM cdcrelay.archive)`)
	relay = r.StartRelay()
	r.Insert("order", "later", `{}`)
	r.WaitPublished(302)
	awaitArchived(r, 300)
	if result := wantReplayAsPublished(r); result.Archived != 300 || result.Events != 302 {
		t.Errorf("got %+v", result)
	}

	relay.Stop()
	relay = r.StartRelay("--archive", "0s")
	awaitArchived(r, 0)
	r.MustExit(1, []string{"299 events have lost their rows"}, "replay", "--from", "earliest")
	r.WantReplayCount(3, "--from", "earliest", "--allow-missing")
	r.MustExit(0, []string{"published"}, "trace", deleted)

	relay.Stop()
	r.Exec(`UPDATE cdcrelay.retired SET gone_at = gone_at - interval '1 day'`)
	r.StartRelay()
	Eventually(t, "the lines expire", func() bool { return Value[int](r, `SELECT count(*) FROM cdcrelay.retired`) == 0 })
	r.MustExit(1, []string{"unknown", "have left the ledger"}, "trace", deleted)
	r.MustExit(0, []string{"published"}, "trace", kept)
}

func TestArchiveExpiresWhileTheRelayRunsAndMovesTheEarliestEvent(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.StartRelay("--archive", "3s", "--retention", "0s")
	r.InsertMany(Load{Rows: 10})
	r.WaitRecords(10)
	Eventually(t, "the events have no copy left", func() bool {
		return Value[bool](r, `SELECT pruned_commit IS NOT NULL AND NOT EXISTS (SELECT FROM cdcrelay.archive) FROM cdcrelay.head`)
	})
	r.MustExit(1, []string{"cleanup has removed", "can replay nothing"}, "replay", "--from", "1h")
}

func TestArchiveHasEventsHoweverTheyWerePublished(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Env["CDCRELAY_ARCHIVE"], r.Env["CDCRELAY_DELIVERY"] = "1h", "exactly-once"
	r.CreateOutbox()
	r.InsertMany(Load{Rows: 3})
	r.MustRun("init", "--existing", "publish")
	r.CreateTopic("big", 1, map[string]string{"max.message.bytes": "1000"})
	relay := r.StartRelay()
	r.InsertMany(Load{Rows: 4})
	parked := r.Insert("big", "k", Incompressible(5000))
	r.WaitParked(1)
	r.SetTopicConfig("big", "max.message.bytes", "100000")
	r.MustRun("dlq", "retry", parked)
	awaitArchived(r, 8)
	relay.Stop()
	r.DropSlot()
	r.InsertMany(Load{Rows: 2})
	r.MustRecover(2)

	// The rows of the backfill and of the recovery were read under the old name, as were the stream's.
	r.Exec(`DELETE FROM outbox; ALTER TABLE outbox RENAME payload TO body`)
	wantReplayAsPublished(r, "--payload-column", "body")
	if result := wantReplayAsPublished(r, "--payload-column", "body", "--allow-changed"); result.Archived != 10 || result.Changed != 0 {
		t.Errorf("got %+v", result)
	}
	r.MustRun("teardown", "--yes", "--force")
	if Value[bool](r, `SELECT to_regnamespace('cdcrelay') IS NOT NULL`) {
		t.Error("teardown has left the schema")
	}
}

func TestReplayReportsErasedEventsAndNamesADamagedBlock(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	relay := r.StartRelay("--archive", "1h")
	r.InsertMany(Load{Rows: 4})
	awaitArchived(r, 4)
	relay.Stop()
	records := r.Records()
	lsn, err := event.ParseLSN(Header(records[1], "lsn"))
	Must(t, err)

	Must(t, pgx.BeginFunc(t.Context(), r.DB, func(tx pgx.Tx) error {
		removed, err := store.New(tx.Conn(), r.Slot).RemoveFromArchive(t.Context(), []event.Position{{LSN: lsn, Index: 1}, {LSN: lsn, Index: 99}})
		if removed != 1 {
			t.Errorf("%d events were removed", removed)
		}
		return err
	}))
	if result := wantReplayAsPublished(r); result.Archived != 3 {
		t.Errorf("the outbox should have given one row: %+v", result)
	}
	r.Exec(`DELETE FROM outbox WHERE seq <= 2`)
	r.MustExit(1, []string{"1 event has lost", Header(records[1], "id")}, "replay", "--from", "earliest")

	r.Exec(`UPDATE cdcrelay.archive SET block = set_byte(block, 30, get_byte(block, 30) # 4)`)
	r.MustExit(1, []string{"from " + lsn.String() + " to " + lsn.String(), "damaged", "--allow-missing"}, "replay", "--from", "earliest")
	if result := r.Replay("--from", "earliest", "--allow-missing"); result.Sent != 2 || result.Missing != 2 {
		t.Errorf("got %+v", result)
	}
}

func TestTraceAnswersAfterAServiceHasDeletedTheRow(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	relay := r.StartRelay()
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', 'stays', 'T', '1'), ('order', 'goes', 'T', '2');
		DELETE FROM outbox WHERE aggregateid = 'goes'`)
	r.WaitRecords(2)
	Eventually(t, "the line leaves the ledger", func() bool { return headSawDeletes(r) })
	relay.Stop()
	id := Value[string](r, `SELECT ids[1] FROM cdcrelay.retired`)
	r.MustExit(0, []string{"published", Header(r.Records()[0], "lsn")}, "trace", id)
	r.MustExit(0, []string{id}, "trace", "--key", "goes")
	r.MustExit(0, []string{"Published:  1\n"}, "verify")

	r.Exec(`INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload) VALUES ($1, 'order', 'again', 'T', '3')`, id)
	if status := Value[string](r, `SELECT status FROM cdcrelay.trace($1)`, id); status != "pending" {
		t.Errorf("a new row with the old id is %s", status)
	}
}
