package checker

import (
	"math"
	"slices"
	"time"
)

// slotPassedOnlyKeptEvents requires that each event behind the slot was, at that moment, in the ledger, parked or spooled.
// The end of the run cannot show that, because a recovery makes up for a skipped event whose row is still there.
func (c *check) slotPassedOnlyKeptEvents() {
	listedBy := c.firstListings()
	seqs := make([]int64, len(c.Events))
	for i, e := range c.Events {
		seqs[i] = math.MaxInt64
		if entry, listed := listedBy[e.ID]; listed {
			seqs[i] = entry.Seq
		}
	}
	c.verdict.Spooled = len(c.spooled)
	for _, look := range c.SlotLooks {
		// The entries that a promotion has lost may have listed any of the events.
		if look.Newest.Seq != 0 && !slices.ContainsFunc(c.Ledger, func(entry Entry) bool { return entry.is(look.Newest) }) {
			continue
		}
		kept := setOf(slices.Concat(look.Spooled, look.Parked))
		for i, e := range c.Events {
			if seqs[i] > look.Newest.Seq && e.Commit.To.Before(look.Passed) && e.Bypass == 0 && !kept[e.ID] && c.consentFor(e) == nil {
				c.verdict.note(PassedOver, "at %s the slot was past %s", look.At.Format(Clock), e)
				break
			}
		}
	}
}

// spooledBehindSlot is the set of events that the slot has passed on the strength of the spool.
func (c *check) spooledBehindSlot() map[string]bool {
	spooled := map[string]bool{}
	for _, look := range c.SlotLooks {
		for _, id := range look.Spooled {
			if c.events[id].Commit.To.Before(look.Passed) {
				spooled[id] = true
			}
		}
	}
	return spooled
}

// replaysWereExact requires that a replay from the archive sent every published event of its range, as it was first
// published and in its key's order.
func (c *check) replaysWereExact() {
	listedBy := c.firstListings()
	for _, replay := range c.Replays {
		sent := c.eachAsPublished(replay, listedBy)
		for _, e := range c.Events {
			entry, listed := listedBy[e.ID]
			inRange := listed && entry.Outcome == published && e.Commit.From.After(replay.From) &&
				entry.Seq <= replay.Newest.Seq && !entry.RecordedAt.After(replay.Newest.RecordedAt)
			switch {
			case !inRange:
			case !sent[e.ID]:
				c.verdict.note(WrongReplay, "replay %s left out %s", replay.Run, e)
			case !e.Removed.IsZero() && e.Removed.Before(replay.Newest.RecordedAt):
				c.verdict.ReplayedWithoutRow++
			}
		}
	}
}

// eachAsPublished checks the records of a replay, and returns their ids. An event that was published again by a
// recovery has two forms, which differ in the headers that give its position, and either will do.
func (c *check) eachAsPublished(replay Replay, listedBy map[string]*Entry) (sent map[string]bool) {
	type sequence struct{ topic, key string }
	sent = map[string]bool{}
	furthest := map[sequence]Copy{}
	for _, again := range replay.Copies {
		originals := c.copies[again.ID]
		isOriginal := func(o Copy) bool {
			return o.Partition == again.Partition && (o.Digest == again.Digest || o.Content == again.Content && c.foundByRecovery(o, listedBy[o.ID]))
		}
		if !slices.ContainsFunc(originals, isOriginal) {
			c.verdict.note(WrongReplay, "replay %s sent %s, which is not a record that was published", replay.Run, again)
		} else if key := (sequence{again.Topic, again.Key}); !sent[again.ID] && c.events[again.ID].Bypass == 0 {
			if earlier, seen := furthest[key]; seen && earlier.Offset > originals[0].Offset {
				c.verdict.note(WrongReplay, "replay %s sent %s after %s", replay.Run, again, earlier.ID)
			}
			furthest[key] = originals[0]
		}
		sent[again.ID] = true
	}
	c.verdict.Replayed += len(sent)
	return sent
}

// foundByRecovery holds for an exactly-once record that was sent before the slot was lost, and listed only afterwards.
// The recovery lists it at its own position and does not send it again, so only a replay shows that second form.
// A row that got past the stream is found in the same way after any crash, since each try gives it a new position.
func (c *check) foundByRecovery(sent Copy, listed *Entry) bool {
	return c.ExactlyOnce && listed != nil && (c.events[sent.ID].Bypass != 0 || slices.ContainsFunc(c.SlotLosses, func(loss Span) bool {
		return sent.SentAt.Before(loss.To) && listed.RecordedAt.After(loss.From)
	}))
}

func (c *check) firstListings() map[string]*Entry {
	listedBy := map[string]*Entry{}
	for i := len(c.Ledger) - 1; i >= 0; i-- {
		for _, id := range c.Ledger[i].IDs {
			listedBy[id] = &c.Ledger[i]
		}
	}
	return listedBy
}

func (id EntryID) is(other EntryID) bool {
	return id.Seq == other.Seq && id.RecordedAt.Equal(other.RecordedAt)
}

func setOf(ids []string) map[string]bool {
	set := make(map[string]bool, len(ids))
	for _, id := range ids {
		set[id] = true
	}
	return set
}

// SlotLook is a look at a slot that was ahead of what the relay had settled, followed by one at the relay's tables.
type SlotLook struct {
	At time.Time
	// Passed is a moment such that the slot was past every commit that had been answered before it.
	Passed time.Time
	// Newest is zero if the ledger was empty.
	Newest          EntryID
	Spooled, Parked []string
}

// Replay is a run of `replay` that exited 0 without any --allow flag, over a range that the archive covered.
type Replay struct {
	// Run is the value of its records' replay header.
	Run string
	// From is the commit time at which the range begins. It reaches at least to Newest, the last entry before the run.
	From   time.Time
	Newest EntryID
	// Copies are its records, each partition's in order.
	Copies []Copy
}
