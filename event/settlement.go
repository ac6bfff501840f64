package event

import "time"

// Outcome is what became of an event.
type Outcome string

const (
	// Published events were acknowledged by Kafka.
	Published Outcome = "published"
	// Parked events wait in the dead-letter table. This is the one outcome that is not final.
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
	// These are the record's.
	Checksum, PayloadChecksum uint32
	Basis                     Basis
	Placement                 Placement
}

// Progress says exactly which positions of the stream are settled: those below Next that Unsettled does not list.
type Progress struct {
	Next Position
	// Unsettled is sorted. It exists because partitions settle out of order, and the memory budget bounds it.
	Unsettled []Position
	// Confirmable is as far as the slot may move.
	Confirmable LSN
}

// RetryFailure is the latest reason why a dead letter could not be published.
type RetryFailure struct {
	Position Position
	Fault    *Fault
}

// Changes is one ledger transaction.
type Changes struct {
	Progress  Progress
	Published []Receipt
	// Parked records become dead letters. Each has its Fault.
	Parked []*Record
	// FailedAgain dead letters failed again.
	FailedAgain []RetryFailure
	// Unparked dead letters were published, and have a Receipt too.
	Unparked []Position
	// Discarded dead letters were given up. Only their stored copies hold their ids.
	Discarded []Position
}

// Request is what an operator asked for a dead letter. It is empty if nothing.
type Request string

const (
	// Retry routes and sends the parked copy again.
	Retry Request = "retry"
	// Discard gives the event up, and lets those behind it go.
	Discard Request = "discard"
)
