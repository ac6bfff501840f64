//go:build servers

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

const foreignPublicationSQL = `SELECT concat_ws(' ', xmin, p) FROM pg_publication p`

func TestAdoptionSendsOnlyWhatTheEarlierReaderHadNotConfirmed(t *testing.T) {
	t.Parallel()
	r := NewWithForeignSlot(t, Options{})
	r.InsertMany(Load{Rows: 5000, Keys: 5})
	sent := r.ConfirmAsForeignReader()
	r.InsertMany(Load{Rows: 40, Keys: 5, PerTransaction: 10})
	r.Exec(`CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1); UPDATE orders SET id = 2; TRUNCATE orders`)
	publication := Value[string](r, foreignPublicationSQL)

	stopWriting := r.KeepServicesWriting()
	r.MustAdopt(sent)
	stopWriting()
	r.MustExit(0, []string{"was set up already"}, "init")
	r.AuditAdoption(sent)
	if keyless := Column[string](r, `SELECT relname FROM pg_class c WHERE relnamespace = 'cdcrelay'::regnamespace AND relkind = 'r'
		AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)`); len(keyless) > 0 {
		t.Errorf("a publication of all tables forbids updates of %v, which have no primary key", keyless)
	}

	r.MustRun("release")
	r.InsertMany(Load{Rows: 3})
	r.MustRecover(3)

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
	r := NewWithForeignSlot(t, Options{})
	r.InsertMany(Load{Rows: 30, Keys: 3})
	sent := r.ConfirmAsForeignReader()
	r.MustRun("init", "--no-slot")
	r.InsertMany(Load{Rows: 10, Keys: 3})

	// The first kill comes before the drain is recorded, and the second before the skipped rows are.
	for after := range 2 {
		waitPaused, resume := r.PauseLedgerEntries(after)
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
	r.MustAdopt(sent)
	r.AllowDuplicates("the killed init may have sent events that it had not recorded")
	if duplicates := r.AuditAdoption(sent); duplicates > 10 {
		t.Errorf("%d duplicates, and only 10 events were unrecorded at a kill", duplicates)
	}
}

func TestFirstRunFinishesAnAdoptionThatSQLBegan(t *testing.T) {
	t.Parallel()
	r := NewWithForeignSlot(t, Options{})
	r.InsertMany(Load{Rows: 30, Keys: 3})
	sent := r.ConfirmAsForeignReader()
	r.InsertMany(Load{Rows: 10, Keys: 3})
	script := r.MustRun("init", "--print-sql").Stdout
	r.RunPsql(script)
	r.RunPsql(script)
	r.AuditAdoption(sent)
}

func TestUnfinishedAdoptionNeverTakesOldRowsForMissedOnes(t *testing.T) {
	t.Parallel()
	r := NewWithForeignSlot(t, Options{})
	r.InsertMany(Load{Rows: 30})
	r.ConfirmAsForeignReader()
	r.MustRun("init", "--no-slot")
	waitPaused, resume := r.PauseLedgerEntries(0)
	adoption := r.Start("init")
	waitPaused()
	adoption.Kill()
	resume()

	r.InsertMany(Load{Rows: 5})
	r.ConfirmAsForeignReader()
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
	r := NewWithForeignSlot(t, Options{})
	r.MustRun("init", "--no-slot")
	r.InsertMany(Load{Rows: 5})
	r.ConfirmAsForeignReader()
	waitPaused, resume := r.PauseLedgerEntries(0)
	adoption := r.Start("init")
	waitPaused()
	adoption.Kill()
	resume()

	r.InsertMany(Load{Rows: 5})
	sent := r.ConfirmAsForeignReader()
	r.InsertMany(Load{Rows: 5})
	r.MustAdopt(sent)
	r.AuditAdoption(sent)
}

func TestAdoptionRefusesWhatItCannotTrustAndChangesNothing(t *testing.T) {
	t.Parallel()
	r := NewWithForeignSlot(t, Options{})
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
	r.Exec(`CREATE TABLE outbox ` + AdoptedOutboxColumns + ` PARTITION BY HASH (id);
		CREATE TABLE outbox_0 PARTITION OF outbox FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE outbox_1 PARTITION OF outbox FOR VALUES WITH (MODULUS 2, REMAINDER 1)`)
	r.AddForeignSlot()
	r.InsertMany(Load{Rows: 10})
	sent := r.ConfirmAsForeignReader()
	r.InsertMany(Load{Rows: 10})
	const fix = `ALTER PUBLICATION "dbz_publication" SET (publish_via_partition_root = true);`
	r.MustExit(1, []string{strings.ReplaceAll(fix, `"`, `\"`)}, "init") // The log is JSON.
	r.Exec(fix)
	r.InsertMany(Load{Rows: 10})
	r.MustAdopt(sent)
	r.AuditAdoption(sent)
}

func TestAdoptionRelaysRowsThatAreDeletedAsTheyAreInserted(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype text, aggregateid text, type text, payload jsonb)`)
	r.AddForeignSlot()
	r.MustExit(0, []string{"init will adopt the slot"}, "doctor")
	id := "0b0e1c52-7a3c-4f6e-9d11-5a2f7c3e8b90"
	r.Exec(`INSERT INTO outbox VALUES ('` + id + `', 'order', 'a', 'Tested', '{}'); DELETE FROM outbox`)
	r.MustAdopt(0)
	r.Delivered([]Expected{{ID: id, Topic: r.Topic("order"), Key: "a"}})
	Eventually(t, "doctor tells of the deleted rows", func() bool {
		return containsEach(r.Run("doctor").Stdout, "needs the rows kept", "--retention", "no order column", "ADD COLUMN seq")
	})
}

func TestRelayAtRestWritesNothingUnderAPublicationOfAllTables(t *testing.T) {
	t.Parallel()
	restsUnderAllTables(t, stack.PostgresOptions{})
}

// restsUnderAllTables shows that the relay's own writes, which come back through the slot, do not cause more.
func restsUnderAllTables(t *testing.T, options stack.PostgresOptions) {
	r := NewWithForeignSlot(t, Options{Postgres: StartPostgres(t, options)})
	r.MustAdopt(0)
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
