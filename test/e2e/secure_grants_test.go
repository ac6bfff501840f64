//go:build servers

package e2e

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	. "cdcrelay/test/rig"
)

// separateRoles are the three parties of a production database. Only the relay's may replicate.
type separateRoles struct{ owner, relay, service string }

func makeSeparateRoles(r *Rig) separateRoles {
	r.T.Helper()
	roles := separateRoles{owner: r.Name + "_owner", relay: r.Name + ` "Relay"`, service: r.Name + "_service"}
	r.Exec(`CREATE ROLE ` + roles.owner + ` LOGIN; CREATE ROLE ` + roles.service + `; CREATE ROLE "` + r.Name + ` ""Relay""" LOGIN REPLICATION;
		ALTER DATABASE ` + r.Name + ` OWNER TO ` + roles.owner + `; ALTER SCHEMA public OWNER TO ` + roles.owner + `;
		REVOKE ALL ON SCHEMA public FROM PUBLIC; GRANT USAGE ON SCHEMA public TO ` + roles.service)
	r.ConnectAsRole(url.User(roles.owner))
	return roles
}

func (roles separateRoles) insertAsService(r *Rig, headers string) {
	r.T.Helper()
	r.Exec(`SET LOCAL ROLE ` + roles.service + `;
		INSERT INTO outbox (aggregatetype, aggregateid, type, payload, headers) VALUES ('order', 'a', 'Placed', '{}', '` + headers + `')`)
}

func (roles separateRoles) relaysTableRights(r *Rig) string {
	r.T.Helper()
	return strings.Join(Column[string](r, `SELECT relname || ':' || string_agg(left(privilege_type, 3), ',' ORDER BY privilege_type)
		FROM pg_class, aclexplode(relacl) WHERE pg_get_userbyid(grantee) = $1 GROUP BY relname ORDER BY relname`, roles.relay), " ")
}

func TestEveryCommandWorksWithOnlyTheGrantsOfInit(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	roles := makeSeparateRoles(r)
	r.MustExit(1, []string{"may not replicate", "--no-slot"}, "init")
	r.MustExit(1, []string{"CREATE ROLE"}, "init", "--no-slot", "--grant-to", "nobody")
	r.MustExit(2, []string{"PUBLIC"}, "init", "--no-slot", "--grant-to", "public")
	r.WantUntouchedDatabase()

	r.MustExit(0, []string{"It makes the slot"}, "init", "--no-slot", "--grant-to", roles.relay)
	const rights = "archive:DEL,INS,SEL,UPD dead_letters:DEL,INS,SEL,UPD doubts:DEL,INS,SEL,UPD format:SEL head:SEL,UPD history:SEL " +
		"ledger:DEL,INS,SEL,UPD losses:DEL,INS,SEL,UPD outbox:SEL outbox_seq_seq:SEL retired:DEL,INS,SEL,UPD routings:DEL,INS,SEL,UPD " +
		"spool:DEL,INS,SEL,UPD tables:DEL,INS,SEL,UPD topic_ends:DEL,INS,SEL,UPD"
	if got := roles.relaysTableRights(r); got != rights {
		t.Fatalf("the relay's role has %s", got)
	}
	r.Exec(`GRANT INSERT ON outbox TO ` + roles.service)
	roles.insertAsService(r, `{"before": "the slot"}`)

	r.ConnectAsRole(url.User(roles.relay))
	relay := r.StartRelay()
	roles.insertAsService(r, `{}`)
	r.Complete()
	roles.insertAsService(r, `"no object"`)
	r.WaitParked(1)
	r.AskDLQ(1, "failed bad_headers", "retry", "--all")
	r.AskDLQ(0, "discarded 1", "discard", "--all", "--yes")
	want := r.Outbox()[:2]

	r.MustRun("release")
	roles.insertAsService(r, `{"after": "the release"}`)
	r.MustRun("recover")
	relay.WaitLogCount("streaming", 2)
	want = append(want, r.Outbox()[3])
	r.MustRun("replay", "--from", "earliest")
	r.AllowDuplicates("a replay sends every event again")
	if copies := r.Delivered(want); copies != len(want) {
		t.Errorf("replay sent %d events, want %d", copies, len(want))
	}
	r.MustExit(0, []string{"published"}, "trace", want[0].ID)
	r.MustRun("verify")
	r.MustRun("status")
	if out := r.Run("doctor").Stdout; !strings.Contains(out, "rights") || strings.Contains(out, "GRANT") {
		t.Errorf("doctor asks for more rights, or did not check them:\n%s", out)
	}
	r.MustExit(1, []string{"may not grant"}, "init", "--no-slot", "--grant-to", roles.relay, "--retention", "0s")

	// Retention comes later, beside the running relay.
	r.ConnectAsRole(url.User(roles.owner))
	r.MustRun("init", "--no-slot", "--grant-to", roles.relay, "--retention", "0s")
	r.ConnectAsRole(url.User(roles.relay))
	relay.Stop()
	r.StartRelay("--retention", "0s")
	Eventually(t, "the rows are deleted", func() bool { return Value[int](r, `SELECT count(*) FROM outbox`) == 0 })
}

