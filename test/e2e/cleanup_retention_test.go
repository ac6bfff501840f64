//go:build servers

package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/store"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func awaitOutboxIDs(r *Rig, want ...string) {
	r.T.Helper()
	slices.Sort(want)
	Eventually(r.T, "the outbox holds exactly "+strings.Join(want, ", "), func() bool {
		return slices.Equal(Column[string](r, `SELECT id::text COLLATE "C" FROM outbox ORDER BY 1`), want)
	})
}

func headSawDeletes(r *Rig) bool { return Value[bool](r, "SELECT deletes_seen FROM cdcrelay.head") }

func TestRetentionDeletesPublishedRowsAtTheirAgeAndNoOthers(t *testing.T) {
	t.Parallel()
	// A cluster of its own, since a transaction that is open anywhere delays the finding of deleted rows.
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.CreateOutbox()
	skipped, skippedAndDeleted := r.Insert("order", "a", "{}"), r.Insert("order", "a", "{}")
	r.MustRun("init", "--existing", "skip")
	r.Exec("DELETE FROM outbox WHERE id = $1", skippedAndDeleted)
	r.Exec(`CREATE TABLE deletions (at timestamptz);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO deletions VALUES (clock_timestamp()); RETURN OLD; END';
		CREATE TRIGGER note AFTER DELETE ON outbox FOR EACH ROW EXECUTE FUNCTION note()`)
	r.StartRelay("--retention", "4s")
	parked := r.Insert("bad name!", "a", "{}")
	r.InsertMany(Load{Rows: 5000, Keys: 10})
	anyListed := func() bool {
		return Value[bool](r, "SELECT EXISTS (SELECT FROM cdcrelay.ledger WHERE outcome = 'published')")
	}
	Eventually(t, "the ledger lists events", anyListed)
	Within(t, (4+10)*time.Second, "the first rows are deleted", func() bool { return Value[int](r, "SELECT count(*) FROM deletions") > 0 })
	r.WaitRecords(5000)

	awaitOutboxIDs(r, skipped, parked)
	if lines := r.LedgerLines("published"); len(lines) != 0 {
		t.Errorf("%d lines outlived their rows", len(lines))
	}
	if !Value[bool](r, "SELECT min(at) > (SELECT max(created_at) FROM outbox) + interval '4 s' FROM deletions") {
		t.Error("rows were deleted before their age")
	}
	last := r.Records()[0]
	if pruned := Value[string](r, "SELECT pruned_lsn::text FROM cdcrelay.head"); pruned != Header(last, "lsn") {
		t.Errorf("pruned up to %s, want %s", pruned, Header(last, "lsn"))
	}
	if lines := r.LedgerLines("skipped"); !slices.Equal(lines, []string{skipped}) {
		t.Errorf("skipped lines: %v", lines)
	}
	if headSawDeletes(r) {
		t.Error("the relay took its own deletes for a service's")
	}
	r.MustExit(0, []string{"published"}, "trace", Header(last, "id"))
}

