package kafkacheck

import (
	"cmp"
	"context"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/display"
	"cdcrelay/internal/problem"
)

// namedEvents is the most lost events that a report lists one by one.
const namedEvents = 1000

// Report sums up the findings of a check. Its size does not grow with the number of events.
type Report struct {
	// OK is set if no event is lost, and Kafka has answered for every topic.
	OK bool `json:"ok"`
	// Proven is set if, beyond that, there were events and every one is present or expired.
	Proven bool `json:"proven"`

	Present   int64 `json:"present"`
	Expired   int64 `json:"expired"`
	Lost      int64 `json:"lost"`
	Unchecked int64 `json:"unchecked"`
	// Groups count the events that are not present, by topic and finding.
	Groups []Group `json:"groups"`
	// LostEvents are the first of the lost events, in the order of their publishing.
	LostEvents []LostEvent `json:"lost_events"`

	readError error
}

// Group is the events of one topic with one finding.
type Group struct {
	Topic   string  `json:"topic"`
	Finding Finding `json:"finding"`
	Events  int64   `json:"events"`
}

// LostEvent is an event that Kafka acknowledged and no longer has. Partition and Offset are nil if they were never known.
type LostEvent struct {
	ID        string  `json:"id"`
	Position  string  `json:"position"`
	Topic     string  `json:"topic"`
	Partition *int32  `json:"partition"`
	Offset    *int64  `json:"offset"`
	Finding   Finding `json:"finding"`
}

// NewReport returns the report of a check that has seen no events yet.
func NewReport() *Report {
	return &Report{OK: true, Groups: []Group{}, LostEvents: []LostEvent{}}
}

// CheckInto is Check, and also adds the findings to a report.
func (c *Checker) CheckInto(ctx context.Context, report *Report, receipts []event.Receipt) ([]Finding, error) {
	findings, err := c.Check(ctx, receipts)
	for i, finding := range findings {
		report.add(&receipts[i], finding)
	}
	report.readError = c.lastError
	report.OK = report.Problem() == nil
	report.Proven = report.OK && report.Unchecked == 0 && report.Present+report.Expired > 0
	return findings, err
}

func (r *Report) add(receipt *event.Receipt, finding Finding) {
	switch {
	case finding == Present:
		r.Present++
		return
	case finding.Expired():
		r.Expired++
	case finding.Lost():
		if r.Lost++; r.Lost <= namedEvents {
			r.LostEvents = append(r.LostEvents, lostEventOf(receipt, finding))
		}
	default:
		r.Unchecked++
	}
	group := Group{Topic: receipt.Topic, Finding: finding}
	at, found := slices.BinarySearchFunc(r.Groups, group, func(a, b Group) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Finding, b.Finding))
	})
	if !found {
		r.Groups = slices.Insert(r.Groups, at, group)
	}
	r.Groups[at].Events++
}

func lostEventOf(receipt *event.Receipt, finding Finding) LostEvent {
	lost := LostEvent{ID: receipt.ID, Position: receipt.Position.String(), Topic: receipt.Topic, Finding: finding}
	if receipt.Location.Known() {
		lost.Partition = new(receipt.Location.Partition)
	}
	if receipt.Location.HasOffset() {
		lost.Offset = new(receipt.Location.Offset)
	}
	return lost
}

// HasUnchecked reports whether nothing is known of some of a topic's events.
func (r *Report) HasUnchecked(topic string) bool {
	return slices.ContainsFunc(r.Groups, func(g Group) bool { return g.Topic == topic && !g.Finding.Lost() && !g.Finding.Expired() })
}

// Problem is why the report is not OK, or nil.
func (r *Report) Problem() error {
	if r.Lost > 0 {
		return problem.New(problem.Setup, "Kafka has lost %s that it acknowledged", display.Count(r.Lost, "event", "events")).
			WithFix("send them again with `cdcrelay replay --only-missing`")
	}
	return r.Unfinished()
}

// Unfinished is the error for topics that Kafka would not or could not show, or nil. Events that are unchecked for other
// reasons are no error, because there is nothing that an operator could mend.
func (r *Report) Unfinished() error {
	for _, group := range r.Groups {
		switch group.Finding {
		case Denied:
			return problem.New(problem.Setup, "the check could not be finished: Kafka does not allow the topic %s to be read", group.Topic).
				WithFix("grant this principal Read and Describe on the relay's topics")
		case Unreadable:
			return problem.New(problem.Setup, "the check could not be finished: the topic %s cannot be read (%v)", group.Topic, r.readError).
				WithFix("run the command again once all its partitions have leaders that answer")
		default:
		}
	}
	return nil
}
