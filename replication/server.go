package replication

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
)

// CheckWALLevel refuses a server that cannot decode its WAL.
func CheckWALLevel(ctx context.Context, db Querier) error {
	var level string
	if err := db.QueryRow(ctx, "SHOW wal_level").Scan(&level); err != nil {
		return err
	}
	if level != "logical" {
		return problem.New(problem.Setup, "wal_level is %s, and the relay needs logical", level).
			WithFix("ALTER SYSTEM SET wal_level = logical; then restart Postgres (on RDS, set rds.logical_replication = 1)")
	}
	return nil
}

// Standbys is what the server's settings say about its physical standbys.
type Standbys struct {
	// Flushed is the end of the primary's WAL.
	Flushed event.LSN
	// Replicated is how far all the slots in synchronized_standby_slots have come, or Flushed if it names none.
	Replicated event.LSN
	// ListsSlots is set if synchronized_standby_slots names any.
	ListsSlots bool
	// ServerStarted tells this run of this server from any other, and PID is the process that answered.
	ServerStarted time.Time
	PID           int32

	synchronousNames, ownName string
}

// InspectStandbys reads the standbys' settings and positions. It is cheap enough to call every second.
func InspectStandbys(ctx context.Context, db Querier) (Standbys, error) {
	var s Standbys
	err := db.QueryRow(ctx, `
		SELECT flushed, current_setting('synchronous_standby_names'), current_setting('application_name'), coalesce((
			SELECT min(coalesce(restart_lsn, '0/0'))
			FROM unnest(string_to_array(current_setting('synchronized_standby_slots', true), ',')) listed
			LEFT JOIN pg_replication_slots ON slot_name = lower(btrim(listed, E' \t"'))
		), flushed), coalesce(current_setting('synchronized_standby_slots', true), '') <> '', pg_postmaster_start_time(), pg_backend_pid()
		FROM pg_current_wal_flush_lsn() flushed`).
		Scan(&s.Flushed, &s.synchronousNames, &s.ownName, &s.Replicated, &s.ListsSlots, &s.ServerStarted, &s.PID)
	if err != nil {
		return s, fmt.Errorf("reading the standbys' positions: %w", err)
	}
	return s, nil
}

// Synchronous reports whether commits wait for a standby.
func (s Standbys) Synchronous() bool {
	return s.synchronousNames != ""
}

// WaitsForStandby reports whether a process of the same role is in a commit that waits for a synchronous standby.
func WaitsForStandby(ctx context.Context, db Querier, pid int32) (waits bool, err error) {
	err = db.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE pid = $1 AND wait_event = 'SyncRep')", pid).Scan(&waits)
	return waits, err
}

var (
	standbyQuorum = regexp.MustCompile(`(?i)^\s*(FIRST|ANY)?\s*\d+\s*\(`)
	standbyName   = regexp.MustCompile(`"(?:[^"]|"")*"|[^\s,()"]+`)
)

// IsSynchronous reports whether synchronous_standby_names matches a standby with this application name.
func (s Standbys) IsSynchronous(applicationName string) bool {
	for _, name := range standbyName.FindAllString(standbyQuorum.ReplaceAllString(s.synchronousNames, ""), -1) {
		if quoted := strings.HasPrefix(name, `"`); quoted {
			name = strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
		}
		if name == "*" || strings.EqualFold(name, applicationName) {
			return true
		}
	}
	return false
}

// CheckNotSynchronous refuses to stream where the server would make services' commits wait for the relay.
func (s Standbys) CheckNotSynchronous() error {
	if !s.IsSynchronous(s.ownName) {
		return nil
	}
	return problem.New(problem.Setup,
		"synchronous_standby_names is '%s', which would make the relay a synchronous standby, and commits wait for it", s.synchronousNames).
		WithFix("list only the real standbys, by name; `cdcrelay doctor` prints the statement. Under Patroni this ends when a standby is back")
}
