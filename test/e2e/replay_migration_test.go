//go:build servers

package e2e

import (
	"reflect"
	"testing"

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
