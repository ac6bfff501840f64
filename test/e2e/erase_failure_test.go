//go:build servers

package e2e

import (
	"net/url"
	"os"
	"strings"
	"testing"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestEraseSaysWhichRightsItLacksAndSearchesDetachedPartitions(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	roles := makeSeparateRoles(r)
	r.Exec(`SET LOCAL ROLE ` + roles.owner + `;
		CREATE TABLE outbox (id uuid DEFAULT gen_random_uuid(), seq bigserial, aggregatetype text, aggregateid text, type text, payload jsonb)
			PARTITION BY LIST (aggregatetype);
		CREATE TABLE invoices PARTITION OF outbox FOR VALUES IN ('invoice');
		CREATE TABLE others PARTITION OF outbox DEFAULT`)
	r.MustRun("init", "--no-slot", "--grant-to", roles.relay)
	r.ConnectAsRole(url.User(roles.relay))
	r.StartRelay("--archive", "1h")
	r.Insert("order", alice, secretPayload)
	r.Insert("invoice", alice, secretPayload)
	r.Insert("invoice", "bob", `{}`)
	r.WaitPublished(3)
	r.Exec(`ALTER TABLE outbox DETACH PARTITION invoices`)
	Eventually(t, "the detach is reconciled", func() bool { return Value[bool](r, `SELECT detached_tables <> '{}' FROM cdcrelay.tables`) })

	for _, grant := range []string{"GRANT SELECT, DELETE ON public.invoices", "GRANT DELETE ON public.outbox"} {
		r.MustExit(1, []string{"nothing was erased", grant}, "erase", "--key", alice, "--yes")
		r.Exec(grant + ` TO "` + strings.ReplaceAll(roles.relay, `"`, `""`) + `"`)
	}
	wantErased(r, mustErase(r, alice), "1 rows, 1 rows, 2 marked, 2 archived, 2 in Kafka")
	wantNoTraceOf(r, alice)
	if rows := Value[int](r, `SELECT count(*) FROM invoices`); rows != 1 {
		t.Errorf("the detached partition has %d rows", rows)
	}
}

func TestEraseChangesNothingWhereItCannotDelete(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	id := r.Insert("order", alice, secretPayload)
	r.MustRecover(1, "--archive", "1h")
	refused := func(code int, mention string, args ...string) {
		t.Helper()
		output := r.MustExit(code, []string{mention}, append([]string{"erase", "--yes"}, args...)...)
		if strings.Contains(output.Stderr, alice) || r.Published() != 1 || Value[int](r, `SELECT sum(events) FROM cdcrelay.archive`) != 1 {
			t.Fatalf("it has logged the key, or changed something: %s", output.Stderr)
		}
	}
	refused(2, "--key KEY", alice)
	refused(2, "empty", "--key", "")

	r.Exec(`CREATE TABLE notes (event uuid CONSTRAINT noted REFERENCES outbox ON DELETE CASCADE); INSERT INTO notes VALUES ('` + id + `')`)
	refused(1, "ON DELETE CASCADE", "--key", alice)
	r.Exec(`ALTER TABLE notes DROP CONSTRAINT noted, ADD FOREIGN KEY (event) REFERENCES outbox DEFERRABLE INITIALLY DEFERRED`)
	refused(1, "rows of public.notes refer", "--key", alice)
	r.Exec(`DROP TABLE notes; CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
		CREATE TRIGGER keep BEFORE DELETE ON outbox FOR EACH ROW EXECUTE FUNCTION keep()`)
	refused(1, "keeps 1 of the key's rows", "--key", alice)
	r.Exec(`CREATE OR REPLACE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '%', OLD; END $$`)
	refused(1, "SQLSTATE P0001", "--key", alice)
	r.Exec(`DROP TRIGGER keep ON outbox; UPDATE cdcrelay.archive SET block = block || '\x00'::bytea`)
	refused(1, "cannot be read", "--key", alice)
}

func TestEraseSurvivesKillsAndHoldsNobodyUp(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.Env["CDCRELAY_ARCHIVE"] = "1h"
	r.MustRun("init")
	r.StartRelay()
	r.Insert("order", alice, secretPayload)
	r.WaitPublished(1)

	service, err := r.DB.Begin(t.Context())
	Must(t, err)
	_, err = service.Exec(t.Context(), `SELECT FROM outbox FOR UPDATE`)
	Must(t, err)
	r.MustExit(1, []string{"has locked some of the key's rows"}, "erase", "--key", alice, "--yes")
	Must(t, service.Rollback(t.Context()))

	// The trigger stops erase at its last statement, when it has written everything else.
	r.Exec(`CREATE TABLE pause (); INSERT INTO pause DEFAULT VALUES;
		CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			WHILE EXISTS (SELECT FROM pause) LOOP PERFORM pg_sleep(0.02); END LOOP;
			RETURN NULL;
		END $$;
		CREATE TRIGGER pause AFTER DELETE ON outbox EXECUTE FUNCTION pause()`)
	paused := func() bool {
		return Value[bool](r, `SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE 'DELETE FROM%'`)
	}
	erasing := r.Start("erase", "--key", alice, "--yes")
	Eventually(t, "erase has deleted the row", paused)
	r.Exec(`SET LOCAL lock_timeout = '20s'; ALTER TABLE outbox ADD note text`)
	erasing.WaitStderr("gave way to a migration")
	Eventually(t, "erase has deleted the row again", paused)
	erasing.Kill()
	r.Exec(`DELETE FROM pause`)
	insertKept(r, 1)
	r.WaitPublished(2)
	r.WantReplayCount(2, "--from", "0/0")

	// This run commits, and cannot print.
	unprinted := r.Command("erase", "--key", alice, "--yes")
	readOnly, err := os.Open(os.DevNull)
	Must(t, err)
	defer readOnly.Close()
	if unprinted.Stdout = readOnly; unprinted.Run() == nil || dumpHas(r, secret) {
		t.Fatal("it should have erased the key, and then failed")
	}
	wantErased(r, mustErase(r, alice), "1 in Kafka")
	wantNoTraceOf(r, alice)
	r.Verify(0)
}

func TestReplayStopsWhenAKeyIsErased(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.InsertMany(Load{Rows: 200})
	r.Insert("order", alice, secretPayload)
	r.MustRecover(201)
	replaying := r.Start("replay", "--from", "earliest", "--rate", "2", "--yes")
	r.WaitRecords(202)
	mustErase(r, alice)
	replaying.MustFail(Patience, "a key has been erased", "--from")
	r.WantReplayCount(200, "--from", "earliest")
}
