package event

import "time"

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
	// Confirmable is as far as the slot may move.
	Confirmable LSN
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
}

// Request is what an operator has asked the relay to do with a parked event. It is empty if there is no request.
type Request string

const (
	// Retry routes and sends the parked copy again.
	Retry Request = "retry"
	// Discard gives the event up, and lets those behind it go.
	Discard Request = "discard"
)
