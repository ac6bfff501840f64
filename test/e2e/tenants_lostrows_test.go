//go:build servers

package e2e

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	. "cdcrelay/test/rig"
)

const (
	insertLostRow = "INSERT INTO tenant_b.outbox (payload) VALUES ('lost');"
	deleteLostRow = "DELETE FROM tenant_b.outbox;"
	// stayBusy keeps a session from reporting its counts.
	stayBusy = "BEGIN; SELECT 1"
)

// writeUncounted runs scripts in a session that stays, just after that has reported its counts.
func (r *tenants) writeUncounted(scripts ...string) {
	r.T.Helper()
	conn, err := pgx.Connect(r.T.Context(), r.Postgres.URL(r.Name))
	Must(r.T, err)
	r.T.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	for _, script := range append([]string{"TABLE tenant_a.outbox"}, scripts...) {
		_, err = conn.Exec(r.T.Context(), script)
		Must(r.T, err)
	}
}

func TestRowThatIsLostBeforeItsTableJoinsIsReportedThoughItIsCountedLate(t *testing.T) {
	t.Parallel()
	withoutSequence := strings.Replace(tenantSQL("tenant_b"), "bigserial", "uuid DEFAULT gen_random_uuid()", 1)
	for name, scripts := range map[string][]string{
		"by an idle session": {withoutSequence, insertLostRow + deleteLostRow},
		"by a busy session":  {tenantSQL("tenant_b"), insertLostRow + deleteLostRow, stayBusy},
		"by a truncation":    {tenantSQL("tenant_b"), insertLostRow + "TRUNCATE tenant_b.outbox"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newTenants(t, Options{}, "tenant_a")
			r.MustRun("init")
			r.dropTrigger()
			r.writeUncounted(scripts...)
			if r.Postgres.Major < 15 && scripts[0] == withoutSequence {
				r.Exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query = $1", scripts[1]) // There it would never report.
			}
			r.StartRelay().WaitStderr("rows were deleted from tenant_b.outbox")
			r.MustExit(1, []string{"rows were deleted from tenant_b.outbox"}, "verify")
			r.MustExit(0, []string{"Not mended: rows were deleted from tenant_b.outbox"}, "recover")
			if standing := r.MustRecover(0, "--allow-missing").TablesWithLostRows; len(standing) > 0 {
				t.Errorf("after --allow-missing, recover still reports %v", standing)
			}
		})
	}
}

func TestBusySessionAloneRaisesNoAlarmAboutANewTable(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{}, "tenant_a")
	r.MustRun("init")
	r.dropTrigger()
	r.writeUncounted(tenantSQL("tenant_b"), "INSERT INTO tenant_b.outbox (payload) VALUES ('kept')", stayBusy)
	r.StartRelay()
	r.WaitPublished(1)
	Eventually(t, "verify has nothing to report", func() bool { return r.Run("verify").Code == 0 })
}

func TestUncountedLossInATenantThatIsMadeDuringAGapNeedsConsent(t *testing.T) {
	t.Parallel()
	for name, scripts := range map[string][]string{
		"a busy session":          {tenantSQL("tenant_b"), insertLostRow + deleteLostRow, stayBusy},
		"a truncation":            {tenantSQL("tenant_b"), insertLostRow + "TRUNCATE tenant_b.outbox"},
		"an older tenant's, busy": {tenantSQL("tenant_b"), strings.ReplaceAll(insertLostRow+deleteLostRow, "tenant_b", "tenant_a"), stayBusy},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newTenants(t, Options{}, "tenant_a")
			r.MustRun("init")
			r.DropSlot()
			r.writeUncounted(scripts...)
			r.MustExit(1, []string{"its sequence shows 1 insert", "--allow-missing"}, "recover")
		})
	}
}
