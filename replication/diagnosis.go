package replication

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// This file holds the catalog and server queries that only `doctor` and `status` need.

// Setting returns the value of a server setting, as SHOW prints it, or "" if this version has no such setting.
func Setting(ctx context.Context, db Querier, name string) (value string, err error) {
	err = db.QueryRow(ctx, "SELECT coalesce(current_setting($1, true), '')", name).Scan(&value)
	return value, err
}

// CopiesSlots reports whether the server is new enough to copy logical slots to its standbys.
func CopiesSlots(conn *pgconn.PgConn) bool {
	return MajorVersion(conn) >= failoverVersion
}

// OtherSlot is a replication slot that is not the relay's. Database is empty for a physical one.
type OtherSlot struct {
	Name, Database string
	Active         bool
	HeldBytes      int64
}

// OtherSlots lists every slot of the server except the named one. Those that hold the most WAL come first.
func OtherSlots(ctx context.Context, db Querier, except string) ([]OtherSlot, error) {
	rows, _ := db.Query(ctx, `
		SELECT slot_name, coalesce(database, ''), active, coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint
		FROM pg_replication_slots WHERE slot_name <> $1 ORDER BY 4 DESC, 1`, except)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[OtherSlot])
}

// Standby is a physical standby that is streaming now. Slot is empty if it uses none.
type Standby struct{ Name, Slot string }

// streamingStandbysSQL follows FROM. It finds the WAL senders without a database, each with its slot.
const streamingStandbysSQL = `pg_stat_replication r JOIN pg_stat_activity a USING (pid) LEFT JOIN pg_replication_slots ON active_pid = pid
	WHERE a.datid IS NULL AND r.application_name NOT IN ('pg_basebackup', 'pg_receivewal')`

// StreamingStandbys lists the physical standbys. It needs no pg_monitor.
func StreamingStandbys(ctx context.Context, db Querier) ([]Standby, error) {
	rows, _ := db.Query(ctx, `
		SELECT r.application_name, coalesce(slot_name, '')
		FROM `+streamingStandbysSQL+` ORDER BY 1, 2`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Standby])
}

// AwaitedSlot is a name in synchronized_standby_slots. Postgres sends a failover slot nothing that it has not flushed.
type AwaitedSlot struct {
	Name           string
	Exists, Active bool
	Flushed        event.LSN
}

// AwaitedSlots lists the slots in synchronized_standby_slots. There are none before Postgres 17.
func AwaitedSlots(ctx context.Context, db Querier) ([]AwaitedSlot, error) {
	rows, _ := db.Query(ctx, `
		SELECT name, slot_name IS NOT NULL, coalesce(active, false), coalesce(restart_lsn, '0/0')
		FROM unnest(string_to_array(current_setting('synchronized_standby_slots', true), ',')) listed,
		     LATERAL lower(btrim(listed, E' \t"')) name LEFT JOIN pg_replication_slots ON slot_name = name`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[AwaitedSlot])
}

// Session is what a Postgres process is doing. All but Blocker are shown only to its own role and to pg_monitor.
type Session struct {
	PID int32
	// Silent is the time since its last statement began or ended.
	Silent time.Duration
	// Working is set while it runs a statement and does not wait for its client.
	Working, AwaitsStandby bool
	// Blocker is the transaction whose lock it waits for, if any.
	Blocker Blocker
}

// InspectSession describes a process. If there is no such process, only PID is set.
func InspectSession(ctx context.Context, db Querier, pid int32) (Session, error) {
	s := Session{PID: pid}
	var waits bool
	err := db.QueryRow(ctx, `
		SELECT coalesce(clock_timestamp() - state_change, '0'), wait_event IS NOT DISTINCT FROM 'SyncRep', cardinality(pg_blocking_pids($1)) > 0,
		       coalesce(state = 'active' AND wait_event_type IS DISTINCT FROM 'Client', false)
		FROM (SELECT) one LEFT JOIN pg_stat_activity ON pid = $1`, pid).Scan(&s.Silent, &s.AwaitsStandby, &waits, &s.Working)
	if err == nil && waits {
		s.Blocker, err = BlockerOf(ctx, db, pid)
	}
	if err != nil {
		return s, fmt.Errorf("reading the relay's session: %w", err)
	}
	return s, nil
}

