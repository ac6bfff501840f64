//go:build servers && long

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// A lock ends a session only after the 20 seconds that a statement may take.
func TestEveryKindOfUnwritableLedgerIsNamedAndNothingIsSentTwice(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]ledgerFault{
		"locked ledger":     {event.LedgerLocked, holdingLock(`LOCK cdcrelay.ledger IN SHARE MODE`)},
		"locked head":       {event.LedgerLocked, holdingLock(`SELECT FROM cdcrelay.head FOR UPDATE`)},
		"revoked schema":    {event.LedgerDenied, revoking(`USAGE ON SCHEMA cdcrelay`)},
		"read-only":         {event.LedgerReadOnly, onLedgerWrite(`RAISE read_only_sql_transaction`)},
		"some other reason": {event.LedgerError, onLedgerWrite(`RAISE 'no'`)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sendsNothingTwiceThrough(t, fault, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
		})
	}
	t.Run("exactly-once", func(t *testing.T) {
		t.Parallel()
		sendsNothingTwiceThrough(t, ledgerFault{event.LedgerFull, onLedgerWrite(`RAISE disk_full`)}, Options{}, "--delivery=exactly-once")
	})
}

func TestLockIsTracedToItsRealHolder(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{Settings: stack.Settings{"max_prepared_transactions": "2"}})})
	r.StartRelay()
	wantHolder := func(mention string) {
		t.Helper()
		var wait inspect.Wait
		began := time.Now()
		r.Insert("order", "a", `{}`)
		Eventually(t, "status names "+mention, func() bool {
			found := r.Status().WaitingFor
			if found != nil {
				wait = *found
			}
			return found != nil && strings.Contains(wait.Fix, mention)
		})
		t.Logf("status named %s after %s", mention, time.Since(began).Round(time.Second))
		r.ApplyPrintedFix(wait.Fix)
	}
	// A prepared transaction has no process. The harmless one must not be taken for the holder.
	holdingLock(`SELECT FROM cdcrelay.head; PREPARE TRANSACTION 'harmless'`)(r, "")
	for _, lock := range []string{"UPDATE cdcrelay.head SET gap = gap", "LOCK cdcrelay.head IN SHARE MODE", "LOCK cdcrelay.doubts, cdcrelay.ledger"} {
		holdingLock(lock+`; PREPARE TRANSACTION 'holder'`)(r, "")
		wantHolder("ROLLBACK PREPARED 'holder';")
	}
	r.Exec("ROLLBACK PREPARED 'harmless'")

	// Everybody queues behind the VACUUM FULL, but the cause is the reader.
	reader, vacuum, vacuumed := ledgerOnNewSession(r).Conn(), ledgerOnNewSession(r).Conn(), make(chan error, 1)
	_, err := reader.Exec(t.Context(), "BEGIN; SELECT FROM cdcrelay.ledger")
	Must(t, err)
	go func() { vacuumed <- vacuum.PgConn().Exec(t.Context(), "VACUUM FULL cdcrelay.ledger").Close() }()
	wantHolder(fmt.Sprintf("pg_terminate_backend(%d)", reader.PgConn().PID()))
	Must(t, <-vacuumed)

	holdingLock(`LOCK outbox; PREPARE TRANSACTION 'migration'`)(r, "")
	findings := r.DoctorFindings("--brokers", "")
	failures := slices.DeleteFunc(findings, func(f inspect.Finding) bool { return f.Severity != inspect.Failure })
	if len(failures) != 1 || !strings.Contains(failures[0].What, "'migration'") {
		t.Fatalf("doctor's failures are %+v", failures)
	}
	r.ApplyPrintedFix(failures[0].Fix)
	r.Complete()
}
