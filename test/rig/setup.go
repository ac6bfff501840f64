//go:build servers

package rig

import (
	"net/url"
	"os/exec"
	"strings"
)

// ConnectAsRole makes the rig's commands log in as another role.
func (r *Rig) ConnectAsRole(user *url.Userinfo) {
	r.T.Helper()
	address, err := url.Parse(r.Env["CDCRELAY_DATABASE_URL"])
	Must(r.T, err)
	address.User = user
	r.Env["CDCRELAY_DATABASE_URL"] = address.String()
}

// CreateOutbox makes the default table without a relay, so that a test can fill it before init.
func (r *Rig) CreateOutbox() {
	r.MustRun("init")
	r.MustRun("teardown", "--yes")
}

// WantUntouchedDatabase ends the test if init has left anything behind.
func (r *Rig) WantUntouchedDatabase() {
	r.T.Helper()
	left := Column[string](r, `SELECT 'the schema' FROM pg_namespace WHERE nspname = 'cdcrelay'
		UNION ALL SELECT 'a publication' FROM pg_publication
		UNION ALL SELECT 'a slot' FROM pg_replication_slots WHERE database = current_database()`)
	if len(left) > 0 {
		r.T.Fatalf("init has left %q", left)
	}
}

// Psql prepares psql to run a script, logged in as the rig's commands are.
func (r *Rig) Psql(script string) *exec.Cmd {
	psql := exec.Command(r.Postgres.Tool("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", r.Env["CDCRELAY_DATABASE_URL"])
	psql.Stdin = strings.NewReader(script)
	return psql
}

// RunPsql runs a script that has to succeed.
func (r *Rig) RunPsql(script string) {
	r.T.Helper()
	if out, err := r.Psql(script).CombinedOutput(); err != nil {
		r.T.Fatalf("psql: %v\n%s", err, out)
	}
}

// PsqlCommand gives SQL to one `psql -c`, as the superuser. It has to succeed. The result is its rows, one to a line,
// with | between the columns.
func (r *Rig) PsqlCommand(sql string) string {
	r.T.Helper()
	psql := exec.Command(r.Postgres.Tool("psql"), "--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "-c", sql, r.Postgres.URL(r.Name))
	var complaints strings.Builder
	psql.Stderr = &complaints
	rows, err := psql.Output()
	if err != nil {
		r.T.Fatalf("psql -c %q: %v\n%s", sql, err, &complaints)
	}
	return string(rows)
}
