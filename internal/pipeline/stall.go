package pipeline

import (
	"cmp"
	"time"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
	"cdcrelay/internal/store"
	"cdcrelay/publish"
)

// Wait is what delivery has been waiting for, for a tick or more.
type Wait string

const (
	// ForBroker means that events are not acknowledged yet.
	ForBroker Wait = "broker"
	// ForLedger means that Postgres is slow to record what the broker has acknowledged.
	ForLedger Wait = "ledger"
	// ForParking means that the dead-letter table is at its cap.
	ForParking Wait = "parking"
	// ForStandby means that a synchronous standby, or one in synchronized_standby_slots, is behind.
	ForStandby Wait = "standby"
	// ForTopic means that the broker answers, and says that a topic is missing or forbidden.
	ForTopic Wait = "topic"
	// ForRegistry means that events wait for a schema that the relay has not got.
	ForRegistry Wait = "registry"
	// ForBacklog means that events flow, but are old.
	ForBacklog Wait = "backlog"
)

// Label is the word that users see for the wait. ForBroker goes by the destination's label.
func (w Wait) Label(broker string) string {
	if w == ForBroker {
		return broker
	}
	return string(w)
}

// Waits lists every Wait.
var Waits = []Wait{ForBroker, ForLedger, ForParking, ForStandby, ForTopic, ForRegistry, ForBacklog}

const (
	// noteAfter is how long the broker must be silent before the head says so. A slow answer should not cost two writes.
	noteAfter = 2 * time.Second
	// backlogAge is how old flowing events must be before the head says so.
	backlogAge = 5 * time.Second
	// unavailableLife is how long a report of an unavailable topic counts. The publisher repeats it more often.
	unavailableLife = 3 * time.Second
)

// stallTracker decides at each tick what delivery is waiting for. Whatever is the same at two ticks in a row has waited.
// The metrics get the answer every time. The head gets it only when it changes, because that takes a write.
type stallTracker struct {
	brokerLabel string
	// The loop keeps these up to date. atBarrier is nil unless events have waited there for a tick.
	parkingFull, standbyBehind, ledgerBehind bool
	atBarrier                                *barrierWait
	// forSchema is set if the oldest event waits for the schema registry.
	forSchema *event.Obstacle
	// sameRequest is set at each tick, and cleared when the ledger writer is given a request.
	sameRequest bool

	// oldest is the first unsettled position at the last tick, and movedAt is when that last changed.
	oldest  event.Position
	movedAt time.Time
	// retry is the first parked event that was being retried at the last tick, and retrySince is when that last changed.
	retry      event.Position
	retrySince time.Time
	// acknowledged is the commit time of an event that the broker has taken since the last tick, or zero.
	acknowledged  time.Time
	unavailable   publish.UnavailableTopic
	unavailableAt time.Time
	broker        brokerObstacles
	observedAt    time.Time
	log           waitLog

	// delay is what the head should say. upToDate is false at first, since an earlier session may have left another.
	delay    store.Delay
	upToDate bool
	// written is the wait that this pipeline last put in the head.
	written Wait
}

func (t *stallTracker) noteReport(report publish.Report, now time.Time) {
	t.broker.note(report, now)
	if last := len(report.Acknowledged) - 1; last >= 0 {
		t.acknowledged = report.Acknowledged[last].CommitTime
	}
	for _, topic := range report.Unavailable {
		// One topic is named for as long as it is unavailable, so that several do not take turns in the head.
		if topic.Topic == t.unavailable.Topic || now.Sub(t.unavailableAt) > unavailableLife {
			t.unavailable, t.unavailableAt = topic, now
		}
	}
}

// noteParked keeps a topic whose events are parked from being blamed for the wait of others. Each of its probes reports it again.
func (t *stallTracker) noteParked(topic string) {
	if t.unavailable.Topic == topic {
		t.unavailable, t.unavailableAt = publish.UnavailableTopic{}, time.Time{}
	}
}

// noteRetry takes the first parked event that is being retried, or zero.
func (t *stallTracker) noteRetry(oldest event.Position, now time.Time) {
	if oldest != t.retry || oldest == (event.Position{}) {
		t.retry, t.retrySince = oldest, now
	}
}

