//go:build servers

package e2e

import (
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/twmb/franz-go/pkg/kgo"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// newReplayRig has a relay running.
func newReplayRig(t *testing.T, options Options) (*Rig, *Process) {
	t.Helper()
	t.Parallel()
	r := New(t, options)
	r.MustRun("init")
	return r, r.StartRelay()
}

// recordsOfReplay takes "" for the live relay's records.
func recordsOfReplay(r *Rig, run string) []*kgo.Record {
	r.T.Helper()
	return slices.DeleteFunc(r.Records(), func(record *kgo.Record) bool { return Header(record, "replay") != run })
}

func wantNothingReplayed(r *Rig) {
	r.T.Helper()
	if slices.ContainsFunc(r.Records(), func(record *kgo.Record) bool { return Header(record, "replay") != "" }) {
		r.T.Fatal("Kafka has a replayed record")
	}
}

// replayableParts is all of each record that a replay must keep, by topic and key.
func replayableParts(records []*kgo.Record) map[TopicKey][]kgo.Record {
	parts := map[TopicKey][]kgo.Record{}
	for _, record := range records {
		headers := slices.DeleteFunc(slices.Clone(record.Headers), func(h kgo.RecordHeader) bool { return h.Key == "replay" })
		key := TopicKey{Topic: record.Topic, Key: string(record.Key)}
		parts[key] = append(parts[key], kgo.Record{Partition: record.Partition, Value: record.Value, Headers: headers})
	}
	return parts
}

func TestReplaySendsTheSameRecordsAndWritesNothing(t *testing.T) {
	r, relay := newReplayRig(t, Options{})
	earlier := r.Insert("order", "key-1", `{}`)
	noted := r.CurrentLSN().String()
	r.InsertMany(Load{Rows: 60, Keys: 7, PerTransaction: 4})
	r.InsertMany(Load{Rows: 39, Keys: 3, AggregateType: "invoice"})
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload, headers) VALUES ('order', 'é', 'T', '"ü"', '{"trace": "a"}')`)
	r.WaitPublished(101)
	first := slices.DeleteFunc(r.Records(), func(record *kgo.Record) bool { return Header(record, "id") == earlier })

	result := r.Replay("--from", noted)
	if want := map[string]int64{r.Topic("order"): 61, r.Topic("invoice"): 39}; result.Sent != 100 || !reflect.DeepEqual(result.Topics, want) {
		t.Errorf("got %+v", result)
	}
	if !reflect.DeepEqual(replayableParts(recordsOfReplay(r, result.Run)), replayableParts(first)) {
		t.Error("the replayed records differ from the first ones")
	}
	if streams := len(relay.Logs("streaming")); streams != 1 || !relay.Running() {
		t.Errorf("the relay was disturbed, and has started streaming %d times", streams)
	}

	// A role that can only read is enough.
	r.Exec(`CREATE ROLE ` + r.Name + `_reader IN ROLE pg_read_all_data`)
	r.Env["PGOPTIONS"] = "-c role=" + r.Name + "_reader"
	r.MustExit(1, []string{"permission denied"}, "release")
	if again := r.Replay("--from", noted); again.Sent != 100 || again.Run == result.Run {
		t.Errorf("got %+v after the run %s", again, result.Run)
	}
}

func TestReplayRangeIncludesBothEnds(t *testing.T) {
	r, _ := newReplayRig(t, Options{})
	r.InsertMany(Load{Rows: 10, PerTransaction: 2})
	r.WaitPublished(10)
	records := r.Records()
	lsn := func(i int) string { return Header(records[i], "lsn") }
	asPsqlPrints := Value[string](r, `SELECT ($1::text::timestamptz AT TIME ZONE INTERVAL '+02:00')::text || '+02'`, Header(records[2], "ce_time"))

	r.WantReplayCount(6, "--from", lsn(2), "--to", lsn(6))
	r.WantReplayCount(6, "--from", asPsqlPrints, "--to", Header(records[6], "ce_time"))
	r.WantReplayCount(4, "--from", lsn(2)+"#1", "--to", lsn(6)+"#0")
	r.WantReplayCount(2, "--from", "earliest", "--to", "earliest")
	// The head stays behind the WAL while the outbox is quiet.
	r.Exec(`CREATE TABLE elsewhere ()`)
	r.WantReplayCount(10, "--from", "1h", "--to", r.CurrentLSN().String())
	r.WantReplayCount(0, "--from", r.CurrentLSN().String())

	r.MustExit(1, []string{"in the future", lsn(0) + " to " + lsn(9)}, "replay", "--from", "FFFF/0")
	r.MustExit(1, []string{"in the future", lsn(0) + " to " + lsn(9)}, "replay", "--from", "2999-01-01")
	r.MustExit(2, []string{"is before --from"}, "replay", "--from", lsn(6), "--to", lsn(2))
	r.MustExit(2, []string{"--to is not"}, "replay", "--from", "earliest", "--to", "")
	r.MustExit(2, []string{"--into"}, "replay", "--from", "earliest", "--into", "a b")
	r.MustExit(2, []string{"--only-topic"}, "replay", "--from", "earliest", "--only-topic", "")
	wantNothingReplayed(r)
}

func TestReplayRefusesDeletedAndChangedRowsBeforeSending(t *testing.T) {
	r, relay := newReplayRig(t, Options{})
	r.InsertMany(Load{Rows: 5000, Keys: 5})
	r.WaitPublished(5000)
	relay.Stop()
	r.MustExit(1, []string{"5000 events would differ", "routing settings"}, "replay", "--from", "earliest", "--topic", r.Topic("moved"))
	if moved := r.Replay("--from", "earliest", "--topic", r.Topic("moved"), "--allow-changed", "--dry-run"); moved.Topics[r.Topic("moved")] != 5000 {
		t.Errorf("got %+v", moved)
	}

	gone := Column[string](r, `DELETE FROM outbox WHERE seq > 4890 RETURNING id::text`)
	gone = append(gone, Value[string](r, `UPDATE outbox SET headers = '7' WHERE seq = 4600 RETURNING id::text`))
	changed := Value[string](r, `UPDATE outbox SET payload = '"edited"' WHERE seq = 4500 RETURNING id::text`)
	r.MustExit(1, []string{"111 events have lost", "--allow-missing", changed, "--allow-changed"}, "replay", "--from", "earliest")
	r.MustExit(1, []string{"--allow-changed"}, "replay", "--from", "earliest", "--allow-missing")
	r.MustExit(1, []string{"--allow-missing"}, "replay", "--from", "earliest", "--allow-changed", "--only-key", "key-0")
	wantNothingReplayed(r)

	result := r.ReplayResult(r.MustExit(0, gone, "replay", "--json", "--from", "earliest", "--allow-missing", "--allow-changed"))
	records := recordsOfReplay(r, result.Run)
	edited := slices.IndexFunc(records, func(record *kgo.Record) bool { return string(record.Value) == `"edited"` })
	if len(records) != 4889 || edited < 0 || result.Missing != 111 || result.Changed != 1 {
		t.Errorf("got %d records, the edited one at %d, %d missing and %d changed", len(records), edited, result.Missing, result.Changed)
	}
}

func TestReplaySaysWhatWasNeverPublished(t *testing.T) {
	r, relay := newReplayRig(t, Options{})
	r.Insert("order", "a", `{}`)
	discarded := r.Insert("not a topic", "b", `{}`)
	r.Insert("not a topic", "c", `{}`)
	r.WaitPublished(1)
	count := func(from string) int { return Value[int](r, "SELECT count(*) FROM "+from) }
	Eventually(t, "both are parked", func() bool { return count("cdcrelay.dead_letters") == 2 })
	r.MustRun("dlq", "discard", discarded, "--yes")
	Eventually(t, "one is discarded", func() bool { return count("cdcrelay.dead_letters") == 1 })
	relay.Stop()
	r.Insert("order", "a", `{}`)
	end := r.CurrentLSN().String()

	byTime := r.Start("replay", "--from", "earliest", "--to", "0s")
	r.MustExit(1, []string{"yet to deliver 1 event,"}, "replay", "--from", "earliest", "--to", end)
	if result := byTime.WaitExit(Patience); result.Code != 1 || !strings.Contains(result.Stderr, "yet to deliver") {
		t.Errorf("got %+v", result)
	}
	r.MustExit(0, []string{"parked and never published (see cdcrelay dlq list): 1", "discarded and never published: 1", "yet to deliver", "Events sent: 1,"},
		"replay", "--from", "earliest")
	if records := r.Records(); len(records) != 2 {
		t.Errorf("Kafka has %d records, want the published one twice", len(records))
	}
}

func TestReplayIntoACompactedTopicNeedsForce(t *testing.T) {
	r, _ := newReplayRig(t, Options{})
	topic := r.CreateTopic("order", 1, map[string]string{"cleanup.policy": "compact"})
	r.Insert("order", "a", `{}`)
	r.WaitPublished(1)
	r.MustExit(1, []string{topic + " is compacted", "--force"}, "replay", "--from", "earliest")
	r.MustExit(1, []string{topic + " is compacted"}, "replay", "--from", "earliest", "--dry-run")
	wantNothingReplayed(r)
	for _, flag := range []string{"--force", "--into=" + r.Topic("copy")} {
		if sent := recordsOfReplay(r, r.Replay("--from", "earliest", flag).Run); len(sent) != 1 {
			t.Errorf("%s sent %d records", flag, len(sent))
		}
	}
}

func TestReplayAsksOnATerminal(t *testing.T) {
	r, _ := newReplayRig(t, Options{})
	r.InsertMany(Load{Rows: 3})
	r.WaitPublished(3)
	answer := func(text string) (code int) {
		cmd := r.Command("replay", "--from", "earliest")
		terminal, err := pty.Start(cmd)
		Must(t, err)
		defer terminal.Close()
		_, err = terminal.WriteString(text + "\n")
		Must(t, err)
		shown, _ := io.ReadAll(terminal) // It ends with an error when the command exits.
		if before, _, asked := strings.Cut(string(shown), "[y/N]"); !asked || !strings.Contains(before, "3  "+r.Topic("order")) {
			t.Errorf("no counts before a question in:\n%s", shown)
		}
		_ = cmd.Wait()
		return cmd.ProcessState.ExitCode()
	}
	if code := answer("n"); code != 1 {
		t.Errorf("a no exits with %d", code)
	}
	wantNothingReplayed(r)
	if code, records := answer("y"), r.Records(); code != 0 || len(records) != 6 {
		t.Errorf("a yes exits with %d, and Kafka has %d records", code, len(records))
	}
}

func TestReplayKeepsItsRateAndItsRowsWhileTheyAreDeleted(t *testing.T) {
	r, _ := newReplayRig(t, Options{})
	r.InsertMany(Load{Rows: 6000, Keys: 5})
	r.WaitPublished(6000)
	started := time.Now()
	running := r.Start("replay", "--from", "earliest", "--rate", "1500", "--json")
	r.WaitRecords(6001)
	r.Exec(`DELETE FROM outbox`)
	result := r.ReplayResult(running.WaitExit(Patience))
	if took, records := time.Since(started), recordsOfReplay(r, result.Run); took < 4*time.Second || len(records) != 6000 {
		t.Errorf("%d records in %s, want 6000 in no less than 4 s", len(records), took)
	}
}

func TestReplayFindsRowsByAnyTypeOfID(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE TABLE outbox (id char(12), aggregatetype text, aggregateid text, payload bytea, place int)`)
	r.MustRun("init")
	r.StartRelay()
	r.Exec(`INSERT INTO outbox SELECT id, 'order', 'k', '\x00ff', 9 FROM unnest($1::text[]) id`, []string{"NULL", `a"b\c`, "{x,y}", " z"})
	r.Exec(`INSERT INTO outbox VALUES ('tombstone', 'order', 'k', NULL)`)
	r.WaitPublished(5)
	if run := r.Replay("--from", "earliest").Run; !reflect.DeepEqual(replayableParts(recordsOfReplay(r, run)), replayableParts(recordsOfReplay(r, ""))) {
		t.Error("the replayed records differ from the first ones")
	}
}

