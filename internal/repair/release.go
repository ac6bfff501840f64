package repair

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/evidence"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/session"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// Released is what Release did.
type Released struct {
	Slot string `json:"slot"`
	// Dropped is false if the slot was already gone.
	Dropped bool `json:"dropped"`
	// WALBytes is what the slot held. Postgres removes it at its next checkpoint.
	WALBytes uint64 `json:"wal_bytes"`
	// Spooled counts the events that wait in the spool for the recovery.
	Spooled int64        `json:"spooled"`
	Inexact []Concession `json:"inexact"`
}

// NeedsUnordered reports whether the recovery will ask for --unordered again.
func (r Released) NeedsUnordered() bool {
	return slices.Contains(r.Inexact, unordered)
}

// release is one call of Release.
type release struct {
	cfg     config.Config
	log     *slog.Logger
	consent Consent
	// ledger's connection holds the lock, and writes the spool. reader's does the rest.
	ledger, reader *store.Store
	result         Released
	// checkConsent finds out whether the slot may have missed events, and whether it holds any whose rows are gone.
	hasGap, hasOnlyCopies bool
}

// Release idles every instance, spools the slot's events and drops the slot. It keeps the ledger and the spool, from which
// Recover carries on.
func Release(ctx context.Context, cfg config.Config, log *slog.Logger, consent Consent) (Released, error) {
	r := &release{cfg: cfg, log: log, consent: consent, result: Released{Slot: cfg.Slot}}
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
	if r.result.Inexact, err = ConcessionsAfterSlotLoss(ctx, r.cfg, r.reader, box); err != nil {
		return err
	}
	// A missing --unordered is refused before a running relay is disturbed. A missing --allow-missing is refused
	// only once the slot has been read, so that the operator learns how many events are at stake.
	if box.Rows().Unordered() && !r.consent.Unordered {
		return r.consent.check("cdcrelay release", r.result.Inexact)
	}
	if err := r.ledger.ForceLock(ctx); err != nil {
		return err
	}
	if err := r.ledger.Claim(ctx); err != nil {
		return err
	}
	r.reader = r.ledger.On(r.reader.Conn())
	use, err := r.reader.WALUse(ctx)
	if err != nil {
		return err
	}
	r.result.WALBytes = uint64(use.Retained)
	if err := r.ledger.KeepLock(ctx, r.checkConsent); err != nil {
		return err
	}
	if err := r.recordColumns(ctx); err != nil {
		return err
	}
	if err := untilDescribed(func() error { return r.spool(ctx) }); err != nil {
		return fmt.Errorf("the slot was kept, because its events could not be spooled: %w", err)
	}
	return r.ledger.KeepLock(ctx, r.dropSlot)
}

// checkConsent looks for events whose rows are gone. They are safe in the spool, but show that others would be lost
// while there is no slot.
func (r *release) checkConsent(ctx context.Context) error {
	guard, err := r.openGuard(ctx)
	if err != nil {
		return err
	}
	onlyCopies, err := guard.countOnlyCopies(ctx, r.reader)
	if err != nil {
		return err
	}
	unsound := guard.box.Check(ctx, r.reader.Conn(), nil).Err()
	if unsound != nil && !isGap(unsound) {
		return unsound
	}
	if r.hasGap, r.hasOnlyCopies = unsound != nil, onlyCopies > 0; r.hasOnlyCopies {
		r.result.Inexact = append([]Concession{onlyInSlot(onlyCopies)}, r.result.Inexact...)
	}
	if r.hasGap && r.hasOnlyCopies && guard.box.Slot != nil && !guard.box.Slot.Lost {
		r.result.Inexact = append(r.result.Inexact, spooledAheadOfGap)
	}
	return r.consent.check("cdcrelay release", r.result.Inexact)
}

// recordColumns stores any renames since the relay last ran. A dump and restore may follow, and the new catalog would not
// tell which of a spooled row's columns is which.
func (r *release) recordColumns(ctx context.Context) error {
	box, err := preflight.Open(ctx, r.ledger, r.cfg)
	if err != nil || box.RoutingChanged(r.cfg) || box.Replaced() || box.Columns().History.SystemID != box.Head.SystemID {
		return err
	}
	return r.ledger.RecordStartup(ctx, box.Head.Catalog, r.cfg.Routing, box.ColumnsByRecord(), box.Head.ExactlyOnce)
}

func (r *release) openGuard(ctx context.Context) (*guard, error) {
	box, err := preflight.Open(ctx, r.reader, r.cfg)
	if err != nil {
		return nil, err
	}
	return newGuard(r.cfg, box)
}

// spool stores what the slot holds. From a sound slot that is every unsent event, so that they keep their order, and
// the relay can go on if this fails. From a slot with a gap, events are better taken from the table, in order with those
// that it missed. But if some rows are gone, then all its events are spooled, so that those at least stay in order,
// unless an unfinished recovery may have published some already.
func (r *release) spool(ctx context.Context) error {
	if slot, err := AwaitIdleSlot(ctx, r.ledger.Conn(), r.cfg.Slot); err != nil || slot == nil || slot.Lost {
		return err
	}
	guard, err := r.openGuard(ctx)
	if err != nil {
		return err
	}
	box := guard.box
	mayBePublished := box.Head.State != store.StateReady && box.Head.State != store.StateGap
	if r.hasGap {
		// The slot may move past events that are not spooled, so no relay may stream from it again.
		if err := r.ledger.MarkReleased(ctx); err != nil {
			return err
		}
	}
	reader, until, err := openSlot(ctx, r.cfg, box.Head, box.AllTables())
	if err != nil {
		return err
	}
	defer reader.Close()
	job := drainJob(r.log, reader, until)
	if job.SpoolOnly = true; r.hasGap && (!r.hasOnlyCopies || mayBePublished) {
		outbox := &database.OutboxReader{Config: r.cfg, Ledger: r.reader, Log: r.log}
		defer outbox.Close()
		job.Filter = func(ctx context.Context, records []*event.Record) ([]*event.Record, error) {
			return guard.onlyCopiesNow(ctx, outbox, records)
		}
	}
	return session.RunPipeline(ctx, r.cfg, r.log, r.ledger, box, job)
}

func (r *release) dropSlot(ctx context.Context) (err error) {
	// The state comes first, or an instance with --on-slot-loss recover would make the slot again.
	if err := r.reader.MarkReleased(ctx); err != nil {
		return err
	}
	if r.result.Spooled, err = r.reader.CountSpooled(ctx); err != nil {
		return err
	}
	slot, err := replication.InspectSlot(ctx, r.reader.Conn(), r.cfg.Slot)
	if err != nil || slot == nil {
		return err
	}
	err = DropSlot(ctx, r.cfg)
	r.result.Dropped = err == nil
	return err
}

// ConcessionsAfterSlotLoss says why a recovery might not be exact, if the slot were lost now.
func ConcessionsAfterSlotLoss(ctx context.Context, cfg config.Config, ledger *store.Store, box *preflight.Outbox) ([]Concession, error) {
	concessions := []Concession{}
	if box.Rows().Unordered() {
		concessions = append(concessions, unordered)
	}
	if box.Replaced() {
		return append(concessions, tableLeftBehind), nil
	}
	var deletes bool
	err := database.ReadOutbox(ctx, cfg, ledger, func(ctx context.Context, reader *store.Store) (err error) {
		deletes, err = evidence.GapWouldLose(ctx, reader, box)
		return err
	})
	if deletes {
		concessions = append(concessions, deletingService)
	}
	return concessions, err
}
