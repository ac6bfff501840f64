//go:build servers

package e2e

import (
	"strings"
	"testing"

	. "cdcrelay/test/rig"
)

// waitLedgerVisible waits out the open transactions of other tests, which could yet be among those that an entry lists.
func waitLedgerVisible(r *Rig) {
	r.T.Helper()
	Eventually(r.T, "every transaction older than the ledger has ended", func() bool {
		return Value[bool](r, `SELECT bool_and(recorded_by < pg_snapshot_xmin(pg_current_snapshot())) FROM cdcrelay.ledger`)
	})
}

func TestInexactRecoveryNeedsConsentAndNeverRunsUnattended(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, flag, reason string
		cause              func(*Rig)
		bindsRelease       bool
	}{
		{"no order column", "--unordered", "no order column", func(r *Rig) { r.Exec(`ALTER TABLE outbox RENAME seq TO serial`) }, true},
		{"deleted rows", "--allow-missing", "rows have been deleted", func(r *Rig) { insertAndDelete(r, 1) }, true},
		{"replaced table", "--allow-missing", "table was replaced", func(r *Rig) { r.Exec(swapOutboxSQL) }, true},
		{"other routing", "--allow-changed", "routing settings differ", func(r *Rig) { r.Env["CDCRELAY_KEY_COLUMN"] = "type" }, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := NewWithHistory(t, Options{PlainBinary: true})
			waitLedgerVisible(r)
			c.cause(r)
			r.InsertMany(Load{Rows: 5})
			if c.bindsRelease {
				r.MustExit(1, []string{c.reason, "cdcrelay release " + c.flag}, "release")
				if r.Slots() != 1 {
					t.Fatal("release dropped the slot without consent")
				}
				r.Exec(`SELECT pg_drop_replication_slot($1)`, r.Slot)
			} else {
				r.DropSlot()
			}

			refusal := []string{c.reason, RecoverHint + " " + c.flag}
			r.MustExit(1, refusal, "run", "--on-slot-loss", "recover")
			otherFlags := strings.Fields(strings.Replace("recover --unordered --allow-missing --allow-changed", c.flag, "", 1))
			r.MustExit(1, refusal, otherFlags...)
			if r.Slots() != 0 || len(r.Records()) != 3 {
				t.Fatal("a refused recovery made a slot, or published")
			}
			if inexact := r.MustRecover(5, c.flag).Inexact; len(inexact) != 1 || inexact[0].Flag != c.flag {
				t.Errorf("the result gives %+v as inexact", inexact)
			}
			r.WaitRecords(8)
			r.StartRelay().Stop()
		})
	}
}

func TestReleaseNamesTheFlagThatTheRecoveryWillNeed(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	r.Exec(`ALTER TABLE outbox RENAME seq TO serial`)
	r.MustExit(0, []string{"to resume run: cdcrelay recover --unordered"}, "release", "--unordered")
	r.InsertMany(Load{Rows: 5})
	r.MustRecover(5, "--unordered")
}

func TestReplacedTableNeedsConsentIfThePublicationWasAlteredToo(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	execForPublication(r, "ALTER PUBLICATION {pub} SET (publish = '')", twoRowsSQL("outbox", "order"), swapOutboxSQL)
	r.MustExit(1, []string{"table was replaced", "--allow-missing"}, "recover")
}

func TestReplacedTableThatReusesIDsLosesNothingSilently(t *testing.T) {
	t.Parallel()
	const createSQL = `CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregatetype text, aggregateid text, type text, payload jsonb)`
	r := New(t, Options{})
	r.Exec(createSQL)
	r.PublishHistory()
	r.Exec(`DROP TABLE outbox;` + createSQL)
	r.InsertMany(Load{Rows: 2})

	r.MustExit(1, []string{"reused id", "--allow-missing"}, "run", "--on-slot-loss", "recover")
	r.Exec(`UPDATE outbox SET id = id + 100; SELECT setval('outbox_id_seq', 102)`)
	r.MustRecover(2)
	r.WaitRecords(5)
}
