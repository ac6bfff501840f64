package event

import (
	"slices"
	"time"
)

// Outcome is what became of an event.
type Outcome string

const (
	// Published events were acknowledged by Kafka.
	Published Outcome = "published"
	// Parked events wait in the dead_letters table. This is the one outcome that is not final.
	Parked Outcome = "parked"
	// Discarded events were parked, and an operator gave them up.
	Discarded Outcome = "discarded"
	// Skipped events were in the table before the relay, and an operator chose not to send them.
	Skipped Outcome = "skipped"
	// Erased events had a key that an operator has erased. They may have been published before that.
	Erased Outcome = "erased"
)

// Receipt is the ledger's line for one event.
type Receipt struct {
	ID         string
	Position   Position
	CommitTime time.Time
	Topic      string
	// Row is set on a receipt's way to the ledger if the archive is to keep a copy of the event.
	Row *Event
	// The rest is copied from the Record, where it is described.
	Checksum, PayloadChecksum uint32
	Basis                     Basis
	Placement                 Placement
	KeyHash                   KeyHash
	Location                  Location
}

// Progress says exactly which positions of the stream are settled: those below Next that Unsettled does not list.
type Progress struct {
	Next Position
	// Unsettled is sorted. It is needed because partitions settle out of order. The memory budget bounds its length.
	Unsettled []Position
	// Every event that committed below Confirmable is settled.
	Confirmable LSN
	Spool       SpoolProgress
}

// Resume is where the stream goes on after a restart, and so as far as the slot may move. It is beyond Confirmable only
// if the events in between are in the spool.
func (p Progress) Resume() LSN {
	return max(p.Confirmable, p.Spool.Reached)
}

// FirstUnsettled is a position below which every event is settled.
func (p Progress) FirstUnsettled() Position {
	if len(p.Unsettled) > 0 {
		return p.Unsettled[0]
	}
	return p.Next
}

// Settled reports whether the event at this position is published, parked or discarded.
func (p Progress) Settled(position Position) bool {
	_, listed := slices.BinarySearchFunc(p.Unsettled, position, Position.Compare)
	return position.Before(p.Next) && !listed
}

// RetryFailure is the reason why a parked event failed when it was sent again.
type RetryFailure struct {
	Position Position
	Fault    *Fault
}

// Changes is all that one ledger transaction writes.
type Changes struct {
	// WriteID is a random number that the head keeps. It shows later whether the transaction committed.
	WriteID int64

	Progress  Progress
	Published []Receipt
	// Parked records go into the dead_letters table. Each has its Fault.
	Parked []*Record
	// FailedAgain events stay parked, with a new fault.
	FailedAgain []RetryFailure
	// Unparked events were parked and have now been published, so Published lists them too.
	Unparked []Position
	// Discarded events were parked and have been given up. Their ids are known only to their rows in dead_letters.
	Discarded []Position
	// Spooled blocks go into the spool. SpoolShrank is set if spooled events have settled, and SpoolEnded once the relay
	// no longer spools.
	Spooled                 []SpoolBlock
	SpoolShrank, SpoolEnded bool
}

// CopiedBytes is the size of the rows that the transaction parks, spools or archives.
func (c Changes) CopiedBytes() (size int) {
	for _, record := range c.Parked {
		size += record.Size()
	}
	for i := range c.Published {
		if row := c.Published[i].Row; row != nil {
			size += row.Size()
		}
	}
	for _, block := range c.Spooled {
		for _, record := range block.Records {
			size += record.Size()
		}
	}
	return size
}

// Request is what an operator has asked the relay to do with a parked event. It is empty if there is no request.
type Request string

const (
	// Retry routes and sends the parked copy again.
	Retry Request = "retry"
	// Discard gives the event up, and lets those behind it go.
	Discard Request = "discard"
)

// Requests lists the parked events that have each request, oldest first. A map of their positions would take three times the memory.
type Requests map[Request][]Position

// Has reports whether an event has this request.
func (r Requests) Has(request Request, position Position) bool {
	_, found := slices.BinarySearchFunc(r[request], position, Position.Compare)
	return found
}
