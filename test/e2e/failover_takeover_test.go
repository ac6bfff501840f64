//go:build servers

package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func wantTakeover(r *Rig, by *Process, limit time.Duration) {
	r.T.Helper()
	began := time.Now()
	Within(r.T, limit, "the standby takes over", func() bool { return len(by.Logs("streaming")) > 0 })
	r.T.Logf("took over after %s", time.Since(began).Round(10*time.Millisecond))
}

func TestStandbyTakesOverWhenTheActiveInstanceEnds(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	first := r.StartRelay()
	second := r.StartWaitingInstance()
	writer := r.StartSteadyWriter("order", 7)
	writer.WaitFlowing(r)
	if len(second.Logs("streaming")) > 0 {
		t.Fatal("both instances stream")
	}

	first.Stop()
	wantTakeover(r, second, 5*time.Second)
	writer.Stop()
	r.Complete()

	third := r.StartWaitingInstance()
	writer = r.StartSteadyWriter("order", 7)
	writer.WaitFlowing(r)
	r.AllowDuplicates("the killed relay may have sent events that it had not recorded")
	second.Kill()
	wantTakeover(r, third, 5*time.Second)
	writer.WaitFlowing(r)
	writer.Stop()
	r.Complete()
}

func TestFrozenInstanceIsReplacedAndWakesAsAStandby(t *testing.T) {
	t.Parallel()
	replacesAFrozenInstance(t, true)
}

func replacesAFrozenInstance(t *testing.T, shortTimeouts bool) {
	r := New(t, Options{ShortTimeouts: shortTimeouts})
	r.MustRun("init")
	frozen := r.StartRelay()
	successor := r.StartWaitingInstance()
	writer := r.StartSteadyWriter("order", 7)
	writer.WaitFlowing(r)

	frozen.Signal(syscall.SIGSTOP)
	wantTakeover(r, successor, r.Timeout(60*time.Second))
	writer.WaitFlowing(r)
	const generationSQL = `SELECT generation FROM cdcrelay.head`
	generation, walsender := Value[int](r, generationSQL), r.WalsenderPID()

	frozen.Signal(syscall.SIGCONT)
	frozen.WaitLog("standing by")
	writer.WaitFlowing(r)
	writer.Stop()
	r.AllowDuplicates("the relay may have frozen with events that it had sent and not recorded")
	r.Complete()
	if Value[int](r, generationSQL) != generation || r.WalsenderPID() != walsender {
		t.Error("the woken instance disturbed its successor")
	}
	if twice := Value[int](r, `SELECT count(id) - count(DISTINCT id) FROM cdcrelay.ledger, unnest(ids) id`); twice != 0 {
		t.Errorf("the ledger lists %d events twice", twice)
	}
}

// promoteUnderLoad crashes the primary, and checks that the relay follows.
func promoteUnderLoad(r *Rig, standby *stack.Postgres, relay *Process) {
	r.T.Helper()
	writer := r.StartSteadyWriter("order", 7)
	writer.WaitFlowing(r)
	// The crash finds the relay in the middle of a burst, and the writer still committing. The burst has a topic of its
	// own, because seq is not the commit order of overlapping transactions.
	r.InsertMany(Load{AggregateType: "burst", Rows: 3000, Keys: 7, PerTransaction: 1000})
	r.Postgres.StopImmediate()
	writer.Stop()
	Must(r.T, standby.Promote())
	r.UsePostgres(standby)
	writer = r.StartSteadyWriter("order", 7)

	changed := relay.WaitLog("timeline changed")
	history := Value[string](r, `SELECT pg_read_file('pg_wal/00000002.history')`)
	if forked, err := pglogrepl.ParseLSN(strings.Fields(history)[1]); err != nil || changed["lsn"] != forked.String() {
		r.T.Errorf("logged %v, but the timeline's history is %q", changed, history)
	}
	relay.WaitLogCount("streaming", 2)
	writer.WaitFlowing(r)
	writer.Stop()
	r.AllowDuplicates("the standby may have missed the ledger's last entries")
	r.Complete()
}

func TestRelayRecoversOnAPromotedStandbyThatLacksTheSlot(t *testing.T) {
	t.Parallel()
	r, standby := NewWithStandby(t, stack.PostgresOptions{})
	if standby.Major >= 17 {
		Must(t, standby.Configure(stack.Settings{"sync_replication_slots": "off"}))
		Must(t, standby.Reload())
	}
	relay := r.StartRelay("--on-slot-loss", "recover")

	promoteUnderLoad(r, standby, relay)

	relay.WaitLog("recovery ended")
}

func TestTopicThatGrowsUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.KeysMayMove = true
	r.MustRun("init")
	topic := r.CreateTopic("order", 3, nil)
	relay := r.StartRelay()
	writer := r.StartSteadyWriter("order", 50)
	writer.WaitFlowing(r)

	grown, err := r.Admin.UpdatePartitions(t.Context(), 6, topic)
	Must(t, err)
	Must(t, grown.Error())
	Within(t, time.Minute, "the change is logged", func() bool { return len(relay.Logs("partition count changed")) > 0 })
	writer.WaitFlowing(r)
	writer.Stop()

	r.Complete()
	used := map[int32]bool{}
	for _, record := range r.Records() {
		used[record.Partition] = true
	}
	if !used[3] && !used[4] && !used[5] {
		t.Errorf("only the partitions %v have events", used)
	}
}
