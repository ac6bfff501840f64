//go:build servers

package e2e

import (
	"slices"
	"testing"
	"time"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func rigWithExistingRows(t *testing.T, options Options, rows int) *Rig {
	t.Helper()
	r := New(t, options)
	r.Exec(unmanagedOutboxSQL)
	r.InsertMany(Load{Rows: rows, Keys: 7})
	return r
}

func TestBackfillUnderWriteLoadSendsEachRowOnce(t *testing.T) {
	t.Parallel()
	r := rigWithExistingRows(t, Options{}, 500)
	stopWriting := r.KeepServicesWriting()
	r.MustRun("init", "--existing", "publish")
	if listed := r.Published(); listed < 500 {
		t.Errorf("init published %d rows, want at least 500", listed)
	}
	relay := r.StartRelay()
	stopWriting()
	r.Complete()
	relay.Stop()
	r.ResumeAndAudit()
}

func TestBackfillKilledHalfwayIsFinishedByTheNextCommand(t *testing.T) {
	t.Parallel()
	r := rigWithExistingRows(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), PlainBinary: true}, RowsForSeveralLedgerWrites)
	stopWriting := r.KeepServicesWriting()
	r.KillOnLogLine("taking a snapshot", "init", "--existing", "publish")

	waitPaused, resume := r.PauseLedgerEntries(2)
	again := r.Start("init", "--existing", "publish")
	waitPaused()
	again.Kill()
	resume()

	relay := r.StartRelay()
	stopWriting()
	relay.Stop()
	r.AllowDuplicates("the killed init may have sent events that it had not recorded")
	r.ResumeAndAudit()
}

func TestSkippedRowsAreNeverSentAndLaterOnesAlwaysAre(t *testing.T) {
	t.Parallel()
	for name, killed := range map[string]bool{"whole": false, "killed halfway": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rigWithExistingRows(t, Options{PostgresLink: true}, 100)
			stopWriting := r.KeepServicesWriting()
			if killed {
				r.PostgresLink.Delay(30 * time.Millisecond) // so that it is still at work once its slot shows
				first := r.Start("init", "--existing", "skip")
				Eventually(t, "init makes its slot", func() bool { return r.Slots() > 0 })
				first.Kill()
				r.PostgresLink.Heal()
			}
			r.MustRun("init", "--existing", "skip")
			lastSkippable := Value[int](r, `SELECT max(seq) FROM outbox`)
			r.StartRelay().Stop()
			r.DropSlot()
			r.MustRun("recover")
			relay := r.StartRelay()
			stopWriting()

			const skippedSQL = `FROM outbox WHERE id::text IN (SELECT unnest(ids) FROM cdcrelay.ledger WHERE outcome = 'skipped')`
			if !Value[bool](r, `SELECT count(*) FILTER (WHERE seq <= 100) = 100 AND max(seq) <= $1 `+skippedSQL, lastSkippable) {
				t.Error("the skipped rows are not those from before init")
			}
			skipped := Column[string](r, `SELECT id::text `+skippedSQL)
			r.Delivered(slices.DeleteFunc(r.Outbox(), func(row Expected) bool { return slices.Contains(skipped, row.ID) }))
			relay.Stop()
		})
	}
}
