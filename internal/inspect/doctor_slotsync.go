package inspect

import (
	"context"
	"fmt"
	"slices"

	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
)

// dropUnsyncedSlotsSQL drops the failover slots that a former primary has kept. On a primary it does nothing.
const dropUnsyncedSlotsSQL = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE failover AND NOT synced AND pg_is_in_recovery();"

// checkSlotSync warns of each standby that should keep a copy of the relay's slot, and does not.
//
// After a switchover, the former primary still has the slot as its own. Postgres then refuses to synchronise any slot to
// it, and keeps its WAL from the switchover onwards. Only that standby's log says so.
func (d *doctor) checkSlotSync(ctx context.Context, awaited []replication.AwaitedSlot) error {
	standbys, err := replication.InspectSlotSync(ctx, d.db)
	anyRunning := slices.ContainsFunc(standbys, func(s replication.SlotSync) bool { return s.Running })
	for _, standby := range standbys {
		isAwaited := slices.ContainsFunc(awaited, func(slot replication.AwaitedSlot) bool { return slot.Name == standby.Slot })
		switch {
		case standby.Running:
		case standby.HasLogicalSlot:
			d.note(Warning, fmt.Sprintf("the standby %s does not synchronise slots, and has a logical slot that it keeps WAL for. "+
				"If it was the primary before a switchover, that is its old slot, which stops the synchronisation and will fill its disk", standby.Name),
				"on that standby: "+dropUnsyncedSlotsSQL+" then run doctor again in a minute. If this stays, check that sync_replication_slots is on there")
		// Beside a standby that is ready for a failover, another may well be only a read replica.
		case isAwaited || !anyRunning:
			d.note(Warning, fmt.Sprintf("the standby %s does not synchronise slots, so a failover to it needs a recovery", standby.Name),
				"give that standby a primary_slot_name, and a dbname in its primary_conninfo. Then drop any slot that it kept from being the primary, "+
					"and switch synchronisation on there: "+dropUnsyncedSlotsSQL+" then: "+sqltext.SetAndReload("hot_standby_feedback", "on")+
					" then: "+sqltext.SetAndReload("sync_replication_slots", "on"))
		}
	}
	return err
}
