package checker

import (
	"slices"
	"sort"
	"time"
)

const (
	// resumeLimit is how long after the end of a fault delivery must have resumed.
	resumeLimit = 60 * time.Second
	// insertLimit is how long the relay may keep a service's insert waiting.
	insertLimit = 10 * time.Second
)

// deliveryResumed requires that, after each fault, every partition gets an event that committed once the fault was over.
// One stalled partition is thus enough for a breach. Faults overlap, and a later one may rightly delay the event, so the
// time allowed starts again whenever a fault begins or ends. A restart of a relay does not extend it.
func (c *check) deliveryResumed() {
	var changes []time.Time
	for _, f := range c.Faults {
		changes = append(changes, f.From, f.To)
	}
	slices.SortFunc(changes, time.Time.Compare)
	advances := c.advances()
	for _, f := range c.Faults {
		resumed, last, found := c.resumedAfter(f.To, advances)
		if !found {
			continue // The writers had stopped.
		}
		stall := longestWithout(changes, Span{f.To, resumed})
		c.verdict.LongestStall = max(c.verdict.LongestStall, stall)
		switch {
		case stall > resumeLimit:
			c.verdict.note(Stalled, "%s ended at %s, and %s/%d got no later event until %s",
				f.Name, f.To.Format(Clock), last.Topic, last.Index, resumed.Format(Clock))
		case !slices.ContainsFunc(c.Starts, func(start time.Time) bool { return start.After(f.To) && start.Before(resumed) }):
			c.verdict.Unaided++
		}
	}
}

// advance is a record whose event committed later than those of all earlier records in its partition.
type advance struct {
	offset    int64
	committed time.Time
}

func (c *check) advances() map[Partition][]advance {
	all := map[Partition][]advance{}
	for _, record := range c.Copies {
		earlier, committed := all[record.Partition], c.events[record.ID].Commit.From
		if len(earlier) == 0 || committed.After(earlier[len(earlier)-1].committed) {
			all[record.Partition] = append(earlier, advance{record.Offset, committed})
		}
	}
	return all
}

// resumedAfter finds when the last partition was seen to have an event that committed after a moment.
func (c *check) resumedAfter(moment time.Time, advances map[Partition][]advance) (resumed time.Time, last Partition, found bool) {
	firstOffsets := map[Partition]int64{}
	for partition, records := range advances {
		if at := sort.Search(len(records), func(i int) bool { return records[i].committed.After(moment) }); at < len(records) {
			firstOffsets[partition] = records[at].offset
		}
	}
	later := c.Samples[sort.Search(len(c.Samples), func(i int) bool { return c.Samples[i].At.After(moment) }):]
	if len(later) == 0 {
		return resumed, last, false
	}
	for partition, offset := range firstOffsets {
		at := slices.IndexFunc(later, func(sample Sample) bool { return sample.Ends[partition] > offset })
		if at < 0 {
			at = len(later) - 1 // It came even later than the last sample.
		}
		if later[at].At.After(resumed) {
			resumed, last = later[at].At, partition
		}
	}
	return resumed, last, len(firstOffsets) > 0
}

// longestWithout is the longest part of a span that has none of some sorted moments in it.
func longestWithout(moments []time.Time, within Span) (longest time.Duration) {
	from := within.From
	for _, moment := range moments {
		if moment.After(from) && moment.Before(within.To) {
			longest, from = max(longest, moment.Sub(from)), moment
		}
	}
	return max(longest, within.To.Sub(from))
}

// insertsWereNotHeldUp adds up, for each insert, the times in which it waited because of the relay.
func (c *check) insertsWereNotHeldUp() {
	waited := map[InsertID]time.Duration{}
	for _, wait := range c.InsertWaits {
		before := waited[wait.Insert]
		waited[wait.Insert] += wait.To.Sub(wait.From)
		c.verdict.LongestInsertWait = max(c.verdict.LongestInsertWait, waited[wait.Insert])
		if before <= insertLimit && waited[wait.Insert] > insertLimit {
			c.verdict.note(HeldUp, "the insert that began at %s had waited %s for %s by %s",
				wait.Insert.Began.Format(Clock), insertLimit, wait.Blocker, wait.To.Format(Clock))
		}
	}
}
