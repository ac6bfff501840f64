//go:build servers

package e2e

import (
	"slices"
	"testing"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// rollBackInsert adds to Postgres's count of inserts, so that the count alone cannot prove a recovery exact.
func rollBackInsert(r *Rig) {
	r.Exec("BEGIN;" + twoRowsSQL("outbox", "order") + "ROLLBACK")
}

// consentOn14 adds --allow-missing to the flags of a recovery that Postgres 14's statistics cannot show to be exact.
func consentOn14(r *Rig, flags ...string) []string {
	if r.Postgres.Major < 15 {
		return append(flags, "--allow-missing")
	}
	return flags
}

func mustNeedAllowMissing(r *Rig, reason string) {
	r.T.Helper()
	refusal := []string{reason, RecoverHint + " --allow-missing"}
	r.MustExit(1, refusal, "recover")
	r.MustExit(1, refusal, "run", "--on-slot-loss", "recover")
	r.MustExit(1, nil, "verify")
	r.MustRun("recover", "--allow-missing")
}

func TestRowsDeletedInAGapNeedConsentFromTheFirstDay(t *testing.T) {
	t.Parallel()
	for name, idle := range map[string]bool{"by a session that has ended": false, "by one that has not reported yet": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.MustRun("init")
			r.KeepSessions = idle
			r.DropSlot()
			insertAndDelete(r, 3)
			mustNeedAllowMissing(r, "rows have been deleted")
		})
	}
}

func TestTheTimeBeforeTheFirstSlotIsAGap(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"run", "init"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.MustRun("init", "--no-slot")
			insertAndDelete(r, 1)
			r.MustExit(1, []string{"rows have been deleted", RecoverHint + " --allow-missing"}, command)

			// The slot was made, so nothing more is lost while an operator is found.
			want := insertAndDelete(r, 2)
			r.MustRecover(2, "--allow-missing")
			r.Delivered(want)
		})
	}
}

func TestOneErasedRowIsAHoleAndNoMore(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	relay := r.StartRelay()
	want := insertKept(r, 5)
	r.WaitPublished(5)
	r.Exec("DELETE FROM outbox WHERE id = $1", want[3].ID)
	want = append(want, insertKept(r, 3)...)
	Eventually(t, "the erased row's line has gone", func() bool {
		lines := r.LedgerLines("published")
		return len(lines) == 7 && !slices.Contains(lines, want[3].ID)
	})
	relay.Stop()

	r.MustExit(1, []string{"1 event has lost its row", "7 events can be replayed"}, "replay", "--from", "earliest", "--dry-run")
	r.MustExit(0, []string{"--retention is not set"}, "doctor")
	r.MustRun("release")
	rollBackInsert(r)
	want = append(want, insertKept(r, 2)...)
	r.MustRecover(2, consentOn14(r)...)

	// Nor does it hide the next one.
	r.Exec("DELETE FROM outbox WHERE id = $1", want[1].ID)
	r.DropSlot()
	r.Exec("DELETE FROM outbox WHERE id = $1", insertKept(r, 1)[0].ID)
	mustNeedAllowMissing(r, "rows have been deleted")
	r.Delivered(want)
}

func TestOldRowsDeletedDuringAGapSayNothingAgainstIt(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	want := r.Outbox()
	r.DropSlot()
	r.Exec("DELETE FROM outbox")
	rollBackInsert(r)
	r.InsertMany(Load{Rows: 4})
	if r.Postgres.Major < 15 {
		mustNeedAllowMissing(r, "rows have been deleted")
	}
	r.StartRelay("--on-slot-loss", "recover").Stop()
	r.Delivered(append(want, r.Outbox()...))
}

func TestTruncateInAGapNeedsConsentAndARewriteDoesNot(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	r.DropSlot()
	rollBackInsert(r)
	r.InsertMany(Load{Rows: 2})
	r.Exec("ALTER TABLE outbox ALTER payload TYPE text")
	if doubts := r.MustRecover(2, consentOn14(r)...).InDoubt; doubts.Count != 0 {
		t.Errorf("a rewrite left %+v in doubt", doubts)
	}

	r.DropSlot()
	r.InsertMany(Load{Rows: 2})
	r.Exec("TRUNCATE outbox;" + twoRowsSQL("outbox", "order"))
	reason := "may have been truncated"
	if r.Postgres.Major < 15 {
		reason = "rows have been deleted" // The sequence shows it first.
	}
	mustNeedAllowMissing(r, reason)
}

func TestRewriteOfAnEmptiedPartitionThatTookNoInsertNeedsNoConsent(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(dailyOutboxSQL + twoOldRowsSQL)
	r.Exec("TRUNCATE old")
	r.DB.Reset()
	Eventually(t, "Postgres has counted the rows", func() bool { return Value[int](r, "SELECT pg_stat_get_tuples_inserted('old'::regclass)") == 2 })
	r.PublishHistory()
	r.DropSlot()
	rollBackInsert(r)
	r.InsertMany(Load{Rows: 2})
	r.Exec("ALTER TABLE outbox ALTER payload TYPE text")
	r.MustRecover(2, consentOn14(r)...)
}

