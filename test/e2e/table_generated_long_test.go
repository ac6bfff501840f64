//go:build servers && long

package e2e

import (
	"testing"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestStoredGeneratedKeyIsRelayedWhileItIsPublished(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{Bin: PostgresBin(t, 18)})})
	r.Exec(`CREATE TABLE outbox (id bigserial PRIMARY KEY, seq bigserial, aggregatetype text DEFAULT 'order',
		computed bigint GENERATED ALWAYS AS (id + 1) VIRTUAL, aggregateid text GENERATED ALWAYS AS (payload ->> 'order') STORED, payload jsonb)`)
	const insert = `INSERT INTO outbox (payload) VALUES ('{"order": 42}');`
	r.MustExit(1, []string{"publish_generated_columns"}, "init")
	r.ApplyPrintedFix(r.WantFinding("table", inspect.Failure, `"aggregateid" of public.outbox (--key-column) is generated`).Fix)
	r.MustExit(1, []string{"computed", "only STORED"}, "run", "--key-column", "computed")
	relay := r.StartRelay()
	r.Exec(insert)
	r.WaitPublished(1)

	// An event that was inserted without the option must not go out without its key.
	r.Exec(`ALTER PUBLICATION ` + r.Slot + ` SET (publish_generated_columns = none);` + insert)
	relay.MustFail(Patience, "publish_generated_columns")
	r.ApplyPrintedFix(r.WantFinding("table", inspect.Failure, "is generated").Fix)
	r.WantParkedGroups("missing_column order 1+0")
	r.MustExit(0, []string{"without that column in its settings and retry"}, "dlq", "list")
	r.Complete()

	// The column is followed through a rename, and is the same when it is read from the table.
	r.Exec(insert + `ALTER TABLE outbox RENAME aggregateid TO customer;` + insert)
	r.Env["CDCRELAY_KEY_COLUMN"] = "customer"
	relay = r.StartRelay()
	r.WaitPublished(4)
	r.AskDLQ(0, "discarded 1", "discard", "2", "--yes")
	relay.Stop()
	r.DropSlot()
	r.Exec(insert + `ALTER TABLE outbox RENAME customer TO aggregateid`)
	delete(r.Env, "CDCRELAY_KEY_COLUMN")
	r.MustRecover(1)
	r.Complete()
	r.Verify(0)
	r.WantReplayCount(5, "--from", "0/0")
}
