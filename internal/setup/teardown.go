package setup

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/display"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/reconcile"
	"cdcrelay/internal/repair"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
)

// TeardownOptions are the flags of `teardown`.
type TeardownOptions struct {
	DryRun bool
	// Force gives up undelivered events.
	Force bool
	// Confirm is shown the plan before anything is touched. Its error ends the teardown.
	Confirm func(Removal) error
}

// Removal is what a teardown removed, or would.
type Removal struct {
	DryRun           bool   `json:"dry_run"`
	Slot             string `json:"slot"`
	Publication      string `json:"publication"`
	DropsSlot        bool   `json:"drops_slot"`
	DropsPublication bool   `json:"drops_publication"`
	DropsSchema      bool   `json:"drops_schema"`
	// KeepsSlot and KeepsPublication are set for those that were adopted.
	KeepsSlot        bool `json:"keeps_slot"`
	KeepsPublication bool `json:"keeps_publication"`
	// SchemaKept is why the schema stayed, although this was its last relay.
	SchemaKept string `json:"schema_kept,omitempty"`

	Parked  int64 `json:"parked"`
	Spooled int64 `json:"spooled"`
	// Unpublished counts outbox rows.
	Unpublished int64 `json:"unpublished"`
	// UnsentInSlot is set if the slot holds an event whose row is gone.
	UnsentInSlot bool `json:"unsent_in_slot"`
	// Unreconciled is set if a detached partition has yet to be compared with the ledger.
	Unreconciled bool `json:"unreconciled,omitempty"`
	// Unread are the tables of a relay of several that are new to it, or that this role may not read.
	Unread []string `json:"unread,omitempty"`
}

// Undelivered describes the events that the teardown gives up, or is "".
func (r Removal) Undelivered() string {
	var kinds []string
	if r.Parked > 0 {
		kinds = append(kinds, fmt.Sprintf("%d parked", r.Parked))
	}
	if r.Spooled > 0 {
		kinds = append(kinds, fmt.Sprintf("%d spooled", r.Spooled))
	}
	if r.Unpublished > 0 {
		kinds = append(kinds, fmt.Sprintf("%d in the outbox and not published (the slot may hold others, whose rows are gone)", r.Unpublished))
	}
	if r.UnsentInSlot {
		kinds = append(kinds, "some that only the slot still holds")
	}
	if r.Unreconciled {
		kinds = append(kinds, "any that a detached partition holds")
	}
	if len(r.Unread) > 0 {
		kinds = append(kinds, "any in "+display.List(r.Unread))
	}
	return strings.Join(kinds, ", ")
}

type teardown struct {
	TeardownOptions
	cfg    config.Config
	ledger *store.Store
}

// Teardown removes the slot, the relay's own publication and its state. If it is cut short, it can be run again.
func Teardown(ctx context.Context, cfg config.Config, options TeardownOptions) (removal Removal, err error) {
	err = database.WithStore(ctx, cfg, func(ledger *store.Store) (err error) {
		removal, err = teardown{options, cfg, ledger}.run(ctx)
		return err
	})
	return removal, err
}

func (t teardown) run(ctx context.Context) (Removal, error) {
	plan, err := t.plan(ctx, false)
	if err != nil || t.DryRun {
		return plan, err
	}
	holder, err := t.ledger.LockHolder(ctx)
	if err != nil {
		return plan, err
	}
	// A running relay settles what it has in flight when it lets go, so its rows are counted again then.
	if err := t.refuseLoss(plan); err != nil && (holder == 0 || plan.Parked+plan.Spooled > 0) {
		return plan, err
	}
	if err := t.checkRights(ctx, plan); err != nil {
		return plan, err
	}
	if err := t.Confirm(plan); err != nil {
		return plan, err
	}
	if err := t.ledger.ForceLock(ctx); err != nil {
		return plan, err
	}
	if plan, err = t.plan(ctx, true); err != nil {
		return plan, err
	}
	if err := t.refuseLoss(plan); err != nil {
		return plan, err
	}
	return t.remove(ctx, plan)
}

func (t teardown) refuseLoss(plan Removal) error {
	if t.Force || plan.Undelivered() == "" {
		return nil
	}
	return problem.New(problem.Setup, "nothing was removed, because events are undelivered: %s", plan.Undelivered()).
		WithFix("stop the services' writes and deliver them (`cdcrelay verify` says how), or give them up with --force")
}

// checkRights refuses a role that could retire the relay, and would then fail to remove it.
func (t teardown) checkRights(ctx context.Context, plan Removal) error {
	if plan.DropsSlot {
		server, err := database.ConnectReplication(ctx, t.cfg)
		if err != nil {
			return err
		}
		server.Close()
	}
	return t.ledger.CheckMayRemove(ctx)
}

// plan works out what the teardown would remove and give up. It reads the slot's events too, unless a relay may be using
// the slot. With the lock held, none can be.
func (t teardown) plan(ctx context.Context, locked bool) (plan Removal, err error) {
	err = t.ledger.KeepLock(ctx, func(ctx context.Context) error {
		return database.ReadOutbox(ctx, t.cfg, t.ledger, preflight.UntilCurrent(func(ctx context.Context, reader *store.Store) (err error) {
			plan, err = t.planOnce(ctx, reader, locked)
			return err
		}))
	})
	return plan, err
}

