//go:build servers

package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	. "cdcrelay/test/rig"
)

func newExactlyOnceRig(t *testing.T, options Options) *Rig {
	t.Helper()
	r := New(t, options)
	r.Env["CDCRELAY_DELIVERY"] = "exactly-once"
	r.MustExit(0, []string{"cdcrelay.ledger."}, "init")
	return r
}

func TestExactlyOnceSurvivesAKillBetweenKafkaAndTheLedger(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"restart", "recover", "switch modes"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			r := newExactlyOnceRig(t, Options{})
			relay := r.StartRelay()
			r.Insert("order", "first", `1`)
			r.Complete()
			r.KillBeforeLedger(relay, func() { r.InsertMany(Load{Rows: 3000, Keys: 20, PerTransaction: 100}) }, 3001)
			if r.LiveTopicEntries() == 0 {
				t.Fatal("the ledger topic lists nothing")
			}
			r.InsertMany(Load{Rows: 50, Keys: 20})

			switch mode {
			case "recover":
				r.DropSlot()
				// The relay's own mode applies, although this command does not name it.
				delete(r.Env, "CDCRELAY_DELIVERY")
				r.MustRun("recover")
			case "switch modes":
				other := r.StartRelay("--delivery", "at-least-once")
				r.AllowDuplicates("an at-least-once relay does not read the ledger topic")
				if r.Complete() == 0 {
					t.Fatal("at-least-once sent nothing again, so the kill missed its moment")
				}
				other.Stop()
			}
			before := len(r.Records())
			relay = r.StartRelay("--delivery", "exactly-once")
			r.Insert("order", "last", `2`)
			duplicates := r.Complete()
			Eventually(t, "every entry has its tombstone", func() bool { return r.LiveTopicEntries() == 0 })
			relay.Stop()
			if mode == "switch modes" {
				duplicates = len(r.Records()) - before - 1
			}
			if duplicates != 0 {
				t.Fatalf("%d duplicates", duplicates)
			}
			r.MustRun("verify")
		})
	}
}

func TestExactlyOnceSurvivesLostAnswersAndResets(t *testing.T) {
	t.Parallel()
	r := newExactlyOnceRig(t, Options{KafkaLink: true})
	relay := r.StartRelay()
	for round := range 12 {
		r.InsertMany(Load{Rows: 100, Keys: 5, PerTransaction: 10})
		r.WaitRecords(round*200 + 1)
		r.KafkaLink.LoseResponses()
		r.InsertMany(Load{Rows: 100, Keys: 5, PerTransaction: 10})
		r.KafkaLink.Heal()
		r.KafkaLink.Reset()
	}
	r.Complete()
	relay.Stop()
	r.Complete()
}

func TestExactlyOnceFindsOutWhatBecameOfAnUnansweredCommit(t *testing.T) {
	t.Parallel()
	r := newExactlyOnceRig(t, Options{KafkaLink: true})
	r.Insert("order", "first", `1`)
	relay := r.StartRelay()
	// With the last tombstone written, the next commit is that of the events.
	r.WaitPublished(1)
	Eventually(t, "every entry has its tombstone", func() bool { return r.LiveTopicEntries() == 0 })

	r.KafkaLink.LoseCommitResponse()
	r.InsertMany(Load{Rows: 100, Keys: 5})
	r.WaitRecords(101)
	Throughout(t, 1500*time.Millisecond, "the relay does not know of the commit", func() bool { return r.Published() == 1 })
	r.KafkaLink.Reset()
	r.WaitPublished(101)
	relay.Stop()
	r.Complete()
}

func TestExactlyOnceAdoptsASlot(t *testing.T) {
	t.Parallel()
	r := NewWithForeignSlot(t, Options{})
	r.Env["CDCRELAY_DELIVERY"] = "exactly-once"
	r.InsertMany(Load{Rows: 10})
	sent := r.ConfirmAsForeignReader()
	r.InsertMany(Load{Rows: 40, Keys: 5, PerTransaction: 10})
	r.MustAdopt(sent)
	r.AuditAdoption(sent)
}

