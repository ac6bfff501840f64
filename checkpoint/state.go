// Package checkpoint decides which events are settled, which are parked, and how far the slot may move.
//
// It does no I/O and reads no clock. One goroutine owns a State and tells it what happened:
//
//	reading:        Settled? Backpressure? Admit, then AdvanceTo
//	Kafka:          Acknowledge, Refuse, Stuck
//	the ledger:     TakeChanges, then Committed
//	parked events:  NextRetries, then Resend for each; AwaitedSubjects, then SubjectsFound
//	the spool:      StartSpooling; then Spool and NextBatch before reading; NextBlock, then Fetched
//
// It rests on one promise from the publisher: for each topic and key, results come in the order of sending.
package checkpoint

import (
	"slices"
	"time"

	"cdcrelay/event"
)

// Limits bound a State's memory, and the dead-letter table.
type Limits struct {
	// Bytes covers events from reading until Kafka acknowledges them, or their parked copy commits.
	Bytes int
	// TransactionBytes, if it is above Bytes, applies instead while all those events are of one database transaction.
	TransactionBytes int
	// RetryBytes covers parked events on their way to Kafka. It is apart from Bytes, so that new events cannot starve them.
	RetryBytes int
	// BlockBytes is the cost of the events in one block of the spool. Up to four blocks are in memory, apart from Bytes.
	BlockBytes int
	// Unrecorded is how many published events may wait for the ledger.
	Unrecorded int
	// ArchiveBytes covers the rows of those events, which are kept for the archive. It is 0 if there is no archive.
	ArchiveBytes int
	// Parked and ParkedBytes cap the number and the size of parked events.
	Parked      int
	ParkedBytes int
	// Topics is how many topics may be in use. A topic stops counting after IdleProbes calls of Probe without an event.
	Topics     int
	IdleProbes int
}

// DefaultLimits keep the whole process under 64 MiB. A larger budget is slower: it leaves the garbage collector less room.
func DefaultLimits() Limits {
	return Limits{
		Bytes: 4 << 20, RetryBytes: 1 << 20, BlockBytes: 2 << 20, Unrecorded: 16384, Parked: 100_000, ParkedBytes: 256 << 20,
		// Four minutes of probes, by when the publisher has forgotten the topic too.
		Topics: 10_000, IdleProbes: 80,
	}
}

// Backpressure is the reason why no more events may be admitted for now.
type Backpressure int

const (
	// NoBackpressure means that there is room.
	NoBackpressure Backpressure = iota
	// BudgetFull means that Kafka is behind.
	BudgetFull
	// LedgerBehind means that the ledger's writes are behind.
	LedgerBehind
	// ParkingFull means that the dead-letter table is at its cap.
	ParkingFull
	// Retrying means that parked events are being fetched for another try. Reading on would hold more events behind them,
	// and a busy key would never catch up.
	Retrying
)

// State is the relay's knowledge of every event between the stream and the ledger.
type State struct {
	limits  Limits
	window  window
	budget  Budget
	parking parking
	topics  topicsInUse
	rows    heldRows
	spool   spool

	changes event.Changes
	// A parked record stays in memory until its copy has committed. parkedCost is the budget that changes.Parked holds, and
	// committingCost is the budget held by the changes that are being written.
	parkedCost, committingCost int
	// waitingCost is the cost of the event that last found the budget full, or 0.
	waitingCost int
	// stuckTopics are missing or forbidden, but not yet for long enough to have their events parked.
	stuckTopics map[string]bool
}

// New resumes from the progress that the ledger holds. Follow it with Restore for each parked event.
func New(progress event.Progress, limits Limits) *State {
	return &State{
		limits:      limits,
		window:      newWindow(progress),
		budget:      NewBudget(limits.Bytes),
		parking:     newParking(limits.RetryBytes),
		topics:      newTopicsInUse(limits.Topics),
		rows:        heldRows{limit: limits.ArchiveBytes},
		spool:       newSpool(progress),
		stuckTopics: map[string]bool{},
	}
}

// Settled reports whether the event is already published, parked or discarded. The stream sends such events again after a
// restart, because the slot cannot move past the oldest unsettled event.
func (s *State) Settled(position event.Position) bool {
	return s.window.settled(position)
}

// Backpressure says what, if anything, keeps the record from being admitted now.
func (s *State) Backpressure(record *event.Record) Backpressure {
	s.waitingCost = 0
	switch {
	case !s.hasParkingRoom(record):
		return ParkingFull
	case !s.budget.Fits(Cost(record)+s.parkingShare()) && !s.fitsItsTransaction(record):
		s.waitingCost = Cost(record)
		return BudgetFull
	case len(s.changes.Published) >= s.limits.Unrecorded, s.rows.full():
		return LedgerBehind
	case s.parking.busy():
		return Retrying
	}
	return NoBackpressure
}

// parkingShare is the part of the budget that the index of parked events takes, which is at most half.
func (s *State) parkingShare() int {
	return min(s.parking.count*indexedCost, s.limits.Bytes/2)
}

func (s *State) fitsItsTransaction(record *event.Record) bool {
	if s.budget.used+Cost(record) > s.limits.TransactionBytes {
		return false
	}
	oldest, _ := s.Oldest()
	return oldest.LSN == record.Position.LSN
}

