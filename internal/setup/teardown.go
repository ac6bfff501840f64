package setup

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"cdcrelay/decode"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/outbox"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/repair"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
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

	Parked int64 `json:"parked"`
	// Unpublished counts outbox rows.
	Unpublished int64 `json:"unpublished"`
	// UnsentInSlot is set if the slot holds an event whose row is gone.
	UnsentInSlot bool `json:"unsent_in_slot"`
}

// Undelivered describes the events that the teardown gives up, or is "".
func (r Removal) Undelivered() string {
	var kinds []string
	if r.Parked > 0 {
		kinds = append(kinds, fmt.Sprintf("%d parked", r.Parked))
	}
	if r.Unpublished > 0 {
		kinds = append(kinds, fmt.Sprintf("%d in the outbox and not published", r.Unpublished))
	}
	if r.UnsentInSlot {
		kinds = append(kinds, "some that only the slot still holds")
	}
	return strings.Join(kinds, ", ")
}

type teardown struct {
	TeardownOptions
	cfg    config.Config
	ledger *store.Store
}

// Teardown removes the slot, the relay's own publication and its state. If it is cut short, it can be run again.
func Teardown(ctx context.Context, cfg config.Config, options TeardownOptions) (Removal, error) {
	conn, err := database.Connect(ctx, cfg)
	if err != nil {
		return Removal{}, err
	}
	defer database.Close(conn)
	t := teardown{options, cfg, store.New(conn, cfg.Slot)}

	plan, err := t.plan(ctx, t.ledger)
	if err != nil || t.DryRun {
		return plan, err
	}
	holder, err := t.ledger.LockHolder(ctx)
	if err != nil {
		return plan, err
	}
	// A running relay settles what it has in flight when it lets go, so its rows are counted again then.
	if err := t.refuseLoss(plan); err != nil && (holder == 0 || plan.Parked > 0) {
		return plan, err
	}
	if err := t.Confirm(plan); err != nil {
		return plan, err
	}
	if err := t.ledger.Seize(ctx); err != nil {
		return plan, err
	}
	if plan, err = t.planLocked(ctx, plan.KeepsSlot); err != nil {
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

func (t teardown) planLocked(ctx context.Context, adopted bool) (plan Removal, err error) {
	reader, err := database.Connect(ctx, t.cfg)
	if err != nil {
		return plan, err
	}
	defer database.Close(reader)
	err = t.ledger.KeepLock(ctx, func(ctx context.Context) error {
		// The server needs a moment to notice that the relay has closed its stream, or 30 s if it is frozen.
		for deadline := time.Now().Add(40 * time.Second); ; time.Sleep(50 * time.Millisecond) {
			slot, err := replication.InspectSlot(ctx, reader, t.cfg.Slot)
			if err != nil {
				return err
			}
			if adopted || slot.CheckOwnership() != nil || slot.CheckIdle() == nil {
				break
			}
			if time.Now().After(deadline) {
				return slot.CheckIdle()
			}
		}
		plan, err = t.plan(ctx, t.ledger.On(reader))
		return err
	})
	return plan, err
}

func (t teardown) plan(ctx context.Context, ledger *store.Store) (Removal, error) {
	head, err := outbox.RequireHead(ctx, ledger, t.cfg)
	if err != nil {
		return Removal{}, err
	}
	belongings, err := ledger.Belongings(ctx)
	if err != nil {
		return Removal{}, err
	}
	if belongings.OwnsPublication && !belongings.MayDropPublication && !t.DryRun {
		return Removal{}, problem.New(problem.Setup, "nothing was removed, because this role may not drop the publication %q", head.Publication).
			WithFix("stop the relay; as the publication's owner: DROP PUBLICATION %s; then run this again", sqltext.Identifier(head.Publication))
	}
	slot, err := replication.InspectSlot(ctx, ledger.Conn(), t.cfg.Slot)
	if err != nil {
		return Removal{}, err
	}
	plan := Removal{
		DryRun: t.DryRun, Slot: t.cfg.Slot, Publication: head.Publication, Parked: belongings.Parked,
		DropsSlot: slot != nil && slot.CheckOwnership() == nil, DropsPublication: belongings.OwnsPublication, DropsSchema: belongings.Last,
	}
	plan.KeepsPublication = head.PublicationAdopted
	if plan.DropsSlot && head.SlotAdopted {
		plan.DropsSlot, plan.KeepsSlot = false, true
		// A sound slot still has the unpublished events, for whoever reads it next.
		box := outbox.Outbox{Head: head}
		if head.State == store.StateAdopting && !slot.Lost || box.CheckState() == nil && box.CheckSlot(t.cfg.Slot, slot) == nil {
			return plan, nil
		}
	}
	if plan.Unpublished, err = t.countUnpublished(ctx, ledger, head); err != nil {
		return plan, err
	}
	if !t.Force && plan.Undelivered() == "" && plan.DropsSlot && !slot.Lost && slot.ActivePID == 0 {
		if holder, err := ledger.LockHolder(ctx); err != nil || holder != 0 && holder != int32(t.ledger.Conn().PgConn().PID()) {
			return plan, err // The holder is about to stream.
		}
		plan.UnsentInSlot, err = t.slotHoldsUnsent(ctx, head)
	}
	return plan, err
}

// countUnpublished goes by the head, so that a teardown needs none of the relay's settings but its slot.
func (t teardown) countUnpublished(ctx context.Context, ledger *store.Store, head *store.Head) (int64, error) {
	table, err := replication.InspectTable(ctx, ledger.Conn(), head.Table)
	if err != nil || table == nil {
		return 0, err
	}
	columns, err := outbox.InspectColumns(ctx, ledger.Conn(), head, table)
	idColumn := columns.Follow(head.Routing.IDColumn)
	if err != nil || table.Column(idColumn) == nil {
		return 0, err
	}
	view, err := ledger.ViewAt(ctx, store.Rows{Table: table.Name, IDColumn: idColumn}, nil)
	if err != nil {
		return 0, err
	}
	count, err := view.CountUnlisted(ctx)
	if err != nil {
		return 0, err
	}
	return count, view.Close(ctx)
}

// slotHoldsUnsent reads the slot without moving it. Of a service that deletes its rows at once, the table shows nothing.
func (t teardown) slotHoldsUnsent(ctx context.Context, head *store.Head) (bool, error) {
	server, err := database.ConnectReplication(ctx, t.cfg)
	if err != nil {
		return false, err
	}
	defer server.Close()
	stream, err := server.Start(ctx, t.cfg.Slot, head.Publication, head.Progress.Confirmable)
	if err != nil {
		return false, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()

	decoder := decode.New(head.Epoch(), head.TableOID)
	for reached := head.Progress.Confirmable; reached < server.Flushed; {
		message, err := stream.Receive()
		if problem.KindOf(err) == problem.Gap {
			break // Nothing more can be delivered from this slot.
		}
		if err != nil {
			return false, err
		}
		if message.Data == nil {
			reached = max(reached, message.Reached)
			continue
		}
		result, err := decoder.Decode(message.Data)
		if err != nil {
			return false, err
		}
		if at := result.Event.Position; result.Kind == decode.Insert && (!at.Before(head.Progress.Next) || slices.Contains(head.Progress.Unsettled, at)) {
			return true, nil
		}
	}
	return false, nil
}

func (t teardown) remove(ctx context.Context, plan Removal) (Removal, error) {
	server, err := database.ConnectReplication(ctx, t.cfg)
	if err != nil {
		return plan, err
	}
	defer server.Close()
	if err := t.ledger.Claim(ctx); err != nil {
		return plan, err
	}
	// If this is cut short, no instance may make the slot again. The head goes last, so that no slot is left without one.
	if err := t.ledger.Retire(ctx); err != nil {
		return plan, err
	}
	if plan.DropsSlot {
		if err := repair.DropSlot(ctx, t.ledger, server, t.cfg.Slot); err != nil {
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
