//go:build servers

package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"cdcrelay/internal/setup"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

const adoptedOutboxColumns = `(id uuid DEFAULT gen_random_uuid(), seq bigint GENERATED ALWAYS AS IDENTITY,
	aggregatetype text, aggregateid text, type text, payload jsonb, PRIMARY KEY (id))`

// rigWithForeignSlot has what a stopped Debezium leaves behind: a slot, and a publication of all tables.
func rigWithForeignSlot(t *testing.T, options Options) *Rig {
	t.Helper()
	r := New(t, options)
	r.Exec(`CREATE TABLE outbox ` + adoptedOutboxColumns)
	addForeignSlot(r)
	return r
}

func addForeignSlot(r *Rig) {
	r.T.Helper()
	r.Slot = "dbz_" + r.Name
	r.Env["CDCRELAY_SLOT"], r.Env["CDCRELAY_PUBLICATION"], r.Env["CDCRELAY_ADOPT_SLOT"] = r.Slot, "dbz_publication", "true"
	r.Exec(`CREATE PUBLICATION dbz_publication FOR ALL TABLES`)
	makeSlotByHand(r)
}

// confirmAsForeignReader moves the slot past every commit so far, and returns the number of rows in the outbox.
func confirmAsForeignReader(r *Rig) int {
	r.T.Helper()
	Eventually(r.T, "the slot is free", func() bool { return r.WalsenderPID() == 0 })
	end := Value[string](r, `SELECT pg_current_wal_insert_lsn()::text`)
	r.Exec(`SELECT pg_logical_emit_message(true, 'flush', '')`)
	Eventually(r.T, "the slot passes every commit", func() bool {
		return Value[bool](r, `SELECT end_lsn >= $2::pg_lsn FROM pg_replication_slot_advance($1, pg_current_wal_lsn())`, r.Slot, end)
	})
	return len(r.Outbox())
}

func mustAdopt(r *Rig, skipped int) setup.Result {
	r.T.Helper()
	var result setup.Result
	Must(r.T, json.Unmarshal([]byte(r.MustRun("init", "--json").Stdout), &result))
	if !result.AdoptedSlot || result.Skipped != int64(skipped) {
		r.T.Fatalf("init gave %+v, want an adoption that skips %d rows", result, skipped)
	}
	return result
}

// auditAdoption streams one more row. Kafka must then hold just the rows after the first skipped, and the ledger each row once.
func auditAdoption(r *Rig, skipped int) (duplicates int) {
	r.T.Helper()
	relay := r.StartRelay()
	r.Insert("order", "key-0", `{"adopted": true}`)
	rows := r.Outbox()
	listed := func() []string { return Column[string](r, `SELECT unnest(ids) FROM cdcrelay.ledger`) }
	Eventually(r.T, "the last row is listed", func() bool { return slices.Contains(listed(), rows[len(rows)-1].ID) })
	relay.Stop()
	if n := len(listed()); n != len(rows) {
		r.T.Errorf("the ledger lists %d events for %d rows", n, len(rows))
	}
	return r.Delivered(rows[skipped:])
}

const foreignPublicationSQL = `SELECT concat_ws(' ', xmin, p) FROM pg_publication p`

func TestAdoptionSendsOnlyWhatTheEarlierReaderHadNotConfirmed(t *testing.T) {
	t.Parallel()
	r := rigWithForeignSlot(t, Options{})
	r.InsertMany(Load{Rows: 5000, Keys: 5})
	sent := confirmAsForeignReader(r)
	r.InsertMany(Load{Rows: 40, Keys: 5, PerTransaction: 10})
	r.Exec(`CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1); UPDATE orders SET id = 2; TRUNCATE orders`)
	publication := Value[string](r, foreignPublicationSQL)

	stopWriting := keepServicesWriting(r)
	mustAdopt(r, sent)
	stopWriting()
	r.MustExit(0, []string{"was set up already"}, "init")
	auditAdoption(r, sent)
	if keyless := Column[string](r, `SELECT relname FROM pg_class c WHERE relnamespace = 'cdcrelay'::regnamespace AND relkind = 'r'
		AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)`); len(keyless) > 0 {
		t.Errorf("a publication of all tables forbids updates of %v, which have no primary key", keyless)
	}

	r.MustRun("release")
	r.InsertMany(Load{Rows: 3})
	mustRecover(r, 3)

	// The slot keeps this row for whoever reads next, so it is no reason to refuse.
	r.Insert("order", "key-0", `{}`)
	r.MustExit(0, []string{"The slot " + r.Slot + " stays", "The publication dbz_publication stays", "pg_drop_replication_slot"}, "teardown", "--yes")
	if inserts := Value[int](r, `SELECT count(*) FROM pg_logical_slot_peek_binary_changes($1, NULL, NULL, 'proto_version', '1', 'publication_names', 'dbz_publication')
		WHERE substr(data, 1, 5) = 'I'::bytea || int4send('outbox'::regclass::oid::int)`, r.Slot); inserts < 1 {
		t.Error("the slot lacks the row that was not published")
	}
	if now := Value[string](r, foreignPublicationSQL); now != publication {
		t.Errorf("the publication was %s, and is %s", publication, now)
	}
}