// planOnce is one try, which a migration can cut short.
func (t teardown) planOnce(ctx context.Context, ledger *store.Store, locked bool) (Removal, error) {
	box, err := preflight.Read(ctx, ledger, t.cfg)
	if err != nil {
		return Removal{}, err
	}
	head, slot := box.Head, box.Slot
	owned, err := ledger.OwnedObjects(ctx)
	if err != nil {
		return Removal{}, err
	}
	if owned.OwnsPublication && !owned.MayDropPublication && !t.DryRun {
		return Removal{}, problem.New(problem.Setup, "nothing was removed, because this role may not drop the publication %q", head.Publication).
			WithFix("stop the relay; as the publication's owner: DROP PUBLICATION %s; then run this again", sqltext.Identifier(head.Publication))
	}
	plan := Removal{
		DryRun: t.DryRun, Slot: t.cfg.Slot, Publication: head.Publication, Parked: owned.Parked, Spooled: head.Progress.Spool.Events,
		DropsSlot: slot != nil && slot.CheckOwnership() == nil, DropsPublication: owned.OwnsPublication, DropsSchema: owned.Last,
	}
	plan.KeepsPublication = head.PublicationAdopted
	if plan.DropsSlot && head.SlotAdopted {
		plan.DropsSlot, plan.KeepsSlot = false, true
		// A sound slot still has the unpublished events, for whoever reads it next.
		if head.State == store.StateAdopting && !slot.Lost || box.CheckPosition(nil).Err() == nil {
			return plan, nil
		}
	}
	if err := box.ReadTables(ctx, ledger); err != nil {
		return plan, err
	}
	if err := t.countUnpublished(ctx, ledger, box, &plan); err != nil {
		return plan, err
	}
	if t.Force || plan.Undelivered() != "" || !plan.DropsSlot {
		return plan, nil
	}
	if !locked {
		if holder, err := ledger.LockHolder(ctx); err != nil || holder != 0 || slot.ActivePID != 0 {
			return plan, err
		}
	}
	plan.UnsentInSlot, err = repair.HoldsUnsent(ctx, t.cfg, ledger, head, box.AllTables())
	return plan, err
}

// countUnpublished counts the rows that were never published. It goes by the head, so a teardown needs no setting but the slot.
func (t teardown) countUnpublished(ctx context.Context, ledger *store.Store, box *preflight.Outbox, plan *Removal) error {
	for _, table := range box.Waiting {
		plan.Unread = append(plan.Unread, table.Name.String())
	}
	if len(box.Tables) == 0 {
		return nil
	}
	changes := box.Changes()
	detached, err := ledger.Existing(ctx, changes.DepartedOIDs())
	if err != nil {
		return err
	}
	plan.Unreconciled = len(detached)+len(changes.Detaching) > 0
	if box.Tables = slices.DeleteFunc(box.Tables, func(table *preflight.Table) bool { return table.Rows.IDColumn == "" }); len(box.Tables) == 0 {
		return nil
	}
	view, err := box.OpenSnapshot(ctx, ledger)
	if err != nil {
		return err
	}
	defer view.Discard(ctx)
	// Rows whose ids were reused are found with the settings that the relay last ran with, if those still fit the table.
	cfg := t.cfg
	cfg.Tables, cfg.Routing, cfg.Explicit.Where = box.Head.TableSet(), box.Head.Routing, false
	if routed, err := preflight.Open(ctx, ledger, cfg); err == nil {
		if err := reconcile.FindDoubts(ctx, view, routed, cfg, reconcile.Scope{Changes: changes, All: true}); err != nil {
			return err
		}
	} else if problem.KindOf(err) == 0 {
		return err
	}
	doubts, err := view.Doubts(ctx, 0)
	if err != nil {
		return err
	}
	unlisted, err := view.CountUnlisted(ctx)
	plan.Unpublished = unlisted + doubts.Count
	return err
}

func (t teardown) remove(ctx context.Context, plan Removal) (Removal, error) {
	if err := t.ledger.Claim(ctx); err != nil {
		return plan, err
	}
	// If this is cut short, no instance may make the slot again. The head goes last, so that no slot is left without one.
	if err := t.ledger.Retire(ctx); err != nil {
		return plan, err
	}
	if plan.DropsSlot {
		if err := t.ledger.KeepLock(ctx, func(ctx context.Context) error { return repair.DropSlot(ctx, t.cfg) }); err != nil {
			return plan, err
		}
	}
	had, err := t.ledger.Remove(ctx, plan.Publication)
	if err != nil {
		return plan, err
	}
	if had.Last {
		plan.SchemaKept, err = t.ledger.DropSchema(ctx)
	}
	plan.DropsPublication, plan.DropsSchema = had.OwnsPublication, had.Last && plan.SchemaKept == ""
	return plan, err
}
