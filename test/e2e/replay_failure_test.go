//go:build servers

package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	. "cdcrelay/test/rig"
)

// wantResumeToFinish checks that the stopped replay and its resumption send every row between them.
func wantResumeToFinish(r *Rig, stopped Result, mention string, flags ...string) (resent int64) {
	r.T.Helper()
	first := r.ReplayResult(stopped)
	if stopped.Code != 1 || !strings.Contains(stopped.Stderr, mention) || !strings.Contains(stopped.Stderr, "--from "+first.Resume) {
		r.T.Fatalf("got %+v", stopped)
	}
	second := r.Replay(append(flags, "--from", first.Resume)...)
	replayed := map[string]bool{}
	for _, record := range append(recordsOfReplay(r, first.Run), recordsOfReplay(r, second.Run)...) {
		replayed[Header(record, "id")] = true
	}
	if rows := len(r.Outbox()); len(replayed) != rows {
		r.T.Fatalf("%d of %d events were replayed, resuming at %s", len(replayed), rows, first.Resume)
	}
	return second.Sent
}

func TestInterruptedReplayResumesWithinATransaction(t *testing.T) {
	r, _ := newReplayRig(t, Options{})
	r.InsertMany(Load{Rows: 2000})
	r.WaitPublished(2000)
	running := r.Start("replay", "--from", "earliest", "--rate", "20", "--json")
	r.WaitRecords(2005)
	running.Signal(syscall.SIGINT)
	stopped := running.WaitExit(Patience)
	if before, after := r.ReplayResult(stopped).Sent, wantResumeToFinish(r, stopped, "interrupted"); before == 0 || before+after != 2000 {
		t.Errorf("%d events were sent before the interruption, and %d after", before, after)
	}
}

func TestInterruptedReplayResumesBelowAnEventThatWasPublishedLate(t *testing.T) {
	r, _ := newReplayRig(t, Options{})
	r.CreateTopic("big", 1, map[string]string{"max.message.bytes": "1000"})
	late := Value[string](r, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		SELECT 'big', 'k', 'T', jsonb_agg(md5(n::text)) FROM generate_series(1, 200) n RETURNING id::text`)
	r.InsertMany(Load{Rows: 4500, Keys: 5})
	r.WaitPublished(4500)
	Eventually(t, "it is parked", func() bool { return Value[bool](r, `SELECT EXISTS (SELECT FROM cdcrelay.dead_letters)`) })
	r.SetTopicConfig("big", "max.message.bytes", "100000")
	r.MustRun("dlq", "retry", late)
	r.WaitPublished(4501)

	running := r.Start("replay", "--from", "earliest", "--rate", "20", "--json")
	r.WaitRecords(4505)
	running.Signal(syscall.SIGINT)
	wantResumeToFinish(r, running.WaitExit(Patience), "stopped after")
}

func TestReplayStopsAtARecordThatKafkaRefuses(t *testing.T) {
	r, _ := newReplayRig(t, Options{})
	r.InsertMany(Load{Rows: 3, PerTransaction: 1})
	big := Value[string](r, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		SELECT 'order', 'key-0', 'T', jsonb_agg(md5(n::text)) FROM generate_series(1, 200) n RETURNING id::text`)
	r.InsertMany(Load{Rows: 1000})
	r.WaitPublished(1004)
	small := r.CreateTopic("small", 1, map[string]string{"max.message.bytes": "2000"})

	stopped := r.Run("replay", "--from", "earliest", "--into", small, "--json")
	if sent := recordsOfReplay(r, r.ReplayResult(stopped).Run); len(sent) != 3 {
		t.Errorf("%d records were sent, want the 3 before the refused one", len(sent))
	}
	r.SetTopicConfig("small", "max.message.bytes", "1000000")
	if resent := wantResumeToFinish(r, stopped, big, "--into", small); resent != 1001 {
		t.Errorf("the resumed replay sent %d events", resent)
	}
}

func TestReplayGivesUpOnASilentKafka(t *testing.T) {
	t.Parallel()
	replayGivesUpOnASilentKafka(t, true)
}

