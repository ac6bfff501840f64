package repair

import (
	"context"
	"errors"
	"slices"

	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// diagnosis is what is wrong with a relay, and what its old slot is still good for.
type diagnosis struct {
	*preflight.Outbox
	// gaps are the reasons why `run` would refuse.
	gaps []string
	// newEpoch is set when the server's LSNs do not continue the ledger's.
	newEpoch bool
	// replaced is set when another table has taken the outbox's name, and oldTableLeft if the old one is no part of that.
	replaced, oldTableLeft bool
	// drainFirst is set when everything in the old slot committed before anything that was missed.
	drainFirst  bool
	concessions []Concession
}

// examine makes the recovery's diagnosis, or a new one, and adds it to the result.
func (r *recovery) examine(ctx context.Context) error {
	box, err := preflight.Open(ctx, r.ledger, r.cfg)
	if err != nil {
		return err
	}
	server, err := database.ConnectReplication(ctx, r.cfg)
	if err != nil {
		return err
	}
	defer server.Close()
	if r.diagnosis, err = diagnose(ctx, r.ledger, r.cfg, box, server); err != nil {
		return err
	}
	r.Unordered = r.Unordered || box.Head.State == store.StateNew && box.Head.UnorderedBackfill
	// A forgotten flag must not repeat what the relay committed just before it was killed.
	r.cfg.ExactlyOnce = r.cfg.ExactlyOnce || box.Head.ExactlyOnce && !r.cfg.Explicit.Delivery && r.cfg.Destination().Traits().Transactions
	// Nor must it leave a hole in the archive.
	if !r.cfg.Explicit.Archive {
		if r.cfg.Archive, err = r.ledger.ArchiveSetting(ctx); err != nil {
			return err
		}
	}
	r.result.Found = append([]string{}, r.gaps...)
	if r.loss != "" && len(r.gaps) > 0 {
		r.concessions = append(r.concessions, rowsDeleted(r.loss))
	}
	if r.damage != nil && box.Head.Progress.Spool.Events > 0 {
		r.concessions = append(r.concessions, spoolDamaged(r.damage))
	}
	r.result.Inexact = append([]Concession{}, r.concessions...)
	return nil
}

// diagnose takes an outbox that was opened before the server was connected.
func diagnose(ctx context.Context, ledger *store.Store, cfg config.Config, box *preflight.Outbox, server *replication.Conn) (*diagnosis, error) {
	d := &diagnosis{Outbox: box}
	if unfit := box.CheckStreamable(); unfit != nil {
		return nil, unfit
	}
	if box.Head.State == store.StateAdopting {
		// An adoption makes its own checks, and reads no rows from the table, so it needs no consent.
		d.gaps = []string{"the adoption of the slot was unfinished"}
		return d, nil
	}
	soundness := box.Check(ctx, ledger.Conn(), server)
	for _, err := range []error{soundness.State, soundness.Server, soundness.Slot, soundness.Catalog} {
		if gap, ok := errors.AsType[*problem.Error](err); ok && gap.Kind == problem.Gap {
			d.addGap(gap.Cause)
		} else if err != nil {
			return nil, err
		}
	}

	state := box.Head.State
	d.newEpoch = soundness.Server != nil
	d.replaced = !d.newEpoch && box.Replaced()
	slotContinues := !d.newEpoch && soundness.Slot == nil
	// An old table that has become a partition of the new one goes on taking rows beside the other partitions.
	d.oldTableLeft = d.replaced && !slices.Contains(box.FamilyOIDs(), box.Head.TableOID)
	d.drainFirst = slotContinues && d.oldTableLeft && (state == store.StateReady || state == store.StateGap)
	if d.newEpoch {
		// The old cluster's OIDs would pass for tables of this one that were replaced or detached.
		for _, record := range box.Head.Tables {
			record.Reconciled = store.Marks{IDType: record.Reconciled.IDType}
		}
		if !box.Head.Several() {
			box.Head.TableOID = box.Tables[0].OID
		}
	}
	if state == store.StateNew {
		// Nothing has been published, so no settings are the relay's yet.
		return d, nil
	}

	if box.Rows().Unordered() && len(d.gaps) > 0 {
		d.concessions = append(d.concessions, unordered)
	}
	if d.replaced {
		if err := d.judgeReplacement(ctx, ledger, cfg, slotContinues); err != nil {
			return nil, err
		}
	}
	if box.RoutingChanged(cfg) {
		d.concessions = append(d.concessions, routingChanged)
	}
	return d, nil
}

// judgeReplacement adds the ways in which a new table in the old one's place can lose events.
func (d *diagnosis) judgeReplacement(ctx context.Context, ledger *store.Store, cfg config.Config, slotContinues bool) error {
	unaltered, err := d.PublicationUnaltered(ctx, ledger.Conn())
	if err != nil {
		return err
	}
	// A recovery alters the publication itself, once it has drained the slot.
	if !slotContinues || !unaltered && d.Head.State != store.StateRecovering {
		d.concessions = append(d.concessions, tableLeftBehind)
	}
	// A reused id is found by its checksums, but only if the row differs from the old one.
	if !d.Tables[0].Rows.HasIntegerIDs() {
		return nil
	}
	var afresh bool
	err = ledger.KeepLock(ctx, func(ctx context.Context) error {
		return database.ReadOutbox(ctx, cfg, ledger, func(ctx context.Context, reader *store.Store) (err error) {
			afresh, err = reader.IDsStartedAfresh(ctx, d.Tables[0].Rows)
			return err
		})
	})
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

func isGap(err error) bool {
	return problem.KindOf(err) == problem.Gap
}
