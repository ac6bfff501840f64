package inspect

import (
	"testing"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/display"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// idleSighting is an active relay whose last event was a day ago.
func idleSighting() observation {
	at := time.Unix(1e9, 0)
	return observation{
		at: at, walEnd: 5000, holder: holder{pid: 1},
		slot: &replication.Slot{Plugin: "pgoutput", InThisDatabase: true, ActivePID: 2, Restart: 1000, Confirmed: 4000},
		head: &store.Head{State: store.StateReady, Progress: event.Progress{Confirmable: 4000}, ProgressedAt: new(at.Add(-24 * time.Hour))},
	}
}

func TestJudge(t *testing.T) {
	both := func(change func(*observation)) func(first, now *observation) {
		return func(first, now *observation) { change(first); change(now) }
	}
	delayed := func(what string, lasted time.Duration) func(first, now *observation) {
		return both(func(s *observation) { s.delay = store.Delay{For: what, Lasted: lasted} })
	}
	standbyAt := func(before, after event.LSN) func(first, now *observation) {
		return func(first, now *observation) {
			first.awaited, now.awaited = []awaitedSlot{{"s", true, true, before}}, []awaitedSlot{{"s", true, true, after}}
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
		"an absent standby":       {both(func(s *observation) { s.awaited = []awaitedSlot{{Name: "s"}} }), Stalled, "standby", true},
		"a synchronous commit":    {both(func(s *observation) { s.holder.awaitsStandby = true }), Stalled, "standby", false},
		"a silent holder":         {both(func(s *observation) { s.holder.silent = time.Minute }), Stalled, "frozen_relay", true},
		"a long statement":        {both(func(s *observation) { s.holder.silent, s.holder.working = time.Minute, true }), Healthy, "", true},
		"WAL that is not sent":    {both(func(s *observation) { s.walEnd = 1 << 30 }), Stalled, "postgres", false},
		"a burst after a quiet day": {func(first, now *observation) {
			first.walEnd, now.walEnd, now.head.Progress.Confirmable = 1<<30, 1<<30, 1<<20
		}, Healthy, "", true},
		"a dead relay's note": {both(func(s *observation) { s.holder.pid, s.slot.ActivePID, s.delay.For = 0, 0, "kafka" }), Down, "relay", true},
		"another reader":      {both(func(s *observation) { s.holder.pid = 0 }), Down, "relay", false},
		"a lost slot":         {both(func(s *observation) { s.slot.Lost, s.slot.ActivePID = true, 0 }), Blocked, "recover", true},
		"a recovery":          {both(func(s *observation) { s.head.State = store.StateRecovering }), Blocked, "recover", true},
	} {
		first, now := idleSighting(), idleSighting()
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
	seen := idleSighting()
	seen.walRoom = new(int64(60_000))
	status := Status{At: seen.at}
	status.measureWAL(seen, &Status{At: seen.at.Add(-2 * time.Second), WALPosition: 3000})
	if status.WALHeldBytes != 4000 || status.WALBytesPerSecond != 1000 || *status.SecondsUntilLost != 60 {
		t.Errorf("got %+v", status)
	}
	atRest := Status{At: seen.at}
	if atRest.measureWAL(seen, &Status{At: seen.at.Add(-time.Second), WALPosition: 5000}); atRest.SecondsUntilLost != nil {
		t.Errorf("got %+v", atRest)
	}
}

func TestSpellSeconds(t *testing.T) {
	for seconds, want := range map[float64]string{-1: "0s", 59.9: "59s", 61: "1m01s", 3720: "1h02m", 604800: "7d", 90000: "1d1h", 864e9: "10000000d"} {
		if got := display.FormatSeconds(seconds); got != want {
			t.Errorf("%v is %q, want %q", seconds, got, want)
		}
	}
}