func TestExactlyOnceKeepsADatabaseTransactionWhole(t *testing.T) {
	t.Parallel()
	r := newExactlyOnceRig(t, Options{})
	r.CreateTopic("order", 1, nil)
	r.StartRelay()
	// Each commit spans many reads of the stream, and the last one exceeds the memory budget.
	const perCommit, commits, oversized = 700, 8, 12_000
	r.InsertMany(Load{Rows: perCommit * commits, Keys: 7, Padding: 500, PerTransaction: perCommit})
	r.InsertMany(Load{Rows: oversized, Keys: 7, Padding: 500})
	r.Complete()

	// A gap in the offsets is a transaction's marker.
	records := r.Records()
	splits := 0
	for i := 1; i < len(records); i++ {
		if records[i].Offset == records[i-1].Offset+1 || Header(records[i], "lsn") != Header(records[i-1], "lsn") {
			continue
		}
		if splits++; i < perCommit*commits {
			t.Fatalf("a Kafka transaction ends within a commit, at event %d", i)
		}
	}
	if splits == 0 {
		t.Fatal("the oversized commit was not split, so no marker would have been seen")
	}
}

func TestExactlyOnceParksAndRetries(t *testing.T) {
	t.Parallel()
	r := newExactlyOnceRig(t, Options{})
	r.CreateTopic("order", 1, map[string]string{"max.message.bytes": "20000"})
	relay := r.StartRelay()
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload, headers)
		SELECT 'order', key, 'Tested', to_jsonb(repeat('x', size)), NULL
		FROM (VALUES ('a', 1), ('b', 1), ('a', 50000), ('b', 1), ('a', 1), ('b', 1)) rows (key, size)`)
	r.Insert("order", "a", `1`)
	Eventually(t, "one event is parked and two are held", func() bool {
		return Value[int](r, `SELECT count(*) FROM cdcrelay.dead_letters`) == 3
	})
	if records := r.WaitRecords(4); len(records) != 4 {
		t.Fatalf("Kafka has %d events, want 4", len(records))
	}

	r.SetTopicConfig("order", "max.message.bytes", "1000000")
	r.KillBeforeLedger(relay, func() { r.Start("dlq", "retry", "--all") }, 7)
	relay = r.StartRelay()
	Eventually(t, "the dead letters have left", func() bool { return Value[int](r, `SELECT count(*) FROM cdcrelay.dead_letters`) == 0 })
	relay.Stop()
	r.Complete()
}

func TestExactlyOnceFencesAFrozenInstance(t *testing.T) {
	t.Parallel()
	r := newExactlyOnceRig(t, Options{KafkaLink: true})
	frozen := r.StartRelay()
	r.Insert("order", "a", `1`)
	r.WaitRecords(1)
	r.KafkaLink.Hold()
	r.InsertMany(Load{Rows: 200, Keys: 3})
	end := r.CurrentLSN()
	Eventually(t, "the events have been read", func() bool {
		return Value[bool](r, `SELECT sent_lsn >= $2::text::pg_lsn FROM pg_stat_replication WHERE pid = $1`, r.WalsenderPID(), end.String())
	})
	frozen.Signal(syscall.SIGSTOP)
	// What the server's timeouts would do within 30 s.
	r.Exec(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'cdcrelay'`)

	successor := r.StartRelay("--brokers", r.Kafka.Addr())
	r.WaitRecords(201)
	Eventually(t, "the successor has forgotten them", func() bool { return r.LiveTopicEntries() == 0 })
	r.KafkaLink.Heal()
	frozen.Signal(syscall.SIGCONT)
	frozen.WaitLog("standing by")
	r.InsertMany(Load{Rows: 20, Keys: 3})
	r.Complete()
	successor.Stop()
	r.Complete()
}

