//go:build servers

package rig

import (
	"encoding/json"
	"slices"
	"testing"

	"cdcrelay/internal/setup"
)

// AdoptedOutboxColumns defines the outbox of a service that another reader has been relaying.
const AdoptedOutboxColumns = `(id uuid DEFAULT gen_random_uuid(), seq bigint GENERATED ALWAYS AS IDENTITY,
	aggregatetype text, aggregateid text, type text, payload jsonb, PRIMARY KEY (id))`

// NewWithForeignSlot makes a rig with what a stopped Debezium leaves behind: a slot, and a publication of all tables.
func NewWithForeignSlot(t *testing.T, options Options) *Rig {
	t.Helper()
	r := New(t, options)
	r.Exec(`CREATE TABLE outbox ` + AdoptedOutboxColumns)
	r.AddForeignSlot()
	return r
}

// AddForeignSlot makes another reader's slot and publication, and sets the rig's commands to adopt them.
func (r *Rig) AddForeignSlot() {
	r.T.Helper()
	r.Slot = "dbz_" + r.Name
	r.Env["CDCRELAY_SLOT"], r.Env["CDCRELAY_PUBLICATION"], r.Env["CDCRELAY_ADOPT_SLOT"] = r.Slot, "dbz_publication", "true"
	r.Exec(`CREATE PUBLICATION dbz_publication FOR ALL TABLES`)
	r.MakeSlotByHand()
}

// ConfirmAsForeignReader moves the slot past every commit so far, and returns the number of rows in the outbox.
func (r *Rig) ConfirmAsForeignReader() int {
	r.T.Helper()
	Eventually(r.T, "the slot is free", func() bool { return r.WalsenderPID() == 0 })
	end := Value[string](r, `SELECT pg_current_wal_insert_lsn()::text`)
	r.Exec(`SELECT pg_logical_emit_message(true, 'flush', '')`)
	Eventually(r.T, "the slot passes every commit", func() bool {
		return Value[bool](r, `SELECT end_lsn >= $2::pg_lsn FROM pg_replication_slot_advance($1, pg_current_wal_lsn())`, r.Slot, end)
	})
	return len(r.Outbox())
}

// MustAdopt runs init, which must adopt the slot and skip that many rows.
func (r *Rig) MustAdopt(skipped int) setup.Result {
	r.T.Helper()
	var result setup.Result
	Must(r.T, json.Unmarshal([]byte(r.MustRun("init", "--json").Stdout), &result))
	if !result.AdoptedSlot || result.Skipped != int64(skipped) {
		r.T.Fatalf("init gave %+v, want an adoption that skips %d rows", result, skipped)
	}
	return result
}

// AuditAdoption streams one more row. Kafka must then hold just the rows after the first skipped, and the ledger each row once.
func (r *Rig) AuditAdoption(skipped int) (duplicates int) {
	r.T.Helper()
	relay := r.StartRelay()
	r.Insert("order", "key-0", `{"adopted": true}`)
	rows := r.Outbox()
	listed := func() []string { return Column[string](r, `SELECT unnest(ids) FROM cdcrelay.ledger`) }
	Eventually(r.T, "the last row is listed", func() bool { return slices.Contains(listed(), rows[len(rows)-1].ID) })
	relay.Stop()
	if n := len(listed()); n != len(rows) {
		r.T.Errorf("the ledger lists %d events for %d rows", n, len(rows))
	}
	return r.Delivered(rows[skipped:])
}