// Rights is what the session's role may do with a table. Role is quoted for SQL.
type Rights struct {
	Role                        string
	Select, Delete, RowSecurity bool
}

// Rights reads the session's rights on the table, and whether row security can hide rows from it.
func (t *Table) Rights(ctx context.Context, db Querier) (r Rights, err error) {
	err = db.QueryRow(ctx, `
		SELECT quote_ident(current_user), has_table_privilege($1::oid, 'SELECT'), has_table_privilege($1::oid, 'DELETE'), row_security_active($1::oid)`,
		t.OID).Scan(&r.Role, &r.Select, &r.Delete, &r.RowSecurity)
	return r, err
}

// TableUsage is the size of a table with all its partitions, and what the statistics say of them.
type TableUsage struct {
	// DiskBytes includes the indexes. The pages are those of the rows alone.
	DiskBytes, Pages, PagesOfLargest int64
	HasDeletes                       bool
}

// Usage reads the table's size and statistics, and none of its rows.
func (t *Table) Usage(ctx context.Context, db Querier) (u TableUsage, err error) {
	err = db.QueryRow(ctx, `
		SELECT coalesce(sum(pg_total_relation_size(oid)), 0), coalesce(sum(pages), 0), coalesce(max(pages), 0),
		       coalesce(sum(pg_stat_get_tuples_deleted(oid)), 0) > 0
		FROM unnest($1::oid[]) oid, LATERAL (SELECT pg_relation_size(oid) / current_setting('block_size')::int) size (pages)`,
		t.FamilyOIDs()).Scan(&u.DiskBytes, &u.Pages, &u.PagesOfLargest, &u.HasDeletes)
	return u, err
}

// MissingSchemaGrant returns the GRANT that the session's role needs in order to use a schema, or "" if it needs none.
func MissingSchemaGrant(ctx context.Context, db Querier, schema string) (grant string, err error) {
	err = db.QueryRow(ctx, `
		SELECT coalesce(max(format('GRANT USAGE ON SCHEMA %I TO %I;', nspname, current_user)), '') FROM pg_namespace
		WHERE nspname = $1 AND NOT has_schema_privilege(oid, 'USAGE')`, schema).Scan(&grant)
	return grant, err
}

// MissingInitGrants returns the statements that would let the session's role run `init`. The table's OID is 0 if it is
// still to be made in the schema, or on the user's search path if that is empty.
func MissingInitGrants(ctx context.Context, db Querier, table uint32, schema, publication string) (grants []string, err error) {
	err = db.QueryRow(ctx, `
		SELECT array_remove(ARRAY[
			(SELECT format('GRANT CREATE ON DATABASE %I TO %I;', current_database(), current_user)
			 WHERE NOT has_database_privilege(current_database(), 'CREATE')),
			(SELECT format('GRANT USAGE, CREATE ON SCHEMA %I TO %I;', nspname, current_user) FROM pg_namespace
			 WHERE $1::oid = 0 AND nspname = coalesce(nullif($2, ''), (SELECT (parse_ident(name))[1] FROM `+sqltext.UserSchemasSQL+` WHERE place = 1), 'public')
			   AND NOT has_schema_privilege(oid, 'CREATE')),
			(SELECT format('ALTER TABLE %s OWNER TO %I;', oid::regclass, current_user) FROM pg_class
			 WHERE oid = $1 AND NOT pg_has_role(relowner, 'USAGE') AND NOT EXISTS (SELECT FROM pg_publication WHERE pubname = $3))
		], NULL)`, table, schema, publication).Scan(&grants)
	return grants, err
}
