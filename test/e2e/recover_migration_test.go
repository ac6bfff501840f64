//go:build servers

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"cdcrelay/internal/inspect"
	"cdcrelay/internal/store"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// mustSucceed waits for a command, which has to exit with 0 and print a text.
func mustSucceed(p *Process, mention string) {
	p.T.Helper()
	if result := p.WaitExit(Patience); result.Code != 0 || !strings.Contains(result.Stdout, mention) {
		p.T.Fatalf("the command exited with %d, want 0 and %q; stdout:\n%s", result.Code, mention, result.Stdout)
	}
}

// trapReaders locks a table of the relay's, so that whoever compares the outbox with it waits while holding the outbox's
// lock, as if the comparison were long. Locking takes a transaction id, so the rig needs a Postgres of its own.
func trapReaders(r *Rig) (waitTrapped, release func()) {
	r.T.Helper()
	blocker, err := r.DB.Begin(r.T.Context())
	Must(r.T, err)
	_, err = blocker.Exec(r.T.Context(), "LOCK TABLE cdcrelay.doubts")
	Must(r.T, err)
	waitTrapped = func() {
		r.T.Helper()
		Eventually(r.T, "a reader holds the outbox", func() bool {
			return Value[bool](r, `SELECT count(*) > 0 FROM pg_locks waiting JOIN pg_locks held USING (pid)
				WHERE NOT waiting.granted AND waiting.relation = 'cdcrelay.doubts'::regclass AND held.relation = 'outbox'::regclass`)
		})
	}
	return waitTrapped, func() { Must(r.T, blocker.Rollback(r.T.Context())) }
}

// migrateConcurrently runs a statement that cannot be part of a transaction, and that no reader may hold up for long.
func migrateConcurrently(r *Rig, statement string) {
	r.T.Helper()
	conn := ledgerOnNewSession(r).Conn()
	for _, sql := range []string{"SET lock_timeout = '5s'; SET search_path = public", statement} {
		_, err := conn.Exec(r.T.Context(), sql)
		Must(r.T, err)
	}
}

func TestRecoveryOutlastsTheTypesOfItsRows(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{KafkaLink: true, PlainBinary: true})
	r.Exec(`CREATE TYPE kind AS ENUM ('old'); CREATE DOMAIN blob AS bytea; CREATE TYPE pair AS (a int, b int);
		ALTER TABLE outbox ADD kind kind DEFAULT 'old', ADD blob blob, ADD kinds kind[] DEFAULT '{old}', ADD pair pair DEFAULT '(,)'`)
	r.DropSlot()
	// The first FETCH is more than the pipeline takes in, so the second comes only after the migration.
	const rows = store.EntrySize + 100
	r.InsertMany(Load{Rows: rows, Keys: 7, Padding: 3000})
	recovery := startAndHoldAtPublishing(r, "recover")
	r.MigrateBehindReaders("ALTER TABLE outbox ALTER kind DROP DEFAULT, ALTER kind TYPE text; DROP TYPE kind, blob, pair CASCADE")
	Eventually(t, "doctor says what the recovery waits for", func() bool {
		finding, found := FindingAmong(r.DoctorFindings("--brokers", ""), "slot", inspect.Failure, "is at work")
		return found && strings.Contains(finding.What, ", but ")
	})
	r.KafkaLink.Heal()
	mustSucceed(recovery, fmt.Sprintf("Events published: %d.", rows))
	r.Complete()
}

func TestRecoveryThatWaitsForKafkaHoldsUpNoMigration(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		migration string
		flags     []string
	}{
		"add and drop":       {"ALTER TABLE outbox ADD note text, DROP type", nil},
		"rename":             {"ALTER TABLE outbox RENAME payload TO body", []string{"--payload-column", "body"}},
		"delete and rewrite": {"DELETE FROM outbox; ALTER TABLE outbox ADD b uuid DEFAULT gen_random_uuid()", nil},
		"drop a partition":   {"DROP TABLE orders; CREATE TABLE orders PARTITION OF outbox FOR VALUES IN ('order')", nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := partitionedRig(t, Options{KafkaLink: true, PlainBinary: true})
			r.DropSlot()
			// These are more than the pipeline takes in, so most are read only after the migration.
			r.InsertMany(Load{Rows: 400, Keys: 7, Padding: 20_000})
			want := r.Outbox()
			recovery := startAndHoldAtPublishing(r, "recover")

			r.MigrateBehindReaders(c.migration)
			later := Value[string](r, "INSERT INTO outbox SELECT (jsonb_populate_record(NULL::outbox, $1)).* RETURNING id::text",
				`{"id": "00000000-0000-0000-0000-000000000001", "seq": 1000, "aggregatetype": "order", "aggregateid": "key-0", "type": "T", "payload": 1, "body": 1}`)
			want = append(want, Expected{ID: later, Topic: r.Topic("order"), Key: "key-0"})
			r.KafkaLink.Heal()
			mustSucceed(recovery, "Events published: 400.")
			relay := r.StartRelay(c.flags...)
			r.MustRun(append([]string{"verify"}, c.flags...)...)
			relay.Stop()
			r.Delivered(want)
		})
	}
}

