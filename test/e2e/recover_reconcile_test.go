//go:build servers

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func rowsSQL(table, aggregateType string, rows int) string {
	return fmt.Sprintf(`INSERT INTO %s (aggregatetype, aggregateid, type, payload)
		SELECT '%s', 'key-' || n %% 3, 'Tested', jsonb_build_object('n', n) FROM generate_series(1, %d) n;`, table, aggregateType, rows)
}

const (
	createLateSQL = "CREATE TABLE late (LIKE outbox INCLUDING DEFAULTS);"
	attachLateSQL = "ALTER TABLE outbox ATTACH PARTITION late FOR VALUES IN ('late');"
)

func partitionedRig(t *testing.T, options Options) *Rig {
	r := New(t, options)
	r.Exec(partitionedOutboxSQL)
	r.PublishHistory()
	return r
}

func TestRowsThatBypassTheStreamArePublishedWithNoCommand(t *testing.T) {
	t.Parallel()
	for name, steps := range map[string][]string{
		"filled under a savepoint and attached": {"BEGIN;" + createLateSQL + "SAVEPOINT s;" + rowsSQL("late", "late", 100) + "RELEASE s;" + attachLateSQL + "COMMIT"},
		"attached beneath a partition": {
			"CREATE TABLE late (LIKE outbox INCLUDING DEFAULTS) PARTITION BY HASH (id); CREATE TABLE later PARTITION OF late FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
			rowsSQL("late", "late", 100), attachLateSQL,
		},
		"unlogged, logged and altered": {"ALTER TABLE orders SET UNLOGGED;" + rowsSQL("outbox", "order", 100) + "ALTER TABLE orders SET LOGGED; ALTER TABLE outbox ADD note text"},
		"left out by a publication that also got a new owner": {
			"ALTER PUBLICATION {pub} SET (publish = '');" + rowsSQL("outbox", "order", 100) +
				"ALTER PUBLICATION {pub} SET (publish = 'insert'); ALTER PUBLICATION {pub} OWNER TO pg_database_owner",
		},
		"detached and back at once": {
			"ALTER TABLE outbox DETACH PARTITION orders;" + rowsSQL("orders", "order", 100) + "ALTER TABLE outbox ATTACH PARTITION orders FOR VALUES IN ('order')",
		},
	} {
		for when, running := range map[string]bool{"at start": false, "while running": true} {
			t.Run(name+" "+when, func(t *testing.T) {
				t.Parallel()
				r := partitionedRig(t, Options{PlainBinary: !running})
				var relay *Process
				if running {
					relay = r.StartRelay()
				}
				execForPublication(r, steps...)
				if !running {
					r.MustExit(1, []string{"Missed:     100"}, "verify")
					relay = r.StartRelay()
				}
				if published := relay.WaitLog("reconciled")["published"]; published != 100.0 {
					t.Errorf("the relay logged %v published rows", published)
				}
				r.MustRun("verify", "--wait", "80s")
				relay.Stop()
				r.ResumeAndAudit()
			})
		}
	}
}

func TestReconciliationRepeatsNothingThatIsOnItsWay(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	relay := r.StartRelay()
	stopWriting := r.KeepServicesWriting()
	for _, change := range []string{
		"ALTER TABLE outbox ADD b uuid DEFAULT gen_random_uuid()", "ALTER TABLE outbox ALTER b SET NOT NULL", "VACUUM FULL outbox",
	} {
		r.Exec(change)
	}
	relay.WaitLog("reconciled")
	r.MustRecover(0)
	stopWriting()
	want := r.Outbox()
	r.Exec("TRUNCATE outbox;" + twoRowsSQL("outbox", "order"))
	r.MustRun("verify", "--wait", "80s")
	relay.Stop()
	r.Delivered(append(want, r.Outbox()...))
	if len(relay.Logs("letting go of the slot")) > 0 {
		t.Error("recover stopped a relay whose slot was sound")
	}
}

func TestReconciliationGoesOnAfterACrashWithoutDuplicates(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), PlainBinary: true})
	r.Env["CDCRELAY_DELIVERY"] = "exactly-once"
	r.Exec(partitionedOutboxSQL)
	r.PublishHistory()
	r.Exec(createLateSQL + rowsSQL("late", "late", RowsForSeveralLedgerWrites) + attachLateSQL)
	waitPaused, resume := r.PauseLedgerEntries(1)
	relay := r.StartRelay()
	waitPaused()
	relay.Kill()
	resume()

	relay = r.StartRelay()
	relay.WaitLog("reconciled")
	relay.Stop()
	r.ResumeAndAudit()
}

