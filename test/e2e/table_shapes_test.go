//go:build servers

package e2e

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	. "cdcrelay/test/rig"
)

func TestTableWithOtherNamesAndOrder(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE SCHEMA app; CREATE TABLE app."OutboxEvents" (
		gone int, "Body" text, tags int[], stream text, size int GENERATED ALWAYS AS (length("Body")) STORED,
		"Customer Id" bigint, kind text, "EventId" bigserial);
		ALTER TABLE app."OutboxEvents" DROP gone`)
	r.Env["CDCRELAY_TABLE"], r.Env["CDCRELAY_TOPIC"] = `app."OutboxEvents"`, r.Topic("{stream}")
	r.MustExit(1, []string{"--id-column", "EventId"}, "init")
	for name, column := range map[string]string{"ID": "EventId", "KEY": "Customer Id", "PAYLOAD": `"Body"`, "TYPE": "kind"} {
		r.Env["CDCRELAY_"+name+"_COLUMN"] = column
	}
	r.MustRun("init")
	r.StartRelay()
	r.Exec(`INSERT INTO app."OutboxEvents" ("Body", tags, stream, "Customer Id", kind) VALUES ('hello', '{1}', 'billing', 42, 'Greeted')`)

	record := r.WaitRecords(1)[0]
	got := fmt.Sprintf("%s %s %s %s %s", record.Topic, record.Key, record.Value, Header(record, "id"), Header(record, "ce_type"))
	if want := r.Topic("billing") + " 42 hello 1 Greeted"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// A recovery finds rows by the ids in the ledger, so it shows whether the stream and a query agree on them.
func requireRecoveryFindsNothingMissed(r *Rig, relay *Process) {
	r.T.Helper()
	relay.Stop()
	before := len(r.Records())
	r.DropSlot()
	r.MustRun("recover", "--unordered")
	if after := len(r.Records()); after != before {
		r.T.Errorf("a recovery sent %d events again", after-before)
	}
}

func TestIDsOfOrdinaryTypes(t *testing.T) {
	t.Parallel()
	for idType, id := range map[string]string{
		"int": "-7", "bigint": "9223372036854775807", "text": `a "b", {c} \ é`, "char(8)": "abc     ",
		"uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "numeric(30, 2)": "12345678901234567890.50", "event_id": "12",
	} {
		t.Run(idType, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.Exec(`CREATE DOMAIN event_id AS bigint CHECK (VALUE > 0);
				CREATE TABLE outbox (id ` + idType + ` PRIMARY KEY, aggregatetype text, aggregateid text, payload text)`)
			r.MustRun("init")
			relay := r.StartRelay()
			r.Exec(`INSERT INTO outbox VALUES ($1::text::`+idType+`, 'order', 'a', 'x')`, id)
			r.Delivered([]Expected{{ID: id, Topic: r.Topic("order"), Key: "a"}})
			requireRecoveryFindsNothingMissed(r, relay)
		})
	}
}

func TestValueInKafkaIsTheStoredValue(t *testing.T) {
	t.Parallel()
	const (
		toasted    = `(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 5000) n)`
		asText     = `convert_to(payload::text, 'UTF8')`
		jsonValues = `(E' {"b":1,\r\n "a":"é\\u00e9", "b":1.0e2} '), ('null'), (NULL), ('"' || ` + toasted + ` || '"')`
		byteValues = `('\x00ff5c78'), (''), (NULL), (` + toasted + `)`
	)
	for payloadType, c := range map[string]struct{ values, stored, contentType string }{
		"json":          {jsonValues, asText, "application/json"},
		"jsonb":         {jsonValues, asText, "application/json"},
		"document":      {jsonValues, asText, "application/json"},
		"text":          {`(E' \\x41 é\t🙂\n'), (''), (NULL), (` + toasted + `), (repeat('x', 100000))`, asText, "text/plain; charset=utf-8"},
		"bytea":         {byteValues, "payload", "application/octet-stream"},
		"signed_binary": {byteValues, "payload", "application/octet-stream"},
	} {
		t.Run(payloadType, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.Exec(`CREATE DOMAIN document AS jsonb; CREATE DOMAIN raw AS bytea; CREATE DOMAIN signed_binary AS raw;
				CREATE TABLE outbox (id serial, aggregatetype text DEFAULT 'order', aggregateid text DEFAULT 'a', payload ` + payloadType + `)`)
			r.MustRun("init")
			r.StartRelay()
			r.Exec(`INSERT INTO outbox (payload) SELECT column1::` + payloadType + ` FROM (VALUES ` + c.values + `) given`)
			r.Exec(`INSERT INTO outbox (payload) SELECT payload FROM outbox ORDER BY id`) // these start as pointers to TOAST

			want := Column[[]byte](r, `SELECT `+c.stored+` FROM outbox ORDER BY id`)
			records := r.WaitRecords(len(want))
			for i, record := range records {
				if !bytes.Equal(record.Value, want[i]) || (record.Value == nil) != (want[i] == nil) {
					t.Errorf("row %d: got %.60q (null: %t), want %.60q", i+1, record.Value, record.Value == nil, want[i])
				}
			}
			if got := Header(records[0], "content-type"); got != c.contentType {
				t.Errorf("content-type is %s, want %s", got, c.contentType)
			}
		})
	}
}

func TestPartitionsWithOtherColumnOrders(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE TABLE outbox (id uuid DEFAULT gen_random_uuid(), seq serial, aggregatetype text, aggregateid text, type text, payload jsonb)
			PARTITION BY LIST (aggregatetype);
		CREATE TABLE orders (payload jsonb, gone int, type text, aggregateid text, aggregatetype text, seq int NOT NULL, id uuid);
		ALTER TABLE orders DROP gone;
		ALTER TABLE outbox ATTACH PARTITION orders FOR VALUES IN ('order')`)
	r.MustRun("init")
	relay := r.StartRelay()
	r.Insert("order", "a", `{"n": 1}`)
	r.Exec(`INSERT INTO orders VALUES ('{"n": 2}', 'Tested', 'a', 'order', nextval('outbox_seq_seq'), gen_random_uuid())`)
	r.Exec(`CREATE TABLE invoices PARTITION OF outbox FOR VALUES IN ('invoice') PARTITION BY HASH (aggregateid);
		CREATE TABLE all_invoices (type text, id uuid, payload jsonb, seq int NOT NULL, aggregateid text, aggregatetype text);
		ALTER TABLE invoices ATTACH PARTITION all_invoices FOR VALUES WITH (MODULUS 1, REMAINDER 0)`)
	r.Insert("invoice", "b", `{"n": 3}`)
	r.Complete()
	relay.Stop()

	r.Insert("order", "a", `{"n": 4}`)
	r.Insert("invoice", "b", `{"n": 5}`)
	want := r.Outbox()
	r.Exec(`DROP TABLE orders`)
	r.StartRelay()
	r.Delivered(want)
}

