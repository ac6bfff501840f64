//go:build servers && long

package e2e

import (
	"testing"

	"cdcrelay/event"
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