func TestRowsThatCannotBeDeletedStayListed(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	r.Exec(`CREATE TABLE receipts (id uuid REFERENCES outbox DEFERRABLE INITIALLY DEFERRED);
		CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF OLD.aggregateid = 'raises' THEN RAISE 'secret-payload'; END IF;
			IF OLD.aggregateid = 'ignores' THEN RETURN NULL; END IF;
			RETURN OLD; END $$;
		CREATE TRIGGER guard BEFORE DELETE ON outbox FOR EACH ROW EXECUTE FUNCTION guard()`)
	r.InsertMany(Load{Rows: 50})
	raises, ignores := r.Insert("order", "raises", "{}"), r.Insert("order", "ignores", "{}")
	referenced, locked := r.Insert("order", "referenced", "{}"), r.Insert("order", "locked", "{}")
	r.Exec("INSERT INTO receipts VALUES ($1)", referenced)
	service, err := r.DB.Begin(t.Context())
	Must(t, err)
	_, err = service.Exec(t.Context(), "SELECT FROM outbox WHERE id = $1 FOR UPDATE", locked)
	Must(t, err)

	relay := r.StartRelay("--retention", "0s")
	awaitOutboxIDs(r, raises, ignores, referenced, locked)
	r.WaitRemaining(4)
	relay.WaitStderr("they stay listed")
	for _, record := range r.Records() {
		if id := Header(record, "id"); id == referenced {
			r.MustExit(0, []string{"published", Header(record, "lsn"), record.Topic}, "trace", id)
		}
	}
	Must(t, service.Rollback(t.Context()))
	r.Exec("DELETE FROM receipts")
	awaitOutboxIDs(r, raises, ignores)
	r.MustExit(0, []string{"Published:  2\n"}, "verify")
	if strings.Contains(relay.Stderr(), "secret-payload") || headSawDeletes(r) {
		t.Error("the log quotes the trigger, or kept rows were taken for deleted ones")
	}
}

func TestRuleThatOnlyMarksRowsKeepsThemListed(t *testing.T) {
	t.Parallel()
	for name, action := range map[string]string{
		"returns nothing": "UPDATE live SET id = NULL WHERE id = OLD.id",
		// Postgres passes on what a rule returns only if its action is a DELETE too.
		"returns the row": "DELETE FROM live WHERE id = OLD.id",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.MustRun("init")
			id := r.Insert("order", "a", "{}")
			r.Exec("CREATE TABLE live AS TABLE outbox")
			r.Exec("CREATE RULE soft AS ON DELETE TO outbox DO INSTEAD " + action + " RETURNING live.*")
			r.StartRelay("--retention", "0s")
			Eventually(t, "the rule fires", func() bool { return Value[int](r, "SELECT count(id) FROM live") == 0 })
			r.MustExit(0, []string{"published"}, "trace", id)
		})
	}
}

func TestCleanupSparesAnUnpublishedRowThatReusesAnID(t *testing.T) {
	t.Parallel()
	r := New(t, Options{KafkaLink: true})
	r.MustRun("init")
	reused := r.Insert("order", "a", "{}")
	r.Insert("order", "b", "{}")
	relay := r.StartRelay()
	r.WaitPublished(2)
	relay.Stop()
	r.Exec("DELETE FROM outbox WHERE id = $1", reused)
	r.Exec("INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload) VALUES ($1, 'order', 'a', 'Again', '{}')", reused)

	r.KafkaLink.Hold()
	r.StartRelay("--retention", "0s")
	awaitOutboxIDs(r, reused)
	r.KafkaLink.Heal()
	r.WaitRecords(3)
	awaitOutboxIDs(r)
}

func TestLedgerFollowsTheServicesDeletesAndThenRests(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	r.StartRelay()
	r.InsertMany(Load{Rows: 9000})
	stays := r.Insert("order", "stays", "{}")
	r.WaitPublished(9001)
	awaitCleanupRest(r)
	if headSawDeletes(r) {
		t.Fatal("deletes seen before any")
	}

	r.Exec("DELETE FROM outbox WHERE id <> $1", stays)
	Throughout(t, 2500*time.Millisecond, "without new events the relay does not look", func() bool { return !headSawDeletes(r) })
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', 'brief', 'Tested', '{}');
		DELETE FROM outbox WHERE aggregateid = 'brief'`)
	r.WaitRecords(9002)
	Eventually(t, "only the remaining row is listed", func() bool { return slices.Equal(r.LedgerLines("published"), []string{stays}) })
	if !headSawDeletes(r) {
		t.Error("the deletes were not noted")
	}
	awaitCleanupRest(r)
	r.MustExit(0, []string{"Published:  1\n"}, "verify")
}

// awaitCleanupRest waits until cleanup's connection has ended a read of the outbox, and been idle for longer than a round.
func awaitCleanupRest(r *Rig) {
	r.T.Helper()
	Eventually(r.T, "cleanup rests", func() bool {
		return Value[bool](r, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database()
			AND query LIKE 'SELECT pg_advisory_unlock(%' AND state = 'idle' AND state_change < now() - interval '2.5 s')`)
	})
}

