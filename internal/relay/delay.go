package relay

import (
	"context"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/store"
	"cdcrelay/publish"
)

// These are finer than the Waits, and only the head tells them.
const (
	// ForTopic means that Kafka answers, and says that a topic is missing or forbidden.
	ForTopic Wait = "topic"
	// ForBacklog means that events flow, and are old.
	ForBacklog Wait = "backlog"
)

const (
	// noteAfter keeps a slow answer, or a topic's creation, from costing two writes.
	noteAfter = 2 * time.Second
	// backlogAge is how old flowing events are before the head says so.
	backlogAge = 5 * time.Second
	// stuckLife is a few times the pause between two reports of a stuck topic.
	stuckLife = 3 * time.Second
)

// delayNote decides what the head should tell `status`. It asks for a write only when that changes.
type delayNote struct {
	wanted store.Delay
	// recorded is unset at first, since an earlier session may have left a note.
	recorded bool
	// written is the wait that this pipeline last put in the head.
	written Wait

	oldest  event.Position
	movedAt time.Time
	// acknowledged is the commit time of an event that Kafka has taken since the last tick, or zero.
	acknowledged time.Time
	stuck        publish.UnavailableTopic
	stuckAt      time.Time
	// held is nil unless events have been waiting at the barrier.
	held *heldEvents
}

func (n *delayNote) hear(report publish.Report, now time.Time) {
	if last := len(report.Acknowledged) - 1; last >= 0 {
		n.acknowledged = report.Acknowledged[last].CommitTime
	}
	for _, stuck := range report.Unavailable {
		// One topic is named for as long as it is stuck, so that several do not take turns in the head.
		if stuck.Topic == n.stuck.Topic || now.Sub(n.stuckAt) > stuckLife {
			n.stuck, n.stuckAt = stuck, now
		}
	}
}

// tick takes the position of the oldest unsettled event.
func (n *delayNote) tick(now Delivery, oldest event.Position) {
	if oldest != n.oldest || now.Oldest.IsZero() || n.movedAt.IsZero() {
		n.oldest, n.movedAt = oldest, now.At
	}
	delay := store.Delay{Oldest: now.Oldest}
	if delay.Oldest.IsZero() {
		delay.Oldest = n.acknowledged
	}
	n.acknowledged = time.Time{}

	unanswered := now.WaitingFor == ForKafka && now.At.Sub(n.movedAt) >= noteAfter
	switch {
	case now.WaitingFor == ForParking:
		delay.For = string(ForParking)
	case n.held != nil:
		delay.For, delay.Detail, n.movedAt = string(ForStandby), n.held.setting, n.held.since
	case unanswered && now.At.Sub(n.stuckAt) <= stuckLife:
		delay.For, delay.Detail = string(ForTopic), n.stuck.Fault.Detail
	case unanswered:
		delay.For = string(ForKafka)
	case !delay.Oldest.IsZero() && now.At.Sub(delay.Oldest) >= backlogAge:
		delay.For = string(ForBacklog)
	default:
		delay = store.Delay{}
	}
	n.recorded = n.recorded && delay == n.wanted
	n.wanted = delay
}

// delayIsNews reports whether the head should be told. A command's pipeline tells only of a wait for the standby, and of its end.
func (l *loop) delayIsNews() bool {
	note := &l.delayNote
	return !note.recorded && (l.Live || note.wanted.For == string(ForStandby) || note.written == ForStandby)
}

// recordDelay writes nothing if there is no delay, and the head tells of none.
func (l *loop) recordDelay() {
	delay := l.delayNote.wanted
	delay.Lasted, l.delayNote.recorded = time.Since(l.delayNote.movedAt), true
	l.delayNote.written = Wait(delay.For)
	l.assign(func(ctx context.Context) (func(*loop), error) {
		ctx, cancel := context.WithTimeout(ctx, statementLimit)
		defer cancel()
		before, err := l.Ledger.Delay(ctx)
		if err == nil && (before.For != "" || delay.For != "") {
			err = l.Ledger.SetDelay(ctx, delay)
		}
		return func(*loop) {}, err
	})
}
