package relay

import (
	"cmp"
	"time"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
)

// reporter is the loop's share of the Monitor. What is the same at two ticks in a row has waited for a second.
type reporter struct {
	oldestAtTick event.Position
	// jobs counts what the clerk has been given.
	jobs, jobsAtTick int
	awaitsStandby    bool
	// heldAtTick is set if the last report found events that had waited at the barrier for a second.
	heldAtTick bool
}

// report tells the Monitor how delivery stands.
func (l *loop) report() {
	now := Delivery{At: time.Now(), Unsettled: l.state.Outstanding() + len(l.waiting.records), Settled: l.state.Confirmable()}
	oldest, committed := l.state.Oldest()
	now.Oldest = committed
	if committed.IsZero() && len(l.waiting.records) > 0 {
		now.Oldest = l.waiting.records[0].CommitTime
	}
	held := l.longHeld(now.At)
	if held != nil {
		now.Unsettled += held.count
		now.Oldest = cmp.Or(now.Oldest, held.oldest)
	}
	switch {
	case l.parkingFull:
		now.WaitingFor = ForParking
	case held != nil:
		now.WaitingFor = ForStandby
	case !committed.IsZero() && oldest == l.oldestAtTick:
		now.WaitingFor = ForKafka
	case l.awaitsStandby:
		now.WaitingFor = ForStandby
	case l.clerkBusy && l.jobs == l.jobsAtTick, l.obstacle == checkpoint.LedgerBehind:
		now.WaitingFor = ForLedger
	}
	l.delayNote.held = held
	l.delayNote.tick(now, oldest)
	l.oldestAtTick, l.jobsAtTick = oldest, l.jobs
	l.monitor.update(func(a *Activity) { a.Delivery = now })
}

// longHeld returns the events that have waited at the barrier for a second or more, or nil. It logs when that begins and ends.
func (l *loop) longHeld(now time.Time) *heldEvents {
	held := l.barrier.held.Load()
	if held != nil && now.Sub(held.since) < tickInterval {
		held = nil
	}
	switch {
	case held != nil && !l.heldAtTick:
		l.Log.Warn("waiting for the standby", "setting", held.setting, "fix", "start the standby; or, if it is gone for good, take it off that setting")
	case held == nil && l.heldAtTick:
		l.Log.Info("no longer waiting for the standby")
	}
	l.heldAtTick = held != nil
	return held
}

func (m *Monitor) recorded(changes event.Changes) {
	m.update(func(a *Activity) {
		a.Parked += uint64(len(changes.Parked))
		a.Discarded += uint64(len(changes.Discarded))
	})
}
