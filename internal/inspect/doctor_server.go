package inspect

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/database"
	"cdcrelay/internal/display"
	"cdcrelay/internal/sqltext"
	"cdcrelay/replication"
)

// failoverVersion is the first Postgres that copies logical slots to its standbys.
const failoverVersion = 17

func setAndReload(setting, value string) string {
	return fmt.Sprintf("ALTER SYSTEM SET %s = %s; SELECT pg_reload_conf();", setting, sqltext.Literal(value))
}

func dropSlotSQL(name string) string {
	return "SELECT pg_drop_replication_slot(" + sqltext.Literal(name) + ");"
}

func (d *doctor) checkWALLevel(ctx context.Context) (string, error) {
	return "wal_level is logical", replication.CheckWALLevel(ctx, d.db)
}

func (d *doctor) checkReplication(ctx context.Context) (_ string, err error) {
	d.server, err = database.ConnectReplication(ctx, d.cfg)
	return "the role may replicate, and a WAL sender is free", err
}

func (d *doctor) checkFreeSlots(ctx context.Context) (string, error) {
	var limit, others int
	err := d.db.QueryRow(ctx, `
		SELECT current_setting('max_replication_slots')::int, count(*) FROM pg_replication_slots WHERE slot_name <> $1`, d.cfg.Slot).
		Scan(&limit, &others)
	if err != nil {
		return "", err
	}
	fix := fmt.Sprintf("ALTER SYSTEM SET max_replication_slots = %d; then restart Postgres", others+10)
	switch limit - others {
	case 0:
		d.note(Failure, fmt.Sprintf("max_replication_slots is %d, which leaves none for the relay", limit), fix)
	case 1:
		d.note(Warning, fmt.Sprintf("max_replication_slots is %d, which leaves none for the snapshot that a recovery takes", limit), fix)
	}
	return "there is room for the relay's slot, and for a recovery's", nil
}

func (d *doctor) checkWALLimit(ctx context.Context) (string, error) {
	var limit string
	if err := d.db.QueryRow(ctx, "SHOW max_slot_wal_keep_size").Scan(&limit); err != nil {
		return "", err
	}
	if limit == "-1" {
		d.note(Warning, "max_slot_wal_keep_size is not set, so a long outage of the relay or Kafka can fill the database's disk",
			"choose a size that the disk can spare: "+setAndReload("max_slot_wal_keep_size", "10GB"))
	}
	return "max_slot_wal_keep_size is " + limit, nil
}

func (d *doctor) checkOtherSlots(ctx context.Context) (string, error) {
	type idleSlot struct {
		Name, Database string
		Held           int64
	}
	rows, _ := d.db.Query(ctx, `
		SELECT slot_name, coalesce(database, ''), coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint FROM pg_replication_slots
		WHERE NOT active AND slot_name <> $1 ORDER BY 3 DESC, 1`, d.cfg.Slot)
	idle, err := pgx.CollectRows(rows, pgx.RowToStructByPos[idleSlot])
	for _, slot := range idle[:min(len(idle), namedThings)] {
		fix := "start what should read it; or, if that is gone for good: " + dropSlotSQL(slot.Name)
		if strings.HasPrefix(slot.Name, "cdcrelay_") && slot.Database != "" {
			fix = fmt.Sprintf("start that relay; or, with its settings for the database %q, run `cdcrelay release --slot %s`", slot.Database, slot.Name)
		}
		d.note(Warning, fmt.Sprintf("nothing reads the slot %s, which holds %s of WAL", slot.Name, display.FormatBytes(slot.Held)), fix)
	}
	if more := len(idle) - namedThings; more > 0 {
		d.note(Warning, fmt.Sprintf("nothing reads %d more slots, which hold no more than those", more),
			"list them: SELECT slot_name FROM pg_replication_slots WHERE NOT active;")
	}
	return "no other slot is abandoned", err
}

// standby is a physical standby that streams now.
type standby struct {
	Name string
	// Slot is empty if it uses none.
	Slot string
}

// streamingStandbys reads only columns that need no pg_monitor. A physical WAL sender is one without a database.
func streamingStandbys(ctx context.Context, db replication.Querier) ([]standby, error) {
	rows, _ := db.Query(ctx, `
		SELECT r.application_name, coalesce(slot_name, '')
		FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid) LEFT JOIN pg_replication_slots ON active_pid = pid
		WHERE a.datid IS NULL AND r.application_name NOT IN ('pg_basebackup', 'pg_receivewal') ORDER BY 1, 2`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[standby])
}

