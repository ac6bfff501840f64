//go:build servers

package e2e

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	. "cdcrelay/test/rig"
)

func storedFormat(r *Rig) int {
	r.T.Helper()
	return Value[int](r, `SELECT version FROM cdcrelay.format`)
}

// schemaRights lists the owner and the grants of everything in the cdcrelay schema.
func schemaRights(r *Rig) []string {
	r.T.Helper()
	return Column[string](r, `SELECT concat_ws(' ', name, 'of', owner::regrole, privilege_type, 'to', grantee::regrole) FROM (
			SELECT relname, relowner, coalesce(relacl, acldefault('r', relowner)) FROM pg_class WHERE relnamespace = 'cdcrelay'::regnamespace AND relkind = 'r'
			UNION ALL SELECT proname, proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc WHERE pronamespace = 'cdcrelay'::regnamespace
		) objects (name, owner, acl), aclexplode(acl) ORDER BY 1`)
}

func awaitMigrationInLockQueue(r *Rig) {
	r.T.Helper()
	Eventually(r.T, "the migration waits for a table", func() bool {
		return Value[bool](r, `SELECT EXISTS (SELECT FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND NOT granted)`)
	})
}

func TestRelayThatMayNotMigrateSaysWhoMayAndWaits(t *testing.T) {
	t.Parallel()
	r := newShop(t, nil)
	loadFormat1(r)
	advice := []string{"format 1", "cdcrelay init --no-slot", "shop_owner", "--print-sql"}
	for _, command := range []string{
		"run", "init --no-slot", "doctor", "status", "verify", "trace 1", "recover", "release", "replay --from earliest",
		"dlq list", "dlq retry --all", "teardown --yes",
	} {
		r.MustExit(1, advice, strings.Fields(command)...)
	}
	waiting := r.Start("run", "--listen", "127.0.0.1:0")
	waiting.WaitLog("blocked")

	r.ConnectAsRole(url.User("shop_owner"))
	script := r.MustRun("init", "--no-slot", "--print-sql").Stdout
	r.RunPsql("BEGIN;" + script + "ROLLBACK;")
	if storedFormat(r) != 1 {
		t.Fatal("the schema was migrated before its owner committed that")
	}
	r.RunPsql(script + script)
	waiting.WaitLog("streaming")
	awaitNothingPending(r)

	r.Exec(`UPDATE cdcrelay.format SET version = 3`)
	waiting.WaitStderr("has format 3")
	for _, command := range []string{"run", "init --no-slot", "doctor", "status"} {
		r.MustExit(1, []string{"has format 3", "a later one"}, strings.Fields(command)...)
	}
	if out, err := r.Psql(script).CombinedOutput(); err == nil || !strings.Contains(string(out), "has format 3") {
		t.Errorf("the printed SQL on a later format: %v, %s", err, out)
	}
}

func TestMigrationsBySuperusersTakeTurnsAndKeepOwnerAndGrants(t *testing.T) {
	t.Parallel()
	r := newShop(t, nil)
	loadFormat1(r)
	r.ConnectAsRole(url.User("postgres"))

	// Wrong settings must leave the old instances running.
	r.MustExit(1, []string{"no column"}, "run", "--key-column", "typo")
	r.MustExit(1, []string{"no column"}, "init", "--key-column", "typo")
	r.MustExit(1, []string{"does not exist"}, "init", "--slot", "second", "--table", "typo")
	if storedFormat(r) != 1 {
		t.Fatal("a command with wrong settings migrated the schema")
	}

	reader, err := r.DB.Begin(t.Context())
	Must(t, err)
	_, err = reader.Exec(t.Context(), `SELECT FROM cdcrelay.dead_letters LIMIT 0`)
	Must(t, err)
	relay := r.Start("run")
	awaitMigrationInLockQueue(r)
	second := r.Start("init", "--no-slot")
	Eventually(t, "init waits for its turn", func() bool {
		return Value[bool](r, `SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)`)
	})
	// What an old relay writes does not queue for long behind the waiting migration.
	for range 3 {
		awaitMigrationInLockQueue(r)
		r.Exec(`SET LOCAL lock_timeout = '5s'; LOCK cdcrelay.dead_letters, cdcrelay.ledger, cdcrelay.head IN ROW EXCLUSIVE MODE`)
	}
	Must(t, reader.Rollback(t.Context()))
	relay.WaitLog("migrated the cdcrelay schema")
	relay.WaitLog("streaming")
	if result := second.WaitExit(Patience); result.Code != 0 {
		t.Fatalf("the second migration exited with %d", result.Code)
	}
	relay.Stop()

	// The rights must be those of a new installation by the owner.
	migrated := schemaRights(r)
	r.MustRun("teardown", "--yes", "--force")
	r.ConnectAsRole(url.User("shop_owner"))
	r.MustRun("init", "--no-slot", "--existing", "skip", "--grant-to", "shop_relay")
	r.Exec(`GRANT EXECUTE ON FUNCTION cdcrelay.trace, cdcrelay.locate TO shop_service`)
	if fresh := schemaRights(r); !slices.Equal(migrated, fresh) {
		t.Errorf("after the migration:\n%s\nafter a new init:\n%s", strings.Join(migrated, "\n"), strings.Join(fresh, "\n"))
	}
}
