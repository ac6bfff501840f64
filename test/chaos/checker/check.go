package checker

import (
	"slices"
	"time"
)

// Check compares Kafka, the ledger and the commands' answers with what the writers committed.
func Check(h History) Verdict {
	c := check{
		History: h, verdict: Verdict{Events: len(h.Events), Breaches: map[Breach][]string{}},
		events: map[string]Event{}, copies: map[string][]Copy{},
	}
	for _, e := range h.Events {
		c.events[e.ID] = e
	}
	for _, found := range h.Copies {
		c.copies[found.ID] = append(c.copies[found.ID], found)
	}
	c.spooled = c.spooledBehindSlot()
	c.nothingLost()
	c.nothingInvented()
	c.firstCopiesInOrder()
	c.eachListedOnce()
	c.fewDuplicates()
	c.verifyWasRight()
	c.demandsHadGrounds()
	c.slotPassedOnlyKeptEvents()
	c.replaysWereExact()
	c.deliveryResumed()
	c.insertsWereNotHeldUp()
	return c.verdict
}

type check struct {
	History
	verdict Verdict
	events  map[string]Event
	copies  map[string][]Copy
	spooled map[string]bool
}

func (c *check) nothingLost() {
	for _, e := range c.Events {
		switch {
		case e.Forgotten:
			c.verdict.note(Lost, "%s is not in the database, though its commit was answered", e)
		case len(c.copies[e.ID]) > 0:
		case e.Unsendable && !e.Discarded.IsZero():
			c.verdict.Discarded++
		case c.consentFor(e) != nil:
			c.verdict.GivenUp++
		default:
			c.verdict.note(Lost, "%s is not in %s", e, e.Topic)
		}
	}
}

func (c *check) nothingInvented() {
	for _, found := range c.Copies {
		switch e, committed := c.events[found.ID]; {
		case c.Undone[found.ID]:
			c.verdict.note(Undone, "%s is of a commit that did not survive", found)
		case !committed:
			c.verdict.note(Phantom, "%s was never committed", found)
		case e.Unsendable:
			c.verdict.note(Phantom, "%s cannot be sent", found)
		case e.Content != found.Content:
			c.verdict.note(WrongValue, "%s holds %+v, and its event %+v", found, found.Content, e.Content)
		}
	}
}

func (c *check) firstCopiesInOrder() {
	type sequence struct {
		topic, key string
		bypass     int64
	}
	furthest := map[sequence]Copy{}
	for _, e := range c.Events {
		if len(c.copies[e.ID]) == 0 {
			continue
		}
		first, key := c.copies[e.ID][0], sequence{e.Topic, e.Key, e.Bypass}
		if earlier, seen := furthest[key]; seen && (earlier.Partition != first.Partition || earlier.Offset > first.Offset) {
			c.verdict.note(OutOfOrder, "key %s: %s committed after %s", e.Key, first, earlier)
		} else {
			furthest[key] = first
		}
	}
}

func (c *check) eachListedOnce() {
	listings := map[string]int{}
	for _, entry := range c.Ledger {
		for _, id := range entry.IDs {
			e, committed := c.events[id]
			if entry.Outcome == skipped && (e.Reattached || e.Serial && e.Unsendable) {
				continue
			}
			listings[id]++
			if !committed || entry.Outcome != e.outcome() {
				c.verdict.note(Misrecorded, "entry %d lists %s as %s, which was not committed or had another outcome", entry.Seq, id, entry.Outcome)
			}
		}
	}
	for _, e := range c.Events {
		// A recovery cannot list an event whose row is gone, even if Kafka got it just before the gap.
		if count := listings[e.ID]; count > 1 || count == 0 && c.wasSettled(e) && c.consentFor(e) == nil && !c.lineUndone(e) {
			c.verdict.note(Misrecorded, "%s is listed %d times", e, count)
		}
	}
	for _, id := range c.Unlisted {
		c.verdict.note(Misrecorded, "%s has a row, and the ledger does not list it at the end", id)
	}
}

// lineUndone holds for a row that got past the stream, reached Kafka just before a promotion, and was then removed. The new
// primary may lack its line, and has nothing to make another from.
func (c *check) lineUndone(e Event) bool {
	return e.Bypass != 0 && !e.Removed.IsZero() && slices.ContainsFunc(c.copies[e.ID], func(sent Copy) bool {
		return slices.ContainsFunc(c.Promotions, Span{sent.SentAt, sent.SentAt.Add(time.Second)}.overlaps)
	})
}

func (c *check) wasSettled(e Event) bool { return len(c.copies[e.ID]) > 0 || !e.Discarded.IsZero() }

func (e Event) outcome() string {
	if e.Unsendable {
		return discarded
	}
	return published
}
