package publish

// RecoveredIDLength is how many characters of an event's id a topic entry holds, and so RecoveredIDs returns.
const RecoveredIDLength = 64

// TopicEntries are the keys of records in the ledger topic.
type TopicEntries []string

// Transactional is a Publisher that delivers exactly once. A publisher implements it only if it was opened in that mode.
//
// It sends records in transactions, and acknowledges them only after the commit. Each transaction also writes topic
// entries, which list its events, to the ledger topic. They cover the time between that commit and the ledger's write
// in Postgres. If the relay dies in between, the next publisher recovers the topic entries, and when those events are
// enqueued again it acknowledges them without sending them.
type Transactional interface {
	Publisher

	// MarkBoundary says that the records enqueued so far end with a whole database transaction. No record is sent
	// before a boundary follows it, so that consumers see all of a database transaction or none of it.
	MarkBoundary()
	// AwaitingBoundary is the number of records enqueued since the last MarkBoundary.
	AwaitingBoundary() int

	// ResumeAfterFence answers Report.Fenced. Call it only after checking, since that report, that this instance still
	// holds the relay's lock. An instance that takes over later will fence this one. But an instance that took over
	// earlier has just been fenced by this one, and may already have sent the same records.
	ResumeAfterFence()

	// TakeTopicEntries returns the topic entries of the records that were acknowledged since the last call.
	TakeTopicEntries() TopicEntries
	// DeleteTopicEntries removes topic entries in the next transaction. Call it once the ledger has their events for good.
	DeleteTopicEntries(entries TopicEntries)

	// HasRecovered reports whether the publisher still keeps topic entries that earlier processes wrote.
	HasRecovered() bool
	// RecoveredIDs lists the events in those topic entries that have not been enqueued again.
	RecoveredIDs() []string
	// DropRecovered forgets those events, and adds their topic entries to the next TakeTopicEntries.
	// Call it once none of the events can be enqueued again.
	DropRecovered()
}