func TestOnlyCommittedInsertsArriveHoweverTheyAreWritten(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text DEFAULT 'order', aggregateid text DEFAULT 'a', payload text)`)
	r.MustRun("init")
	r.StartRelay()
	_, err := r.DB.CopyFrom(t.Context(), pgx.Identifier{"outbox"}, []string{"id"}, pgx.CopyFromRows([][]any{{1}, {2}, {3}}))
	Must(t, err)
	r.Exec(`BEGIN; INSERT INTO outbox VALUES (90); ROLLBACK`)
	r.Exec(`BEGIN; INSERT INTO outbox VALUES (4);
		SAVEPOINT undone; INSERT INTO outbox VALUES (91); ROLLBACK TO undone;
		SAVEPOINT kept; INSERT INTO outbox VALUES (5); RELEASE kept; COMMIT`)
	r.Exec(`INSERT INTO outbox VALUES (6); DELETE FROM outbox WHERE id = 6`)
	r.Exec(`INSERT INTO outbox VALUES (1), (7) ON CONFLICT (id) DO UPDATE SET payload = 'again'`)
	slow, err := r.DB.Begin(t.Context())
	Must(t, err)
	_, err = slow.Exec(t.Context(), `INSERT INTO outbox VALUES (9)`)
	Must(t, err)
	r.Exec(`INSERT INTO outbox VALUES (8)`)
	Must(t, slow.Commit(t.Context()))

	var want []Expected
	for id := range strings.SplitSeq("123456789", "") {
		want = append(want, Expected{ID: id, Topic: r.Topic("order"), Key: "a"})
	}
	r.Delivered(want)
}

func TestTableCanBeAlteredUnderARunningRelay(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	relay := r.StartRelay()
	for _, migration := range []string{
		`ALTER TABLE outbox ADD tenant text DEFAULT 'acme'`,
		`ALTER TABLE outbox DROP headers, DROP created_at`,
		`ALTER TABLE outbox RENAME tenant TO owner`,
		`ALTER TABLE outbox ALTER payload TYPE json, ALTER aggregateid TYPE varchar(20)`,
		`ALTER TABLE outbox REPLICA IDENTITY FULL`,
		`VACUUM FULL outbox`,
	} {
		r.Insert("order", "a", `{"n": 1}`)
		r.Exec(migration)
	}
	r.Insert("order", "a", `{"n": 2}`)
	r.Complete()
	relay.Stop()
	relay = r.StartRelay()
	r.Complete()

	r.Exec(`ALTER TABLE outbox RENAME payload TO body`)
	if result := relay.WaitExit(Patience); result.Code != 1 || !strings.Contains(result.Stderr, "--payload-column") {
		t.Errorf("without its payload column the relay exited with %d, want 1 and the flag's name", result.Code)
	}
}

func TestUnfitTablesAreRefusedByName(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE TABLE model (id int, aggregatetype text, aggregateid text, payload jsonb);
		CREATE VIEW seen AS TABLE model;
		CREATE MATERIALIZED VIEW kept AS TABLE model;
		CREATE UNLOGGED TABLE fast (LIKE model);
		CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
		CREATE FOREIGN TABLE remote (id int, aggregatetype text, aggregateid text, payload jsonb) SERVER nowhere;
		CREATE TABLE parent (LIKE model); CREATE TABLE child () INHERITS (parent);
		CREATE TABLE split (LIKE model) PARTITION BY LIST (id); CREATE UNLOGGED TABLE piece PARTITION OF split DEFAULT;
		CREATE TABLE derived (id int, aggregatetype text, payload jsonb, aggregateid text GENERATED ALWAYS AS (payload ->> 'key') STORED)`)
	for table, cause := range map[string]string{
		"seen": "seen is a view", "kept": "kept is a materialized view", "fast": "fast is unlogged", "remote": "remote is a foreign table",
		"parent": "child inherits", "split": "piece is unlogged", "derived": "(--key-column) is generated",
	} {
		r.MustExit(1, []string{cause}, "init", "--table", table)
	}
	r.WantUntouchedDatabase()
}

func TestTableThatBecameUnfitIsRefusedAtStart(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.Exec(`ALTER TABLE outbox ADD customer text GENERATED ALWAYS AS (payload ->> 'customer') STORED`)
	r.Insert("order", "a", `{"customer": "c"}`)
	r.MustExit(1, []string{"customer", "is generated"}, "run", "--key-column", "customer")
	r.Exec(`CREATE TABLE child () INHERITS (outbox)`)
	r.MustExit(1, []string{"child inherits"}, "run")
	if records := r.Records(); len(records) > 0 {
		t.Errorf("%d records were sent", len(records))
	}
}
