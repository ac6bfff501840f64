package replication

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// SlotSync is what the primary can see of whether a standby keeps copies of its failover slots.
type SlotSync struct {
	Standby
	// Running is set if the standby's slot synchronisation worker is connected.
	Running bool
	// HasLogicalSlot is set if the standby reports that it has a logical slot. That needs hot_standby_feedback and a physical slot.
	HasLogicalSlot bool
}

// InspectSlotSync describes each streaming standby. It needs no pg_monitor.
//
// The worker is an ordinary session of the standby's role. It has the application_name of primary_conninfo, as the WAL
// receiver does. Without one, both take their names from cluster_name, or else have fixed names. Standbys that share a
// name cannot be told apart, so they count as running only if there is a worker for each.
func InspectSlotSync(ctx context.Context, db Querier) ([]SlotSync, error) {
	rows, _ := db.Query(ctx, `
		SELECT r.application_name, coalesce(slot_name, ''),
		       count(*) OVER (PARTITION BY r.application_name) <= (
		         SELECT count(*) FROM pg_stat_activity worker
		         WHERE worker.datid IS NOT NULL AND worker.usesysid = r.usesysid AND worker.application_name IN (
		           r.application_name, left(r.application_name || '_slotsync worker', 63),
		           CASE r.application_name WHEN 'walreceiver' THEN 'slotsync worker' END)),
		       catalog_xmin IS NOT NULL
		FROM `+streamingStandbysSQL+` ORDER BY 1, 2`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[SlotSync])
}