// detachDuringSlowInsert writes 100 rows to the partition "late", most of them after its concurrent detach has begun.
func detachDuringSlowInsert(r *Rig) (want []Expected) {
	r.T.Helper()
	gate, err := r.DB.Acquire(r.T.Context())
	Must(r.T, err)
	defer gate.Release()
	_, err = gate.Exec(r.T.Context(), "SELECT pg_advisory_lock(2)")
	Must(r.T, err)
	done := make(chan error, 2)
	inBackground := func(sql, waitEvent string) {
		go func() {
			_, err := r.DB.Exec(context.Background(), sql)
			done <- err
		}()
		Eventually(r.T, "the statement waits", func() bool {
			return Value[bool](r, "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = $1", waitEvent)
		})
	}
	inBackground(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload) SELECT 'late', 'key-' || n, 'Tested', '{}'
		FROM generate_series(1, 100) n WHERE n <> 23 OR pg_advisory_xact_lock_shared(2) IS NOT NULL`, "advisory")
	inBackground("ALTER TABLE outbox DETACH PARTITION late CONCURRENTLY", "virtualxid")
	_, err = gate.Exec(r.T.Context(), "SELECT pg_advisory_unlock(2)")
	Must(r.T, err)
	Must(r.T, <-done)
	Must(r.T, <-done)
	for _, row := range Column[[]string](r, "SELECT ARRAY[id::text, aggregateid] FROM late ORDER BY seq") {
		want = append(want, Expected{ID: row[0], Topic: r.Topic("late"), Key: row[1]})
	}
	return want
}

func TestRowsWrittenDuringAConcurrentDetachArrive(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(partitionedOutboxSQL + "CREATE TABLE late PARTITION OF outbox FOR VALUES IN ('late')")
	r.MustRun("init")
	relay := r.StartRelay()
	want := detachDuringSlowInsert(r)
	// Postgres 14 goes on streaming a detached table as the outbox, until the stream is restarted.
	if r.Postgres.Major >= 15 {
		r.Exec(rowsSQL("late", "late", 5)) // These were never in the outbox.
	}
	r.MustRun("verify", "--wait", "80s")
	relay.Stop()
	r.Delivered(want)
}

func TestRelayNamesADetachedTableThatItMayNotRead(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	role := r.Name + "_relay"
	r.Exec(partitionedOutboxSQL + "CREATE TABLE late PARTITION OF outbox FOR VALUES IN ('late'); CREATE ROLE " + role + " LOGIN REPLICATION")
	r.MustRun("init", "--grant-to", role)
	r.Env["CDCRELAY_DATABASE_URL"] += "&user=" + role
	relay := r.StartRelay()
	want := insertKept(r, 2)
	r.Exec("ALTER TABLE outbox DETACH PARTITION orders")
	relay.WaitLog("reconciled")

	want = append(want, detachDuringSlowInsert(r)...)
	// Postgres 14 streams all of those rows, so the table need not be read.
	if r.Postgres.Major >= 15 {
		relay.MustFail(Patience, "public.late was detached", "GRANT SELECT ON public.late")
		r.MustExit(1, []string{"not proven"}, "verify")
		r.Exec("GRANT SELECT ON late TO " + role)
		r.StartRelay()
	}
	r.Delivered(want)
}

func TestRecoverPublishesFromAPartitionThatLeftDuringTheGap(t *testing.T) {
	t.Parallel()
	r := partitionedRig(t, Options{})
	r.DropSlot()
	r.InsertMany(Load{Rows: 4})
	want := r.Outbox()
	r.Exec("ALTER TABLE outbox DETACH PARTITION orders")
	r.MustRecover(4, consentOn14(r)...)
	r.Delivered(want)
}

func TestRowsOfAPartitionThatComesBackAreInDoubt(t *testing.T) {
	t.Parallel()
	r := partitionedRig(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	old := r.Outbox()
	relay := r.StartRelay()
	r.Exec("ALTER TABLE outbox DETACH PARTITION orders; CREATE TABLE late PARTITION OF outbox FOR VALUES IN ('late')")
	relay.WaitLog("reconciled")
	r.Exec(twoRowsSQL("outbox", "late"))
	Eventually(t, "the detached rows' lines have gone", func() bool { return !strings.Contains(strings.Join(r.LedgerLines("published"), " "), old[0].ID) })

	r.Exec("ALTER TABLE outbox ATTACH PARTITION orders FOR VALUES IN ('order')")
	relay.WaitLog("rows are in doubt")
	r.MustExit(1, []string{old[0].ID, "3 rows are in doubt", "--skip-changed"}, "verify", "--wait", "80s")
	r.MustExit(0, []string{"skipped: 3"}, "recover", "--skip-changed")
	r.MustRun("verify", "--wait", "80s")
	relay.Stop()
	r.Delivered(r.Outbox())
}

// serialOutboxSQL also has columns with names that the relay's own queries use, and must not take for theirs.
const serialOutboxSQL = `CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregatetype text, aggregateid text, type text, payload jsonb,
	event_id text, slot int, ids int, part int, place int, writer int, lines int, line int, committed int, recorded_by int, rank int)`

func TestReusedIDsAreNamedKeptAndSentOnRequest(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(serialOutboxSQL)
	r.MustRun("init")
	r.InsertMany(Load{Rows: 100})
	r.MustRecover(100)
	r.MustRun("release")
	r.Exec("TRUNCATE outbox RESTART IDENTITY")
	r.InsertMany(Load{Rows: 150, Padding: 1})

	if doubts := r.MustRecover(50, consentOn14(r)...).InDoubt; doubts.Count != 100 || doubts.IDs[99] != "100" {
		t.Fatalf("recover names %+v", doubts)
	}
	if doubts := r.Verify(1).InDoubt; doubts.Count != 100 {
		t.Fatalf("verify names %+v", doubts)
	}
	r.MustExit(0, []string{"in doubt"}, "trace", "7")
	// A rewrite makes every row look alike, and must not hide them.
	r.Exec("ALTER TABLE outbox ALTER payload TYPE text USING payload::text || ' '")
	r.StartRelay("--retention", "0s")
	rowsLeft := func(rows int) func() bool {
		return func() bool {
			r.Exec("CHECKPOINT") // The slot passes a write only at a checkpoint, or every 15 s.
			r.Noise(1)
			return Value[int](r, "SELECT count(*) FROM outbox") == rows
		}
	}
	Eventually(t, "retention has deleted the published rows alone", rowsLeft(100))
	r.MustExit(0, []string{"Events published: 100.", "may drop"}, "recover", "--resend-changed")
	r.WaitRecords(250)
	Eventually(t, "retention has deleted the rest", rowsLeft(0))
	r.MustRun("verify", "--wait", "80s")
}

func TestAttachedRowsWithListedIDsAreInDoubt(t *testing.T) {
	t.Parallel()
	r := partitionedRig(t, Options{})
	r.Exec(createLateSQL + "INSERT INTO late SELECT id, seq, 'late', aggregateid, type, payload FROM outbox;" + attachLateSQL)
	if doubts := r.MustRecover(0).InDoubt; doubts.Count != 3 {
		t.Errorf("recover names %+v", doubts)
	}
}

func TestNewIDsFromAChangeOfTypeAreNotSentAsNewEvents(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(serialOutboxSQL)
	r.PublishHistory()
	r.Exec("ALTER TABLE outbox ALTER id DROP DEFAULT, ALTER id TYPE uuid USING gen_random_uuid(), ALTER id SET DEFAULT gen_random_uuid()")
	r.Insert("order", "key-0", "{}")
	if doubts := r.MustRecover(1).InDoubt; doubts.Count != 3 {
		t.Errorf("recover names %+v", doubts)
	}
}

func TestRecoverSeesRowsThatAreRewrittenAsItMakesItsSlot(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.DropSlot()
	r.InsertMany(Load{Rows: 100})
	// The recovery waits for this idle session's statistics after it has taken its snapshot.
	r.KeepSessions = true
	recovery := r.Start("recover")
	Eventually(t, "the snapshot is taken", func() bool {
		return Value[bool](r, "SELECT count(confirmed_flush_lsn) > 0 FROM pg_replication_slots")
	})
	r.Exec("ALTER TABLE outbox ADD b uuid DEFAULT gen_random_uuid()")
	r.DB.Reset()
	if result := recovery.WaitExit(Patience); result.Code != 0 || !strings.Contains(result.Stdout, "Events published: 100.") {
		t.Fatalf("recover ended with %+v", result)
	}
	recovery.WaitLog("taking another snapshot")
	r.ResumeAndAudit()
}

func TestVerifyWaitsForARewriteAndThenSeesItsRows(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.DropSlot()
	r.InsertMany(Load{Rows: 5})
	migration, err := r.DB.Begin(t.Context())
	Must(t, err)
	_, err = migration.Exec(t.Context(), "ALTER TABLE outbox ADD b uuid DEFAULT gen_random_uuid()")
	Must(t, err)
	verify := r.Start("verify")
	Eventually(t, "verify waits for the lock", func() bool { return Value[bool](r, "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted") })
	Must(t, migration.Commit(t.Context()))
	if result := verify.WaitExit(Patience); !strings.Contains(result.Stdout, "Missed:     5") {
		t.Errorf("verify ended with %+v", result)
	}
}

func TestReconciliationGivesWayToAMigration(t *testing.T) {
	t.Parallel()
	r := partitionedRig(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	relay := r.StartRelay()
	// The comparison waits for this lock while it holds the outbox's.
	blocker, err := r.DB.Begin(t.Context())
	Must(t, err)
	_, err = blocker.Exec(t.Context(), "LOCK TABLE cdcrelay.doubts")
	Must(t, err)
	r.Exec(createLateSQL + rowsSQL("late", "late", 10) + attachLateSQL)
	Eventually(t, "the comparison holds the outbox", func() bool {
		return Value[bool](r, "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND relation = 'cdcrelay.doubts'::regclass")
	})
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	_, err = r.DB.Exec(ctx, "ALTER TABLE outbox ALTER type SET NOT NULL")
	Must(t, err)
	Must(t, blocker.Rollback(t.Context()))
	relay.WaitLog("reconciled")
	relay.Stop()
	r.ResumeAndAudit()
}

func TestPartitionThatOnlyTheStreamHasSeenIsCompared(t *testing.T) {
	t.Parallel()
	r := partitionedRig(t, Options{})
	r.Exec(createLateSQL + "INSERT INTO late (aggregatetype, aggregateid, payload) VALUES ('late', 'before', '{}')")
	// A stream of Postgres 14 that has seen that insert would leave the table out for good.
	if r.Postgres.Major < 15 {
		r.MustRecover(0)
	}
	r.Exec(attachLateSQL)
	r.Insert("late", "after", "{}")
	want := r.Outbox()
	r.Exec("ALTER TABLE outbox DETACH PARTITION late")
	r.StartRelay()
	r.Delivered(want)
}

func TestReusedIDsAreFoundAfterOtherChanges(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ change, rows string }{
		"the payload's type": {"ALTER TABLE outbox ALTER payload TYPE text", "'key-0', '{}'"},
		"the settings":       {"", `'other', '{"n": 1}'`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.Exec(`CREATE TABLE outbox (id text PRIMARY KEY, seq bigserial, aggregatetype text, aggregateid text, type text, payload jsonb)`)
			r.MustRun("init")
			const insert = "INSERT INTO outbox (id, aggregatetype, aggregateid, payload) VALUES ('event-1', 'order', "
			r.Exec(insert + `'key-0', '{"n": 1}');` + c.change)
			r.MustRecover(1)
			r.MustRun("release")
			r.Exec("TRUNCATE outbox;" + insert + c.rows + ")")
			if c.change == "" {
				r.MustExit(1, []string{"1 in the outbox"}, "teardown", "--yes")
			}
			if doubts := r.MustRecover(0, consentOn14(r, "--header", "kind=type", "--allow-changed")...).InDoubt; doubts.Count != 1 {
				t.Errorf("recover names %+v", doubts)
			}
		})
	}
}

func TestTableThatBecomesAPartitionOfItsReplacementKeepsOrder(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(unmanagedOutboxSQL)
	r.PublishHistory()
	r.Exec(`ALTER TABLE outbox RENAME TO legacy; CREATE TABLE outbox (LIKE legacy INCLUDING DEFAULTS) PARTITION BY LIST (type);
		ALTER TABLE outbox ATTACH PARTITION legacy FOR VALUES IN ('Tested'); CREATE TABLE others PARTITION OF outbox DEFAULT;
		INSERT INTO outbox (aggregatetype, aggregateid, type, payload) SELECT 'order', 'key-0', unnest('{Other,Tested,Other,Tested}'::text[]), '{}'`)
	r.MustRecover(4)
	r.Complete()
}
