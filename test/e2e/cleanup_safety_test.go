//go:build servers

package e2e

import (
	"testing"
	"time"

	. "cdcrelay/test/rig"
)

func TestRetentionDeletesNothingThroughAForeignKey(t *testing.T) {
	t.Parallel()
	for name, keySQL := range map[string]string{
		"another table cascades":  `CREATE TABLE orders (id uuid CONSTRAINT its_event REFERENCES outbox ON DELETE CASCADE); INSERT INTO orders SELECT id FROM outbox`,
		"another table is nulled": `CREATE TABLE orders (id uuid CONSTRAINT its_event REFERENCES outbox ON DELETE SET NULL); INSERT INTO orders SELECT id FROM outbox`,
		"the outbox cascades": `ALTER TABLE outbox ADD cause uuid CONSTRAINT its_event REFERENCES outbox ON DELETE CASCADE;
			INSERT INTO outbox (aggregatetype, aggregateid, type, payload, cause) SELECT 'bad name!', 'a', 'Tested', '{}', id FROM outbox;
			CREATE VIEW orders AS SELECT id FROM outbox WHERE cause IS NOT NULL`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.MustRun("init")
			id := r.Insert("order", "a", "{}")
			r.Exec(keySQL)
			r.StartRelay("--retention", "0s").WaitStderr("the foreign key its_event")
			r.MustExit(1, []string{"its_event", "DROP CONSTRAINT"}, "doctor", "--retention", "0s")

			r.Exec("DO $$ BEGIN EXECUTE (SELECT format('ALTER TABLE %s DROP CONSTRAINT its_event', conrelid::regclass) FROM pg_constraint WHERE conname = 'its_event'); END $$")
			Eventually(t, "the published row is deleted", func() bool { return Value[int](r, "SELECT count(*) FROM outbox WHERE id = $1", id) == 0 })
			if kept := Value[int](r, "SELECT count(id) FROM orders"); kept != 1 {
				t.Error("the referencing row was deleted or changed")
			}
		})
	}
}

func TestRetentionWaitsForEveryRelayOfTheTable(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	other := []string{"--slot", r.Slot + "_other", "--topic", r.Topic("other")}
	r.MustRun("init")
	r.MustRun(append([]string{"init"}, other...)...)
	id := r.Insert("order", "a", "{}")
	r.StartRelay("--retention", "0s").WaitStderr("until another relay")
	Throughout(t, 2*time.Second, "the row stays", func() bool { return Value[int](r, "SELECT count(*) FROM outbox") == 1 })

	// The other relay can then still recover the row.
	r.MustRun(append([]string{"release"}, other...)...)
	r.MustRecover(1, other...)
	awaitOutboxIDs(r)
	r.MustExit(0, []string{"published"}, append([]string{"trace", id}, other...)...)
}

func TestRetentionKeepsARowThatWasChangedAndDeletesOneThatWasOnlyMarked(t *testing.T) {
	t.Parallel()
	r := NewWithHistory(t, Options{})
	changed := r.Outbox()[0].ID
	r.Exec("UPDATE outbox SET created_at = now(), payload = CASE WHEN id = $1 THEN '{}' ELSE payload END", changed)
	if doubts := r.Verify(1).InDoubt; doubts.Count != 1 || doubts.IDs[0] != changed {
		t.Fatalf("verify names %+v", doubts)
	}

	// Other settings give every row another record, and that alone is no change.
	relay := r.StartRelay("--retention", "0s", "--header", "kind=type")
	Eventually(t, "the marked rows are deleted", func() bool {
		r.Exec("CHECKPOINT") // The slot passes a write only at a checkpoint, or every 15 s.
		r.Noise(1)
		return Value[int](r, "SELECT count(*) FROM outbox") < 3
	})
	relay.WaitStderr("differ from what was published")
	awaitOutboxIDs(r, changed)
}
