//go:build servers

package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"cdcrelay/internal/repair"
	. "cdcrelay/test/rig"
)

const recoverHint = "cdcrelay recover"

// rigWithHistory has a stopped relay that has published three rows.
func rigWithHistory(t *testing.T, options Options) *Rig {
	t.Helper()
	r := New(t, options)
	publishHistory(r)
	return r
}

func publishHistory(r *Rig) {
	r.T.Helper()
	r.MustRun("init")
	relay := r.StartRelay()
	r.InsertMany(Load{Rows: 3})
	waitLedgerLists(r, 3)
	relay.Stop()
}

func ledgerLists(r *Rig) int {
	r.T.Helper()
	return Value[int](r, `SELECT coalesce(sum(cardinality(ids)), 0) FROM cdcrelay.ledger WHERE outcome = 'published'`)
}

func waitLedgerLists(r *Rig, events int) {
	r.T.Helper()
	Eventually(r.T, fmt.Sprintf("the ledger lists %d events", events), func() bool { return ledgerLists(r) >= events })
}

func slotsInDatabase(r *Rig) int {
	r.T.Helper()
	return Value[int](r, `SELECT count(*) FROM pg_replication_slots WHERE database = current_database()`)
}

func makeSlotByHand(r *Rig) {
	r.T.Helper()
	r.Exec(`SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, r.Slot)
}

// mustRecover runs recover, which must publish that many events.
func mustRecover(r *Rig, published int64, flags ...string) repair.Recovery {
	r.T.Helper()
	var result repair.Recovery
	Must(r.T, json.Unmarshal([]byte(r.MustRun(append([]string{"recover", "--json"}, flags...)...).Stdout), &result))
	if result.Published != published {
		r.T.Fatalf("recover published %d events, want %d: %+v", result.Published, published, result)
	}
	return result
}

// resumeAndAudit shows that the relay streams again, that Kafka has the earlier events and then the
// outbox's rows, and that the ledger lists none twice.
func resumeAndAudit(r *Rig, earlier ...Expected) {
	r.T.Helper()
	relay := r.StartRelay()
	r.Insert("order", "key-0", `{"resumed": true}`)
	want := append(earlier, r.Outbox()...)
	waitLedgerLists(r, len(want))
	relay.Stop()
	if listed := ledgerLists(r); listed != len(want) {
		r.T.Errorf("the ledger lists %d events, want %d", listed, len(want))
	}
	r.Delivered(want)
}

func mustStopWith(r *Rig, relay *Process, limit time.Duration, mentions ...string) {
	r.T.Helper()
	result := relay.WaitExit(limit)
	for _, text := range mentions {
		if result.Code != 1 || !strings.Contains(result.Stderr, text) {
			r.T.Fatalf("the relay exited with %d; want 1, and a mention of %q", result.Code, text)
		}
	}
}

// keepServicesWriting has two services write, each to keys of its own, until the returned function is called.
func keepServicesWriting(r *Rig) (stop func()) {
	ctx, cancel := context.WithCancel(r.T.Context())
	var writers sync.WaitGroup
	for writer := range 2 {
		writers.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				// Not ctx: a cancelled insert could commit after the writers were thought to have stopped.
				if _, err := r.DB.Exec(context.Background(), InsertSQL, "order", fmt.Sprintf("writer-%d-%d", writer, n%3), "{}"); err != nil {
					r.T.Errorf("a service's insert failed: %v", err)
					return
				}
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	stop = func() {
		cancel()
		writers.Wait()
	}
	r.T.Cleanup(stop)
	return stop
}

// killOnLogLine reads the log as it is written, because a step can be over before a poll would see it.
func killOnLogLine(r *Rig, msg string, args ...string) {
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

// pauseLedgerEntries keeps whoever writes a ledger entry waiting, from the one after the next `after`, until resume.
// It waits in a trigger on a session lock: a table lock would also block reading, or hold a transaction open.
func pauseLedgerEntries(r *Rig, after int) (waitPaused, resume func()) {
	r.T.Helper()
	conn, err := r.DB.Acquire(r.T.Context())
	Must(r.T, err)
	_, err = conn.Exec(r.T.Context(), fmt.Sprintf(`SELECT pg_advisory_lock(1);
		CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF (SELECT count(*) FROM cdcrelay.ledger) >= %d THEN PERFORM pg_advisory_xact_lock(1); END IF;
			RETURN NULL;
		END $$;
		CREATE TRIGGER pause BEFORE INSERT ON cdcrelay.ledger EXECUTE FUNCTION pause()`,
		Value[int](r, `SELECT count(*) FROM cdcrelay.ledger`)+after))
	Must(r.T, err)
	waitPaused = func() {
		r.T.Helper()
		Eventually(r.T, "a ledger entry waits", func() bool {
			return Value[bool](r, `SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'`)
		})
	}
	return waitPaused, func() {
		_, err := conn.Exec(r.T.Context(), `SELECT pg_advisory_unlock(1)`)
		conn.Release()
		Must(r.T, err)
	}
}
