//go:build servers

package e2e

import (
	"bufio"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestParkedEventHoldsItsKeyThroughACrashUntilRetried(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	relay := r.StartRelay()
	r.Insert("order", "a", `1`)
	large := r.Insert("order", "a", Incompressible(2<<20))
	held := r.Insert("order", "a", `3`)
	r.Insert("order", "b", `1`)
	r.WaitConfirmed(r.CurrentLSN())
	r.Delivered(r.OutboxWithout(large, held))
	r.WantParkedGroups("too_large order 1+1")
	if line := relay.WaitLog("event parked"); line["cause"] != "too_large" {
		t.Errorf("logged %v", line)
	}

	relay.Kill()
	r.StartRelay()
	later := r.Insert("order", "a", `4`)
	r.Insert("order", "b", `2`)
	r.WaitParked(3)
	r.AskDLQ(1, "failed too_large, held 2", "retry", large)
	r.AskDLQ(1, "held 2", "retry", held)
	r.Delivered(r.OutboxWithout(large, held, later))

	r.SetTopicConfig("order", "max.message.bytes", "4194304")
	r.AskDLQ(0, "published 3", "retry", "--all")
	r.Complete()
	r.MustExit(0, []string{"Nothing is parked"}, "dlq", "list")
}

func TestCompactedTopicParksOnlyTheEventWithoutAKey(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.Exec(`ALTER TABLE outbox ALTER aggregateid DROP NOT NULL`)
	r.CreateTopic("order", 1, map[string]string{"cleanup.policy": "compact"})
	r.StartRelay()
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		SELECT 'order', unnest(ARRAY['a', NULL, '', 'b']), 'Tested', '{}'`)
	r.WaitConfirmed(r.CurrentLSN())

	r.WantParkedGroups("invalid_record order 1+0")
	r.Delivered(r.OutboxWithout(Value[string](r, `SELECT id::text FROM outbox WHERE aggregateid IS NULL`)))
	r.AskDLQ(0, "", "discard", "--yes", "--only-key", "")
}

func TestRefusedCodecStopsTheRelayAndParksNothing(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, r.Topic("order")))
	Must(t, err)
	defer fake.Close()
	refusal := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.UnsupportedCompressionType, Count: -1})
	r.Env["CDCRELAY_BROKERS"] = fake.ListenAddrs()[0]
	r.MustRun("init")
	r.Insert("order", "a", `1`)
	committed := r.CurrentLSN()

	r.MustExit(1, []string{"zstd", "--compression"}, "run", "--compression", "zstd")

	if parked := r.Parked(); parked != 0 {
		t.Errorf("%d events are parked", parked)
	}
	refusal.Remove()
	r.StartRelay()
	r.WaitConfirmed(committed)
	if published := Value[int](r, `SELECT count(*) FROM cdcrelay.ledger WHERE outcome = 'published'`); published != 1 {
		t.Errorf("the ledger has %d entries once the codec works, want 1", published)
	}
}

func TestOutageLongerThanATopicsGraceParksNothing(t *testing.T) {
	t.Parallel()
	outageParksNothing(t, true)
}

func outageParksNothing(t *testing.T, shortTimeouts bool) {
	r := New(t, Options{KafkaLink: true, ShortTimeouts: shortTimeouts})
	r.MustRun("init")
	r.StartRelay()
	r.Insert("order", "a", `1`)
	r.WaitConfirmed(r.CurrentLSN())

	r.KafkaLink.Refuse()
	r.Insert("never-seen", "a", `1`)
	r.InsertMany(Load{Rows: 120, Keys: 10, Padding: 100_000}) // more than the relay keeps in memory
	time.AfterFunc(r.Timeout(15*time.Second), func() { r.KafkaLink.Heal(); r.KafkaLink.Hold() })
	Throughout(t, r.Timeout(30*time.Second)+3*time.Second, "nothing is parked", func() bool { time.Sleep(time.Second); return r.Parked() == 0 })
	r.KafkaLink.Heal()

	r.Complete()
}

func TestDiscardGivesUpOnlyWhatWasChosen(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	relay := r.StartRelay()
	first := r.InsertBadHeaders("order", "a")
	r.Insert("order", "a", `1`)
	second := r.InsertBadHeaders("order", "a")
	unwanted := r.Insert("order", "a", `2`)
	r.Insert("order", "a", `3`)
	other := r.InsertBadHeaders("order", "b")
	r.Insert("order", "b", `1`)
	r.WaitParked(7)
	r.WantParkedGroups("bad_headers order 2+5")

	r.MustExit(1, []string{"no parked event", "absent"}, "dlq", "discard", "--yes", first, "absent")
	for _, form := range [][]string{{"--all"}, {"--all", "--json"}, {"--only-key", "a", "--include-held"}, {"--only-topic", "none"}} {
		r.MustExit(2, []string{"no terminal", "--yes"}, append([]string{"dlq", "discard"}, form...)...)
	}
	r.AskDLQ(0, "discarded 1, held 1", "discard", strings.ToUpper(unwanted))
	r.AskDLQ(0, "discarded 1, failed bad_headers, held 1, published 1", "discard", "--yes", "--only-key", "a")
	r.WantParkedGroups("bad_headers order 2+2")

	relay.Stop()
	Eventually(t, "the relay's session ends", func() bool {
		return !DLQJSON[DLQAnswer](r, 0, "discard", "--all", "--dry-run").RelayRunning
	})
	r.MustExit(0, []string{"No relay is running"}, "dlq", "discard", "--yes", "--all")
	r.MustExit(0, []string{"a discard came first: 2"}, "dlq", "retry", "--all")
	r.StartRelay()
	r.WaitParked(0)

	want := []string{first, second, unwanted, other}
	r.Delivered(r.OutboxWithout(want...))
	discarded := Column[string](r, `SELECT unnest(ids) FROM cdcrelay.ledger WHERE outcome = 'discarded'`)
	slices.Sort(want)
	if slices.Sort(discarded); !slices.Equal(discarded, want) {
		t.Errorf("the ledger has %q as discarded, want %q", discarded, want)
	}
}

func TestDiscardAsksOnATerminalAndTakesNoLaterEvent(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.StartRelay()
	r.InsertBadHeaders("order", "a")
	r.WaitParked(1)
	discardAll := func(reply string, beforeReply func()) (code int) {
		cmd := r.Command("dlq", "discard", "--all")
		terminal, err := pty.Start(cmd)
		Must(t, err)
		defer terminal.Close()
		if question, _ := bufio.NewReader(terminal).ReadString('?'); !strings.Contains(question, "give up for good: 1.") {
			t.Fatalf("the terminal shows %q", question)
		}
		beforeReply()
		_, err = terminal.WriteString(reply + "\n")
		Must(t, err)
		_ = cmd.Wait() // The exit code tells.
		return cmd.ProcessState.ExitCode()
	}

	if code := discardAll("", func() {}); code != 1 || Value[int](r, `SELECT requests FROM cdcrelay.head`) != 0 {
		t.Fatalf("without a yes, it exited with %d or stored a request", code)
	}
	var later string
	if code := discardAll("y", func() { later = r.InsertBadHeaders("order", "b"); r.WaitParked(2) }); code != 0 {
		t.Fatalf("after a yes, it exited with %d", code)
	}
	r.WaitParked(1)
	r.MustRun("dlq", "show", later)
}

func TestOperatorCanFindAndNameEveryParkedEvent(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustExit(1, []string{"cdcrelay init"}, "dlq", "list")
	r.Exec(`CREATE TABLE outbox (id text, seq serial, aggregatetype text, aggregateid text, payload text)`)
	r.MustRun("init")
	r.StartRelay()
	r.Exec(`INSERT INTO outbox (id, aggregatetype, aggregateid, payload) VALUES
		('', 'order', 'a', 'secret'), ('twin', E'bad\x1b[2J', E'k\x1b[2J', E'secret\x1b[2J'), ('twin', 'order', 'a', 'x'), ('O''Hare', 'order', 'a', 'x')`)
	r.WaitParked(4)

	var ids []string
	for after := ""; ; {
		page := DLQJSON[DLQListing](r, 0, "list", "--include-held", "--limit", "3", "--after", after)
		for _, e := range page.Events {
			ids = append(ids, e.ID)
		}
		if after = page.Next; after == "" {
			break
		}
	}
	if len(ids) != 4 || !strings.HasSuffix(ids[0], "#0") || !slices.Equal(ids[1:], []string{"twin", "twin", "O'Hare"}) {
		t.Fatalf("the pages list %q", ids)
	}
	nameless, twin := ids[0], strings.TrimSuffix(ids[0], "0")+"1"

	r.MustExit(1, []string{"several", twin}, "dlq", "show", "twin")
	r.MustExit(0, []string{"Waits for:  " + nameless}, "dlq", "show", "O'Hare")
	shown := r.MustExit(0, []string{nameless, "no_id"}, "dlq", "list").Stdout +
		r.MustExit(0, []string{"illegal_topic"}, "dlq", "show", twin).Stdout + r.MustRun("dlq", "show", twin, "--json").Stdout
	if strings.Contains(shown, "secret") {
		t.Errorf("a payload shows without --payload:\n%s", shown)
	}
	if shown += r.MustExit(0, []string{"payload: secret"}, "dlq", "show", twin, "--payload").Stdout; strings.Contains(shown, "\x1b") {
		t.Errorf("a control character reaches the terminal: %q", shown)
	}
	for _, wrong := range [][]string{
		{"discard"}, {"discard", "twin", "--all"}, {"discard", "--all", "--only-key", "a"}, {"discard", "--all", "--topic", "x"},
		{"discard", "--only-key", "a", "--only-key", "b"}, {"retry", "--only-cause", "big"},
		{"list", "--after", "twin"}, {"list", "--limit", "0"}, {"lsit"},
	} {
		r.MustExit(2, nil, append([]string{"dlq"}, wrong...)...)
	}
	r.AskDLQ(0, "discarded 1, published 2", "discard", "--yes", strings.ToLower(nameless))
}

func TestBusyHeldKeyCatchesUpAfterRetry(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.CreateTopic("order", 1, map[string]string{"max.message.bytes": "65536"})
	r.StartRelay()
	large := r.Insert("order", "key-0", Incompressible(100_000))
	r.InsertMany(Load{Rows: 5000}) // several times what is fetched at once
	writer := r.StartSteadyWriter("order", 1)
	writer.WaitFlowing(r)

	r.SetTopicConfig("order", "max.message.bytes", "1048576")
	r.MustRun("dlq", "retry", large, "--wait", "0")
	r.WaitParked(0)
	writer.WaitFlowing(r)
	Throughout(t, time.Second, "the key's new events are not parked", func() bool { return r.Parked() == 0 })

	writer.Stop()
	r.Complete()
}

func TestRiskyTopicSettingsAreReportedAtStart(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	topic := r.CreateTopic("order", 1, nil)
	line := r.StartRelay().WaitLog("Kafka can lose acknowledged events")
	if topics, _ := line["topics"].([]any); line["setting"] != "replication factor 1" || len(topics) != 1 || topics[0] != topic {
		t.Errorf("logged %v", line)
	}
}

// These share a broker that creates no topics.
func TestWithoutTopicCreation(t *testing.T) {
	t.Parallel()
	kafka := startKafkaWithoutTopicCreation(t)
	for name, test := range map[string]struct {
		run           func(*Rig)
		shortTimeouts bool
	}{
		"unusable topics are parked with their causes": {parksUnusableTopics, true},
		"a flood for a missing topic stalls no other":  {floodStallsNoOtherTopic, false},
		"the runbook's commands work":                  {followsDeadLetterRunbook, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test.run(rigWithOrderTopic(t, Options{Kafka: kafka, ShortTimeouts: test.shortTimeouts}))
		})
	}
}

func startKafkaWithoutTopicCreation(t *testing.T) *stack.Kafka {
	t.Helper()
	return StartKafka(t, stack.KafkaOptions{Properties: stack.Settings{"auto.create.topics.enable": "false"}})
}

func rigWithOrderTopic(t *testing.T, options Options) *Rig {
	t.Helper()
	r := New(t, options)
	r.MustRun("init")
	r.CreateTopic("order", 1, nil)
	return r
}

func parksUnusableTopics(r *Rig) {
	r.StartRelay("--topic", "{aggregatetype}")
	inserted := time.Now()
	absent := Expected{ID: r.Insert(r.Topic("absent"), "a", `1`), Topic: r.Topic("absent"), Key: "a"}
	r.Insert("bad name!", "a", `1`)
	r.Insert("", "a", `1`)
	sound := Expected{ID: r.Insert(r.Topic("order"), "a", `1`), Topic: r.Topic("order"), Key: "a"}

	r.Delivered([]Expected{sound})
	if r.Parked() > 2 {
		r.T.Fatal("the sound event waited until the missing topic's was parked")
	}
	r.WaitParked(3)
	if waited := time.Since(inserted); waited < r.Timeout(30*time.Second) {
		r.T.Errorf("the missing topic had only %s to appear", waited)
	}
	r.WantParkedGroups("topic_missing absent 1+0", "illegal_topic bad name! 1+0", "illegal_topic  1+0")
	r.AskDLQ(1, "failed topic_missing", "retry", absent.ID)

	r.CreateTopic("absent", 1, nil)
	r.Delivered([]Expected{absent, sound})
	r.WaitParked(2)
}

func floodStallsNoOtherTopic(r *Rig) {
	relay := r.StartRelay()
	r.InsertMany(Load{Rows: 1200, AggregateType: "absent", Keys: 7, Padding: 10_000})
	r.Insert("order", "a", `1`)
	Within(r.T, 25*time.Second, "the other topic flows during the grace", func() bool { return len(r.Records()) == 1 })
	r.WaitParked(1200)

	relay.Stop()
	r.StartRelay()
	r.Insert("absent", "key-1", `"after the restart"`)
	r.CreateTopic("absent", 3, nil)
	r.Complete()
	r.WaitParked(0)
}

func followsDeadLetterRunbook(r *Rig) {
	book := r.Runbook("dead-letters.md")
	relay := r.StartRelay()
	large := r.Insert("order", "order-17", Incompressible(2<<20))
	held := r.Insert("order", "order-17", `2`)
	garbled := r.InsertBadHeaders("order", "order-18")
	r.Insert("order", "order-18", `2`)
	hopeless := []string{garbled, r.Insert("bad name", "a", `1`), r.Insert("bad name", "a", `2`)}
	misrouted := []string{r.Insert("order line", "a", `1`), r.Insert("order line", "a", `2`)}
	r.WaitParked(8)
	book.Examples = map[string]string{
		"0b9f6c1e-52f7-4a38-9d0c-7a1de3c4b8a2": large, "5d2c7a90-81be-4f0c-a6e3-c94f1b07d355": garbled,
		"outbox.event.": r.Topic(""), "outbox.events": r.Topic("events"),
	}
	expect := func(heading string, mentions ...string) {
		r.T.Helper()
		r.MustExit(0, mentions, book.Args(heading)...)
	}

	expect("See what is parked", "too_large", "bad_headers", "illegal_topic", large)
	expect("See what is parked", "max.message.bytes", "Behind it:  1")
	expect("See what is parked", "payload: ")
	expect("See what is parked", held)

	r.SetTopicConfig("order", "max.message.bytes", "4194304")
	expect("Raise a size limit", "Published: 2.")

	expect("Give an event up", "Events to discard: 1. Held behind them: 1.")
	expect("Give an event up", "Discarded: 1.", "Published: 1.")
	expect("Give an event up", "Discarded: 2.")

	r.InsertMany(Load{Rows: 9, AggregateType: "invoice", Padding: 1_000_000}) // enough to cut the grace short
	r.WaitParked(11)
	r.CreateTopic("invoice", 1, nil)
	r.WaitParked(2)
	expect("Create a topic, or grant access", "No parked event matches")

	relay.Stop()
	r.CreateTopic("events", 1, nil)
	r.Start(book.Args("Correct the routing")...).WaitLog("streaming")
	expect("Correct the routing", "Published: 2.")

	want := r.OutboxWithout(hopeless...)
	for i := range want {
		if slices.Contains(misrouted, want[i].ID) {
			want[i].Topic = r.Topic("events")
		}
	}
	r.Delivered(want)
}
