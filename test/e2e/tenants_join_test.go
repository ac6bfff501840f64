//go:build servers

package e2e

import (
	"fmt"
	"strings"
	"testing"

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

func TestTableThatLeavesBeforeItHasJoinedIsReported(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]string{"dropped": "DROP TABLE tenant_b.outbox", "renamed": "ALTER TABLE tenant_b.outbox RENAME TO old"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, open, _ := joinWithOpenWrite(t)
			_, err := open.Exec(t.Context(), leave)
			Must(t, err)
			Must(t, open.Commit(t.Context()))
			r.waitStatusProblem("tenant_b.outbox, or it was dropped or renamed")
			r.MustExit(1, []string{"events may be lost"}, "verify")
			if name == "renamed" {
				r.Exec("ALTER TABLE tenant_b.old RENAME TO outbox")
				r.want = []string{"tenant_b.outbox 1 early"}
				r.wantInOrder()
			}
		})
	}
}
