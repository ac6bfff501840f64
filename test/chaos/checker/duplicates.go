package checker

import (
	"slices"
	"sort"
)

// fewDuplicates lets an event be sent again only until the ledger lists it, and never across a clean stop.
func (c *check) fewDuplicates() {
	for _, found := range c.Copies {
		if first := c.copies[found.ID][0]; first != found {
			c.verdict.Duplicates++
			if c.ExactlyOnce {
				c.verdict.note(Repeated, "%s repeats %s", found, first)
			}
		}
	}
	samples := c.survivingSamples()
	for _, entry := range c.Ledger {
		if entry.Outcome == skipped {
			continue
		}
		later := samples[sort.Search(len(samples), func(i int) bool { return samples[i].Newest.Seq >= entry.Seq }):]
		for _, id := range entry.IDs {
			c.noCopyOnceListed(entry, c.copies[id], later)
		}
	}
	for _, sample := range samples {
		if sample.AfterCleanStop {
			c.noCopyAcross(sample)
		}
	}
}

// survivingSamples leaves out those that saw an entry which a promotion then lost. The ledger's writes
// do not wait for the standby, so what they listed is sent again. Nothing else may lose an entry.
func (c *check) survivingSamples() []Sample {
	recordedAt := map[int64]int64{}
	for _, entry := range c.Ledger {
		recordedAt[entry.Seq] = entry.RecordedAt.UnixMicro()
	}
	return slices.DeleteFunc(slices.Clone(c.Samples), func(sample Sample) bool {
		newest := sample.Newest
		lost := newest.Seq != 0 && recordedAt[newest.Seq] != newest.RecordedAt.UnixMicro()
		if lost && !sample.Superseded {
			c.verdict.note(Misrecorded, "entry %d, of %s, has gone without a promotion", newest.Seq, newest.RecordedAt.Format(Clock))
		}
		return lost
	})
}

// noCopyOnceListed takes the samples that saw the entry.
func (c *check) noCopyOnceListed(entry Entry, copies []Copy, samples []Sample) {
	if len(copies) == 0 {
		return
	}
	partition := copies[0].Partition
	at := slices.IndexFunc(samples, func(sample Sample) bool {
		_, known := sample.Ends[partition]
		return known
	})
	if at < 0 {
		return
	}
	c.verdict.Watched++
	end := samples[at].Ends[partition]
	if copies[0].Offset >= end {
		c.verdict.note(Misrecorded, "entry %d listed %s before Kafka had it", entry.Seq, copies[0])
	}
	for _, again := range copies[1:] {
		switch {
		case again.Offset < end || c.ExactlyOnce:
		case c.isStraggler(again, entry):
			c.verdict.Stragglers++
		default:
			c.verdict.note(Repeated, "%s was listed at %s", again, entry.RecordedAt.Format(Clock))
		}
	}
}

// isStraggler holds for a copy whose sender could not know of the entry.
func (c *check) isStraggler(late Copy, entry Entry) bool {
	return late.SentAt.Before(entry.RecordedAt) || slices.ContainsFunc(c.Takeovers, func(t Takeover) bool {
		return entry.RecordedAt.After(t.From) && late.SentAt.Before(t.NoticedBy)
	})
}

// noCopyAcross needs no ledger, and so also catches a relay that keeps none.
func (c *check) noCopyAcross(stop Sample) {
	for _, found := range c.Copies {
		end, known := stop.Ends[found.Partition]
		if first := c.copies[found.ID][0]; known && first.Offset < end && found.Offset >= end && !c.ExactlyOnce {
			c.verdict.note(Repeated, "%s repeats %s after a clean stop", found, first)
		}
	}
}