// hasParkingRoom reports whether the record would fit in the dead-letter table. It counts every unsettled event as if it
// were parked, so that an event which Kafka refuses always finds room.
func (s *State) hasParkingRoom(record *event.Record) bool {
	count := s.parking.count + s.window.count
	size := s.parking.bytes + s.window.bytes
	return count == 0 || count < s.limits.Parked && size+record.Size() <= s.limits.ParkedBytes
}

// Admit takes the stream's next record, and reports whether to send it. If not, it has been parked.
func (s *State) Admit(record *event.Record) bool {
	s.window.add(record)
	s.budget.Add(Cost(record))

	fault := s.parking.holdFor(record)
	if fault == nil {
		fault = s.topicFault(record)
	}
	if fault != nil {
		s.park(record, fault)
	}
	return fault == nil
}

// AdvanceTo notes that every transaction that committed below lsn has been admitted.
func (s *State) AdvanceTo(lsn event.LSN) {
	s.window.advanceTo(lsn)
}

// Missed finds an event that was unsettled at the last stop, and that the stream has passed without sending.
func (s *State) Missed() (event.Position, bool) {
	return s.window.missed()
}

// Acknowledge notes that Kafka has the record. It reports whether the record's memory is free to be reused. It is not if
// a ledger transaction may still read it: for the archive, for the spool, or to park it.
func (s *State) Acknowledge(record *event.Record) (free bool) {
	if s.parking.unpark(record) {
		s.changes.Unparked = append(s.changes.Unparked, record.Position)
	} else {
		s.settle(record.Position)
		s.budget.Free(Cost(record))
		free = !s.spool.on && s.rows.limit == 0
	}
	s.changes.Published = append(s.changes.Published, s.rows.receiptOf(record))

	s.spool.acknowledged = true
	delete(s.stuckTopics, record.Topic)
	s.parking.markAvailable(record.Topic)
	return free
}

// Refuse parks a record that cannot be published, and holds the later ones of its key that were queued behind it.
func (s *State) Refuse(record *event.Record, fault *event.Fault, behind []*event.Record) {
	s.reject(record, fault)
	for _, follower := range behind {
		s.reject(follower, heldFault)
	}
}

// reject parks a record that did not get through. If it was parked already, it goes back to its queue.
func (s *State) reject(record *event.Record, fault *event.Fault) {
	known := s.parking.retrying[record.Position]
	if known == nil {
		s.park(record, fault)
		return
	}
	if fault.Cause != event.Held {
		s.changes.FailedAgain = append(s.changes.FailedAgain, event.RetryFailure{Position: record.Position, Fault: fault})
	}
	s.parking.awaitSubject(known, record, fault.Cause)
	s.parking.requeue(known, fault.Cause)
	s.discardIfAsked(known)
}

func (s *State) park(record *event.Record, fault *event.Fault) {
	record.Fault = fault
	s.parking.add(record, fault.Cause)
	s.settle(record.Position)
	s.parkedCost += Cost(record)
	s.changes.Parked = append(s.changes.Parked, record)
}

func (s *State) settle(position event.Position) {
	s.window.settle(position)
	s.spool.noteSettled(position)
}

// Outstanding is the number of records that the publisher still has to answer for.
func (s *State) Outstanding() int {
	return s.window.count + len(s.parking.retrying)
}

// Oldest is the position and commit time of the first admitted event that is unsettled, or zero for both.
func (s *State) Oldest() (event.Position, time.Time) {
	for i := range s.window.events {
		if t := &s.window.events[i]; t.state == unsettled {
			return t.position, time.UnixMicro(t.committed)
		}
	}
	return event.Position{}, time.Time{}
}

// OldestRetry is the position of the first parked event that is being retried, or zero.
func (s *State) OldestRetry() (oldest event.Position) {
	for position := range s.parking.retrying {
		if oldest == (event.Position{}) || position.Compare(oldest) < 0 {
			oldest = position
		}
	}
	return oldest
}

// Newest is the position of the last admitted event that is unsettled, or zero.
func (s *State) Newest() event.Position {
	for _, t := range slices.Backward(s.window.events) {
		if t.state == unsettled {
			return t.position
		}
	}
	return event.Position{}
}

// Parked is the number of parked events.
func (s *State) Parked() int {
	return s.parking.count
}

// Unrecorded is the number of published events that wait for the ledger.
func (s *State) Unrecorded() int {
	return len(s.changes.Published)
}

// ParkingChanged reports whether there are changes to write to the dead-letter table.
func (s *State) ParkingChanged() bool {
	c := &s.changes
	return len(c.Parked)+len(c.FailedAgain)+len(c.Unparked)+len(c.Discarded) > 0
}

// Confirmable is an LSN below which every event is settled. The slot may move there once the present changes have committed.
func (s *State) Confirmable() event.LSN {
	return s.window.confirmable()
}

// TakeChanges hands over everything since the last call, for one ledger transaction. Call Committed before
// taking more. If the transaction fails, drop the State and start again from what is stored.
func (s *State) TakeChanges() event.Changes {
	taken := s.changes
	taken.Progress = s.window.progress()
	s.takeSpooled(&taken)
	// The next write is much like this one. With some room to spare, its receipts are rarely copied to a larger slice.
	s.changes = event.Changes{Published: make([]event.Receipt, 0, len(taken.Published)*5/4)}
	s.committingCost, s.parkedCost = s.parkedCost, 0
	s.rows.committing, s.rows.waiting = s.rows.waiting, 0
	return taken
}

// Committed notes that the changes last taken are durable.
func (s *State) Committed() {
	s.budget.Free(s.committingCost)
	s.committingCost, s.rows.committing = 0, 0
}
