//go:build servers

package e2e

import (
	"net/url"
	"testing"

	"cdcrelay/event"
	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

const ledgerUnwritable = "the ledger cannot be written; nothing is sent until it can"

// ledgerFault makes the ledger unwritable. It returns the function that ends the fault, or nil if the printed fix is to do that.
type ledgerFault struct {
	cause event.WaitCause
	begin func(r *Rig, role string) (end func())
}

// onLedgerWrite runs a PL/pgSQL statement at each insert into the ledger.
func onLedgerWrite(statement string) func(*Rig, string) func() {
	return func(r *Rig, _ string) func() {
		r.Exec(`CREATE FUNCTION public.fault() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ` + statement + `; RETURN NULL; END $$;
			CREATE TRIGGER fault BEFORE INSERT ON cdcrelay.ledger EXECUTE FUNCTION public.fault()`)
		return func() { r.Exec(`DROP TRIGGER fault ON cdcrelay.ledger`) }
	}
}

func revoking(rights string) func(*Rig, string) func() {
	return func(r *Rig, role string) func() {
		r.Exec(`REVOKE ` + rights + ` FROM ` + role)
		return nil
	}
}

func holdingLock(statement string) func(*Rig, string) func() {
	return func(r *Rig, _ string) func() {
		_, err := ledgerOnNewSession(r).Conn().Exec(r.T.Context(), "BEGIN; "+statement)
		Must(r.T, err)
		return nil
	}
}

// newRigWithRelayRole gives the commands a role that is no superuser, and returns the flags with which to read as one that is.
func newRigWithRelayRole(t *testing.T, options Options, initFlags ...string) (r *Rig, role string, asAdmin []string) {
	r = New(t, options)
	role = r.Name + "_relay"
	r.Exec(`CREATE ROLE ` + role + ` LOGIN REPLICATION`)
	r.MustRun(append([]string{"init", "--grant-to", role}, initFlags...)...)
	asAdmin = []string{"--database-url", r.Env["CDCRELAY_DATABASE_URL"], "--brokers", ""}
	r.ConnectAsRole(url.User(role))
	return r, role, asAdmin
}

// waitCause waits until `status` and the metrics both name the cause, and returns what `status` says.
func waitCause(r *Rig, relay ListeningRelay, on string, cause event.WaitCause, flags ...string) (wait inspect.Wait) {
	r.T.Helper()
	Eventually(r.T, "the metrics name "+string(cause), func() bool {
		return relay.Metric("waiting", `cause="`+string(cause)+`"`) == 1 && relay.Metric("waiting", `on="`+on+`"`) == 1
	})
	Eventually(r.T, "status names "+string(cause), func() bool {
		if found := r.Status(flags...).WaitingFor; found != nil {
			wait = *found
		}
		return wait.For == on && wait.Cause == cause
	})
	return wait
}

func sendsNothingTwiceThrough(t *testing.T, fault ledgerFault, options Options, flags ...string) {
	r, role, asAdmin := newRigWithRelayRole(t, options, flags...)
	relay := r.StartListening(flags...)
	r.Insert("order", "first", `{}`)
	r.WaitPublished(1)

	end := fault.begin(r, role)
	r.InsertMany(Load{Rows: 5000, Keys: 50})
	relay.WaitOutput("the log names the cause", func() bool {
		lines := relay.Logs(ledgerUnwritable)
		return len(lines) > 0 && lines[len(lines)-1]["cause"] == string(fault.cause)
	})
	wait := waitCause(r, relay, "ledger", fault.cause, asAdmin...)
	if fault.cause != event.LedgerLocked {
		r.WantFinding("delivery", inspect.Failure, wait.Detail, asAdmin...)
	}
	sent := len(r.Records())
	r.Insert("order", "meanwhile", `{}`)
	tries := relay.Metric("interruptions_total")
	Eventually(t, "the relay tries again", func() bool { return relay.Metric("interruptions_total") > tries })
	if now := len(r.Records()); now != sent {
		t.Errorf("%d records were sent while the ledger could not be written", now-sent)
	}

	if end == nil {
		r.ApplyPrintedFix(wait.Fix)
	} else {
		end()
	}
	r.WaitPublished(5002)
	r.WaitStatus(inspect.Healthy, "", asAdmin...)
	relay.WaitMetric(0, "waiting", `on="ledger"`)
	relay.Stop()
	r.Complete()
	r.Verify(0, asAdmin...)
}

func TestUnwritableLedgerIsNamedAndNothingIsSentTwice(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]ledgerFault{
		"full disk":        {event.LedgerFull, onLedgerWrite(`RAISE disk_full`)},
		"revoked rights":   {event.LedgerDenied, revoking(`INSERT ON cdcrelay.ledger`)},
		"dying connection": {event.LedgerDisconnected, onLedgerWrite(`PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(5)`)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sendsNothingTwiceThrough(t, fault, Options{})
		})
	}
}

func TestRelayThatStartsOnALockedHeadSendsNothingAndNamesTheLock(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	r.Insert("order", "a", `{}`)
	holdingLock(`LOCK cdcrelay.head`)(r, "")
	relay := r.StartListening()
	relay.WaitLog(ledgerUnwritable)
	wait := waitCause(r, relay, "ledger", event.LedgerLocked)
	r.WantFinding("ledger", inspect.Failure, wait.Detail, "--brokers", "")
	if sent := len(r.Records()); sent > 0 {
		t.Errorf("%d records were sent", sent)
	}
	r.ApplyPrintedFix(wait.Fix)
	r.Complete()
}

func TestRecoveryByTheRelaySendsNothingTwiceWhileTheLedgerIsFull(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	r.DropSlot()
	r.InsertMany(Load{Rows: 100, Keys: 5})
	end := onLedgerWrite(`RAISE disk_full`)(r, "")
	relay := r.StartListening("--on-slot-loss", "recover")
	waitCause(r, relay, "ledger", event.LedgerFull)
	Eventually(t, "the relay tries again", func() bool { return relay.Metric("interruptions_total") >= 3 })
	end()
	relay.WaitLog("streaming")
	relay.Stop()
	r.Complete()
	r.Verify(0)
}
