package checkpoint

import (
	"slices"

	"cdcrelay/event"
)

type eventState uint8

const (
	// An event is awaitingResend if it was unsettled at the last stop, and the stream has yet to send it again.
	awaitingResend eventState = iota
	unsettled
	settled
)

// trackedEvent is what the window remembers of one event of the stream.
type trackedEvent struct {
	position event.Position
	// safeLSN is how far the slot may move while this is the oldest unsettled event. It is the position that the stream had
	// reached before this event, so a restart from there sends the event again.
	safeLSN event.LSN
	topic   string
	// cost is what the event holds of the budget.
	size, cost int
	// committed is in Unix microseconds, a third the size of a time.Time.
	committed int64
	state     eventState
	// record is kept while the event is unsettled, in case it has to be spooled.
	record *event.Record
}

// window tracks the unsettled events. Partitions answer at different speeds, so events settle out of order.
//
// The invariant is that an admitted event is settled exactly if it is below next and is not listed here as unsettled or
// awaiting its resend. The head stores the same two things, as event.Progress. Settled events can therefore be forgotten,
// and one stuck partition costs no more memory however far the others run ahead.
type window struct {
	// events are sorted by position. Settled ones stay until the next call of progress.
	events []trackedEvent
	// next is above every settled position.
	next event.Position
	// Every transaction that committed below reached has been admitted.
	reached event.LSN
	// count and bytes sum the unsettled events, and awaitingResend counts the events in that state.
	count, bytes   int
	awaitingResend int
}

func newWindow(progress event.Progress) window {
	w := window{next: progress.Next, reached: progress.Confirmable, awaitingResend: len(progress.Unsettled)}
	if progress.Spool.Events == 0 {
		w.reached = progress.Resume()
	}
	for _, position := range progress.Unsettled {
		w.events = append(w.events, trackedEvent{position: position, state: awaitingResend})
	}
	return w
}

func (w *window) find(position event.Position) *trackedEvent {
	at, found := slices.BinarySearchFunc(w.events, position, func(t trackedEvent, p event.Position) int {
		return t.position.Compare(p)
	})
	if !found {
		return nil
	}
	return &w.events[at]
}

func (w *window) settled(position event.Position) bool {
	if !position.Before(w.next) {
		return false
	}
	known := w.find(position)
	return known == nil || known.state == settled
}

func (w *window) add(record *event.Record) {
	added := trackedEvent{position: record.Position, safeLSN: w.reached, topic: record.Topic, size: record.Size(), cost: Cost(record), state: unsettled}
	added.committed, added.record = record.CommitTime.UnixMicro(), record
	w.count++
	w.bytes += added.size
	if record.Position.Before(w.next) {
		*w.find(record.Position) = added
		w.awaitingResend--
		return
	}
	w.events = append(w.events, added)
}

func (w *window) settle(position event.Position) {
	found := w.find(position)
	found.state, found.record = settled, nil
	w.count--
	w.bytes -= found.size
	if !position.Before(w.next) {
		w.next = position.Successor()
	}
}

func (w *window) advanceTo(lsn event.LSN) {
	w.reached = max(w.reached, lsn)
}

func (w *window) missed() (event.Position, bool) {
	if w.awaitingResend == 0 {
		return event.Position{}, false
	}
	first := w.events[slices.IndexFunc(w.events, func(t trackedEvent) bool { return t.state == awaitingResend })]
	return first.position, first.position.LSN < w.reached
}

// confirmable is the highest LSN from which a new stream would still send every event that is not settled.
func (w *window) confirmable() event.LSN {
	for i := range w.events {
		switch oldest := &w.events[i]; oldest.state {
		case unsettled:
			return oldest.safeLSN
		case awaitingResend:
			// The head does not keep the safeLSN that this event had before the stop. Its commit LSN is safe too, because a
			// stream sends the transaction that commits exactly at its start.
			return min(w.reached, oldest.position.LSN)
		case settled:
		}
	}
	return w.reached
}

// progress forgets the settled events, and returns what the head must store to rebuild the window.
func (w *window) progress() event.Progress {
	w.events = slices.DeleteFunc(w.events, func(t trackedEvent) bool { return t.state == settled })
	progress := event.Progress{Next: w.next, Confirmable: w.confirmable()}
	for _, e := range w.events {
		if !e.position.Before(w.next) {
			break
		}
		progress.Unsettled = append(progress.Unsettled, e.position)
	}
	return progress
}

func (w *window) unsettledRecords() (records []*event.Record) {
	for i := range w.events {
		if t := &w.events[i]; t.state == unsettled {
			records = append(records, t.record)
		}
	}
	return records
}

// costOf sums the budget that the unsettled events of these topics hold.
func (w *window) costOf(topics map[string]bool) int {
	cost := 0
	for i := range w.events {
		if t := &w.events[i]; t.state == unsettled && topics[t.topic] {
			cost += t.cost
		}
	}
	return cost
}
