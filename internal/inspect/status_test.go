package inspect

import (
	"testing"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// idleObservation is an active relay whose last event was a day ago.
func idleObservation() observation {
	at := time.Unix(1e9, 0)
	return observation{
		wal: store.WALUse{At: at, Flushed: 5000, Usable: true, Retained: 4000}, holder: replication.Session{PID: 1},
		slot: &replication.Slot{Plugin: "pgoutput", InThisDatabase: true, ActivePID: 2, Restart: 1000, Confirmed: 4000},
		head: &store.Head{State: store.StateReady, Progress: event.Progress{Confirmable: 4000}, ProgressedAt: new(at.Add(-24 * time.Hour))},
	}
}

func TestClassify(t *testing.T) {
	both := func(change func(*observation)) func(first, now *observation) {
		return func(first, now *observation) { change(first); change(now) }
	}
	delayed := func(what string, lasted time.Duration) func(first, now *observation) {
		return both(func(s *observation) { s.delay = store.Delay{For: what, Lasted: lasted} })
	}
	standbyAt := func(before, after event.LSN) func(first, now *observation) {
		return func(first, now *observation) {
			first.awaited = []replication.AwaitedSlot{{Name: "s", Exists: true, Active: true, Flushed: before}}
			now.awaited = []replication.AwaitedSlot{{Name: "s", Exists: true, Active: true, Flushed: after}}
		}
	}
	for name, c := range map[string]struct {
		change  func(first, now *observation)
		state   State
		waitFor string
		certain bool
	}{
		"idle":                    {both(func(*observation) {}), Healthy, "", true},
		"a short wait":            {delayed("kafka", 3*time.Second), Waiting, "kafka", true},
		"a long wait":             {delayed("kafka", time.Minute), Stalled, "kafka", true},
		"a backlog":               {delayed("backlog", time.Second), Waiting, "backlog", true},
		"a full parking":          {delayed("parking", 0), Stalled, "parking", true},
		"a standby that keeps up": {standbyAt(4000, 5000), Healthy, "", true},
		"a slow standby":          {standbyAt(4000, 4500), Waiting, "standby", false},
		"a frozen standby":        {standbyAt(4000, 4000), Stalled, "standby", false},
		"an absent standby":       {both(func(s *observation) { s.awaited = []replication.AwaitedSlot{{Name: "s"}} }), Stalled, "standby", true},
		"a synchronous commit":    {both(func(s *observation) { s.holder.AwaitsStandby = true }), Stalled, "standby", false},
		"a silent holder":         {both(func(s *observation) { s.holder.Silent = time.Minute }), Stalled, "frozen_relay", true},
		"a long statement":        {both(func(s *observation) { s.holder.Silent, s.holder.Working = time.Minute, true }), Stalled, "ledger", false},
		"WAL that is not sent":    {both(func(s *observation) { s.wal.Flushed = 1 << 30 }), Stalled, "postgres", false},
		"a burst after a quiet day": {func(first, now *observation) {
			first.wal.Flushed, now.wal.Flushed, now.head.Progress.Confirmable = 1<<30, 1<<30, 1<<20
		}, Healthy, "", true},
		"a dead relay's note":        {both(func(s *observation) { s.holder.PID, s.slot.ActivePID, s.delay.For = 0, 0, "kafka" }), Down, "relay", true},
		"another reader":             {both(func(s *observation) { s.holder.PID = 0 }), Down, "relay", false},
		"a lost slot":                {both(func(s *observation) { s.slot.Lost, s.slot.ActivePID = true, 0 }), Blocked, "recover", true},
		"a blocked relay":            {both(func(s *observation) { s.holder.PID, s.slot.ActivePID, s.block = 0, 0, &store.Block{} }), Blocked, "relay", true},
		"a blocked relay's try":      {both(func(s *observation) { s.block = &store.Block{} }), Healthy, "", false},
		"a gap that has been mended": {both(func(s *observation) { s.holder.PID, s.slot.ActivePID, s.block = 0, 0, &store.Block{IsGap: true} }), Down, "relay", true},
		"a write that timed out":     {both(func(s *observation) { s.slot.ActivePID, s.writeFault = 0, &store.WriteFault{Code: "57014"} }), Stalled, "ledger", false},
		"a recovery":                 {both(func(s *observation) { s.head.State = store.StateRecovering }), Blocked, "recover", true},
	} {
		first, now := idleObservation(), idleObservation()
		c.change(&first, &now)
		state, wait, certain := classify("slot", first, now)
		var waitFor string
		if wait != nil {
			waitFor = wait.For
		}
		if state != c.state || waitFor != c.waitFor || certain != c.certain {
			t.Errorf("%s: got %s, %+v, certain %t", name, state, wait, certain)
		}
	}
}

func TestTimeUntilTheSlotIsLost(t *testing.T) {
	seen := idleObservation()
	seen.wal.Safe = new(int64(60_000))
	status := Status{At: seen.wal.At}
	status.measureWAL(seen, &Status{At: seen.wal.At.Add(-2 * time.Second), WALPosition: 3000})
	if status.WALHeldBytes != 4000 || status.WALBytesPerSecond != 1000 || *status.SecondsUntilLost != 60 {
		t.Errorf("got %+v", status)
	}
	atRest := Status{At: seen.wal.At}
	if atRest.measureWAL(seen, &Status{At: seen.wal.At.Add(-time.Second), WALPosition: 5000}); atRest.SecondsUntilLost != nil {
		t.Errorf("got %+v", atRest)
	}
}
