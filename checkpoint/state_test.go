package checkpoint_test

import (
	"flag"
	"os"
	"testing"
	"time"

	"pgregory.net/rapid"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
)

func TestMain(m *testing.M) {
	// Defaults only: the command line is parsed later, and can ask for other seeds and more runs.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500", "rapid.steps": "200", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func TestNothingIsLostOrReorderedUnderAnyInterleaving(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		t.Repeat(map[string]func(*rapid.T){
			"":     w.check,
			"read": w.read,
			"read on": func(t *rapid.T) {
				for range 4 {
					w.read(t)
				}
			},
			"acknowledge":   w.acknowledge,
			"refuse":        w.refuse,
			"lose topic":    w.loseTopic,
			"begin commit":  w.beginCommit,
			"finish commit": w.finishCommit,
			"begin fetch":   w.beginFetch,
			"finish fetch":  w.finishFetch,
			"commit and fetch": func(t *rapid.T) {
				w.beginCommit(t)
				w.finishCommit(t)
				w.beginFetch(t)
			},
			"start spooling":   w.startSpooling,
			"begin read back":  w.beginReadBack,
			"finish read back": w.finishReadBack,
			"request":          w.request,
			"apply":            w.applyRequests,
			"probe":            func(*rapid.T) { w.state.Probe() },
			"restart": func(t *rapid.T) {
				if rapid.IntRange(0, 3).Draw(t, "really") == 0 {
					w.restart(t)
				}
			},
		})

		w.heal(t)
		if w.progress.Confirmable != w.end || len(w.parked) > 0 || len(w.blocks) > 0 || w.state.Outstanding() > 0 || w.state.Parked() > 0 {
			t.Fatalf("the relay did not reach the end, %s: %s", w.end, w)
		}
		for _, r := range w.wal {
			if !w.inKafka[r.position] && !w.discarded[r.position] {
				t.Fatalf("%s is lost", r.position)
			}
		}
	})
}

func recordAt(lsn event.LSN, topic, key string, size int) *event.Record {
	record := &event.Record{Topic: topic, Key: []byte(key)}
	record.Position.LSN, record.Values = lsn, [][]byte{make([]byte, size)}
	return record
}

func TestOneStuckEventKeepsProgressSmall(t *testing.T) {
	state := checkpoint.New(event.Progress{Confirmable: 5}, checkpoint.DefaultLimits())
	state.Admit(recordAt(10, "stuck", "k", 1))
	for lsn := event.LSN(11); lsn < 5000; lsn++ {
		flowing := recordAt(lsn, "flowing", "k", 1)
		state.Admit(flowing)
		state.AdvanceTo(lsn + 1)
		state.Acknowledge(flowing)
	}

	progress := state.TakeChanges().Progress
	if progress.Confirmable != 5 || len(progress.Unsettled) != 1 || progress.Unsettled[0].LSN != 10 {
		t.Fatalf("progress is %+v", progress)
	}
}

func TestAnUnsettledEventThatTheStreamSkipsIsNoticed(t *testing.T) {
	unsettled := event.Position{LSN: 10}
	state := checkpoint.New(event.Progress{Next: event.Position{LSN: 30}, Unsettled: []event.Position{unsettled}}, checkpoint.DefaultLimits())
	state.AdvanceTo(20)

	if position, missed := state.Missed(); !missed || position != unsettled {
		t.Fatalf("Missed() = %s, %t", position, missed)
	}
	if state.Confirmable() > unsettled.LSN {
		t.Fatalf("the slot may move to %s", state.Confirmable())
	}
}

func TestConfirmableNeverGoesBackWhileEventsAreOwed(t *testing.T) {
	state := checkpoint.New(event.Progress{
		Confirmable: 5, Next: event.Position{LSN: 100}, Unsettled: []event.Position{{LSN: 10}, {LSN: 50}},
	}, checkpoint.DefaultLimits())
	state.AdvanceTo(8)
	first := recordAt(10, "t", "k", 1)
	state.Admit(first)
	before := state.TakeChanges().Progress.Confirmable
	state.Acknowledge(first)

	if after := state.Confirmable(); before != 8 || after < before {
		t.Fatalf("confirmable went from %s to %s", before, after)
	}
}

func TestAMissingTopicKeepsItsGraceUnlessItFillsTheBudget(t *testing.T) {
	state := checkpoint.New(event.Progress{}, checkpoint.DefaultLimits())
	state.Admit(recordAt(1, "absent", "k", 10))
	if state.Stuck("absent", 29*time.Second) || !state.Stuck("absent", 30*time.Second) {
		t.Fatal("the grace is not 30 s")
	}

	for lsn := event.LSN(2); state.Backpressure(recordAt(lsn, "absent", "k", 100_000)) == checkpoint.NoBackpressure; lsn++ {
		state.Admit(recordAt(lsn, "absent", "k", 100_000))
	}
	if state.Stuck("absent", time.Second) {
		t.Error("a topic that may be being created is parked")
	}
	if !state.Stuck("absent", 2*time.Second) {
		t.Error("a topic that fills the budget is not parked early")
	}
}

func TestOtherKeysFlowPastAParkedEvent(t *testing.T) {
	state := checkpoint.New(event.Progress{}, checkpoint.DefaultLimits())
	keyed, keyless := recordAt(1, "t", "a", 1), recordAt(2, "t", "", 1)
	keyless.Key = nil
	for _, refused := range []*event.Record{keyed, keyless} {
		state.Admit(refused)
		state.Refuse(refused, &event.Fault{Cause: event.TooLarge}, nil)
	}

	laterKeyless := recordAt(6, "t", "", 1)
	laterKeyless.Key = nil
	if state.Admit(recordAt(3, "t", "a", 1)) {
		t.Error("the same key is not held")
	}
	if !state.Admit(recordAt(4, "t", "b", 1)) || !state.Admit(recordAt(5, "other", "a", 1)) || !state.Admit(laterKeyless) {
		t.Error("another key, another topic or an event without a key is held")
	}
}

func TestOnlyALoneTransactionMayGoBeyondTheBudget(t *testing.T) {
	limits := checkpoint.DefaultLimits()
	cost := checkpoint.Cost(recordAt(1, "topic", "k", 1000))
	limits.Bytes, limits.TransactionBytes = 3*cost, 5*cost
	state := checkpoint.New(event.Progress{}, limits)
	earlier := recordAt(1, "topic", "k", 1000)
	state.Admit(earlier)
	var admitted uint32
	fill := func() uint32 {
		for ; ; admitted++ {
			record := recordAt(2, "topic", "k", 1000)
			if record.Position.Index = admitted; state.Backpressure(record) != checkpoint.NoBackpressure {
				return admitted
			}
			state.Admit(record)
		}
	}
	if got := fill(); got != 2 {
		t.Errorf("%d events fit beside an earlier transaction's, want 2", got)
	}
	state.Acknowledge(earlier)
	if got := fill(); got != 5 {
		t.Errorf("%d events of a lone transaction fit, want 5", got)
	}
}
