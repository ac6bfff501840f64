// Package publish is the contract between the pipeline and a destination. The destinations are in the packages beneath it.
//
// A publisher writes records in order and reports what became of each one. What to do about a failure, such as
// parking the event, is for its caller to decide.
package publish

import (
	"time"

	"cdcrelay/event"
)

// Publisher sends records to a destination. Records with the same topic and non-nil key arrive, and are reported, in
// the order in which they were enqueued. A retry may write a record twice, but never ahead of an earlier one.
//
// A publisher is passive, and one goroutine calls all its methods. That goroutine enqueues records, passes everything
// from Replies to Handle, and calls Send after doing either. No method but Close blocks.
type Publisher interface {
	// Enqueue adds a record behind the others of its key. The record must not change until it has been reported or
	// withdrawn. A record whose Fault is set is never sent: it is refused when its turn comes.
	// The publisher may set Fault itself, on a record that it is going to refuse. It sets Location on those that it sends.
	Enqueue(record *event.Record)
	// Send starts sending whatever can go now.
	Send()
	// Replies is the channel on which the publisher asks for a call of Handle.
	Replies() <-chan Reply
	// Handle takes in one reply and reports the results that it brought. Transient failures are logged and retried.
	// An error is a *problem.Error that needs a person. Nothing more is sent after it, but the report still holds.
	Handle(reply Reply) (Report, error)
	// Withdraw takes back all the records of a topic, each key's in order. Call it only right after a Report has named
	// the topic as unavailable, because only then is none of them in flight.
	Withdraw(topic string) []*event.Record
	// InFlight reports whether records have been sent whose results are still to come.
	InFlight() bool
	// ClusterID identifies the destination. It is empty at first, and known before the first acknowledgement.
	ClusterID() string
	// Close cuts every connection and waits for the background goroutines. Records in flight may still be written.
	Close()
}

// Reply is the result of a publisher's background I/O, or nil when a timer has fired. Only the publisher that sent it
// can read it.
type Reply interface {
	// IsReply does nothing. It keeps other values from being passed to Handle.
	IsReply()
}

// Report holds the results of one reply. For any key, the Acknowledged records come before a Refused one.
type Report struct {
	// Acknowledged records are the caller's again, who may reuse their memory. The publisher must not read them any more.
	Acknowledged []*event.Record
	Refused      []Refusal
	Unavailable  []UnavailableTopic
	// Blockage and Slowdown are nil unless the reply showed why records wait.
	Blockage *Blockage
	Slowdown *Slowdown
	// Fenced is set when a Transactional publisher has shut out all earlier publishers of its relay.
	// It then sends nothing until ResumeAfterFence.
	Fenced bool
}

// Refusal is a record that will not be published. It was the oldest of its key.
type Refusal struct {
	Record *event.Record
	Fault  *event.Fault
	// Behind are the later records of the same topic and non-nil key, in order. They have left the queue too.
	Behind []*event.Record
}

// UnavailableTopic is a topic that is missing or forbidden. Its records stay queued and are retried, unless they are
// withdrawn. A topic that the broker is creating on first use is briefly unavailable too.
type UnavailableTopic struct {
	Topic string
	Fault *event.Fault
	// For is how long the destination has given no other answer about the topic.
	For time.Duration
	// Records is how many of the topic's records are queued, and Bytes is the sum of their WireSize.
	Bytes, Records int
}

// Blockage is a failure that keeps records from getting through. It is reported again at each try that it fails.
type Blockage struct {
	event.Obstacle
	Certainty Certainty
}

// Certainty says how sure it is that a Blockage is the cause of a wait, and not the effect of another.
type Certainty int

// The degrees of Certainty, in rising order.
const (
	Possible Certainty = iota + 1
	Likely
	Certain
)

// Slowdown is something that lets records through, but slowly. It counts for as long as Lasts, unless it is reported again.
type Slowdown struct {
	event.Obstacle
	Lasts time.Duration
}
