//go:build servers

package e2e

import (
	"encoding/json"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestInitCanBeRepeatedBesideARunningRelay(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustExit(1, []string{"cdcrelay init"}, "run")
	r.MustExit(0, []string{"Created the table public.outbox", "is set up", r.Slot}, "init")
	r.Insert("order", "a", `{"n": 1}`)
	r.MustExit(0, []string{"was set up already"}, "init")

	relay := r.StartRelay()
	var result struct {
		Slot         string
		CreatedRelay bool `json:"created_relay"`
	}
	Must(t, json.Unmarshal([]byte(r.MustRun("init", "--json").Stdout), &result))
	if result.Slot != r.Slot || result.CreatedRelay {
		t.Errorf("got %+v, want the same slot and nothing created", result)
	}
	r.Insert("order", "a", `{"n": 2}`)
	r.Complete()
	if starts := len(relay.Logs("streaming")); starts != 1 {
		t.Errorf("the relay started streaming %d times, want once", starts)
	}
}

func TestInitsAtTheSameMomentAllSucceed(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	for _, started := range []*Process{r.Start("init"), r.Start("init"), r.Start("init")} {
		if result := started.WaitExit(Patience); result.Code != 0 {
			t.Fatalf("exit code %d", result.Code)
		}
	}
	r.StartRelay()
	r.Insert("order", "a", `{}`)
	r.Complete()
}

func TestInitCreatesANamedTableOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustExit(1, []string{"outbx does not exist", "--create-table"}, "init", "--table", "outbx")
	r.WantUntouchedDatabase()
	r.MustExit(1, []string{"nowhere", "CREATE SCHEMA"}, "init", "--table", "nowhere.events", "--create-table")
	r.MustExit(0, []string{"Created the table public.events"}, "init", "--table", "events", "--create-table")
}

func TestInitRefusesATableWithRows(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE TABLE outbox AS SELECT 1 AS id, 'order' AS aggregatetype, 'a' AS aggregateid, '{}' AS payload`)
	r.MustExit(1, []string{"has rows", "--existing"}, "init")
	r.WantUntouchedDatabase()
}

func TestPrintedSQLChangesNothingAndGivesAWorkingRelay(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	script := r.MustRun("init", "--print-sql").Stdout
	r.WantUntouchedDatabase()
	if Value[bool](r, `SELECT to_regclass('outbox') IS NOT NULL`) {
		t.Fatal("--print-sql made the table")
	}

	r.RunPsql(script)
	r.Insert("order", "a", `{"n": 1}`)
	r.RunPsql(script)
	relay := r.StartRelay()
	r.Insert("order", "a", `{"n": 2}`)
	r.Complete()
	if len(relay.Logs("recovering")) > 0 {
		t.Error("the script left work for the first run")
	}
}

func TestPrintedSQLOutlastsAMigrationThatItWaitsFor(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	migration, err := r.DB.Begin(t.Context())
	Must(t, err)
	_, err = migration.Exec(t.Context(), `CREATE TABLE earlier ()`)
	Must(t, err)
	psql, err := stack.StartProcess(r.Psql(r.MustRun("init", "--print-sql").Stdout))
	Must(t, err)
	t.Cleanup(psql.Kill)
	awaitBlockedBy := func(tx pgx.Tx) {
		Eventually(t, "the slot's creation waits", func() bool {
			return Value[bool](r, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid)))`, tx.Conn().PgConn().PID())
		})
	}
	// Only the changes of transactions that begin late in the creation are decoded.
	for _, table := range []string{"later", "latest"} {
		awaitBlockedBy(migration)
		next, err := r.DB.Begin(t.Context())
		Must(t, err)
		_, err = next.Exec(t.Context(), `CREATE TABLE `+table+` ()`)
		Must(t, err)
		r.Exec(`CREATE TABLE beside_` + table + ` ()`)
		Must(t, migration.Commit(t.Context()))
		migration = next
	}
	Must(t, migration.Commit(t.Context()))
	if code := psql.Wait(); code != 0 {
		t.Fatalf("psql exited with %d", code)
	}
	r.StartRelay()
}

func TestAwkwardNamesStayNames(t *testing.T) {
	t.Parallel()
	const schema, table, id = `"it's $$"`, `"Out""box $q1$ \ %s; --"`, `"I'd $$ ""x"""`
	for name, initialize := range map[string]func(*Rig){
		"init":        func(r *Rig) { r.MustRun("init") },
		"printed SQL": func(r *Rig) { r.RunPsql(r.MustRun("init", "--print-sql").Stdout) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.Exec(`CREATE SCHEMA ` + schema + `; CREATE TABLE ` + schema + "." + table + ` (` + id + ` int, aggregatetype text, aggregateid text, payload text)`)
			r.Env["CDCRELAY_TABLE"], r.Env["CDCRELAY_ID_COLUMN"] = schema+"."+table, id
			r.Env["CDCRELAY_PUBLICATION"] = `"Pub, ""it's"" $$ \"`
			initialize(r)
			r.StartRelay()
			r.Exec(`INSERT INTO ` + schema + "." + table + ` VALUES (7, 'order', 'a', 'x')`)
			r.Delivered([]Expected{{ID: "7", Topic: r.Topic("order"), Key: "a"}})
		})
	}
}

// Such a role finds the relay's own schema first on its search path.
func TestOrdinaryRoleNamedCdcrelayCanSetUpAndRun(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.Exec(`CREATE ROLE cdcrelay LOGIN REPLICATION; ALTER DATABASE ` + r.Name + ` OWNER TO cdcrelay`)
	r.ConnectAsRole(url.User("cdcrelay"))
	r.MustExit(0, []string{"public.outbox"}, "init")
	r.MustExit(0, []string{"public.ledger"}, "init", "--table", "ledger", "--create-table", "--slot", "second")
	r.StartRelay()
	r.StartRelay("--table", "ledger", "--slot", "second")
	r.Insert("order", "a", `{}`)
	r.Complete()
}

func TestSecondOutboxNeedsAndGetsItsOwnSlot(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.Exec(`CREATE TABLE invoices (LIKE outbox INCLUDING ALL)`)
	for _, command := range []string{"run", "init"} {
		r.MustExit(2, []string{"public.outbox", "its own --slot"}, command, "--table", "invoices")
	}

	second := []string{"--table", "invoices", "--slot", r.Slot + "_invoices"}
	r.MustRun(append([]string{"init"}, second...)...)
	relays := []*Process{r.StartRelay(), r.StartRelay(second...)}
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', 'a', 'Tested', '1');
		INSERT INTO invoices (aggregatetype, aggregateid, type, payload) VALUES ('invoice', 'a', 'Tested', '2')`)
	want := append(r.Outbox(), Expected{ID: Value[string](r, `SELECT id::text FROM invoices`), Topic: r.Topic("invoice"), Key: "a"})
	r.Delivered(want)
	for _, relay := range relays {
		relay.Stop()
	}
	r.Delivered(want)
}
