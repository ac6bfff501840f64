//go:build servers

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// joinWithOpenWrite renames a table to tenant_b.outbox while an insert into it is open, and returns once status says so.
func joinWithOpenWrite(t *testing.T, others ...string) (r *tenants, open pgx.Tx, blame string) {
	t.Helper()
	r = newTenants(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})}, append(others, "tenant_a", "staged")...)
	r.MustRun("init")
	r.StartRelay()
	open, err := r.DB.Begin(t.Context())
	Must(t, err)
	_, err = open.Exec(t.Context(), "INSERT INTO staged.outbox (aggregateid, payload) VALUES ('k', 'early')")
	Must(t, err)
	r.Exec("ALTER SCHEMA staged RENAME TO tenant_b")
	blame = fmt.Sprint("the open transaction of Postgres process ", open.Conn().PgConn().PID())
	r.waitStatusProblem(blame)
	return r, open, blame
}

func (r *tenants) waitStatusProblem(mention string) {
	r.T.Helper()
	Eventually(r.T, "status fails with "+mention, func() bool {
		status := r.Run("status")
		return status.Code == 1 && strings.Contains(status.Stdout, mention)
	})
}

func TestWriteThatIsOpenAsItsTableJoinsHoldsOnlyThatTableUp(t *testing.T) {
	t.Parallel()
	r, open, blame := joinWithOpenWrite(t, "filled")
	r.MustExit(1, []string{blame}, "recover")
	r.write("", "tenant_a")
	r.Exec("INSERT INTO filled.outbox (aggregateid, payload) VALUES ('k', 'before joining'); ALTER SCHEMA filled RENAME TO tenant_c")
	r.want = append(r.want, "tenant_c.outbox 1 before joining")
	r.wantInOrder()

	Must(t, open.Commit(t.Context()))
	r.want = append(r.want, "tenant_b.outbox 1 early")
	r.wantInOrder()
	Eventually(t, "neither status nor verify has anything to report", func() bool { return r.Run("verify").Code == 0 && r.Run("status").Code == 0 })
	r.wantInOrder()
}

func TestTenantsThatKeepArrivingNeitherHideAHeldTableNorStallAnother(t *testing.T) {
	t.Parallel()
	r, _, blame := joinWithOpenWrite(t, "filled")
	r.Exec("INSERT INTO filled.outbox (aggregateid, payload) VALUES ('k', 'before joining'); ALTER SCHEMA filled RENAME TO tenant_c")
	var arrivals int
	var arrived time.Time
	Eventually(t, "the row is sent while tenants arrive", func() bool {
		if time.Since(arrived) > 5*time.Second {
			arrivals, arrived = arrivals+1, time.Now()
			r.Exec(tenantSQL(fmt.Sprint("tenant_", arrivals)))
		}
		r.MustExit(1, []string{blame}, "status")
		return r.Published() == 1
	})
}

func TestPartitionThatLeavesBeforeItsTableHasJoinedIsReported(t *testing.T) {
	t.Parallel()
	r := newTenants(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})}, "tenant_a")
	r.MustRun("init")
	r.StartRelay()
	open, err := r.DB.Begin(t.Context())
	Must(t, err)
	for _, name := range []string{"dropped", "detached"} {
		r.Exec(strings.TrimSuffix(tenantSQL(name), ";") + fmt.Sprintf(` PARTITION BY RANGE (id);
			CREATE TABLE %[1]s.old PARTITION OF %[1]s.outbox FOR VALUES FROM (1) TO (2); CREATE TABLE %[1]s.new PARTITION OF %[1]s.outbox DEFAULT;
			INSERT INTO %[1]s.outbox (payload) VALUES ('in the old partition')`, name))
		_, err = open.Exec(t.Context(), "INSERT INTO "+name+".outbox (payload) VALUES ('in the new one')")
		Must(t, err)
		r.Exec(fmt.Sprintf("ALTER SCHEMA %[1]s RENAME TO tenant_%[1]s", name))
	}
	r.waitStatusProblem("tenant_dropped.outbox cannot finish joining")
	r.waitStatusProblem("tenant_detached.outbox cannot finish joining")
	_, err = open.Exec(t.Context(), "DROP TABLE tenant_dropped.old; ALTER TABLE tenant_detached.outbox DETACH PARTITION tenant_detached.old")
	Must(t, err)
	Must(t, open.Commit(t.Context()))
	r.waitStatusProblem("rows were deleted from tenant_dropped.outbox, or")
	r.waitStatusProblem("rows were deleted from tenant_detached.outbox, or")
	r.WaitPublished(2)
	r.Exec("ALTER TABLE tenant_detached.outbox ATTACH PARTITION tenant_detached.old FOR VALUES FROM (1) TO (2)")
	r.WaitPublished(3)
}

func TestTableThatLeavesBeforeItHasJoinedIsReported(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]string{"dropped": "DROP TABLE tenant_b.outbox", "renamed": "ALTER TABLE tenant_b.outbox RENAME TO old"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, open, _ := joinWithOpenWrite(t)
			_, err := open.Exec(t.Context(), leave)
			Must(t, err)
			Must(t, open.Commit(t.Context()))
			r.waitStatusProblem("rows were deleted from tenant_b.outbox, or")
			r.MustExit(1, []string{"events may be lost"}, "verify")
			if name == "renamed" {
				r.Exec("ALTER TABLE tenant_b.old RENAME TO outbox")
				r.want = []string{"tenant_b.outbox 1 early"}
				r.wantInOrder()
			}
		})
	}
}

func TestTableThatInitLeavesOutBeforeItHasJoinedIsReported(t *testing.T) {
	t.Parallel()
	r, _, _ := joinWithOpenWrite(t)
	r.Env["CDCRELAY_TABLE"] = "tenant_a*.outbox"
	r.MustRun("init")
	r.waitStatusProblem("rows were deleted from tenant_b.outbox, or")
}
