//go:build servers

package e2e

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

const doctorTableSQL = `CREATE TABLE outbox (id uuid DEFAULT gen_random_uuid(), aggregatetype text, aggregateid text, type text, payload jsonb)`

func TestDoctorChangesNothingBeforeInit(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	printed := r.MustExit(0, []string{"WARN  slot", "Fix: run `cdcrelay init`", "Kafka was not checked"}, "doctor", "--brokers", "")
	t.Log("\n" + printed.Stdout)
	if made := Value[int](r, `SELECT count(*) FROM pg_class WHERE oid >= 16384`) + r.Slots(); made != 0 {
		t.Errorf("doctor made %d things", made)
	}
	seeFixAndPass(r, "table", inspect.Failure, "does not exist", "--table", "events", "--slot", r.Name)
	seeFixAndPass(r, "slot", inspect.Warning, "no relay")
	seeFixAndPass(r, "delivery", inspect.Warning, "no relay is active")

	id := r.Insert("bad name", "private-key", `"private-payload"`)
	r.WaitParked(1)
	printed = r.MustExit(0, []string{"WARN  dead-letters", "WARN  recent-events", "1 of 1 sampled rows"}, "doctor")
	t.Log("\n" + printed.Stdout)
	if strings.Contains(printed.Stdout, "private") {
		t.Error("doctor shows a key or a payload")
	}
	r.MustRun("dlq", "discard", "--yes", id)
	r.WaitCheckPasses("dead-letters")
}

func TestDoctorMendsAnExistingTable(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(strings.Replace(doctorTableSQL, "TABLE", "UNLOGGED TABLE", 1))
	r.Insert("order", "a", `1`)
	seeFixAndPass(r, "table", inspect.Failure, "unlogged")
	r.WantFinding("table", inspect.Failure, `no column "body"`, "--payload-column", "body")
	seeFixAndPass(r, "recovery", inspect.Warning, "no order column")
	seeFixAndPass(r, "retention", inspect.Warning, "no index", "--retention", "7d")
	if fix := r.WantFinding("retention", inspect.Warning, "grow for ever").Fix; !strings.Contains(fix, "--retention 7d") {
		t.Errorf("the fix is %q", fix)
	}
	r.Exec(`CREATE PUBLICATION ` + r.Slot + ` FOR TABLE outbox WITH (publish = 'truncate')`)
	seeFixAndPass(r, "publication", inspect.Failure, "does not publish inserts")
	r.MakeSlotByHand()
	r.ApplyPrintedFix(r.WantFinding("slot", inspect.Failure, "is not a relay's").Fix)
	seeFixAndPass(r, "slot", inspect.Warning, "no relay")
	r.Complete()
}

func TestDoctorNamesEachMissingRight(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(doctorTableSQL + `; CREATE ROLE ` + r.Name + ` LOGIN`)
	superuser := r.Env["CDCRELAY_DATABASE_URL"]
	r.ConnectAsRole(url.User(r.Name))
	seeFixAndPass(r, "replication", inspect.Failure, "may not replicate")
	r.ApplyPrintedFix(r.WantFinding("rights", inspect.Failure, "may not read").Fix)
	seeFixAndPass(r, "rights", inspect.Warning, "all that init makes")
	r.MustRun("init")
	r.MustRun("teardown", "--yes")

	r.Exec(`ALTER TABLE outbox OWNER TO postgres; GRANT SELECT ON outbox TO ` + r.Name)
	r.MustRun("init", "--database-url", superuser)
	r.Exec(`CREATE SCHEMA closed; CREATE TABLE closed.outbox (LIKE outbox)`)
	seeFixAndPass(r, "ledger", inspect.Failure, "the relay's tables")
	seeFixAndPass(r, "table", inspect.Failure, "the schema closed", "--table", "closed.outbox", "--slot", r.Name)
	seeFixAndPass(r, "rights", inspect.Failure, "may not delete", "--retention", "7d")
	r.Exec(`ALTER TABLE outbox ENABLE ROW LEVEL SECURITY`)
	seeFixAndPass(r, "rights", inspect.Failure, "row security")
	r.StartRelay("--retention", "7d")
	r.Insert("order", "a", `1`)
	r.WaitPublished(1)
}

func TestDoctorMendsTheSlotAndThePublication(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	r.DropSlot()
	seeFixAndPass(r, "slot", inspect.Failure, "is missing")
	r.Exec(`ALTER PUBLICATION ` + r.Slot + ` DROP TABLE outbox`)
	seeFixAndPass(r, "publication", inspect.Failure, "does not include the table")
}

func TestDoctorSaysThatRowsDeletedAtOnceCannotBeRecovered(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.StartRelay()
	r.WantFinding("recovery", inspect.Passed, "exact")
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', 'a', 'Tested', '1'); DELETE FROM outbox`)
	r.DB.Reset() // On Postgres 14 an idle session keeps its statistics to itself.
	r.WaitRecords(1)
	for _, relay := range [][]string{nil, {"--slot", r.Name + "_before_init"}} {
		Eventually(t, "doctor has seen the delete", func() bool {
			finding, found := FindingAmong(r.DoctorFindings(relay...), "recovery", inspect.Warning, "recover needs the rows kept")
			return found && strings.Contains(finding.Fix, "--retention")
		})
	}
}

