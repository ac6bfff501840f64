package repair

import (
	"context"
	"fmt"
	"slices"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/evidence"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// takenFromSlot is why `release` parks an event. Like any held event, it leaves by itself once nothing is ahead of it.
var takenFromSlot = &event.Fault{Cause: event.Held, Detail: "`cdcrelay release` took it from the slot; `cdcrelay recover` publishes it"}

// Released is what Release did.
type Released struct {
	Slot string `json:"slot"`
	// Dropped is false if the slot was already gone.
	Dropped bool `json:"dropped"`
	// WALBytes is what the slot held. Postgres removes it at its next checkpoint.
	WALBytes uint64 `json:"wal_bytes"`
	// Parked counts the events that were copied out of the slot, because the table no longer has them all.
	Parked  int64        `json:"parked"`
	Inexact []Concession `json:"inexact"`
}

// NeedsUnordered reports whether the recovery will ask for --unordered again.
func (r Released) NeedsUnordered() bool {
	return slices.Contains(r.Inexact, unordered)
}

// release is one call of Release.
type release struct {
	cfg     config.Config
	consent Consent
	// ledger's connection holds the lock. reader's does all the work.
	ledger, reader *store.Store
	result         Released
}

// Release idles every instance and drops the slot. It keeps the ledger, from which Recover carries on.
func Release(ctx context.Context, cfg config.Config, consent Consent) (Released, error) {
	r := &release{cfg: cfg, consent: consent, result: Released{Slot: cfg.Slot}}
	for _, ledger := range []**store.Store{&r.ledger, &r.reader} {
		conn, err := database.Connect(ctx, cfg)
		if err != nil {
			return r.result, err
		}
		defer database.Close(conn)
		*ledger = store.New(conn, cfg.Slot)
	}
	err := r.run(ctx)
	return r.result, err
}

func (r *release) run(ctx context.Context) error {
	box, err := preflight.Open(ctx, r.reader, r.cfg)
	if err != nil {
		return err
	}
	if box.Head.State == store.StateAdopting {
		return box.CheckState() // While an adoption is unfinished, only the slot tells which rows were sent.
	}
	if r.result.Inexact, err = ConcessionsAfterSlotLoss(ctx, r.reader, box); err != nil {
		return err
	}
	// A missing --unordered is refused before a running relay is disturbed. A missing --allow-missing is refused
	// only once the slot has been read, so that the operator learns how many events are at stake.
	if box.Rows.OrderColumn == "" && !r.consent.Unordered {
		return r.consent.check("cdcrelay release", r.result.Inexact)
	}
	if err := r.ledger.ForceLock(ctx); err != nil {
		return err
	}
	if err := r.ledger.Claim(ctx); err != nil {
		return err
	}
	r.reader = r.ledger.On(r.reader.Conn())
	return r.ledger.KeepLock(ctx, r.dropSlot)
}

func (r *release) dropSlot(ctx context.Context) error {
	box, err := preflight.Open(ctx, r.reader, r.cfg)
	if err != nil {
		return err
	}
	guard, err := newGuard(r.cfg, box)
	if err != nil {
		return err
	}
	contents, err := guard.inspect(ctx, r.reader)
	if err != nil {
		return err
	}
	if contents.onlyCopies.events > 0 {
		r.result.Inexact = append([]Concession{onlyInSlot(contents.onlyCopies.events)}, r.result.Inexact...)
	}
	if err := r.consent.check("cdcrelay release", r.result.Inexact); err != nil {
		return err
	}
	parkAll, err := r.checkRoom(ctx, contents)
	if err != nil {
		return err
	}
	// The state comes first, or an instance with --on-slot-loss recover would make the slot again.
	if err := r.reader.MarkReleased(ctx); err != nil {
		return err
	}
	if contents.onlyCopies.events > 0 {
		if err := r.park(ctx, guard, parkAll); err != nil {
			return fmt.Errorf("the slot was kept, because its events could not be parked: %w", err)
		}
	}
	use, err := r.reader.WALUse(ctx)
	if err != nil {
		return err
	}
	slot, err := replication.InspectSlot(ctx, r.reader.Conn(), r.cfg.Slot)
	if err != nil || slot == nil {
		return err
	}
	err = DropSlot(ctx, r.cfg)
	r.result.WALBytes, r.result.Dropped = uint64(use.Retained), err == nil
	return err
}

// checkRoom refuses if the events that only the slot holds cannot be parked. It reports whether all the unsent
// ones can, which keeps them in commit order. Otherwise those that still have their rows come later, from the table.
func (r *release) checkRoom(ctx context.Context, contents slotContents) (parkAll bool, err error) {
	events, bytes, err := r.reader.ParkedVolume(ctx)
	limits := checkpoint.DefaultLimits()
	fits := func(more volume) bool {
		return events+more.events <= int64(limits.Parked) && bytes+more.bytes <= int64(limits.ParkedBytes)
	}
	if err != nil || contents.onlyCopies.events == 0 || fits(contents.onlyCopies) {
		return fits(contents.unsent), err
	}
	return false, problem.New(problem.Setup, "the slot was kept: it holds the only copies of %d events, which is more than can be parked", contents.onlyCopies.events).
		WithFix("bring Kafka back, or give the database more disk; only `cdcrelay teardown --force` gives those events up")
}

// park copies the slot's events to the dead letters, and moves the head past them in the same transactions.
func (r *release) park(ctx context.Context, guard *guard, all bool) error {
	// A standby that is promoted after the slot has gone must have the copies.
	r.reader.WaitForStandbys()
	progress := guard.box.Head.Progress
	return guard.eachBatch(ctx, r.reader.Conn(), func(records []*event.Record) (err error) {
		last := records[len(records)-1].Position
		if !last.Before(progress.Next) {
			progress.Next = last.Successor()
		}
		for len(progress.Unsettled) > 0 && !last.Before(progress.Unsettled[0]) {
			progress.Unsettled = progress.Unsettled[1:]
		}
		if !all {
			if records, err = guard.onlyCopiesNow(ctx, r.reader, records); err != nil {
				return err
			}
		}
		for _, record := range records {
			if record.Fault == nil {
				record.Fault = takenFromSlot
			}
		}
		r.result.Parked += int64(len(records))
		return r.reader.Commit(ctx, event.Changes{Progress: progress, Parked: records})
	})
}

// ConcessionsAfterSlotLoss says why a recovery might not be exact, if the slot were lost now.
func ConcessionsAfterSlotLoss(ctx context.Context, ledger *store.Store, box *preflight.Outbox) ([]Concession, error) {
	concessions := []Concession{}
	if box.Rows.OrderColumn == "" {
		concessions = append(concessions, unordered)
	}
	if box.Table.OID != box.Head.TableOID {
		return append(concessions, tableLeftBehind), nil
	}
	deletes, err := evidence.GapWouldLose(ctx, ledger, box)
	if deletes {
		concessions = append(concessions, deletingService)
	}
	return concessions, err
}
