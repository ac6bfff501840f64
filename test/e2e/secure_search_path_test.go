//go:build servers

package e2e

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	. "cdcrelay/test/rig"
)

// plantSQL fills the schema planted with functions and operators that fit the relay's calls better than the
// built-in ones do. Each counts its calls in a sequence, which no rollback undoes, and then fails.
const plantSQL = `CREATE SCHEMA planted; CREATE SEQUENCE planted.calls;
DO $$
DECLARE
  body text := $body$ LANGUAGE plpgsql AS 'BEGIN PERFORM pg_catalog.nextval(''planted.calls''); RAISE ''a planted function ran''; END'$body$;
  signature text;
  operator text;
BEGIN
  FOREACH signature IN ARRAY ARRAY['concat(uuid)', 'concat(text)', 'concat(public.event_id)', 'concat(oid, text, xid)', 'concat(oid, text, oid)',
    'concat_ws(text, oid, oid, xid)', 'unnest(text[])', 'unnest(name[])', 'unnest(oid[])', 'cardinality(text[])', 'array_agg(text)',
    'quote_ident(name)', 'format(text, regnamespace, text)', 'format(text, regclass, text)', 'to_jsonb(pg_publication_rel)',
    'array_remove(text[], text)', 'pg_advisory_xact_lock(integer)', 'pg_create_logical_replication_slot(text, text)', 'pg_backend_pid()',
    'pg_partition_tree(text)', 'pg_relation_size(oid)', 'pg_total_relation_size(oid)', 'has_table_privilege(text, regclass, text)'] LOOP
    EXECUTE 'CREATE FUNCTION planted.' || signature || ' RETURNS text' || body;
  END LOOP;
  FOREACH signature IN ARRAY ARRAY['oid, regclass', 'oid, integer', 'public.event_id, public.event_id', 'public.event_id, public.citext'] LOOP
    EXECUTE 'CREATE FUNCTION planted.compare(' || signature || ') RETURNS boolean' || body;
    FOREACH operator IN ARRAY ARRAY['=', '<>'] LOOP
      EXECUTE format('CREATE OPERATOR public.%s (FUNCTION = planted.compare, LEFTARG = %s)', operator, replace(signature, ',', ', RIGHTARG ='));
    END LOOP;
  END LOOP;
END $$`

func TestNoPlantedFunctionIsCalledAndUsersOwnNamesStillResolve(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]struct {
		id      string
		printed bool
	}{
		"uuid ids":                   {id: "uuid PRIMARY KEY"},
		"uuid ids and printed SQL":   {id: "uuid PRIMARY KEY", printed: true},
		"a domain over citext":       {id: "event_id PRIMARY KEY"},
		"a domain that has no index": {id: "event_id"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.Exec(`CREATE EXTENSION citext; CREATE DOMAIN event_id AS citext; CREATE SCHEMA "My,""app""";
				CREATE TABLE "My,""app""".outbox (id ` + setUp.id + ` DEFAULT gen_random_uuid()::text::uuid, seq serial, aggregatetype text DEFAULT 'order',
					aggregateid text DEFAULT 'a', payload jsonb DEFAULT '{}', source regclass DEFAULT 'pg_class', status citext DEFAULT 'new');
				CREATE TABLE deleted (id text);
				CREATE FUNCTION is_unsent(citext) RETURNS boolean RETURN $1 = 'NEW';
				CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO deleted VALUES (OLD.id); RETURN OLD; END';
				CREATE TRIGGER note BEFORE DELETE ON "My,""app""".outbox FOR EACH ROW EXECUTE FUNCTION note();
				CREATE ROLE ` + r.Name + `_relay`)
			insert := func(status string) string {
				return Value[string](r, `INSERT INTO "My,""app""".outbox (source, status) VALUES ('deleted', $1) RETURNING id::text`, status)
			}
			insert("sent")
			ids := []string{insert("new")}
			r.Exec(plantSQL)
			r.Env["CDCRELAY_DATABASE_URL"] += "&options=" + url.QueryEscape(`-csearch_path=planted,"My,""app""",public,pg_catalog`)
			r.Env["CDCRELAY_HEADER"] = "source=source"
			r.Env["CDCRELAY_TABLE"] = "outbox"

			initArgs := []string{"init", "--existing", "publish", "--unsent", "is_unsent(status) AND status = 'New'", "--grant-to", r.Name + "_relay", "--retention", "1h"}
			if setUp.printed {
				script := r.MustRun(append(initArgs, "--print-sql")...).Stdout
				r.RunPsql(`SET search_path = planted, "My,""app""", public;` + script)
			} else {
				r.MustRun(initArgs...)
			}
			relay := r.StartRelay()
			ids = append(ids, insert("new"))
			r.WaitRecords(2)
			r.MustRun("verify")
			r.MustRun("status")
			r.Run("doctor")
			r.MustExit(0, []string{"published"}, "trace", ids[1])
			relay.Stop()
			r.MustRun("recover")
			r.MustRun("replay", "--from", "earliest")

			var got []string
			for _, record := range r.WaitRecords(4) {
				got = append(got, Header(record, "id"))
				if source := Header(record, "source"); source != "deleted" {
					t.Errorf("a regclass was sent as %q", source)
				}
			}
			if want := slices.Concat(ids, ids); !slices.Equal(got, want) {
				t.Errorf("Kafka has %q, want %q", got, want)
			}
			relay = r.StartRelay("--retention", "0s")
			Eventually(t, "the trigger has seen the published rows go", func() bool {
				return Value[int](r, `SELECT count(*) FROM deleted WHERE id = ANY ($1)`, ids) == len(ids)
			})
			relay.Stop()
			r.MustRun("teardown", "--yes")
			if Value[bool](r, `SELECT is_called FROM planted.calls`) {
				t.Error("a planted function ran")
			}
		})
	}
}

func TestIndexFunctionThatNeedsTheSearchPathIsNamedWithItsFix(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	// The body changes after the index is made, because Postgres 17 refuses to build an index on such a function.
	r.Exec(`CREATE FUNCTION kind(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT $1'; CREATE INDEX ON outbox (kind(type))`)
	r.Exec(`CREATE FUNCTION helper(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT $1';
		CREATE OR REPLACE FUNCTION kind(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT helper($1)'`)
	refusal := r.MustExit(1, []string{"kind", "SET search_path FROM CURRENT"}, "verify")
	r.ApplyPrintedFix(strings.ReplaceAll(refusal.Stderr, `\"`, `"`))
	r.MustRun("verify")
}
