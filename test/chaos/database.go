//go:build servers

package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"cdcrelay/test/stack"
)

const slotName = "chaos"

// database is a primary and its synchronous standby, which take turns at two fixed addresses.
type database struct {
	// primary and standby belong to the fault that has the Postgres lane.
	primary, standby *stack.Postgres
	major            int
	addrs            []string
	// pool follows the primary, past the relays' links.
	pool *pgxpool.Pool
	log  io.Writer
}

func startDatabase(log io.Writer) (d *database, err error) {
	d = &database{log: log}
	d.primary, err = stack.StartPostgres(stack.PostgresOptions{Settings: stack.Settings{
		// A standby otherwise waits 5 s before it reconnects, and all commits wait with it.
		"wal_retrieve_retry_interval": "100ms",
		// Frequent checkpoints keep crash recovery short.
		"checkpoint_timeout": "30s",
	}})
	if err != nil {
		return nil, err
	}
	d.major = d.primary.Major
	if d.standby, err = d.primary.StartStandby(stack.StandbyOptions{Synchronous: true}); err != nil {
		return nil, err
	}
	d.addrs = []string{d.primary.Addr(), d.standby.Addr()}
	// A recovery waits for idle sessions to report what they have deleted, so the pool closes them soon.
	d.pool, err = pgxpool.New(context.Background(),
		d.url()+"&target_session_attrs=primary&pool_max_conns=20&pool_max_conn_idle_time=500ms&pool_health_check_period=250ms")
	return d, err
}

func (d *database) url() string { return stack.PostgresURL("postgres", d.addrs...) }

func (d *database) close() {
	d.retire(d.primary)
	d.retire(d.standby)
	d.pool.Close()
}

func (d *database) retire(server *stack.Postgres) {
	server.StopImmediate()
	fmt.Fprintf(d.log, "== the server at %s\n%s", server.Addr(), server.Log())
	server.Close()
}

// restartPrimary returns once commits are safe on the standby again.
func (d *database) restartPrimary() error {
	if err := d.primary.Start(); err != nil {
		return err
	}
	d.pool.Reset()
	return d.primary.AwaitTrue("SELECT count(*) > 0 FROM pg_stat_replication WHERE state = 'streaming' AND sync_state = 'sync'")
}

// replacePrimary promotes the standby of a crashed primary, and builds a new standby at the address that is free.
func (d *database) replacePrimary() error {
	old := d.primary
	defer d.retire(old) // Removing its files can take long.
	d.primary = d.standby
	if err := d.primary.Promote(); err != nil {
		return err
	}
	d.pool.Reset()
	standby, err := d.primary.StartStandby(stack.StandbyOptions{Synchronous: true, Port: old.Port})
	if err == nil {
		d.standby = standby
	}
	return err
}

// whileLocked takes a lock, given as the words after LOCK, for as long as act runs.
func (d *database) whileLocked(ctx context.Context, lock string, act func() error) error {
	tx, err := d.pool.Begin(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(context.WithoutCancel(ctx)) }() // It only holds the lock.
	if _, err := tx.Exec(ctx, "LOCK "+lock); err != nil {
		return err
	}
	return act()
}

// slotIsSound reports whether the slot exists and no recovery is due.
func (d *database) slotIsSound(ctx context.Context) (sound bool, err error) {
	err = d.pool.QueryRow(ctx, `SELECT state = 'ready' AND EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = slot)
		FROM cdcrelay.head`).Scan(&sound)
	return sound, err
}

func (w *world) awaitQuery(what, sql string, args ...any) error {
	return await(w.ctx, what, func(ctx context.Context) (holds bool, err error) {
		err = w.database.pool.QueryRow(ctx, sql, args...).Scan(&holds)
		return holds, err
	})
}

// awaitExec repeats statements until they succeed. They must do no harm if they run twice.
func (w *world) awaitExec(what, sql string) error {
	return await(w.ctx, what, func(ctx context.Context) (bool, error) {
		_, err := w.database.pool.Exec(ctx, sql)
		return true, err
	})
}

// awaitCaughtUp waits until the relay has recorded that it is past every commit so far.
func (w *world) awaitCaughtUp() error {
	var now string
	err := await(w.ctx, "the primary answers", func(ctx context.Context) (bool, error) {
		return true, w.database.pool.QueryRow(ctx, "SELECT pg_current_wal_insert_lsn()::text").Scan(&now)
	})
	if err != nil {
		return err
	}
	// Without a later event the relay has no reason to write.
	if err := await(w.ctx, "an event commits", w.writers.writeOne); err != nil {
		return err
	}
	return w.awaitQuery("the relay has caught up", "SELECT state = 'ready' AND confirmable >= $1::pg_lsn FROM cdcrelay.head", now)
}

// lockHolder is the name of the relay or command that is at work, or "". A lock whose key is its holder's pid only marks a read,
// and one in the range that is left out here marks a blocked relay.
func (d *database) lockHolder(ctx context.Context) (name string, err error) {
	err = d.pool.QueryRow(ctx, `SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE locktype = 'advisory' AND granted AND objid <> pid::oid AND NOT (objsubid = 1 AND objid::bigint >> 29 = 1)
		  AND (application_name LIKE 'relay-%' OR application_name = $1)`, operatorName).Scan(&name)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", nil
	}
	return name, err
}