func TestReplayRefusesAnLSNThatARestoreMadeAmbiguous(t *testing.T) {
	r, relay := newReplayRig(t, Options{})
	noted := r.CurrentLSN().String()
	r.InsertMany(Load{Rows: 3, PerTransaction: 1})
	r.WaitPublished(3)
	relay.Stop()
	r.DropSlot()
	// This is how the head looks in a dump from another cluster.
	r.Exec(`UPDATE cdcrelay.head SET system_id = '1'`)
	r.InsertMany(Load{Rows: 2})
	r.MustRun("recover")
	records := r.WaitRecords(5)

	r.MustExit(1, []string{"ambiguous", "0:" + noted, "1:" + noted}, "replay", "--from", noted)
	r.WantReplayCount(5, "--from", "0:"+noted)
	r.WantReplayCount(2, "--from", "1:"+noted)
	r.WantReplayCount(4, "--from", Header(records[1], "lsn"))
	r.WantReplayCount(5, "--from", "1h")
}

func TestReplayRefusesARangeThatCleanupHasCut(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	relay := r.StartRelay("--retention", "0s")
	beforeCleaned := r.CurrentLSN().String()
	r.InsertMany(Load{Rows: 10, PerTransaction: 5})
	Eventually(t, "cleanup deletes the rows", func() bool { return len(r.Outbox()) == 0 })
	relay.Stop()
	r.MustExit(1, []string{"cleanup has removed", "can replay nothing"}, "replay", "--from", beforeCleaned)

	r.StartRelay()
	noted := r.CurrentLSN().String()
	r.InsertMany(Load{Rows: 100, PerTransaction: 10})
	r.WaitPublished(110)
	records := r.Records()
	exists := Header(records[10], "lsn") + " to " + Header(records[109], "lsn")
	for _, from := range []string{beforeCleaned, Header(records[9], "lsn"), Header(records[9], "ce_time"), "1h"} {
		r.MustExit(1, []string{"cleanup has removed", exists}, "replay", "--from", from)
	}
	r.MustExit(1, []string{"before the earliest", exists}, "replay", "--from", "earliest", "--to", beforeCleaned)
	wantNothingReplayed(r)

	available := r.Replay("--from", noted).Available
	for _, from := range []string{"earliest", available.From, available.FromTime.Format(time.RFC3339Nano)} {
		r.WantReplayCount(100, "--from", from, "--to", available.To)
	}
	r.MustExit(0, []string{"Cleanup has removed", "Events sent: 100,"}, "replay", "--from", beforeCleaned, "--allow-missing")
}

