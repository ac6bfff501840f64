//go:build servers

package e2e

import (
	"fmt"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

const waitingForTransaction = "waiting for an open transaction to end, before the slot can be made"

// openWritingTransaction keeps every new slot of the rig's Postgres waiting, until it ends.
func openWritingTransaction(r *Rig) pgx.Tx {
	r.T.Helper()
	open, err := r.DB.Begin(r.T.Context())
	Must(r.T, err)
	_, err = open.Exec(r.T.Context(), "SELECT pg_current_xact_id()")
	Must(r.T, err)
	return open
}

// wantDelivery shows that a relay is still running and delivering.
func wantDelivery(r *Rig, relay *Process) {
	r.T.Helper()
	published := r.Published()
	r.Insert("order", "key-0", "{}")
	relay.WaitOutput("another event is published", func() bool { return r.Published() > published })
}

func TestOldTransactionStopsNeitherASoundRelayNorAnUnattendedRecovery(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	relay := r.StartRelay()
	open := openWritingTransaction(r)
	r.MustRecover(0)
	wantDelivery(r, relay)
	relay.Stop()
	Must(t, open.Rollback(t.Context()))

	r.DropSlot()
	r.InsertMany(Load{Rows: 5})
	r.DB.Reset()
	open = openWritingTransaction(r)
	relay = r.Start("run", "--on-slot-loss", "recover")
	line, pid := relay.WaitLog(waitingForTransaction), open.Conn().PgConn().PID()
	if !strings.Contains(fmt.Sprint(line["transaction"]), fmt.Sprint("process ", pid)) || !strings.Contains(fmt.Sprint(line["fix"]), fmt.Sprintf("pg_terminate_backend(%d)", pid)) {
		t.Errorf("the log does not name process %d: %v", pid, line)
	}
	Eventually(t, "status names the transaction", func() bool { return r.Status().WaitingFor.Fix == line["fix"] })
	if finding := r.WantFinding("slot", inspect.Failure, "is at work", "--brokers", ""); finding.Fix != line["fix"] {
		t.Errorf("doctor says %+v", finding)
	}
	Throughout(t, 9*time.Second, "the relay outlasts the time that a command would wait", relay.Running)

	// The wait must not keep an operator from taking over.
	r.MustRun("release", "--allow-missing")
	relay.WaitLog("standing by")
	Must(t, open.Rollback(t.Context()))
	r.MustRecover(5, consentOn14(r)...)
	relay.WaitLog("streaming")
	relay.Stop()

	r.DropSlot()
	open = openWritingTransaction(r)
	relay = r.Start("run", "--on-slot-loss", "recover")
	relay.WaitLog(waitingForTransaction)
	Must(t, open.Rollback(t.Context()))
	r.DB.Reset()
	relay.WaitLog("streaming")
	relay.Stop()
	r.ResumeAndAudit()
}

func TestCommandsThatFailOrAreKilledLeaveTheRelayDelivering(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	owner, streamer, operator := r.Env["CDCRELAY_DATABASE_URL"], r.Name+"_relay", r.Name+"_operator"
	r.Exec(fmt.Sprintf("CREATE ROLE %s LOGIN REPLICATION; CREATE ROLE %s LOGIN", streamer, operator))
	r.MustRun("init", "--grant-to", streamer)
	r.MustRun("init", "--grant-to", operator)
	r.ConnectAsRole(url.User(streamer))
	relay := r.StartRelay()
	wantDelivery(r, relay)

	// This role may drop the publication, and not the slot.
	r.Exec(fmt.Sprintf("ALTER PUBLICATION %s OWNER TO %s", r.Slot, operator))
	relay.WaitLog("reconciled")
	r.ConnectAsRole(url.User(operator))
	r.MustExit(1, []string{"may not replicate"}, "teardown", "--yes", "--force")
	wantDelivery(r, relay)

	// This one may drop both, and not delete the ledger.
	r.Exec(fmt.Sprintf("ALTER ROLE %[1]s REPLICATION; REVOKE DELETE ON cdcrelay.ledger FROM %[1]s", operator))
	r.MustExit(1, []string{"nothing was removed", "permission denied"}, "teardown", "--yes", "--force")
	wantDelivery(r, relay)

	// Streaming needs no right to read the outbox, but the comparison does.
	r.Env["CDCRELAY_DATABASE_URL"] = owner
	r.Exec("REVOKE SELECT ON outbox FROM " + streamer)
	r.MustExit(1, []string{"goes on delivering", "permission denied"}, "recover")
	wantDelivery(r, relay)
	r.Exec("GRANT SELECT ON outbox TO " + streamer)
	r.MustRecover(0)

	r.KillOnLogLine("waiting for the running relay", "recover")
	wantDelivery(r, relay)
	r.MustRun("verify")
	relay.Stop()
	r.Complete()
}

func TestUnattendedRecoveryDoesNotRefuseAGapThatAnOperatorHasEnded(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{KafkaLink: true})
	r.DropSlot()
	insertAndDelete(r, 1)
	r.InsertMany(Load{Rows: 5})

	// By the time that the relay turns to Kafka, it has found that the recovery would need consent.
	r.KafkaLink.Hold()
	relay := r.Start("run", "--on-slot-loss", "recover", "--log-level", "debug")
	relay.WaitLog("making sure that Kafka answers")
	relay.Signal(syscall.SIGSTOP)
	r.KafkaLink.Heal()
	r.MustRecover(5, "--allow-missing")
	relay.Signal(syscall.SIGCONT)

	relay.WaitLog("streaming")
	relay.Stop()
	r.Complete()
}

func TestConnectionLimitIsNamedByRecoverAndDoctor(t *testing.T) {
	t.Parallel()
	r, role, asAdmin := newRigWithRelayRole(t, Options{})
	r.Exec("ALTER ROLE " + role + " CONNECTION LIMIT 8")
	fix := r.WantFinding("connections", inspect.Failure, "limited to 8", "--brokers", "").Fix
	relay := r.StartRelay()
	r.Insert("order", "a", `{}`)
	r.WaitPublished(1)
	r.Exec("ALTER ROLE " + role + " CONNECTION LIMIT 2")
	r.MustExit(1, []string{"too many connections", "CONNECTION LIMIT"}, "status")
	admin := asAdmin[:2]
	r.MustExit(1, []string{"the running relay", "too many connections", "CONNECTION LIMIT"}, append([]string{"recover"}, admin...)...)
	r.ApplyPrintedFix(fix)
	r.MustRecover(0, admin...)
	wantDelivery(r, relay)
}
