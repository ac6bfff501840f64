// Package repair gives up and mends the slot, and publishes from the outbox table what the stream has missed.
package repair

import (
	"context"
	"errors"
	"strings"

	"cdcrelay/internal/config"
	"cdcrelay/internal/outbox"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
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
	rowsDeleted = Concession{flagAllowMissing,
		"rows have been deleted from the outbox by others than the relay, and a missed event whose row is gone is lost, or at best out of order"}
	tableLeftBehind = Concession{flagAllowMissing,
		"the table was replaced and the slot cannot give all of the old one's events, so missed events that were not copied to the new table cannot be published"}
	idsReused = Concession{flagAllowMissing,
		"the new table's ids start below the old one's, and a row with a reused id counts as published (to avoid that, raise its ids and its sequence)"}
	routingChanged = Concession{flagAllowChanged,
		"the routing settings differ from those that the relay last ran with, so events may go to other topics or keys"}
)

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

// diagnosis is what is wrong with a relay, and what its old slot is still good for.
type diagnosis struct {
	*outbox.Outbox
	// gaps are the reasons why `run` would refuse.
	gaps []string
	// newHistory is set when the server's LSNs do not continue the ledger's.
	newHistory bool
	// drainFirst is set when everything in the old slot committed before anything that was missed.
	drainFirst  bool
	concessions []Concession
}

// diagnose takes an outbox that was opened before the server was connected.
func diagnose(ctx context.Context, ledger *store.Store, cfg config.Config, box *outbox.Outbox, server *replication.Conn) (*diagnosis, error) {
	d := &diagnosis{Outbox: box}
	if unfit := box.Table.CheckStreamable(); unfit != nil {
		return nil, unfit
	}
	if box.Head.State == store.StateAdopting {
		// An adoption makes its own checks, and reads no rows from the table, so it needs no consent.
		d.gaps = []string{"the adoption of the slot was unfinished"}
		return d, nil
	}
	slot, err := replication.InspectSlot(ctx, ledger.Conn(), cfg.Slot)
	if err != nil {
		return nil, err
	}
	stateErr, serverErr, slotErr := box.CheckState(), box.CheckServer(server), box.CheckSlot(cfg.Slot, slot)
	var catalogErr error
	if serverErr == nil {
		_, catalogErr = box.CheckCatalog(ctx, ledger.Conn())
	}
	for _, err := range []error{stateErr, serverErr, slotErr, catalogErr} {
		if gap, ok := errors.AsType[*problem.Error](err); ok && gap.Kind == problem.Gap {
			d.addGap(gap.Cause)
		} else if err != nil {
			return nil, err
		}
	}

	state := box.Head.State
	d.newHistory = serverErr != nil
	replaced := !d.newHistory && box.Table.OID != box.Head.TableOID
	slotContinues := !d.newHistory && slotErr == nil
	d.drainFirst = len(d.gaps) == 0 || slotContinues && replaced && (state == store.StateReady || state == store.StateGap)
	if state == store.StateNew {
		// Nothing has been published, so no settings are the relay's yet, and no event has been missed.
		return d, nil
	}

	if box.Rows.OrderColumn == "" {
		d.concessions = append(d.concessions, unordered)
	}
	// The rows that the ledger lists are not expected in a new table.
	deletes := box.Head.DeletesSeen
	if !replaced {
		if deletes, err = DeletesSeen(ctx, ledger, box); err != nil {
			return nil, err
		}
	}
	if deletes {
		d.concessions = append(d.concessions, rowsDeleted)
	}
	if replaced {
		if err := d.judgeReplacement(ctx, ledger, slotContinues); err != nil {
			return nil, err
		}
	}
	if box.RoutingChanged(cfg) {
		d.concessions = append(d.concessions, routingChanged)
	}
	return d, nil
}

// judgeReplacement adds the ways in which a new table in the old one's place can lose events.
func (d *diagnosis) judgeReplacement(ctx context.Context, ledger *store.Store, slotContinues bool) error {
	unaltered, err := d.PublicationUnaltered(ctx, ledger.Conn())
	if err != nil {
		return err
	}
	// A recovery alters the publication itself, once it has drained the slot.
	if !slotContinues || !unaltered && d.Head.State != store.StateRecovering {
		d.concessions = append(d.concessions, tableLeftBehind)
	}
	if !d.Table.Column(d.Rows.IDColumn).Integer {
		return nil
	}
	afresh, err := ledger.IDsStartedAfresh(ctx, d.Rows)
	if afresh {
		d.concessions = append(d.concessions, idsReused)
	}
	return err
}

// addGap leaves out a cause that the recorded gap already tells.
func (d *diagnosis) addGap(cause string) {
	if cause != d.Head.Gap {
		d.gaps = append(d.gaps, cause)
	}
}

// DeletesSeen reports whether rows have gone that the relay did not delete. The running relay notes that
// in the head, and this looks at the newest published rows too, in case it had no time to.
func DeletesSeen(ctx context.Context, ledger *store.Store, box *outbox.Outbox) (bool, error) {
	if box.Head.DeletesSeen {
		return true, nil
	}
	view, err := ledger.ViewAt(ctx, box.Rows, nil)
	if err != nil {
		return false, err
	}
	gone, err := view.NewestRowsGone(ctx)
	return gone, errors.Join(err, view.Close(ctx))
}
