//go:build servers

package e2e

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/pflag"

	"cdcrelay/internal/config"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
	. "cdcrelay/test/rig"
)

// beforeQuery is a pgx tracer that calls itself before each query.
type beforeQuery func()

func (b beforeQuery) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	b()
	return ctx
}

func (beforeQuery) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestTenantMayBeDroppedBetweenAnyTwoQueriesOfTheCatalog(t *testing.T) {
	t.Parallel()
	const most = 20
	r := newTenants(t, Options{})
	for i := range most {
		r.Exec(tenantSQL(fmt.Sprint("tenant_", i)))
	}
	r.MustRun("init")
	r.StartRelay().Stop()

	var environ []string
	for name, value := range r.Env {
		environ = append(environ, name+"="+value)
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.AddFlags(flags)
	cfg, err := config.Load(flags, environ)
	Must(t, err)

	var dropAt, queries int
	connection, err := pgx.ParseConfig(r.Postgres.URL(r.Name))
	Must(t, err)
	connection.Tracer = beforeQuery(func() {
		if queries == dropAt {
			r.Exec(fmt.Sprintf("DROP SCHEMA tenant_%d CASCADE", dropAt))
		}
		queries++
	})
	conn, err := pgx.ConnectConfig(t.Context(), connection)
	Must(t, err)
	defer func() { Must(t, conn.Close(t.Context())) }()

	for dropAt = range most {
		queries = 0
		box, err := preflight.Open(t.Context(), store.New(conn, r.Slot), cfg)
		if err != nil {
			t.Fatalf("with a drop before query %d: %v", dropAt, err)
		}
		if queries <= dropAt {
			return
		}
		if len(box.Waiting) > 0 || len(box.Tables) != most-1-dropAt {
			t.Fatalf("with a drop before query %d, %d tables are relayed and %d wait", dropAt, len(box.Tables), len(box.Waiting))
		}
	}
	t.Fatal("there are more queries than tenants to drop")
}

func TestDoctorChecksAgainIfATenantIsDroppedMeanwhile(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a", "tenant_b")
	r.MustRun("init")
	r.StartRelay().Stop()
	drop, err := r.DB.Begin(t.Context())
	Must(t, err)
	_, err = drop.Exec(t.Context(), "DROP SCHEMA tenant_b CASCADE")
	Must(t, err)
	doctor := r.StartCommand(r.Command("doctor"))
	Eventually(t, "doctor waits for the table", func() bool {
		return Value[bool](r.Rig, "SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'tenant_b.outbox'::regclass AND NOT granted)")
	})
	Must(t, drop.Commit(t.Context()))
	if result := doctor.WaitExit(Patience); result.Code != 0 {
		t.Error(result.Stdout)
	}
}
