package checker

import (
	"fmt"
	"strings"
	"time"
)

// Breach is one way to break a promise.
type Breach string

const (
	// Lost events were committed, and are not in Kafka, rightly discarded or given up with consent.
	Lost Breach = "lost"
	// Undone events are in Kafka, although a crash or a promotion took their commit back.
	Undone Breach = "undone"
	// Phantom records are in Kafka, although no writer asked to commit them or they cannot be sent.
	Phantom Breach = "phantom"
	// WrongValue records differ from their event in topic, key, type, payload or headers.
	WrongValue Breach = "wrong value"
	// OutOfOrder events first appear before an earlier one of their key, or in another partition.
	OutOfOrder Breach = "out of order"
	// Repeated events were sent again when the promise rules that out.
	Repeated Breach = "forbidden duplicate"
	// Misrecorded events are not in the ledger exactly once, with their true outcome.
	Misrecorded Breach = "misrecorded"
	// WrongVerify is a `verify` that passed while an event was missing, or that never passed at the end.
	WrongVerify Breach = "wrong answer from verify"
	// NeedlessDemand is a refusal that named --allow-missing where nothing suggested that a row was missing.
	NeedlessDemand Breach = "needless demand for --allow-missing"
	// PassedOver events were behind the slot while they were not in the ledger, parked or spooled.
	PassedOver Breach = "passed over by the slot"
	// WrongReplay is a replay from the archive that left a record out, changed it or sent it out of order.
	WrongReplay Breach = "wrong replay"
	// Stalled is a partition that got no new event for too long after a fault.
	Stalled Breach = "stalled for over 60 s after a fault"
	// HeldUp is an insert that waited too long because of the relay.
	HeldUp Breach = "insert held up for over 10 s"
)

// Verdict holds the figures of a run, and a description of each breach.
type Verdict struct {
	Events, Discarded int
	// Duplicates counts all copies but the first. Stragglers are those among them that came after the ledger
	// listed the event, from a request that was already on its way or from a replaced instance.
	Duplicates, Stragglers int
	// GivenUp counts the absent events that a consent covers.
	GivenUp int
	// SlotLosses counts the gaps. Exact counts those among them near which no row was removed.
	SlotLosses, Exact int
	// Demands counts the refusals that named --allow-missing, and Consents the commands that were then given it.
	Demands, Consents int
	// Passes counts the runs of `verify` that exited 0.
	Passes int
	// Watched counts the events for which a sample could have shown a forbidden duplicate.
	Watched int
	// Spooled counts the events that were seen in the spool with the slot past them.
	Spooled int
	// Replayed counts the events that replays from the archive sent, and ReplayedWithoutRow those whose rows had been deleted.
	Replayed, ReplayedWithoutRow int
	// Unaided counts the faults after which delivery resumed in time, and before any relay was started again.
	Unaided int
	// LongestStall and LongestInsertWait are the worst times that were held against the limits of Stalled and HeldUp.
	LongestStall, LongestInsertWait time.Duration
	Breaches                        map[Breach][]string
}

func (v *Verdict) note(breach Breach, format string, args ...any) {
	v.Breaches[breach] = append(v.Breaches[breach], fmt.Sprintf(format, args...))
}

// String gives the figures, and the first few breaches of each kind.
func (v Verdict) String() string { return v.Describe(5) }

// Describe gives the figures, and up to a number of examples for each kind of breach.
func (v Verdict) Describe(examples int) string {
	var text strings.Builder
	line := func(label string, count int) { fmt.Fprintf(&text, "%8d  %s\n", count, label) }
	line("events", v.Events)
	line("  discarded on request", v.Discarded)
	line("  absent with consent: committed in a gap, and deleted", v.GivenUp)
	line("  watched for duplicates once the ledger listed them", v.Watched)
	line("  spooled, with the slot past them", v.Spooled)
	line("events replayed with the archive on", v.Replayed)
	line("  whose rows had been deleted", v.ReplayedWithoutRow)
	line("duplicates", v.Duplicates)
	line("  of listed events, by a delayed request or a replaced instance", v.Stragglers)
	line("losses of the slot", v.SlotLosses)
	line("  with no row removed in or near them", v.Exact)
	line("refusals that named --allow-missing", v.Demands)
	line("  after which the command was given it", v.Consents)
	line("times that verify passed", v.Passes)
	line("faults after which delivery resumed with no restart", v.Unaided)
	line("ms at most until delivery resumed", int(v.LongestStall.Milliseconds()))
	line("ms at most that an insert waited because of the relay", int(v.LongestInsertWait.Milliseconds()))
	for _, breach := range []Breach{
		Lost, OutOfOrder, Undone, Phantom, WrongValue, Repeated, Misrecorded, PassedOver,
		WrongReplay, WrongVerify, NeedlessDemand, Stalled, HeldUp,
	} {
		found := v.Breaches[breach]
		line(string(breach), len(found))
		for _, example := range found[:min(len(found), examples)] {
			fmt.Fprintf(&text, "%12s%s\n", "", example)
		}
	}
	return text.String()
}