func synchronousNames(standbys []standby) string {
	names := make([]string, len(standbys))
	for i, standby := range standbys {
		names[i] = `"` + strings.ReplaceAll(standby.Name, `"`, `""`) + `"`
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
	standbys, err := streamingStandbys(ctx, d.db)
	cause, _ := causeAndFix(refusal)
	d.note(Failure, cause, fmt.Sprintf("list only real standbys, of which %d stream now: %s",
		len(standbys), setAndReload("synchronous_standby_names", synchronousNames(standbys))))
	return "", err
}

func (d *doctor) checkFailover(ctx context.Context) (string, error) {
	awaited, err := awaitedSlots(ctx, d.db)
	if err != nil {
		return "", err
	}
	if wait := absentStandby(awaited); wait != nil {
		d.note(Failure, wait.Detail, wait.Fix)
	}
	standbys, err := streamingStandbys(ctx, d.db)
	if err != nil {
		return "", err
	}
	var synchronous string
	if err := d.db.QueryRow(ctx, "SHOW synchronous_standby_names").Scan(&synchronous); err != nil {
		return "", err
	}
	if len(standbys) == 0 {
		if synchronous != "" {
			d.note(Warning, fmt.Sprintf("synchronous_standby_names is '%s' and no standby is connected, so commits and events wait", synchronous),
				"start the standby; or, if it is gone for good: "+setAndReload("synchronous_standby_names", ""))
		}
		return "the server has no standby", nil
	}
	if synchronous == "" {
		d.note(Warning, "no standby is synchronous, so a failover can lose commits, whether or not their events were published",
			"if commits may wait for a standby: "+setAndReload("synchronous_standby_names", synchronousNames(standbys)))
	}
	if replication.MajorVersion(d.db.PgConn()) < failoverVersion {
		if !d.cfg.RecoverOnSlotLoss {
			d.note(Warning, "before Postgres 17 a failover leaves the slot behind, and the relay stops until it is recovered",
				"to have it recover by itself, give the relay --on-slot-loss recover")
		}
		return "a failover leaves the slot behind, and the relay then recovers by itself", nil
	}
	if len(awaited) == 0 {
		risk := "Kafka can get events that a promoted standby lacks"
		if synchronous != "" {
			risk = "a promoted standby's copy of the slot can be unusable, which then takes a recovery"
		}
		d.note(Warning, "the server has standbys and no synchronized_standby_slots, so "+risk,
			awaitStandbysFix(standbys))
	}
	if d.slot != nil && !d.slot.Failover {
		d.note(Warning, "the slot is not copied to the standbys yet", "run `cdcrelay run`, which makes it a failover slot")
	}
	return "the stream waits for the standbys; each also needs sync_replication_slots and hot_standby_feedback on", nil
}

// checkIDs warns of a sequence that a failover could take back, or may have.
func (d *doctor) checkIDs(ctx context.Context) (string, error) {
	box := d.outbox()
	sequence, err := box.IDSequence(ctx, d.db)
	if sequence == nil {
		return "the id column has no sequence that a failover or a restore could take back", err
	}
	if d.head != nil && d.server != nil {
		risk, err := box.RepeatedIDsRisk(ctx, d.ledger, d.server)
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
	standbys, err := streamingStandbys(ctx, d.db)
	if i := slices.IndexFunc(standbys, func(s standby) bool { return !settings.IsSynchronous(s.Name) }); i >= 0 {
		d.note(Warning, fmt.Sprintf("the sequence %s gives the events' ids, and the standby %s is asynchronous: "+
			"if that is promoted, new events can get ids that Kafka already holds", sequence.Name, standbys[i].Name),
			"make it synchronous, or use UUIDs as ids; or have the failover run this before services write: "+sequence.LeapSQL())
	}
	return fmt.Sprintf("the sequence %s gives the ids, and must be moved on after a restore", sequence.Name), err
}

func awaitStandbysFix(standbys []standby) string {
	var slots []string
	for _, standby := range standbys {
		if standby.Slot != "" {
			slots = append(slots, standby.Slot)
		}
	}
	if len(slots) == 0 {
		return "give each standby a physical slot (primary_slot_name), and list those in synchronized_standby_slots"
	}
	return setAndReload("synchronized_standby_slots", strings.Join(slots, ","))
}
