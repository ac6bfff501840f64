//go:build servers

package rig

import (
	"fmt"
)

// Published is how many events the relay has listed as published. It counts the lines of deleted rows too, because
// cleanup takes those off the ledger at a moment of its own choosing.
func (r *Rig) Published() int {
	r.T.Helper()
	return Value[int](r, `SELECT coalesce(sum(cardinality(ids)), 0) FROM cdcrelay.history WHERE slot = $1 AND outcome = 'published'`, r.Slot)
}

// WaitPublished waits until Published is exactly that many events.
func (r *Rig) WaitPublished(events int) {
	r.T.Helper()
	var listed int
	Eventually(r.T, fmt.Sprintf("the ledger lists %d events", events), func() bool {
		listed = r.Published()
		return listed >= events
	})
	if listed > events {
		r.T.Fatalf("the ledger lists %d events, want %d", listed, events)
	}
}

// WaitRemaining waits until cleanup has left exactly that many published events on the ledger.
func (r *Rig) WaitRemaining(events int) {
	r.T.Helper()
	Eventually(r.T, fmt.Sprintf("%d events remain on the ledger", events), func() bool { return len(r.LedgerLines("published")) == events })
}

// LedgerLines returns the sorted ids of the events that the ledger lists with that outcome.
func (r *Rig) LedgerLines(outcome string) []string {
	return Column[string](r, "SELECT unnest(ids) FROM cdcrelay.ledger WHERE slot = $1 AND outcome = $2 ORDER BY 1", r.Slot, outcome)
}

// LedgerTopic is the name of the topic in which an exactly-once relay lists what it has committed.
func (r *Rig) LedgerTopic() string {
	return Value[string](r, `SELECT 'cdcrelay.ledger.' || coalesce(to_jsonb(h) ->> 'transactions_id', relay_id::text) FROM cdcrelay.head h`)
}

// LiveTopicEntries counts the keys of the ledger topic that have no tombstone.
func (r *Rig) LiveTopicEntries() int {
	r.T.Helper()
	live := map[string]bool{}
	for _, record := range r.ReadTopic(r.LedgerTopic()) {
		if live[string(record.Key)] = true; record.Value == nil {
			delete(live, string(record.Key))
		}
	}
	return len(live)
}

// KillBeforeLedger has the relay commit to Kafka what write inserts, and die before Postgres records it.
// A table lock takes no transaction id, so other tests' slots are not held up.
func (r *Rig) KillBeforeLedger(relay *Process, write func(), records int) {
	r.T.Helper()
	blocker, err := r.DB.Begin(r.T.Context())
	Must(r.T, err)
	_, err = blocker.Exec(r.T.Context(), `LOCK cdcrelay.ledger IN SHARE MODE`)
	Must(r.T, err)
	write()
	r.WaitRecords(records)
	relay.Kill()
	Must(r.T, blocker.Rollback(r.T.Context()))
}

// PauseLedgerEntries keeps whoever writes a ledger entry waiting, from the one after the next `after`, until resume.
// It waits in a trigger on a session lock: a table lock would also block reading, or hold a transaction open.
func (r *Rig) PauseLedgerEntries(after int) (waitPaused, resume func()) {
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
