package setup

import (
	"context"
	"fmt"

	"cdcrelay/internal/config"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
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

// checkAdoptable comes before anything is made.
func (i *initializer) checkAdoptable(ctx context.Context, db replication.Querier, table *replication.Table) error {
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
	if err := preflight.CheckAdoptablePublication(ctx, db, i.cfg, table); err != nil || i.NoSlot {
		return err
	}
	return i.cfg.RequireBrokers()
}

// adoptingRelay is the relay step for a slot that exists. What is left needs Kafka, so it is not SQL.
func (s script) adoptingRelay() string {
	return sqltext.Block(fmt.Sprintf(`IF EXISTS (SELECT FROM cdcrelay.head WHERE slot = %[1]s) THEN RETURN; END IF;
IF NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = %[1]s AND plugin = 'pgoutput' AND database = current_database() AND NOT two_phase) THEN
  RAISE 'this database has no such pgoutput slot to adopt: check --slot';
END IF;
IF (SELECT active FROM pg_replication_slots WHERE slot_name = %[1]s) THEN
  RAISE 'the slot is still active: stop its reader first';
END IF;
IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = %[2]s) THEN
  RAISE 'there is no such publication to adopt: check --publication';
END IF;
%[3]s
-- "cdcrelay init", or the first "cdcrelay run", publishes what the slot's reader had not confirmed.
UPDATE cdcrelay.head SET state = 'adopting', slot_adopted = true WHERE slot = %[1]s;`,
		s.slotName(), sqltext.Literal(s.cfg.Publication), s.publicationAndHead()))
}