func TestDeletesAreNotedLongBeforeTheRetention(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.Exec("DELETE FROM outbox WHERE id = $1", r.Insert("order", "a", "{}"))
	r.StartRelay("--retention", "7d")
	Eventually(t, "the delete is noted", func() bool { return headSawDeletes(r) })
}

func TestPruningChangesNothingWithAStaleClaimOrASwappedTable(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	id := r.Insert("order", "a", "{}")
	r.MustRun("recover")
	conn, err := r.DB.Acquire(t.Context())
	Must(t, err)
	defer conn.Release()
	ledger := store.New(conn.Conn(), r.Slot)
	newPruner := func() *store.Pruner {
		head, err := ledger.Head(t.Context())
		Must(t, err)
		pruner, err := ledger.Pruner(t.Context(), head, store.OutboxTables{{Table: head.Table, OID: head.TableOID, IDColumn: "id"}})
		Must(t, err)
		return pruner
	}
	pruner := newPruner()
	pruner.Match = func(event.Event, ...store.Line) (event.Match, error) { return event.Same, nil }
	var entry *store.EntryInfo
	Eventually(t, "the entry's rows are visible", func() bool {
		entry, err = ledger.EntryAfter(t.Context(), 0)
		Must(t, err)
		return entry.Visible
	})

	if _, err := pruner.Expire(t.Context(), *entry); !errors.Is(err, store.ErrSuperseded) {
		t.Errorf("without a claim: %v", err)
	}
	awaitOutboxIDs(r, id)
	Must(t, ledger.Claim(t.Context()))
	r.Exec("ALTER TABLE outbox RENAME TO retired; CREATE TABLE outbox (LIKE retired INCLUDING ALL)")
	Eventually(t, "the swap is noticed", func() bool {
		_, err := pruner.Forget(t.Context(), *entry)
		return errors.Is(err, store.ErrTableReplaced)
	})
	if len(r.LedgerLines("published")) != 1 || headSawDeletes(r) {
		t.Fatal("the ledger was changed")
	}

	// Once the new table is the relay's, the old rows' lines go, and still nobody has deleted anything.
	r.MustRun("recover")
	Must(t, ledger.Claim(t.Context()))
	_, err = newPruner().Forget(t.Context(), *entry)
	Must(t, err)
	if len(r.LedgerLines("published")) != 0 || headSawDeletes(r) {
		t.Error("the old table's rows are still listed, or were taken for deleted")
	}
}

func TestCleanupNamesAMissingRightAndIndexAndDeliveryGoesOn(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	role := r.Name + "_cleaner"
	r.Exec(`ALTER TABLE outbox DROP CONSTRAINT outbox_pkey; CREATE ROLE ` + role + ` REPLICATION; GRANT SELECT ON outbox TO ` + role + `;
		GRANT USAGE ON SCHEMA cdcrelay TO ` + role + `; GRANT ALL ON ALL TABLES IN SCHEMA cdcrelay TO ` + role)
	r.Env["CDCRELAY_DATABASE_URL"] += "&role=" + role
	r.InsertMany(Load{Rows: 10})
	twin := r.Insert("order", "a", "{}")
	r.Exec("INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload) VALUES ($1, 'order', 'b', 'Twin', '{}')", twin)
	relay := r.StartRelay("--retention", "0s")
	relay.WaitStderr("GRANT DELETE ON public.outbox TO")
	relay.WaitStderr("CREATE INDEX CONCURRENTLY ON public.outbox")
	r.WaitRecords(12)
	r.Exec("GRANT DELETE ON outbox TO " + role)
	awaitOutboxIDs(r, twin, twin)
}
