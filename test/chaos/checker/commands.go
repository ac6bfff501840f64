package checker

import (
	"slices"
	"time"
)

// near is how long before a gap a removal can still be mistaken for one inside it. Postgres reports its
// counters late, and the relay reads them only every few seconds.
const near = 15 * time.Second

// consentFor finds the demand whose consent allows an event to be absent, or returns nil.
//
// The event must have committed in that gap, and its row must have been removed before the recovery ended. Only
// `recover` can give an event up. `release` has to keep all that the slot holds, so no later consent covers an
// event from before it. Nor does any consent cover an event that was spooled.
func (c *check) consentFor(e Event) *Demand {
	if e.Removed.IsZero() || c.spooled[e.ID] {
		return nil
	}
	for i, d := range c.Demands {
		if d.Command != "recover" || d.Consent.To.Before(e.Removed) || !e.Commit.overlaps(Span{d.Gap.From, d.Consent.To}) {
			continue
		}
		if !slices.ContainsFunc(c.Releases, func(began time.Time) bool { return began.After(e.Commit.To) && began.Before(d.Consent.From) }) {
			return &c.Demands[i]
		}
	}
	return nil
}

// verifyWasRight holds each pass against the events that had committed when it began.
func (c *check) verifyWasRight() {
	c.verdict.Passes = len(c.Passes)
	for _, pass := range c.Passes {
		at := slices.IndexFunc(c.Events, func(e Event) bool { return e.Commit.To.Before(pass.From) && c.wasMissing(e, pass) })
		if at >= 0 {
			c.verdict.note(WrongVerify, "it passed from %s without %s", pass.Span, c.Events[at])
		}
	}
	if !c.VerifiedAtEnd {
		c.verdict.note(WrongVerify, "it did not pass once the faults were over")
	}
}

func (c *check) wasMissing(e Event, pass Pass) bool {
	if copies := c.copies[e.ID]; len(copies) > 0 {
		if end, known := pass.Ends[copies[0].Partition]; !known || copies[0].Offset < end {
			return false
		}
	}
	if e.Unsendable && !e.Discarded.IsZero() && e.Discarded.Before(pass.To) {
		return false
	}
	consent := c.consentFor(e)
	return consent == nil || consent.Consent.From.After(pass.To)
}

// demandsHadGrounds keeps a relay from passing the test by asking for consent to everything.
func (c *check) demandsHadGrounds() {
	c.verdict.SlotLosses, c.verdict.Demands = len(c.SlotLosses), len(c.Demands)
	for _, loss := range c.SlotLosses {
		if !slices.ContainsFunc(c.Removals, withRunUp(loss).overlaps) {
			c.verdict.Exact++
		}
	}
	for _, d := range c.Demands {
		if !d.Consent.From.IsZero() {
			c.verdict.Consents++
		}
		if !c.hadGrounds(d) {
			c.verdict.note(NeedlessDemand, "%s refused for the gap from %s", d.Command, d.Gap)
		}
	}
}

// hadGrounds accepts a removal in or near the gap. Where Postgres's counters cannot tell, which is before the gap,
// after a crash and on Postgres 14, the relay has to go by the service's habits, and so any earlier removal will do.
func (c *check) hadGrounds(d Demand) bool {
	isNear := withRunUp(d.Gap).overlaps
	everRemoved := slices.ContainsFunc(c.Removals, Span{To: d.Gap.To}.overlaps)
	switch {
	case d.Command == "release":
		return everRemoved
	case !slices.ContainsFunc(c.SlotLosses, isNear):
		return false
	case slices.ContainsFunc(c.Retention, isNear):
		return true
	case c.CountersLag || slices.ContainsFunc(c.CounterResets, isNear):
		return everRemoved
	}
	return slices.ContainsFunc(c.Removals, isNear)
}

func withRunUp(gap Span) Span { return Span{gap.From.Add(-near), gap.To} }