// observe says what delivery is waiting for and why, and works out the delay for the head. oldest is the first position that
// the publisher has yet to answer for, or zero.
func (t *stallTracker) observe(now Delivery, oldest event.Position) (wait Wait, why event.Obstacle) {
	unanswered := oldest == t.oldest && oldest != event.Position{}
	retryUnanswered := t.retry != event.Position{} && now.At.Sub(t.retrySince) >= noteAfter
	if moved := oldest != t.oldest; moved || now.Oldest.IsZero() || t.movedAt.IsZero() {
		if t.oldest, t.movedAt = oldest, now.At; moved || !retryUnanswered {
			t.broker.forgetBefore(t.observedAt)
		}
	}
	committed := cmp.Or(now.Oldest, t.acknowledged)
	t.acknowledged, t.observedAt = time.Time{}, now.At
	behind := !committed.IsZero() && now.At.Sub(committed) >= backlogAge

	// The head is not told of a wait that is still brief, of one that `status` sees for itself, or of one for the head itself.
	tellHead := true
	switch {
	case t.parkingFull:
		wait, why = ForParking, parkingFull
	case t.atBarrier != nil:
		wait, why, t.movedAt = ForStandby, standbyBehind(t.atBarrier.setting), t.atBarrier.since
	case unanswered && t.forSchema != nil:
		wait, why, tellHead = ForRegistry, *t.forSchema, now.At.Sub(t.movedAt) >= noteAfter
	case unanswered && now.At.Sub(t.unavailableAt) <= unavailableLife:
		wait, why, tellHead = ForTopic, unavailableTopic(t.unavailable.Fault), now.At.Sub(t.movedAt) >= noteAfter
	case unanswered:
		wait, why = ForBroker, t.broker.explain(now.At)
		tellHead = now.At.Sub(t.movedAt) >= noteAfter || behind && why != noAnswer
	case t.standbyBehind:
		wait, why, tellHead = ForStandby, standbyBehind("synchronized_standby_slots"), false
	case t.ledgerBehind:
		wait, why, tellHead = ForLedger, slowLedger, false
	case behind && t.broker.slows(now.At):
		wait, why = ForBroker, t.broker.slowdown
	case behind:
		wait, why = ForBacklog, backlog
	// A retry is in no lag, so only this shows that the broker does not take it. It needs a known cause, as a probe can be slow.
	case retryUnanswered && t.broker.explain(now.At) != noAnswer:
		wait, why, t.movedAt, committed = ForBroker, t.broker.explain(now.At), t.retrySince, time.Time{}
	}
	var delay store.Delay
	if wait != "" && tellHead {
		delay = store.Delay{For: wait.Label(t.brokerLabel), Obstacle: why, Oldest: committed}
	} else if behind {
		delay = store.Delay{For: string(ForBacklog), Obstacle: backlog, Oldest: committed}
	}
	t.upToDate, t.delay = t.upToDate && delay == t.delay, delay
	return wait, why
}

// hasNews reports whether the head should be written. A recovery's events are always old, so it does not write that.
func (t *stallTracker) hasNews(mode Mode) bool {
	matters := func(wait Wait) bool { return wait != "" && wait != ForBacklog }
	return !t.upToDate && (mode == Live || matters(Wait(t.delay.For)) || matters(t.written))
}

// takeNews returns the delay to write to the head.
func (t *stallTracker) takeNews() store.Delay {
	delay := t.delay
	delay.Lasted, t.upToDate, t.written = time.Since(t.movedAt), true, Wait(delay.For)
	return delay
}

// report tells the Monitor how delivery stands, and logs the waits that need a person. The loop calls it at each tick.
func (l *loop) report() {
	now := Delivery{At: time.Now(), Unsettled: l.state.Outstanding() + len(l.waiting.Records), Settled: l.state.Confirmable()}
	oldest, committed := l.state.Oldest()
	if now.Oldest = committed; committed.IsZero() && len(l.waiting.Records) > 0 {
		now.Oldest = l.waiting.Records[0].CommitTime
	}
	t := &l.stalls

	// Near the cap, room also runs out for a moment while events are in flight. That alone does not count as full.
	full := l.backpressure == checkpoint.ParkingFull && (t.parkingFull || l.state.Outstanding() == 0)
	if full && !t.parkingFull {
		l.log.Error("parking is full, so the relay waits and the slot holds its WAL", "dead_letters", l.state.Parked(),
			"fix", parkingFull.Fix)
	}

	atBarrier := l.barrier.waiting.Load()
	if atBarrier != nil && now.At.Sub(atBarrier.since) >= l.timeouts.Tick {
		now.Unsettled, now.Oldest = now.Unsettled+atBarrier.count, cmp.Or(now.Oldest, atBarrier.oldest)
	} else {
		atBarrier = nil
	}
	switch {
	case atBarrier != nil && t.atBarrier == nil:
		l.log.Warn("waiting for the standby", "setting", atBarrier.setting, "fix", "start the standby; or, if it is gone for good, take it off that setting")
	case atBarrier == nil && t.atBarrier != nil:
		l.log.Info("no longer waiting for the standby")
	}

	t.ledgerBehind = l.writerBusy && t.sameRequest || l.backpressure == checkpoint.LedgerBehind
	t.parkingFull, t.atBarrier, t.sameRequest = full, atBarrier, true
	if l.encoding != nil {
		t.forSchema = l.encoding.obstacle(oldest)
	}
	t.noteRetry(l.state.OldestRetry(), now.At)
	wait, why := t.observe(now, oldest)
	t.log.note(l.log, t.brokerLabel, wait, why, now.At)
	now.WaitingFor, now.Cause = wait, why.Cause
	l.monitor.setDelivery(now)
}
