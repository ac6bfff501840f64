//go:build servers

package rig

import (
	"bufio"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"cdcrelay/internal/repair"
)

// RecoverHint is what every message about a gap tells the user to run.
const RecoverHint = "cdcrelay recover"

// NewWithHistory is New followed by PublishHistory.
func NewWithHistory(t *testing.T, options Options) *Rig {
	t.Helper()
	r := New(t, options)
	r.PublishHistory()
	return r
}

// PublishHistory runs init and leaves a stopped relay that has published three rows.
func (r *Rig) PublishHistory() {
	r.T.Helper()
	r.MustRun("init")
	relay := r.StartRelay()
	r.InsertMany(Load{Rows: 3})
	r.WaitPublished(3)
	relay.Stop()
}

// Slots counts the replication slots in the rig's database.
func (r *Rig) Slots() int {
	r.T.Helper()
	return Value[int](r, `SELECT count(*) FROM pg_replication_slots WHERE database = current_database()`)
}

// MakeSlotByHand makes the relay's slot with SQL, as an operator or a cluster manager might.
func (r *Rig) MakeSlotByHand() {
	r.T.Helper()
	r.Exec(`SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, r.Slot)
}

// MustRecover runs recover, which must publish that many events.
func (r *Rig) MustRecover(published int64, flags ...string) repair.Recovery {
	r.T.Helper()
	var result repair.Recovery
	Must(r.T, json.Unmarshal([]byte(r.MustRun(append([]string{"recover", "--json"}, flags...)...).Stdout), &result))
	if result.Published != published {
		r.T.Fatalf("recover published %d events, want %d: %+v", result.Published, published, result)
	}
	return result
}

// ResumeAndAudit shows that the relay streams again, that Kafka has the earlier events and then the
// outbox's rows, and that the ledger lists none twice.
func (r *Rig) ResumeAndAudit(earlier ...Expected) {
	r.T.Helper()
	relay := r.StartRelay()
	r.Insert("order", "key-0", `{"resumed": true}`)
	want := append(earlier, r.Outbox()...)
	r.WaitPublished(len(want))
	relay.Stop()
	if listed := r.Published(); listed != len(want) {
		r.T.Errorf("the ledger lists %d events, want %d", listed, len(want))
	}
	r.Delivered(want)
}

// KillOnLogLine runs a command and kills it when it logs msg. It reads the log as it is written,
// because a step can be over before a poll would see it.
func (r *Rig) KillOnLogLine(msg string, args ...string) {
	r.T.Helper()
	cmd := r.Command(args...)
	log, err := cmd.StderrPipe()
	Must(r.T, err)
	Must(r.T, cmd.Start())
	defer time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() }).Stop()
	var seen string
	for lines := bufio.NewScanner(log); !strings.Contains(seen, msg) && lines.Scan(); {
		seen += lines.Text() + "\n"
	}
	_ = cmd.Process.Kill() // It may have just ended by itself.
	_ = cmd.Wait()
	if !strings.Contains(seen, msg) {
		r.T.Fatalf("cdcrelay %q never logged %q:\n%s", args, msg, seen)
	}
}

// MigrateBehindReaders runs a migration, which fails the test
// if it has to wait for its lock for longer than a reader may take to give way.
func (r *Rig) MigrateBehindReaders(migration string) {
	r.T.Helper()
	r.Exec("SET LOCAL lock_timeout = '5s';" + migration)
}

// RowsForSeveralLedgerWrites is more than the 16,384 events that a table scan may have unrecorded,
// so such a load cannot end in one ledger write.
const RowsForSeveralLedgerWrites = 20_000