func TestAdoptionIsFinishedByRepeatingInitAfterAKill(t *testing.T) {
	t.Parallel()
	r := rigWithForeignSlot(t, Options{})
	r.InsertMany(Load{Rows: 30, Keys: 3})
	sent := confirmAsForeignReader(r)
	r.MustRun("init", "--no-slot")
	r.InsertMany(Load{Rows: 10, Keys: 3})

	// The first kill comes before the drain is recorded, and the second before the skipped rows are.
	for after := range 2 {
		waitPaused, resume := pauseLedgerEntries(r, after)
		adoption := r.Start("init")
		waitPaused()
		if after == 1 {
			adoption.WaitLog("recording the earlier rows as skipped")
		}
		adoption.Kill()
		resume()
		r.Exec(`DROP FUNCTION pause CASCADE`)
	}
	r.MustExit(1, []string{"adoption", "cdcrelay init"}, "release")
	r.MustExit(1, []string{"adoption", "cdcrelay init"}, "recover", "--dry-run")
	r.InsertMany(Load{Rows: 10, Keys: 3})
	mustAdopt(r, sent)
	r.AllowDuplicates("the killed init may have sent events that it had not recorded")
	if duplicates := auditAdoption(r, sent); duplicates > 10 {
		t.Errorf("%d duplicates, and only 10 events were unrecorded at a kill", duplicates)
	}
}

func TestFirstRunFinishesAnAdoptionThatSQLBegan(t *testing.T) {
	t.Parallel()
	r := rigWithForeignSlot(t, Options{})
	r.InsertMany(Load{Rows: 30, Keys: 3})
	sent := confirmAsForeignReader(r)
	r.InsertMany(Load{Rows: 10, Keys: 3})
	script := r.MustRun("init", "--print-sql").Stdout
	runThroughPsql(r, script)
	runThroughPsql(r, script)
	auditAdoption(r, sent)
}

func TestUnfinishedAdoptionNeverTakesOldRowsForMissedOnes(t *testing.T) {
	t.Parallel()
	r := rigWithForeignSlot(t, Options{})
	r.InsertMany(Load{Rows: 30})
	confirmAsForeignReader(r)
	r.MustRun("init", "--no-slot")
	waitPaused, resume := pauseLedgerEntries(r, 0)
	adoption := r.Start("init")
	waitPaused()
	adoption.Kill()
	resume()

	r.InsertMany(Load{Rows: 5})
	confirmAsForeignReader(r)
	r.MustExit(1, []string{"has moved", "cdcrelay init"}, "run", "--on-slot-loss", "recover")
	r.DropSlot()
	for _, command := range [][]string{{"run", "--on-slot-loss", "recover"}, {"recover"}, {"init"}} {
		r.MustExit(1, []string{"adoption cannot be finished", "teardown --force"}, command...)
	}
	if records := r.Records(); len(records) != 0 {
		t.Errorf("%d old rows were published", len(records))
	}
	r.MustRun("teardown", "--force", "--yes")
	r.MustRun("init", "--adopt-slot=false", "--existing", "skip")
}

func TestRepeatedInitFollowsAReaderThatRanAgain(t *testing.T) {
	t.Parallel()
	r := rigWithForeignSlot(t, Options{})
	r.MustRun("init", "--no-slot")
	r.InsertMany(Load{Rows: 5})
	confirmAsForeignReader(r)
	waitPaused, resume := pauseLedgerEntries(r, 0)
	adoption := r.Start("init")
	waitPaused()
	adoption.Kill()
	resume()

	r.InsertMany(Load{Rows: 5})
	sent := confirmAsForeignReader(r)
	r.InsertMany(Load{Rows: 5})
	mustAdopt(r, sent)
	auditAdoption(r, sent)
}

