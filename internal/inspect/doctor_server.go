package inspect

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"cdcrelay/internal/database"
	"cdcrelay/internal/display"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
)

func (d *doctor) checkWALLevel(ctx context.Context) (string, error) {
	return "wal_level is logical", replication.CheckWALLevel(ctx, d.db)
}

func (d *doctor) checkReplication(ctx context.Context) (_ string, err error) {
	d.server, err = database.ConnectReplication(ctx, d.cfg)
	return "the role may replicate, and a WAL sender is free", err
}

func (d *doctor) checkFreeSlots(ctx context.Context) (string, error) {
	setting, err := replication.Setting(ctx, d.db, "max_replication_slots")
	if err != nil {
		return "", err
	}
	others, err := replication.OtherSlots(ctx, d.db, d.cfg.Slot)
	if err != nil {
		return "", err
	}
	limit, _ := strconv.Atoi(setting) // The setting is a whole number without a unit.
	fix := fmt.Sprintf("ALTER SYSTEM SET max_replication_slots = %d; then restart Postgres", len(others)+10)
	switch limit - len(others) {
	case 0:
		d.note(Failure, fmt.Sprintf("max_replication_slots is %d, which leaves none for the relay", limit), fix)
	case 1:
		d.note(Warning, fmt.Sprintf("max_replication_slots is %d, which leaves none for the snapshot that a recovery takes", limit), fix)
	}
	return "there is room for the relay's slot, and for a recovery's", nil
}

func (d *doctor) checkWALLimit(ctx context.Context) (string, error) {
	limit, err := replication.Setting(ctx, d.db, "max_slot_wal_keep_size")
	if limit == "-1" {
		d.note(Warning, "max_slot_wal_keep_size is not set, so a long outage of the relay or the broker can fill the database's disk",
			"choose a size that the disk can spare: "+sqltext.SetAndReload("max_slot_wal_keep_size", "10GB"))
	}
	if err != nil {
		return "", err
	}
	idleLimit, err := replication.Setting(ctx, d.db, "idle_replication_slot_timeout")
	if idleLimit != "" && idleLimit != "0" {
		d.note(Warning, fmt.Sprintf("idle_replication_slot_timeout is %s, so Postgres invalidates the slot if no relay runs for that long", idleLimit),
			"unless no outage will last that long, limit the WAL by its size alone: "+sqltext.SetAndReload("idle_replication_slot_timeout", "0"))
	}
	return "max_slot_wal_keep_size is " + limit, err
}

func (d *doctor) checkOtherSlots(ctx context.Context) (string, error) {
	others, err := replication.OtherSlots(ctx, d.db, d.cfg.Slot)
	idle := slices.DeleteFunc(others, func(slot replication.OtherSlot) bool { return slot.Active })
	for _, slot := range idle[:min(len(idle), namedThings)] {
		fix := "start what should read it; or, if that is gone for good: SELECT pg_drop_replication_slot(" + sqltext.Literal(slot.Name) + ");"
		if strings.HasPrefix(slot.Name, "cdcrelay_") && slot.Database != "" {
			fix = fmt.Sprintf("start that relay, on the database %q. Until then, `cdcrelay spool --slot %[2]s` there frees its WAL. "+
				"If it is gone for good, run `cdcrelay teardown --slot %[2]s` there", slot.Database, slot.Name)
		}
		d.note(Warning, fmt.Sprintf("nothing reads the slot %s, which holds %s of WAL", slot.Name, display.FormatBytes(slot.HeldBytes)), fix)
	}
	if more := len(idle) - namedThings; more > 0 {
		d.note(Warning, fmt.Sprintf("nothing reads %d more slots, which hold no more than those", more),
			"list them: SELECT slot_name FROM pg_replication_slots WHERE NOT active;")
	}
	return "no other slot is abandoned", err
}

func synchronousNames(standbys []replication.Standby) string {
	names := make([]string, len(standbys))
	for i, standby := range standbys {
		names[i] = sqltext.Identifier(standby.Name)
	}
	return strings.Join(slices.Compact(names), ", ")
}

