package setup

import (
	"context"

	"cdcrelay/internal/config"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/replication"
)

// Check refuses flags that contradict the settings.
func (o Options) Check(cfg config.Config) error {
	if cfg.AdoptSlot && (o.Existing != Refuse || o.CreateTable) {
		return problem.New(problem.Usage, "--existing and --create-table do not go with --adopt-slot: the table is there, and the slot tells which of its rows were sent").
			WithFix("leave them out; or, to start with a new slot, add --adopt-slot=false")
	}
	return nil
}

// checkAdoptable refuses a slot or a publication that cannot be adopted. It runs before anything is made.
func (i *initializer) checkAdoptable(ctx context.Context, db replication.Querier, tables []*replication.Table) error {
	slot, err := replication.InspectSlot(ctx, db, i.cfg.Slot)
	if err != nil {
		return err
	}
	if err := preflight.CheckAdoptableSlot(i.cfg, slot); err != nil {
		return err
	}
	if active := preflight.CheckReaderStopped(slot); active != nil {
		return active
	}
	if err := preflight.CheckAdoptablePublication(ctx, db, i.cfg, tables); err != nil || i.NoSlot {
		return err
	}
	return i.cfg.RequireBrokers()
}
