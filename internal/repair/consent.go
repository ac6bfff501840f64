package repair

import (
	"fmt"
	"strings"

	"cdcrelay/internal/problem"
)

// Consent is what an operator accepts where a recovery cannot be exact.
type Consent struct {
	Unordered, AllowMissing, AllowChanged bool
}

// Concession is one way in which a recovery would not be exact.
type Concession struct {
	// Flag gives consent.
	Flag   string `json:"flag"`
	Reason string `json:"reason"`
}

const (
	flagUnordered    = "--unordered"
	flagAllowMissing = "--allow-missing"
	flagAllowChanged = "--allow-changed"
)

var (
	unordered = Concession{flagUnordered,
		"the outbox has no order column (--order-column), so a key's missed events may be published in the wrong order"}
	deletingService = Concession{flagAllowMissing,
		"rows have been deleted from the outbox within a day of being written, and an event whose row is deleted while there is no slot is lost"}
	tableLeftBehind = Concession{flagAllowMissing,
		"the table was replaced and the slot cannot give all of the old one's events, so missed events that were not copied to the new table cannot be published"}
	idsReused = Concession{flagAllowMissing,
		"the new table's ids start below the old one's, and a row with a reused id and the same content counts as published (to avoid that, raise its ids and its sequence)"}
	spooledAheadOfGap = Concession{flagAllowMissing,
		"the slot may have missed events, and those that it holds are published first, which may put a key's events out of order"}
	routingChanged = Concession{flagAllowChanged,
		"the routing settings differ from those that the relay last ran with, so events may go to other topics or keys"}
)

// rowsDeleted takes the evidence that a missed event may have lost its row.
func rowsDeleted(evidence string) Concession {
	return Concession{flagAllowMissing, evidence + ". A missed event whose row is gone is lost, unless the slot still holds it"}
}

func onlyInSlot(events int64) Concession {
	return Concession{flagAllowMissing, fmt.Sprintf("the slot or the spool holds the only copies of %d events, whose rows have been deleted. "+
		"Those are spooled before the slot is dropped, but any later event whose row is deleted before the recovery is lost", events)}
}

// check names every concession that lacks consent, and the command that gives it.
func (c Consent) check(command string, concessions []Concession) error {
	given := map[string]bool{flagUnordered: c.Unordered, flagAllowMissing: c.AllowMissing, flagAllowChanged: c.AllowChanged}
	var reasons []string
	asked := map[string]bool{}
	for _, concession := range concessions {
		if !given[concession.Flag] {
			reasons = append(reasons, concession.Reason)
		}
		if !asked[concession.Flag] {
			asked[concession.Flag] = true
			command += " " + concession.Flag
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	return problem.New(problem.Setup, "recovery cannot be exact: %s", strings.Join(reasons, "; and ")).
		WithFix("to accept that, run `%s`", command)
}