func replayGivesUpOnASilentKafka(t *testing.T, shortTimeouts bool) {
	r := New(t, Options{KafkaLink: true, ShortTimeouts: shortTimeouts})
	r.MustRun("init")
	relay := r.StartRelay()
	r.InsertMany(Load{Rows: 2000, Keys: 5, PerTransaction: 100})
	r.WaitPublished(2000)
	relay.Stop()
	r.KafkaLink.Refuse()
	r.MustExit(1, []string{"nothing was sent"}, "replay", "--from", "earliest")
	r.KafkaLink.Heal()

	running := r.Start("replay", "--from", "earliest", "--rate", "20", "--json")
	r.WaitRecords(2005)
	r.KafkaLink.Refuse()
	stopped := running.WaitExit(Patience)
	r.KafkaLink.Heal()
	wantResumeToFinish(r, stopped, "acknowledged nothing")
}

// otherClusterForReplay has only the given topics, and creates none.
func otherClusterForReplay(t *testing.T, topics ...string) string {
	t.Helper()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.ClusterID("other"), kfake.SeedTopics(1, topics...))
	Must(t, err)
	t.Cleanup(cluster.Close)
	return cluster.ListenAddrs()[0]
}

func TestReplayGivesUpOnAMissingTopic(t *testing.T) {
	r, _ := newReplayRig(t, Options{})
	r.Insert("order", "a", `{}`)
	r.WaitPublished(1)
	r.MustExit(1, []string{"does not exist", "To resume: --from " + Header(r.Records()[0], "lsn")},
		"replay", "--from", "earliest", "--brokers", otherClusterForReplay(t, "unrelated"))
}

func TestReplayRunbook(t *testing.T) {
	r, _ := newReplayRig(t, Options{})
	book := r.Runbook("replay.md")
	other := otherClusterForReplay(t, r.Topic("order"), r.Topic("invoice"))
	r.Insert("invoice", "order-17", `{}`)
	noted := strings.TrimSpace(book.Step("Replay from an LSN").Stdout)
	r.Insert("order", "order-17", `{}`)
	r.InsertMany(Load{Rows: 130})
	r.WaitPublished(132)
	book.Examples = map[string]string{
		"16/B374D848": noted, "2026-03-14": Value[string](r, `SELECT (current_date + 1)::text`),
		"outbox.event.order": r.Topic("order"), "orders.rebuild": r.Topic("rebuild"), "kafka-new:9092": other,
		"16/B3750A10": Value[string](r, `SELECT max(max_lsn)::text FROM cdcrelay.ledger`),
	}
	wantPrinted := func(heading string, wants ...string) {
		t.Helper()
		for i, result := range book.Run(heading) {
			if !strings.Contains(result.Stdout, wants[i]) {
				t.Errorf("%s: no %q in:\n%s", heading, wants[i], result.Stdout)
			}
		}
	}
	wantPrinted("Replay from an LSN", "Events to send: 131.", "Events sent: 131,")
	wantPrinted("Choose the range", "T23:59:59.999999Z.")
	wantPrinted("Narrow or redirect", "Events sent: 1,", "132  "+r.Topic("rebuild"))
	wantPrinted("Fill another cluster", "Events sent: 132,")
	wantPrinted("Resume", "Events sent: 10,")
	r.Exec(`UPDATE outbox SET type = 'Renamed' WHERE seq = 1`)
	wantPrinted("When it refuses", "Changed since they were published: 1.")
	if got, want := len(r.Records()), 132+131+1+132+10+132; got != want {
		t.Errorf("Kafka has %d records, want %d", got, want)
	}

	consumer, err := kgo.NewClient(kgo.SeedBrokers(other), kgo.ConsumeTopics(r.Topic("invoice")))
	Must(t, err)
	defer consumer.Close()
	if records := consumer.PollFetches(t.Context()).Records(); len(records) != 1 || string(records[0].Key) != "order-17" {
		t.Errorf("the other cluster has %v", records)
	}
}