func TestDoctorMendsTheServersSettings(t *testing.T) {
	t.Parallel()
	settings := stack.Settings{"wal_level": "replica", "max_replication_slots": "1"}
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{Settings: settings})})
	delete(r.Env, "CDCRELAY_BROKERS")
	seeFixAndPass(r, "wal-level", inspect.Failure, "replica")
	r.WantFinding("free-slots", inspect.Warning, "recovery")
	r.Exec(`SELECT pg_create_physical_replication_slot('forgotten', true)`)
	seeFixAndPass(r, "free-slots", inspect.Failure, "none for the relay")
	seeFixAndPass(r, "other-slots", inspect.Warning, "forgotten")
	stopped := New(t, Options{Postgres: r.Postgres})
	stopped.MustRun("init")
	stopped.ApplyPrintedFix(r.WantFinding("other-slots", inspect.Warning, stopped.Slot).Fix, "--yes")
	r.WaitCheckPasses("other-slots")
	seeFixAndPass(r, "wal-limit", inspect.Warning, "fill the database's disk")
	Must(t, r.Postgres.Configure(stack.Settings{"synchronous_standby_names": "*"}))
	Must(t, r.Postgres.Reload())
	seeFixAndPass(r, "synchronous", inspect.Failure, "commits wait")
	checkFailoverAdvice(r)
}

// checkFailoverAdvice connects as a role without pg_monitor, from which Postgres hides most of a standby.
func checkFailoverAdvice(r *Rig) *stack.Postgres {
	r.Exec(`CREATE ROLE plain LOGIN REPLICATION`)
	as := []string{"--database-url", strings.Replace(r.Env["CDCRELAY_DATABASE_URL"], "postgres@", "plain@", 1)}
	r.WantFinding("failover", inspect.Passed, "no standby", as...)
	standby := StartStandby(r.T, r.Postgres, stack.StandbyOptions{})
	findings := r.DoctorFindings(as...)
	r.ApplyPrintedFix(r.WantFindingAmong(findings, "failover", inspect.Warning, "no standby is synchronous").Fix)
	if r.Postgres.Major >= 17 {
		r.ApplyPrintedFix(r.WantFindingAmong(findings, "failover", inspect.Warning, "no synchronized_standby_slots").Fix)
	} else {
		r.WantFindingAmong(findings, "failover", inspect.Warning, "leaves the slot behind")
		as = append(as, "--on-slot-loss", "recover")
	}
	r.WaitCheckPasses("failover", as...)
	Must(r.T, r.Postgres.AwaitTrue(`SELECT count(*) > 0 FROM pg_stat_replication WHERE sync_state = 'sync'`))
	return standby
}

func TestDoctorChecksOneSideWhileTheOtherIsDown(t *testing.T) {
	t.Parallel()
	r := New(t, Options{KafkaLink: true, PostgresLink: true})
	r.MustRun("init")
	r.KafkaLink.Refuse()
	findings := r.DoctorFindings()
	r.WantFindingAmong(findings, "kafka", inspect.Failure, "no Kafka broker answers")
	r.WantFindingAmong(findings, "slot", inspect.Passed, "")
	r.KafkaLink.Heal()

	r.PostgresLink.Hold()
	findings = r.DoctorFindings()
	r.WantFindingAmong(findings, "postgres", inspect.Failure, "")
	r.WantFindingAmong(findings, "brokers", inspect.Passed, r.KafkaLink.Addr())

	r.KafkaLink.Hold()
	r.Start("doctor").WaitExit(20 * time.Second)
}

func TestDoctorChecksTheTopics(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.Insert("order", "a", Incompressible(5000))
	r.WantFinding("topics", inspect.Warning, r.Topic("order"))
	r.WantFinding("topics", inspect.Warning, r.Topic("constant"), "--topic", r.Topic("constant"))

	topic := r.CreateTopic("order", 1, map[string]string{"max.message.bytes": "2000", "cleanup.policy": "compact"})
	findings := r.DoctorFindings("--key-column", "")
	r.WantFindingAmong(findings, "durability", inspect.Warning, "replication factor 1 on "+topic)
	applyPrintedTopicConfig(r, r.WantFindingAmong(findings, "message-size", inspect.Warning, topic).Fix)
	applyPrintedTopicConfig(r, r.WantFindingAmong(findings, "topics", inspect.Failure, "compacted").Fix)
	r.WaitCheckPasses("message-size")
	r.WaitCheckPasses("topics", "--key-column", "")
	relay := r.StartRelay()
	r.Complete()
	relay.Stop() // Its first ledger write records the cluster.

	r.Exec(`UPDATE cdcrelay.head SET cluster_id = 'the-old-one'`)
	r.WantFinding("kafka", inspect.Failure, "the-old-one")
}

func TestDoctorChecksTheLedgerTopic(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.WantFinding("transactions", inspect.Skipped, "init", "--delivery", "exactly-once")
	r.MustRun("init")
	seeFixAndPass(r, "transactions", inspect.Failure, r.LedgerTopic(), "--delivery", "exactly-once")
}

func TestDoctorLeavesHugeRowsInTheDatabase(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.Insert("order", "a", `"small"`)
	r.Insert("order", "b", `"`+strings.Repeat("x", 9<<20)+`"`)
	r.WantFinding("recent-events", inspect.Skipped, "1 of 2 sampled rows")
}
