package inspect

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// holder is the session that has the relay's lock.
type holder struct {
	pid int32
	// silent is the time since its last statement began or ended. Postgres shows it, and awaitsStandby,
	// only to the session's own role and to pg_monitor.
	silent        time.Duration
	awaitsStandby bool
	// blockers are the processes whose locks it waits for.
	blockers []int32
	working  bool
}

// awaitedSlot is a name in synchronized_standby_slots.
type awaitedSlot struct {
	Name           string
	Exists, Active bool
	Flushed        event.LSN
}

// observation is all that Postgres shows of a relay at one moment, and what follows from it.
type observation struct {
	at       time.Time
	database string
	walEnd   event.LSN
	walRoom  *int64
	slot     *replication.Slot
	head     *store.Head
	delay    store.Delay
	holder   holder
	awaited  []awaitedSlot

	state State
	wait  *Wait
}

func (s observation) streaming() bool {
	return s.holder.pid != 0 && s.slot != nil && s.slot.ActivePID != 0 && s.head.State == store.StateReady
}

func (s observation) lagBytes() int64 {
	if s.head.Progress.Confirmable == 0 {
		return 0 // There has been no slot yet.
	}
	return max(0, int64(s.walEnd)-int64(s.head.Progress.Confirmable))
}

func observe(ctx context.Context, ledger *store.Store, cfg config.Config) (s observation, err error) {
	db := ledger.Conn()
	relay, err := preflight.Read(ctx, ledger, cfg)
	if err != nil {
		return s, err
	}
	s.slot, s.head = relay.Slot, relay.Head
	if s.delay, err = ledger.Delay(ctx); err != nil {
		return s, err
	}
	if s.holder.pid, err = ledger.LockHolder(ctx); err != nil {
		return s, err
	}
	err = db.QueryRow(ctx, `
		SELECT clock_timestamp(), current_database(), pg_current_wal_flush_lsn(),
		       (SELECT safe_wal_size FROM pg_replication_slots WHERE slot_name = $1),
		       coalesce(clock_timestamp() - state_change, '0'), wait_event IS NOT DISTINCT FROM 'SyncRep', pg_blocking_pids($2),
		       coalesce(state = 'active' AND wait_event_type IS DISTINCT FROM 'Client', false)
		FROM (SELECT) one LEFT JOIN pg_stat_activity ON pid = $2`, cfg.Slot, s.holder.pid).
		Scan(&s.at, &s.database, &s.walEnd, &s.walRoom, &s.holder.silent, &s.holder.awaitsStandby, &s.holder.blockers, &s.holder.working)
	if err != nil {
		return s, fmt.Errorf("reading the relay's session: %w", err)
	}
	if s.slot != nil && s.slot.Failover {
		s.awaited, err = awaitedSlots(ctx, db)
	}
	return s, err
}

// awaitedSlots is empty before Postgres 17.
func awaitedSlots(ctx context.Context, db replication.Querier) ([]awaitedSlot, error) {
	rows, _ := db.Query(ctx, `
		SELECT name, slot_name IS NOT NULL, coalesce(active, false), coalesce(restart_lsn, '0/0')
		FROM unnest(string_to_array(current_setting('synchronized_standby_slots', true), ',')) listed,
		     LATERAL lower(btrim(listed, E' \t"')) name LEFT JOIN pg_replication_slots ON slot_name = name`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[awaitedSlot])
}
