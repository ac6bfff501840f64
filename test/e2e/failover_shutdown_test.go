//go:build servers

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestSmartShutdownDoesNotWaitForTheRelay(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	// The relay logs in as in production: over TLS, with a password, and as a role that cannot see other roles' sessions.
	ca := newPrivateCA(t, "postgres-ca")
	server := ca.issue(t, "postgres")
	for name, content := range map[string]string{
		"server.crt": server.CertPEM, "server.key": server.KeyPEM,
		"pg_hba.conf": "host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n",
	} {
		Must(t, r.Postgres.WriteFile(name, []byte(content)))
	}
	r.SetOnPrimary("ssl", "on")
	r.Exec(`CREATE ROLE relay LOGIN REPLICATION PASSWORD '` + plantedSecret + `'`)
	r.MustRun("init", "--grant-to", "relay")
	r.Env["CDCRELAY_DATABASE_URL"] = "postgres://relay:" + plantedSecret + "@" + r.Postgres.Addr() + "/" + r.Name

	active := r.StartListening()
	active.WaitLog("streaming")
	r.StartWaitingInstance()
	service, err := pgx.Connect(t.Context(), r.Postgres.URL(r.Name))
	Must(t, err)
	r.DB.Reset()
	r.Postgres.BeginSmartShutdown()

	// A service that is still connected can still write, so the relay stays for more than one round of its checks.
	Throughout(t, 6*time.Second, "the relay stays", func() bool { return len(active.Logs("interrupted; reconnecting")) == 0 })
	_, err = service.Exec(t.Context(), InsertSQL, "order", "a", `1`)
	Must(t, err)
	r.WaitRecords(1)
	Must(t, service.Close(t.Context()))
	Must(t, r.Postgres.AwaitStop(Patience))
	if log := r.Postgres.Log(); strings.Contains(log, "authentication failed") || strings.Contains(log, "no pg_hba.conf entry") {
		t.Error("the relay's checks look like failed logins")
	}

	Must(t, r.Postgres.Start())
	r.Insert("order", "a", `2`)
	r.Complete()
}