func TestRecoveryFromAKeptSlotIsExactThroughAMigration(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{KafkaLink: true})
	want := r.Outbox()
	var kept, deleted []Expected
	for range 3 {
		kept, deleted = append(kept, insertKept(r, 2)...), append(deleted, insertAndDelete(r, 2)...)
	}
	execForPublication(r, "ALTER PUBLICATION {pub} SET (publish = 'insert')")
	recovery := startAndHoldAtPublishing(r, "recover", "--allow-missing")

	r.MigrateBehindReaders("DELETE FROM outbox; ALTER TABLE outbox RENAME payload TO body")
	r.KafkaLink.Heal()
	mustSucceed(recovery, "Events published: 12.")
	r.Delivered(slices.Concat(want, kept, deleted))
}

func TestFirstRunAndAdoptionHoldUpNoMigration(t *testing.T) {
	t.Parallel()
	const migration = "ALTER TABLE outbox ADD b uuid DEFAULT gen_random_uuid()"
	t.Run("backfill", func(t *testing.T) {
		t.Parallel()
		r := New(t, Options{KafkaLink: true})
		r.MustRun("init", "--no-slot")
		r.InsertMany(Load{Rows: 50, Keys: 3})
		relay := startAndHoldAtPublishing(r, "run")
		r.MigrateBehindReaders(migration)
		r.InsertMany(Load{Rows: 5, Keys: 3})
		r.KafkaLink.Heal()
		relay.WaitLog("reconciled")
		relay.Stop()
		r.Complete()
	})
	t.Run("adoption", func(t *testing.T) {
		t.Parallel()
		r := NewWithForeignSlot(t, Options{KafkaLink: true})
		r.InsertMany(Load{Rows: 5})
		sent := r.ConfirmAsForeignReader()
		r.InsertMany(Load{Rows: 5})
		r.KafkaLink.Delay(time.Second)
		adoption := r.Start("init", "--json")
		adoption.WaitLog("taking a snapshot")
		r.KafkaLink.Hold()
		adoption.WaitLog("publishing what the slot's reader had not confirmed")
		r.MigrateBehindReaders(migration)
		r.KafkaLink.Heal()
		mustSucceed(adoption, `"skipped": 5`)
		r.AuditAdoption(sent)
	})
}