func TestAdoptionRefusesWhatItCannotTrustAndChangesNothing(t *testing.T) {
	t.Parallel()
	r := rigWithForeignSlot(t, Options{})
	r.Exec(`SELECT pg_create_logical_replication_slot($1, 'pgoutput', false, true)`, r.Slot+"_prepared")
	r.Exec(`CREATE PUBLICATION empty`)
	r.MustExit(1, []string{"does not exist", "slot.drop.on.stop"}, "init", "--slot", r.Slot+"_typo")
	r.MustExit(1, []string{"prepared transactions"}, "init", "--slot", r.Slot+"_prepared")
	r.MustExit(1, []string{"does not exist", "dbz_publication"}, "init", "--publication", "typo")
	r.MustExit(1, []string{"does not include the table"}, "init", "--publication", "empty")
	r.MustExit(1, []string{"--adopt-slot"}, "init", "--adopt-slot=false")
	r.MustExit(2, []string{"--existing"}, "init", "--existing", "skip")
	r.MustExit(2, []string{"--brokers"}, "init", "--brokers", "")

	reader, err := r.DB.Acquire(t.Context())
	Must(t, err)
	defer reader.Release()
	// A temporary slot is active for as long as its session lasts.
	_, err = reader.Exec(t.Context(), `SELECT pg_create_logical_replication_slot($1, 'pgoutput', true)`, r.Slot+"_active")
	Must(t, err)
	r.MustExit(1, []string{"still active", "stop its reader"}, "init", "--slot", r.Slot+"_active")
	if Value[bool](r, `SELECT to_regnamespace('cdcrelay') IS NOT NULL`) {
		t.Error("a refusal left the schema behind")
	}
}

func TestAdoptionOfAPartitionedOutboxNeedsItsRootPublished(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE TABLE outbox ` + adoptedOutboxColumns + ` PARTITION BY HASH (id);
		CREATE TABLE outbox_0 PARTITION OF outbox FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE outbox_1 PARTITION OF outbox FOR VALUES WITH (MODULUS 2, REMAINDER 1)`)
	addForeignSlot(r)
	r.InsertMany(Load{Rows: 10})
	sent := confirmAsForeignReader(r)
	r.InsertMany(Load{Rows: 10})
	const fix = `ALTER PUBLICATION "dbz_publication" SET (publish_via_partition_root = true);`
	r.MustExit(1, []string{strings.ReplaceAll(fix, `"`, `\"`)}, "init") // The log is JSON.
	r.Exec(fix)
	r.InsertMany(Load{Rows: 10})
	mustAdopt(r, sent)
	auditAdoption(r, sent)
}

func TestAdoptionRelaysRowsThatAreDeletedAsTheyAreInserted(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype text, aggregateid text, type text, payload jsonb)`)
	addForeignSlot(r)
	r.MustExit(0, []string{"init will adopt the slot"}, "doctor")
	id := "0b0e1c52-7a3c-4f6e-9d11-5a2f7c3e8b90"
	r.Exec(`INSERT INTO outbox VALUES ('` + id + `', 'order', 'a', 'Tested', '{}'); DELETE FROM outbox`)
	mustAdopt(r, 0)
	r.Delivered([]Expected{{ID: id, Topic: r.Topic("order"), Key: "a"}})
	Eventually(t, "doctor tells of the deleted rows", func() bool {
		return containsEach(r.Run("doctor").Stdout, "need the rows kept", "--retention", "no order column", "ADD COLUMN seq")
	})
}

func TestRelayAtRestWritesNothingUnderAPublicationOfAllTables(t *testing.T) {
	t.Parallel()
	restsUnderAllTables(t, stack.PostgresOptions{})
}

// restsUnderAllTables shows that the relay's own writes, which come back through the slot, do not cause more.
func restsUnderAllTables(t *testing.T, options stack.PostgresOptions) {
	r := rigWithForeignSlot(t, Options{Postgres: StartPostgres(t, options)})
	mustAdopt(r, 0)
	r.StartRelay()
	r.InsertMany(Load{Rows: 20, PerTransaction: 1})
	r.Complete()
	version, since := "", time.Now()
	Eventually(t, "the head stays unwritten for 7 s", func() bool {
		if now := Value[string](r, `SELECT xmin::text FROM cdcrelay.head`); now != version {
			version, since = now, time.Now()
		}
		return time.Since(since) > 7*time.Second
	})
}

func containsEach(text string, parts ...string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}
