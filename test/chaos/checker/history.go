// Package checker judges what a fault test left behind. It shares no code with the relay, and does no I/O.
package checker

import (
	"fmt"
	"time"
)

// Clock is how a verdict prints times, which is enough to find them in the logs.
const Clock = "15:04:05.000"

// History is all that is known once the faults are over and the relay has caught up.
type History struct {
	// Events are what the writers committed, which is the truth. Each key's events are in commit order.
	Events []Event
	// Undone ids are those whose writer asked for a commit that the database does not have in the end.
	Undone map[string]bool
	// Copies are the records in Kafka, each partition's in order, but for those of replays.
	Copies []Copy
	// Ledger has each entry as it was written, before any cleanup, in the order of writing.
	Ledger []Entry
	// Unlisted ids have a row in the outbox at the end, and no line in what cleanup has left of the ledger.
	Unlisted []string
	// Samples are in the order of taking.
	Samples   []Sample
	Takeovers []Takeover
	// ExactlyOnce allows no duplicate at all.
	ExactlyOnce bool

	// Removals are the times in which anyone but the relay tried to delete, truncate, detach or drop rows.
	Removals []Span
	// SlotLosses are the times in which the slot was dropped, released, or left behind by a promotion.
	SlotLosses []Span
	// CounterResets are the crashes and promotions, in which Postgres forgets how many rows were deleted.
	CounterResets []Span
	// Promotions last from when the standby may have fallen behind until it was the primary.
	Promotions []Span
	// CountersLag is set on Postgres 14, whose idle sessions never report their counts.
	CountersLag bool
	// Retention is the times in which the relay deleted published rows. Postgres counts a batch that a fault rolls back.
	Retention []Span
	// Releases are the moments at which a successful `release` of a sound slot began.
	Releases []time.Time
	Demands  []Demand
	// Passes are the runs of `verify` that exited 0.
	Passes []Pass
	// VerifiedAtEnd is set if `verify` passed once the faults were over.
	VerifiedAtEnd bool

	Faults []Fault
	// Starts are the moments at which a relay's process was started.
	Starts      []time.Time
	InsertWaits []InsertWait
	SlotLooks   []SlotLook
	Replays     []Replay
}

// Fault lasts from when it was begun until all that it broke was mended.
type Fault struct {
	Name string
	Span
}

// InsertID tells one statement of a writer from all others.
type InsertID struct {
	PID   int32
	Began time.Time
}

// InsertWait is a time in which an insert waited for a lock that a relay or a command held, or for another session that did so.
type InsertWait struct {
	Insert InsertID
	Span
	// Blocker is the application name of the relay or the command.
	Blocker string
}

// Span is a stretch of time.
type Span struct {
	From, To time.Time
}

func (s Span) overlaps(other Span) bool { return !s.From.After(other.To) && !other.From.After(s.To) }

func (s Span) String() string { return s.From.Format(Clock) + " to " + s.To.Format(Clock) }

// Content is what must be the same in an event and in its copies.
type Content struct {
	Topic, Key, Type, PayloadHash string
	// Headers are those that come from the row, as sorted NAME=VALUE pairs.
	Headers string
}

// Event is a committed insert into the outbox.
type Event struct {
	ID string
	Content
	// Commit lasts from the writer's request until it had an answer or an error.
	Commit Span
	// Forgotten is set if the commit was answered, and the database does not have it in the end.
	Forgotten bool
	// Removed is when anyone but the relay took the row out of the outbox, or zero.
	Removed time.Time
	// Unsendable events have to be discarded. All others have to reach Kafka.
	Unsendable bool
	// Discarded is when the operator first asked for that, or zero.
	Discarded time.Time
	// Bypass numbers a group of rows that the stream may not have shown, and is 0 for all others.
	// Such rows have an order only within their group.
	Bypass int64
	// Reattached is set if the row's partition was detached and attached again, so that the operator may skip it.
	Reattached bool
	// Serial is set if the id is a number, which can be given out twice. A recovery cannot compare such a row with an event
	// that was discarded, so it may put the row in doubt, and the operator may skip it.
	Serial bool
}

func (e Event) String() string {
	text := fmt.Sprintf("%s (%s, committed %s", e.ID, e.Key, e.Commit)
	if !e.Removed.IsZero() {
		text += ", removed " + e.Removed.Format(Clock)
	}
	if e.Bypass != 0 {
		text += ", past the stream"
	}
	return text + ")"
}

// Demand is a command's refusal that named --allow-missing.
type Demand struct {
	// Command is "run", "recover" or "release".
	Command string
	// Gap lasts from the last moment that the relay had recorded as settled until the refusal.
	Gap Span
	// Consent is the time in which the command then ran with the flag. It is zero if the flag was not given.
	Consent Span
}

// Pass is a run of `verify` that exited 0.
type Pass struct {
	Span
	// Ends were read just after it, and lack the partitions that had no leader.
	Ends map[Partition]int64
}

// Partition names one partition of a topic.
type Partition struct {
	Topic string
	Index int32
}

// Copy is a record in Kafka.
type Copy struct {
	ID string
	Content
	Partition Partition
	Offset    int64
	SentAt    time.Time
	// Digest covers the key, the value and every header but that of a replay.
	Digest string
}

func (c Copy) String() string {
	return fmt.Sprintf("%s at %s/%d:%d (sent %s)", c.ID, c.Partition.Topic, c.Partition.Index, c.Offset, c.SentAt.Format(Clock))
}

// EntryID has the time because a promoted standby can use a lost entry's number again.
type EntryID struct {
	Seq        int64
	RecordedAt time.Time
}

// Entry is a row of the ledger.
type Entry struct {
	EntryID
	Outcome string
	IDs     []string
}

// The outcomes of an Entry.
const (
	published = "published"
	discarded = "discarded"
	skipped   = "skipped"
)

// Sample is a look at the ledger, followed by one at the topics.
type Sample struct {
	// At is when it was complete.
	At time.Time
	// Newest is zero if the ledger was empty.
	Newest EntryID
	// Ends lacks the partitions that had no leader.
	Ends map[Partition]int64
	// Superseded is set if the server that showed Newest was later replaced by its standby.
	Superseded bool
	// AfterCleanStop is set if every relay had caught up, and then stopped on request.
	AfterCleanStop bool
}

// Takeover is a time in which one instance was frozen or cut off from Postgres, and the other or a command took its place.
// Until the first has noticed, it may send what it had read before.
type Takeover struct {
	From, NoticedBy time.Time
}