func (d *doctor) checkNotSynchronous(ctx context.Context) (string, error) {
	settings, err := replication.InspectStandbys(ctx, d.db)
	if err != nil {
		return "", err
	}
	refusal := settings.CheckNotSynchronous()
	if refusal == nil {
		return "no commit waits for the relay", nil
	}
	standbys, err := replication.StreamingStandbys(ctx, d.db)
	d.note(Failure, problem.From(refusal, "").Cause, fmt.Sprintf("list only real standbys, of which %d stream now: %s",
		len(standbys), sqltext.SetAndReload("synchronous_standby_names", synchronousNames(standbys))))
	return "", err
}

func (d *doctor) checkFailover(ctx context.Context) (string, error) {
	awaited, err := replication.AwaitedSlots(ctx, d.db)
	if err != nil {
		return "", err
	}
	if wait := absentStandby(awaited); wait != nil {
		d.note(Failure, wait.Detail, wait.Fix)
	}
	standbys, err := replication.StreamingStandbys(ctx, d.db)
	if err != nil {
		return "", err
	}
	synchronous, err := replication.Setting(ctx, d.db, "synchronous_standby_names")
	if err != nil {
		return "", err
	}
	if len(standbys) == 0 {
		if synchronous != "" {
			d.note(Warning, fmt.Sprintf("synchronous_standby_names is '%s' and no standby is connected, so commits and events wait", synchronous),
				"start the standby; or, if it is gone for good: "+sqltext.SetAndReload("synchronous_standby_names", ""))
		}
		return "the server has no standby", nil
	}
	if synchronous == "" {
		d.note(Warning, "no standby is synchronous, so a failover can lose commits, whether or not their events were published",
			"if commits may wait for a standby: "+sqltext.SetAndReload("synchronous_standby_names", synchronousNames(standbys)))
	}
	if !replication.CopiesSlots(d.db.PgConn()) {
		if !d.cfg.RecoverOnSlotLoss {
			d.note(Warning, "before Postgres 17 a failover leaves the slot behind, and the relay stops until it is recovered",
				"to have it recover by itself, give the relay --on-slot-loss recover")
		}
		return "a failover leaves the slot behind, and the relay then recovers by itself", nil
	}
	if len(awaited) == 0 {
		risk := "the broker can get events that a promoted standby lacks"
		if synchronous != "" {
			risk = "a promoted standby's copy of the slot can be unusable, which then takes a recovery"
		}
		d.note(Warning, "the server has standbys and no synchronized_standby_slots, so "+risk,
			awaitStandbysFix(standbys))
	}
	if d.Slot != nil && !d.Slot.Failover {
		d.note(Warning, "the slot is not copied to the standbys yet", "run `cdcrelay run`, which makes it a failover slot")
	}
	return "the stream waits for the standbys, and they synchronise slots", d.checkSlotSync(ctx, awaited)
}

// checkIDs warns of a sequence that a failover could take back, or may have.
func (d *doctor) checkIDs(ctx context.Context) (string, error) {
	sequences, err := d.IDSequences(ctx, d.db)
	if len(sequences) == 0 {
		return "the id column has no sequence that a failover or a restore could take back", err
	}
	sequence := sequences[0]
	if d.Head != nil && d.server != nil {
		risk, err := d.RepeatedIDsRisk(ctx, d.ledger, d.server)
		if err != nil {
			return "", err
		}
		if risk != nil {
			d.note(Warning, risk.Cause, risk.Fix)
		}
	}
	settings, err := replication.InspectStandbys(ctx, d.db)
	if err != nil {
		return "", err
	}
	standbys, err := replication.StreamingStandbys(ctx, d.db)
	if i := slices.IndexFunc(standbys, func(s replication.Standby) bool { return !settings.IsSynchronous(s.Name) }); i >= 0 {
		d.note(Warning, fmt.Sprintf("the sequence %s gives the events' ids, and the standby %s is asynchronous: "+
			"if that is promoted, new events can get ids that were already published", sequence.Name, standbys[i].Name),
			"make it synchronous, or use UUIDs as ids; or have the failover run this before services write: "+sequence.LeapSQL())
	}
	return fmt.Sprintf("the sequence %s gives the ids, and must be moved on after a restore", sequence.Name), err
}

func awaitStandbysFix(standbys []replication.Standby) string {
	var slots []string
	for _, standby := range standbys {
		if standby.Slot != "" {
			slots = append(slots, standby.Slot)
		}
	}
	if len(slots) == 0 {
		return "give each standby a physical slot (primary_slot_name), and list those in synchronized_standby_slots"
	}
	return sqltext.SetAndReload("synchronized_standby_slots", strings.Join(slots, ","))
}