const dailyOutboxSQL = `CREATE TABLE outbox (id uuid NOT NULL DEFAULT gen_random_uuid(), seq bigserial, aggregatetype text NOT NULL,
		aggregateid text, type text, payload jsonb, day date NOT NULL DEFAULT current_date) PARTITION BY RANGE (day);
	CREATE TABLE old PARTITION OF outbox FOR VALUES FROM (MINVALUE) TO (current_date - 6);
	CREATE TABLE recent PARTITION OF outbox FOR VALUES FROM (current_date - 6) TO (current_date + 6);
	CREATE TABLE coming PARTITION OF outbox FOR VALUES FROM (current_date + 6) TO (MAXVALUE);`

const twoOldRowsSQL = `INSERT INTO outbox (aggregatetype, aggregateid, type, payload, day)
	SELECT 'order', 'old', 'Tested', '{}', current_date - 7 FROM generate_series(1, 2);`

func TestDroppingAnOldPartitionLeavesRecoveryUnattended(t *testing.T) {
	t.Parallel()
	for when, inGap := range map[string]bool{"before the gap": false, "during the gap": true} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.Exec(dailyOutboxSQL)
			r.MustRun("init")
			relay := r.StartRelay()
			r.Exec(twoOldRowsSQL)
			insertKept(r, 2)
			r.WaitPublished(4)
			if !inGap {
				r.Exec("DROP TABLE old")
				insertKept(r, 1)
				relay.WaitLog("reconciled")
			}
			r.MustRun("release")
			rollBackInsert(r)
			insertKept(r, 2)
			r.Exec("DROP TABLE IF EXISTS old")
			r.MustRecover(2, consentOn14(r)...)
			relay.Stop()

			r.DropSlot()
			insertKept(r, 1)
			r.Exec("DROP TABLE recent")
			mustNeedAllowMissing(r, "a partition was dropped")
		})
	}
}

func TestAfterACrashTheLedgerShowsWhetherRowsAreDeletedYoung(t *testing.T) {
	t.Parallel()
	postgres := StartPostgres(t, stack.PostgresOptions{})
	keeping, deleting := New(t, Options{Postgres: postgres}), New(t, Options{Postgres: postgres})
	keeping.PublishHistory()
	deleting.PublishHistory()
	insertAndDelete(deleting, 1)
	deleting.MustRecover(1)
	keeping.DropSlot()
	deleting.DropSlot()
	insertKept(keeping, 1)
	insertAndDelete(deleting, 1)
	postgres.StopImmediate()
	Must(t, postgres.Start())

	keeping.MustRecover(1)
	mustNeedAllowMissing(deleting, "do not cover the gap")
}

func TestRowsThatWentWithAPartitionDoNotExplainLaterDeletes(t *testing.T) {
	t.Parallel()
	for _, removal := range []string{"DROP TABLE old", "TRUNCATE old"} {
		t.Run(removal, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.Exec(dailyOutboxSQL)
			r.MustRun("init")
			r.Exec(twoOldRowsSQL)
			insertKept(r, 1)
			r.MustRecover(3)
			r.Exec(removal)
			r.MustRecover(0)
			r.DropSlot()
			insertAndDelete(r, 2)
			mustNeedAllowMissing(r, "rows have been deleted")
		})
	}
}

func TestTheSequenceShowsInsertsThatPostgresHasNotCounted(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*Rig){
		"a partition came and went": func(r *Rig) {
			r.Exec(`CREATE TABLE coming PARTITION OF outbox DEFAULT; INSERT INTO outbox (aggregatetype, day) VALUES ('order', 'infinity'), ('order', 'infinity')`)
			r.Exec("DROP TABLE coming")
		},
		"late rows went with an old partition": func(r *Rig) {
			r.Exec(twoOldRowsSQL)
			r.Exec("DROP TABLE old")
		},
		"one transaction inserted and truncated": func(r *Rig) { r.Exec(twoRowsSQL("outbox", "order") + "TRUNCATE outbox") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.Exec(dailyOutboxSQL + "DROP TABLE coming")
			r.PublishHistory()
			r.DropSlot()
			lose(r)
			r.MustExit(1, []string{"its sequence shows 2 inserts", "--allow-missing"}, "recover")
		})
	}
}

func TestEventsFromTheSlotAndFromTheTableNeedConsentToChangePlaces(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	insertAndDelete(r, 1)
	execForPublication(r, "ALTER PUBLICATION {pub} DROP TABLE outbox", twoRowsSQL("outbox", "order"))
	r.MustExit(1, []string{"out of order", "--allow-missing"}, "recover")
}

func TestADeleteThatAnOpenSessionHasNotReportedNeedsConsent(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	role := r.Name + "_relay" // This role cannot see what the service's sessions are doing.
	r.Exec("CREATE ROLE " + role + " LOGIN REPLICATION")
	r.MustRun("init", "--grant-to", role)
	r.Env["CDCRELAY_DATABASE_URL"] += "&user=" + role
	r.InsertMany(Load{Rows: 3})
	r.MustRecover(3)
	r.DropSlot()
	session, err := r.DB.Acquire(t.Context())
	Must(t, err)
	_, err = session.Exec(t.Context(), "BEGIN;"+twoRowsSQL("outbox", "order")+"DELETE FROM outbox WHERE payload = '{}'; COMMIT; BEGIN")
	Must(t, err)
	r.MustExit(1, []string{"its sequence shows 2 inserts", "--allow-missing"}, "recover")
}
