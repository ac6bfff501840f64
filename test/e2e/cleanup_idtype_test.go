//go:build servers

package e2e

import (
	"strings"
	"testing"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
)

func TestRetentionGoesOnAfterTheIDsTypeChanges(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ from, to, using, before, after string }{
		{"bigint", "uuid", "md5(id::text)::uuid", "1", "00000000-0000-0000-0000-000000000002"},
		{"uuid", "text", "id::text", "00000000-0000-0000-0000-000000000001", "not a uuid"},
		{"text", "numeric", "length(id)", "not a number", "2.5"},
	} {
		t.Run(c.from+" to "+c.to, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.Exec(`CREATE TABLE outbox (id ` + c.from + ` PRIMARY KEY, seq bigserial, aggregatetype text DEFAULT 'order', aggregateid text, payload jsonb)`)
			r.MustRun("init")
			relay := r.StartRelay("--retention", "3s")
			r.Exec(`INSERT INTO outbox (id) VALUES ('` + c.before + `')`)
			r.WaitRecords(1)
			r.WaitPublished(1)
			r.Exec(`DELETE FROM outbox; ALTER TABLE outbox ALTER id TYPE ` + c.to + ` USING ` + c.using)
			r.Exec(`INSERT INTO outbox (id) VALUES ('` + c.after + `')`)
			r.WaitRecords(2)
			awaitOutboxIDs(r)
			r.WaitRemaining(0)
			if strings.Contains(relay.Stderr(), "cleanup failed") {
				t.Errorf("the relay logged:\n%s", relay.Stderr())
			}
		})
	}
}

func TestInitRefusesOnlyAnIDByWhichRowsCannotBeLookedUp(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE DOMAIN pair AS int[]; CREATE DOMAIN code AS varchar(9); CREATE TYPE kind AS ENUM ('a')`)
	for idType, fits := range map[string]bool{"int[]": false, "pair": false, "json": false, "code": true, "kind": true, "cidr": true} {
		r.Exec(`DROP TABLE IF EXISTS outbox; CREATE TABLE outbox (id ` + idType + `, aggregatetype text, aggregateid text, payload jsonb)`)
		if fits {
			r.MustRun("init", "--no-slot")
			r.MustRun("teardown", "--yes")
			continue
		}
		r.MustExit(1, []string{"cannot look rows up", "--id-column"}, "init")
		r.WantFinding("retention", inspect.Failure, "cannot look rows up")
	}
}