func TestExactlyOnceLosesNothingWhenARestoreReusesIDs(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Env["CDCRELAY_DELIVERY"] = "exactly-once"
	r.Exec(`CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregatetype text, aggregateid text, payload text)`)
	r.MustRun("init")
	insert := func(payload string) {
		r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, payload) VALUES ('order', 'a', $1)`, payload)
	}
	backup, err := exec.CommandContext(t.Context(), r.Postgres.Tool("pg_dump"), "--no-publications", r.Postgres.URL(r.Name)).Output()
	Must(t, err)
	r.KillBeforeLedger(r.StartRelay(), func() { insert("before the restore") }, 1)

	r.DropSlot()
	r.Exec(`DROP SCHEMA cdcrelay CASCADE; DROP TABLE outbox`)
	restore := exec.CommandContext(t.Context(), r.Postgres.Tool("psql"), "-v", "ON_ERROR_STOP=1", r.Postgres.URL(r.Name))
	restore.Stdin = strings.NewReader(string(backup))
	Must(t, restore.Run())
	insert("after the restore")
	r.MustRun("recover", "--allow-missing")

	var got []string
	for _, record := range r.WaitRecords(2) {
		got = append(got, fmt.Sprintf("%s %s", Header(record, "id"), record.Value))
	}
	if want := "[1 before the restore 1 after the restore]"; fmt.Sprint(got) != want {
		t.Fatalf("Kafka has %v, want %s", got, want)
	}
}

func TestExactlyOnceRefusesADeletedLedgerTopic(t *testing.T) {
	t.Parallel()
	r := newExactlyOnceRig(t, Options{})
	topic := r.LedgerTopic()
	_, err := r.Admin.DeleteTopic(t.Context(), topic)
	Must(t, err)
	Eventually(t, "the topic is gone", func() bool {
		topics, err := r.Admin.ListTopics(t.Context())
		return err == nil && !topics.Has(topic)
	})
	r.Insert("order", "a", `1`)
	r.MustExit(1, []string{topic, "cdcrelay init --delivery exactly-once"}, "run")

	r.MustRun("init")
	r.StartRelay()
	r.Complete()
}

func TestRepeatedRecoveryDoesNotResendARowThatWasDeletedSince(t *testing.T) {
	t.Parallel()
	r := newExactlyOnceRig(t, Options{})
	r.Exec(`ALTER PUBLICATION ` + r.Slot + ` SET (publish = 'insert, update')`)
	id := r.Insert("order", "a", `1`)
	r.Exec(`CREATE TABLE earlier_head AS TABLE cdcrelay.head`)
	// A second name for the slot as it is now, since the recovery moves the first.
	r.Exec(`SELECT pg_copy_logical_replication_slot($1::text::name, ($1 || '_copy')::name)`, r.Slot)
	r.MustRun("recover")
	Eventually(t, "the row is published", func() bool { return len(r.Records()) == 1 })
	relay := r.StartRelay()
	Eventually(t, "Kafka has forgotten it", func() bool { return r.LiveTopicEntries() == 0 })
	relay.Stop()

	// What a kill just after publishing the table's rows would have left.
	r.DropSlot()
	r.Exec(`SELECT pg_copy_logical_replication_slot(($1::text || '_copy')::name, $1::name)`, r.Slot)
	r.Exec(`UPDATE cdcrelay.head SET state = 'recovering',
		(next_lsn, next_index, confirmable) = (SELECT next_lsn, next_index, confirmable FROM earlier_head)`)
	r.Exec(`DELETE FROM outbox WHERE id = $1`, id)
	r.MustRun("recover", "--allow-missing")
	if records := r.Records(); len(records) != 1 {
		t.Fatalf("Kafka has %d copies", len(records))
	}
}

func TestAttachedRowThatReachedKafkaBeforeACrashIsReplayedAtItsNewPosition(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Env["CDCRELAY_DELIVERY"], r.Env["CDCRELAY_ARCHIVE"] = "exactly-once", "1d"
	r.Exec(partitionedOutboxSQL + "CREATE TABLE late (LIKE outbox INCLUDING ALL);" + twoRowsSQL("late", "late"))
	r.MustRun("init")
	r.KillBeforeLedger(r.StartRelay(), func() { r.Exec("ALTER TABLE outbox ATTACH PARTITION late FOR VALUES IN ('late')") }, 2)
	r.StartRelay()
	r.WaitPublished(2)
	r.Replay("--from", "earliest")

	records := r.WaitRecords(4)
	if len(records) != 4 {
		t.Fatalf("Kafka has %d records", len(records))
	}
	for i, first := range records[:2] {
		again := records[i+2]
		var differ []string
		for _, header := range first.Headers {
			if Header(again, header.Key) != string(header.Value) {
				differ = append(differ, header.Key)
			}
		}
		if got := fmt.Sprint(differ); got != "[lsn ce_time ce_sequence]" || string(again.Value) != string(first.Value) {
			t.Errorf("the replay differs in %s, and has the value %s", got, again.Value)
		}
	}
}
