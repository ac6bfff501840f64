//go:build servers

package e2e

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// Debian installs it outside an ordinary user's PATH.
func pgBouncerCommand(arg string) *exec.Cmd {
	return exec.Command("sh", "-c", `PATH="$PATH:/usr/sbin" exec pgbouncer "$0"`, arg)
}

// From 1.23, PgBouncer hands replication connections on, and cannot be made to drop the parameter.
func pgBouncerReplicates(t *testing.T) bool {
	t.Helper()
	version, err := pgBouncerCommand("--version").Output()
	Must(t, err)
	var major, minor int
	_, err = fmt.Sscanf(string(version), "PgBouncer %d.%d", &major, &minor)
	Must(t, err)
	return major > 1 || minor >= 23
}

// startPgBouncer returns the address of a session pooler for the rig's database.
func startPgBouncer(r *Rig, ignoredParameters string) string {
	r.T.Helper()
	port, err := stack.FreePort()
	Must(r.T, err)
	settings := fmt.Sprintf(`[databases]
%s = host=127.0.0.1 port=%d user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
ignore_startup_parameters = %s
`, r.Name, r.Postgres.Port, port, ignoredParameters)
	if os.Geteuid() == 0 {
		settings += "user = nobody\n" // it refuses to run as root
	}
	path := filepath.Join(r.T.TempDir(), "pgbouncer.ini")
	Must(r.T, os.WriteFile(path, []byte(settings), 0o600))

	pooler, err := stack.StartProcess(pgBouncerCommand(path))
	Must(r.T, err)
	r.T.Cleanup(pooler.Kill)
	addr := "127.0.0.1:" + strconv.Itoa(port)
	Eventually(r.T, "PgBouncer listens", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return addr
}

func TestPoolerIsNamedAsTheCause(t *testing.T) {
	t.Parallel()
	const sessionSettings = "intervalstyle, bytea_output, extra_float_digits, lc_monetary, client_min_messages, row_security, " +
		"synchronous_commit, wal_sender_timeout, idle_in_transaction_session_timeout, statement_timeout, lock_timeout, " +
		"idle_session_timeout, default_transaction_read_only, default_transaction_isolation, jit"
	ignoredParameters := map[string]string{"as installed": ""}
	if !pgBouncerReplicates(t) {
		ignoredParameters["dropping session settings"] = sessionSettings
		ignoredParameters["dropping replication itself"] = sessionSettings + ", replication"
	}
	for name, ignored := range ignoredParameters {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			pooled := stack.PostgresURL(r.Name, startPgBouncer(r, ignored))
			r.MustExit(1, []string{"pooler", "connect directly"}, "init", "--database-url", pooled)
			r.WantUntouchedDatabase()
			r.MustRun("init")
			r.MustExit(1, []string{"pooler", "connect directly"}, "run", "--database-url", pooled)
		})
	}
}

func TestEachObstacleToASlotHasItsOwnMessage(t *testing.T) {
	t.Parallel()
	settings := stack.Settings{"wal_level": "replica", "max_replication_slots": "2"}
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{Settings: settings})})
	r.MustExit(1, []string{"wal_level is replica", "ALTER SYSTEM SET wal_level = logical"}, "init")
	r.WantUntouchedDatabase()
	Must(t, r.Postgres.Configure(stack.Settings{"wal_level": "logical"}))
	Must(t, r.Postgres.StopFast(Patience))
	Must(t, r.Postgres.Start())

	r.Exec(`CREATE ROLE shop LOGIN; ALTER DATABASE ` + r.Name + ` OWNER TO shop`)
	r.ConnectAsRole(url.User("shop"))
	r.MustExit(1, []string{"may not replicate", `ALTER ROLE \"shop\" REPLICATION`}, "init")
	r.WantUntouchedDatabase()
	r.Exec(`ALTER ROLE shop REPLICATION`)

	r.Exec(`SELECT pg_create_physical_replication_slot(name) FROM unnest('{taken,spare}'::text[]) name`)
	r.MustExit(1, []string{"no free replication slot", "max_replication_slots"}, "init")
	r.Exec(`SELECT pg_drop_replication_slot('taken')`)

	open, err := r.DB.Begin(t.Context())
	Must(t, err)
	_, err = open.Exec(t.Context(), `SELECT pg_current_xact_id()`)
	Must(t, err)
	r.MustExit(1, []string{"long open transaction", fmt.Sprintf("pg_terminate_backend(%d)", open.Conn().PgConn().PID())}, "init")
	Must(t, open.Rollback(t.Context()))

	// The failed attempts made the table, and a service may have used it since.
	r.Insert("order", "a", `{"n": 1}`)
	r.MustExit(1, []string{"no free replication slot for a snapshot"}, "init")
	r.Exec(`SELECT pg_drop_replication_slot('spare')`)
	r.MustRun("init")
	r.StartRelay()
	r.Insert("order", "a", `{"n": 2}`)
	r.Complete()
}

func TestWrongDatabaseOrRoleIsNamed(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustExit(1, []string{"absent", "--database-url"}, "run", "--database-url", r.Postgres.URL("absent"))
	r.ConnectAsRole(url.User("stranger"))
	r.MustExit(1, []string{"stranger", "pg_hba.conf"}, "run")
}