func TestPrintedMigrationStaysWithinItsTransaction(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	roles := makeSeparateRoles(r)
	migration := r.MustRun("init", "--no-slot", "--print-sql", "--grant-to", roles.relay).Stdout
	r.RunPsql("BEGIN;\n" + migration + "ROLLBACK;")
	r.WantUntouchedDatabase()

	const path = `later, public`
	r.RunPsql(`SET search_path = ` + path + `; BEGIN;` + migration + migration + `
		SELECT 1 / (current_setting('search_path') = '` + path + `')::int;
		INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', 'a', 'Migrated', '{}');
		COMMIT;`)
	r.InsertMany(Load{Rows: 50, Keys: 3})
	r.ConnectAsRole(url.User(roles.relay))
	r.StartRelay()
	r.Insert("order", "a", `{}`)
	r.Complete()
}

func TestRowsFromBeforeTheSlotNeedAnOrderOrConsent(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Env["CDCRELAY_ORDER_COLUMN"] = ""
	r.MustExit(0, []string{"no order column", "--unordered"}, "init", "--no-slot")
	r.Insert("order", "a", `{}`)
	r.MustExit(1, []string{"--unordered"}, "run")
	r.MustRun("init", "--no-slot", "--unordered")
	r.StartRelay()
	r.Complete()
}

func TestEventsOutsideTheAllowedTopicsWaitUntilTheListIsWidened(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	relay := r.StartRelay("--allow-topics", r.Topic("ord*"))
	outside := []string{r.Insert("invoice", "a", `{"n": 1}`), r.Insert("invoice", "a", `{"n": 2}`)}
	r.Insert("order", "a", `{}`)
	r.WaitParked(2)
	r.Delivered(r.OutboxWithout(outside...))
	r.MustExit(0, []string{"illegal_topic", "--allow-topics"}, "dlq", "show", outside[0])
	relay.Stop()

	r.DropSlot()
	r.Env["CDCRELAY_ALLOW_TOPICS"] = r.Topic("order") + "," + r.Topic("invoice")
	r.StartRelay("--on-slot-loss", "recover")
	r.AskDLQ(0, "published 2", "retry", "--all")
	r.Complete()
	r.MustExit(1, []string{"nothing was sent"}, "replay", "--from", "earliest", "--allow-topics", r.Topic("order"))
}

func TestARowThatNamesItsWholeTopicCannotReachKafkasOwn(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Env["CDCRELAY_TOPIC"] = "{aggregatetype}"
	r.MustRun("init")
	relay := r.StartRelay()
	relay.WaitStderr("--allow-topics")
	refused := []string{"__consumer_offsets", "_schemas", "cdcrelay.ledger.other", "connect-configs"}
	for _, topic := range refused {
		r.Insert(topic, "a", `{}`)
	}
	id := Value[string](r, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload, headers) VALUES ($1, 'a', 'Placed', '{}',
		'{"ID": "forged", "lsn": "forged", "ce_id": "forged", "ce_sequence": "forged", "replay": "forged"}') RETURNING id::text`, r.Topic("order"))

	record := r.WaitRecords(1)[0]
	for _, header := range record.Headers {
		if string(header.Value) == "forged" || Header(record, "id") != id {
			t.Errorf("the row has set %s", header.Key)
		}
	}
	r.WaitParked(len(refused))
	if got := Column[string](r, `SELECT topic FROM cdcrelay.dead_letters WHERE cause = 'illegal_topic' ORDER BY lsn`); !slices.Equal(got, refused) {
		t.Errorf("parked: %q", got)
	}
}

func TestTraceRunsNoCodeOfTheRelaysRole(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	roles := makeSeparateRoles(r)
	r.MustRun("init", "--no-slot", "--grant-to", roles.relay)
	relay := `"` + strings.ReplaceAll(roles.relay, `"`, `""`) + `"`
	r.Exec(`CREATE SCHEMA own AUTHORIZATION ` + relay + `; SET LOCAL ROLE ` + relay + `;
		CREATE FUNCTION own.tell(text) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RAISE ''ran as %'', current_user; END';
		CREATE DOMAIN own.id AS text CHECK (own.tell(VALUE));
		CREATE TABLE own.outbox (id own.id);
		GRANT USAGE ON SCHEMA own TO PUBLIC; GRANT SELECT ON own.outbox TO PUBLIC;
		UPDATE cdcrelay.tables SET table_schema = 'own'`)
	if status := Value[string](r, `SELECT status FROM cdcrelay.trace('1')`); status != "unknown" {
		t.Fatalf("the status is %s", status)
	}
}