func TestLongReadsGiveWayAndThenGiveTheRightResult(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.DropSlot()
	r.InsertMany(Load{Rows: 5})
	for _, c := range []struct{ command, migration, want string }{
		{"verify", "ALTER TABLE outbox ADD b uuid DEFAULT gen_random_uuid()", "Missed:     5"},
		{"recover --dry-run", "ALTER TABLE outbox RENAME b TO c", "Rows to publish: 5."},
		{"teardown --dry-run", "ALTER TABLE outbox DROP c", "5 in the outbox"},
	} {
		waitTrapped, release := trapReaders(r)
		command := r.Start(strings.Fields(c.command)...)
		waitTrapped()
		r.MigrateBehindReaders(c.migration)
		release()
		if result := command.WaitExit(Patience); !strings.Contains(result.Stdout, c.want) {
			t.Errorf("%s ended with %+v, want %q", c.command, result, c.want)
		}
	}

	// A concurrent statement waits for the reader's transaction, and not for its lock.
	waitTrapped, release := trapReaders(r)
	frozen := r.Start("verify")
	waitTrapped()
	Eventually(t, "the reader is watched", func() bool {
		return Value[bool](r, "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
	})
	frozen.Signal(syscall.SIGSTOP)
	migrateConcurrently(r, "CREATE INDEX CONCURRENTLY ON outbox (type)")
	release()
	frozen.Signal(syscall.SIGCONT)
	if result := frozen.WaitExit(Patience); !strings.Contains(result.Stdout, "Missed:     5") {
		t.Errorf("verify ended with %+v", result)
	}

	// A reader that is frozen or dead cannot act, so Postgres has to do it.
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		waitTrapped, release := trapReaders(r)
		verify := r.Start("verify")
		waitTrapped()
		Eventually(t, "the reader is watched", func() bool {
			return Value[bool](r, "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
		})
		verify.Signal(signal)
		r.MigrateBehindReaders("ALTER TABLE outbox ALTER type SET NOT NULL")
		release()
		verify.Kill()
	}
}

// startFrozenAtSnapshot returns a stopped process whose new slot is there, and which has read nothing under its snapshot.
func startFrozenAtSnapshot(r *Rig, args ...string) *Process {
	r.T.Helper()
	open := openWritingTransaction(r)
	process := r.Start(args...)
	Eventually(r.T, "the slot waits", func() bool {
		return Value[bool](r, "SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted")
	})
	process.Signal(syscall.SIGSTOP)
	Must(r.T, open.Rollback(r.T.Context()))
	Eventually(r.T, "the snapshot is taken", func() bool {
		return Value[bool](r, "SELECT count(confirmed_flush_lsn) > 0 FROM pg_replication_slots WHERE slot_name = $1", r.Slot)
	})
	return process
}

func TestSecondSnapshotKeepsTheOrderOfEventsWhoseRowsAreDeleted(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.DropSlot()
	want := append(r.Outbox(), insertKept(r, 2)...)
	r.DB.Reset()
	recovery := startFrozenAtSnapshot(r, append([]string{"recover"}, consentOn14(r)...)...)
	want = slices.Concat(want, insertAndDelete(r, 2), insertKept(r, 2), insertAndDelete(r, 1))
	r.Exec("ALTER TABLE outbox ADD b uuid DEFAULT gen_random_uuid()")
	r.DB.Reset()
	recovery.Signal(syscall.SIGCONT)

	mustSucceed(recovery, "Events published: 7.")
	recovery.WaitLog("taking another snapshot")
	r.Delivered(want)
	r.MustRun("verify")
}

func TestRecoveryGivesWayWhileItCopiesTheRows(t *testing.T) {
	t.Parallel()
	postgres := StartPostgres(t, stack.PostgresOptions{})
	for _, c := range []struct {
		migration string
		newCuts   int
	}{
		// The snapshot outlasts this one, and so do the rows that it deletes.
		{"DELETE FROM outbox WHERE seq > 5; ALTER TABLE outbox ADD note text", 0},
		{"ALTER TABLE outbox ADD b uuid DEFAULT gen_random_uuid()", 1},
		{"ALTER TABLE outbox ADD new jsonb; UPDATE outbox SET new = payload; ALTER TABLE outbox DROP payload; ALTER TABLE outbox RENAME new TO payload", 1},
		// This one waits for the snapshot itself.
		{"CREATE INDEX CONCURRENTLY ON outbox (type)", 1},
	} {
		r := NewWithHistory(t, Options{Postgres: postgres})
		r.DropSlot()
		r.InsertMany(Load{Rows: 10})
		want := r.Outbox()
		// Postgres would not make the slot beside the trap, so that is set only afterwards.
		recovery := startFrozenAtSnapshot(r, "recover", "--allow-missing")
		waitTrapped, release := trapReaders(r)
		recovery.Signal(syscall.SIGCONT)
		waitTrapped()
		if strings.Contains(c.migration, "CONCURRENTLY") {
			migrateConcurrently(r, c.migration)
		} else {
			r.MigrateBehindReaders(c.migration)
		}
		release()

		mustSucceed(recovery, "Events published: 10.")
		if cuts := len(recovery.Logs("taking another snapshot")); cuts != c.newCuts {
			t.Errorf("after %q the recovery took %d more snapshots, want %d", c.migration, cuts, c.newCuts)
		}
		r.Delivered(want)
	}
}

func TestRecoveryNamesALimitOnItsCopy(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	r.DropSlot()
	r.InsertMany(Load{Rows: 500, Padding: 1000})
	r.Exec("ALTER DATABASE " + r.Name + " SET work_mem = '64kB'; ALTER DATABASE " + r.Name + " SET temp_file_limit = '256kB'")
	r.MustExit(1, []string{"no room for a temporary copy", "raise temp_file_limit"}, "recover")
	r.Exec("ALTER DATABASE " + r.Name + " RESET temp_file_limit")
	r.MustRecover(500)
	r.Complete()
}

func TestSlowCleanupGivesWayToAMigration(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	want := r.Outbox()
	r.Exec(`CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(50); RETURN NULL; END';
		CREATE TRIGGER slow AFTER DELETE ON outbox EXECUTE FUNCTION slow()`)
	relay := r.StartRelay("--retention", "0s")
	Eventually(t, "cleanup is in its DELETE", func() bool {
		return Value[bool](r, "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE '%DELETE%'")
	})
	r.MigrateBehindReaders("DROP TRIGGER slow ON outbox")
	Eventually(t, "the rows are deleted", func() bool { return len(r.Outbox()) == 0 })
	relay.Stop()
	r.Delivered(want)
}