func TestReplayDoesNotFenceAnExactlyOnceRelay(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Env["CDCRELAY_DELIVERY"] = "exactly-once"
	r.MustRun("init")
	relay := r.StartRelay()
	r.InsertMany(Load{Rows: 5})
	r.WaitPublished(5)
	replayed := recordsOfReplay(r, r.Replay("--from", "earliest").Run)
	r.InsertMany(Load{Rows: 5})
	r.WaitPublished(10)
	if len(replayed) != 5 || replayed[0].Attrs.IsTransactional() || len(relay.Logs("streaming")) != 1 {
		t.Errorf("%d records were replayed, and the relay logged:\n%s", len(replayed), relay.Stderr())
	}
}

func TestReplayFromEarliestDoesNotStartAboveAHole(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	r.StartRelay()
	r.InsertMany(Load{Rows: 5, PerTransaction: 1})
	r.Exec(`DELETE FROM outbox WHERE id = $1`, r.Insert("order", "erased", `1`))
	Eventually(t, "the deleted row has left the ledger", func() bool {
		r.Insert("other", "a", `1`) // the relay looks only after new events
		return Value[bool](r, `SELECT deletes_seen FROM cdcrelay.head`)
	})

	r.MustExit(1, []string{"--allow-missing"}, "replay", "--from", "earliest")
	r.MustRun("replay", "--from", "earliest", "--allow-missing", "--only-topic", r.Topic("order"))
	replayed := 0
	for _, record := range r.Records() {
		if Header(record, "replay") != "" {
			replayed++
		}
	}
	if replayed != 5 {
		t.Fatalf("%d events were replayed, want the 5 from before the hole", replayed)
	}
}
