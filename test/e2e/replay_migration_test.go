//go:build servers

package e2e

import (
	"math"
	"reflect"
	"testing"

	"cdcrelay/event"
	"cdcrelay/internal/store"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestReplayRoutesEachEventAsItWasRoutedThen(t *testing.T) {
	r, relay := newReplayRig(t, Options{})
	r.InsertMany(Load{Rows: 3})
	r.WaitPublished(3)
	relay.Stop()
	r.Exec(`ALTER TABLE outbox RENAME aggregateid TO subject`)
	r.Env["CDCRELAY_TOPIC"], r.Env["CDCRELAY_KEY_COLUMN"], r.Env["CDCRELAY_VALUE_FORMAT"] = r.Topic("moved"), "subject", "json-schema"
	r.StartRelay()
	r.Exec(`INSERT INTO outbox (aggregatetype, subject, type, payload) VALUES ('order', 'a', 'T', '1')`)
	r.WaitPublished(4)

	wantReplayAsPublished(r)
	if today := r.Replay("--from", "earliest", "--allow-changed", "--dry-run"); today.Changed != 3 || today.Topics[r.Topic("moved")] != 4 {
		t.Errorf("under today's settings: %+v", today)
	}
	r.MustExit(1, []string{"3 events have lost", "unroutable"}, "replay", "--from", "earliest", "--allow-topics", r.Topic("moved"))
	r.MustExit(1, []string{"no event at all for the topic " + r.Topic("ordre"), "did you mean " + r.Topic("order")},
		"replay", "--from", "earliest", "--only-topic", r.Topic("ordre"))
	r.WantReplayCount(0, "--from", r.CurrentLSN().String(), "--only-topic", r.Topic("order"))
}

func TestReplayHoldsNothingInPostgresWhileItWaitsForKafka(t *testing.T) {
	r, relay := newReplayRig(t, Options{KafkaLink: true})
	r.InsertMany(Load{Rows: 600, Keys: 5})
	r.WaitPublished(600)
	relay.Stop()
	running := r.Start("replay", "--from", "earliest", "--rate", "200", "--json")
	r.WaitRecords(601)
	r.KafkaLink.Hold()
	Eventually(t, "the replay has no session", func() bool {
		return Value[bool](r, `SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'cdcrelay%')`)
	})
	r.Exec(`SET LOCAL lock_timeout = '5s'; ALTER TABLE outbox ALTER payload TYPE text USING 'rewritten'`)
	r.KafkaLink.Heal()
	result := r.ReplayResult(running.WaitExit(Patience))
	for _, record := range recordsOfReplay(r, result.Run) {
		if string(record.Value) == "rewritten" {
			t.Fatal("a record was sent that had not been checked")
		}
	}
	if result.Sent != 600 {
		t.Errorf("got %+v", result)
	}
}

// The migration first locks the outbox's index. That holds the check up, within its snapshot, at the first event that the archive lacks.
func TestReplaysCheckGivesWayToARewriteAndGoesOnWhereItWas(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{Settings: stack.Settings{"deadlock_timeout": "1min"}})})
	r.MustRun("init")
	for i, archive := range []string{"1h", "none"} {
		relay := r.StartRelay("--archive", archive)
		r.InsertMany(Load{Rows: 500, Keys: 5})
		r.WaitPublished(500 * (i + 1))
		relay.Stop()
	}
	migration, err := r.DB.Begin(t.Context())
	Must(t, err)
	_, err = migration.Exec(t.Context(), `REINDEX INDEX outbox_pkey`)
	Must(t, err)
	running := r.Start("replay", "--from", "earliest", "--json")
	Eventually(t, "the check is held up", func() bool {
		return Value[bool](r, `SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'outbox_pkey'::regclass AND NOT granted)`)
	})

	_, err = migration.Exec(t.Context(), `SET LOCAL lock_timeout = '5s'; ALTER TABLE outbox ADD extra float DEFAULT random()`)
	Must(t, err)
	Must(t, migration.Commit(t.Context()))
	result := r.ReplayResult(running.WaitExit(Patience))
	if !reflect.DeepEqual(replayableParts(recordsOfReplay(r, result.Run)), replayableParts(recordsOfReplay(r, ""))) || result.Sent != 1000 {
		t.Errorf("got %+v", result)
	}
}

// Such events were not counted as pruned when the replay began, so it would otherwise leave them out without a word.
func TestWalkOverManySnapshotsStillMeetsTheLinesThatCleanupTakesMeanwhile(t *testing.T) {
	r, relay := newReplayRig(t, Options{})
	r.InsertMany(Load{Rows: 10})
	r.WaitPublished(10)
	relay.Stop()
	conn, err := r.DB.Acquire(t.Context())
	Must(t, err)
	defer conn.Release()
	walk := func(earlier *store.Cut) (lines int, cut store.Cut) {
		snapshot, err := store.New(conn.Conn(), r.Slot).OpenHistorySnapshot(t.Context())
		Must(t, err)
		defer snapshot.Discard(t.Context())
		if cut, err = snapshot.Cut(t.Context()); earlier != nil {
			cut = *earlier
		}
		Must(t, err)
		all := store.Range{To: event.Position{LSN: math.MaxInt64}}
		Must(t, snapshot.EachPublished(t.Context(), all, cut, 0, func(entries []store.PublishedEntry) (bool, error) {
			for _, entry := range entries {
				lines += len(entry.Receipts)
			}
			return true, nil
		}))
		return lines, cut
	}
	_, before := walk(nil)

	r.StartRelay("--retention", "0s")
	r.InsertMany(Load{Rows: 5})
	awaitOutboxIDs(r)
	if lines, _ := walk(&before); lines != 10 {
		t.Errorf("the walk that began earlier meets %d lines, want 10", lines)
	}
	if lines, _ := walk(nil); lines != 0 {
		t.Errorf("a new walk meets %d lines that are counted as pruned", lines)
	}
}
