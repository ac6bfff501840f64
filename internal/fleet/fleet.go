// Package fleet reads the status of many relays at once, for `status --fleet` and the console's list of relays.
package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"cdcrelay/internal/config"
	"cdcrelay/internal/display"
	"cdcrelay/internal/inspect"
	"cdcrelay/internal/problem"
)

// DefaultWait leaves time to start and to print, so that the list is there within 3 s whatever the databases do.
const DefaultWait = 2500 * time.Millisecond

// These states are those of a relay whose status was not read.
const (
	// Unknown means that the database did not answer, refused the login, or has no such relay.
	Unknown inspect.State = "unknown"
	// Misconfigured means that the relay's file cannot be used.
	Misconfigured inspect.State = "misconfigured"
)

// LostEvents is the state of a relay that delivers, but reports that Kafka has lost events.
const LostEvents inspect.State = "lost_events"

var worstFirst = []inspect.State{inspect.Blocked, inspect.Stalled, inspect.Down, LostEvents, Unknown, Misconfigured, inspect.Waiting, inspect.Healthy}

// Report is how a fleet stands.
type Report struct {
	// Relays come worst first, and by name among equals.
	Relays        []Relay `json:"relays"`
	NeedAttention int     `json:"need_attention"`
}

// Relay is one line of a Report.
type Relay struct {
	Name string `json:"name"`
	// Database and Slot are empty if the relay's file cannot be used.
	Database string        `json:"database,omitempty"`
	Slot     string        `json:"slot,omitempty"`
	State    inspect.State `json:"state"`
	// NeedsAttention is set if `status` would fail for this relay, or if events wait for an operator's decision.
	NeedsAttention bool `json:"needs_attention"`
	// Detail says what is wrong, or what delivery waits for.
	Detail string `json:"detail,omitempty"`
	Fix    string `json:"fix,omitempty"`
	// Figures is nil if the status was not read, or only in part.
	*Figures
}

// Figures are those of inspect.Status that the list shows.
type Figures struct {
	LagBytes     int64   `json:"lag_bytes"`
	LagSeconds   float64 `json:"lag_seconds"`
	LagIsBound   bool    `json:"lag_is_bound"`
	WALHeldBytes int64   `json:"wal_held_bytes"`
	Spooled      int64   `json:"spooled"`
	Parked       int64   `json:"parked"`
	Held         int64   `json:"held"`
	InDoubt      int64   `json:"in_doubt"`
	// Delay is LagSeconds for people.
	Delay string `json:"-"`
}

// Read asks all the members' databases at once, and gives them until wait is over to answer.
func Read(ctx context.Context, members []config.Member, wait time.Duration) Report {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	report := Report{Relays: make([]Relay, len(members))}
	var reading sync.WaitGroup
	for i, member := range members {
		reading.Go(func() { report.Relays[i] = readMember(ctx, member, wait) })
	}
	reading.Wait()

	slices.SortFunc(report.Relays, func(a, b Relay) int { return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Name, b.Name)) })
	for _, relay := range report.Relays {
		if relay.NeedsAttention {
			report.NeedAttention++
		}
	}
	return report
}

// rank is lower for a relay that is worse off. All that need attention come before all that do not.
func (r Relay) rank() int {
	rank := slices.Index(worstFirst, r.State)
	if !r.NeedsAttention {
		rank += len(worstFirst)
	}
	return rank
}

func readMember(ctx context.Context, member config.Member, wait time.Duration) Relay {
	relay := Relay{Name: member.Name, Database: member.Config.Database, Slot: member.Config.Slot}
	if member.Err != nil {
		relay.State = Misconfigured
		relay.flag(member.Err)
		return relay
	}
	// Given an earlier status, ReadStatus does not spend a second on measuring the WAL's rate, which the list does not show.
	status, err := inspect.ReadStatus(ctx, member.Config, &inspect.Status{At: time.Now()})
	if err != nil {
		// A socket's deadline can pass a moment before the context notices its own.
		if deadline, _ := ctx.Deadline(); !time.Now().Before(deadline) {
			err = problem.New(problem.Setup, "Postgres did not answer within %s", wait).
				WithFix("check that it is up and can be reached from here; for a slow or distant one, raise --wait")
		}
		relay.State = Unknown
		relay.flag(err)
		return relay
	}

	relay.State = status.State
	if len(status.Losses) > 0 && (status.State == inspect.Healthy || status.State == inspect.Waiting) {
		relay.State = LostEvents
	}
	if status.Partial {
		relay.flag(status.Problem())
		return relay
	}
	relay.Figures = &Figures{
		LagBytes: status.LagBytes, LagSeconds: status.LagSeconds, LagIsBound: status.LagIsBound, WALHeldBytes: status.WALHeldBytes,
		Spooled: status.Spool.Events, Parked: status.Parked, Held: status.Held, InDoubt: status.InDoubt, Delay: formatDelay(status),
	}
	switch {
	case status.Problem() != nil:
		relay.flag(status.Problem())
	case status.Parked > 0:
		relay.flag(problem.New(problem.Setup, "events are parked").WithFix("see `cdcrelay dlq list`, then retry or discard"))
	case status.InDoubt > 0:
		relay.flag(problem.New(problem.Setup, "rows are in doubt, and are neither sent nor deleted").WithFix("see `cdcrelay verify`"))
	case status.WaitingFor != nil:
		relay.Detail, relay.Fix = status.WaitingFor.Detail, status.WaitingFor.Fix
	}
	return relay
}

// formatDelay is a short form of inspect.Status.FormatLagTime, for a table's cell.
func formatDelay(status inspect.Status) string {
	switch {
	case status.LagIsBound:
		return "<" + display.FormatSeconds(status.LagSeconds+1)
	case status.LagSeconds > 0 || status.State == inspect.Healthy:
		return display.FormatSeconds(status.LagSeconds)
	}
	return "-"
}

// flag marks the relay as needing attention because of err.
func (r *Relay) flag(err error) {
	found := problem.From(err, "check that Postgres is up, and try again")
	r.NeedsAttention, r.Detail, r.Fix = true, found.Cause, found.Fix
}

// Summary says in one sentence how many relays need attention.
func (r Report) Summary() string {
	switch r.NeedAttention {
	case 0:
		return "no relay needs attention"
	case 1:
		return fmt.Sprintf("1 relay of %d needs attention", len(r.Relays))
	}
	return fmt.Sprintf("%d relays of %d need attention", r.NeedAttention, len(r.Relays))
}
