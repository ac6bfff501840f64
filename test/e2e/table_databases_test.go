//go:build servers

package e2e

import (
	"net/url"
	"testing"

	. "cdcrelay/test/rig"
)

func TestDatabasesInOtherEncodings(t *testing.T) {
	t.Parallel()
	// The stored bytes are "é" in Latin-1, which is not valid UTF-8. SQL_ASCII does not say what they mean.
	for encoding, want := range map[string]string{"LATIN1": "é", "SQL_ASCII": "\xe9"} {
		t.Run(encoding, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{Database: "ENCODING '" + encoding + "'"})
			r.Exec(`CREATE TABLE outbox (id text, aggregatetype text, aggregateid text, payload text)`)
			r.MustRun("init")
			relay := r.StartRelay()
			r.Exec(`INSERT INTO outbox SELECT stored, 'order', stored, stored FROM convert_from('\xe9', '` + encoding + `') stored`)

			record := r.WaitRecords(1)[0]
			if got := [3]string{Header(record, "id"), string(record.Key), string(record.Value)}; got != [3]string{want, want, want} {
				t.Errorf("the id, key and value are %q, want %q for each", got, want)
			}
			requireRecoveryFindsNothingMissed(r, relay)
		})
	}
}

func TestDatabaseSettingsChangeNeitherTheRecordNorTheRelay(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE SCHEMA app; CREATE TABLE app.outbox (id timestamptz, aggregatetype text, aggregateid float8, payload bytea)`)
	// The test's own session began earlier, and keeps the usual settings.
	service, err := r.DB.Acquire(t.Context())
	Must(t, err)
	defer service.Release()
	for _, setting := range []string{
		"DateStyle = 'German, DMY'", "TimeZone = 'Asia/Kathmandu'", "bytea_output = escape", "extra_float_digits = -10",
		"standard_conforming_strings = off", "client_encoding = LATIN1", "search_path = app",
		"default_transaction_read_only = on", "default_transaction_isolation = serializable",
		"statement_timeout = 1", "lock_timeout = 1", "idle_session_timeout = 1", "idle_in_transaction_session_timeout = 1",
	} {
		_, err := service.Exec(t.Context(), "ALTER DATABASE "+r.Name+" SET "+setting)
		Must(t, err)
	}
	r.MustExit(0, []string{"app.outbox"}, "init")
	relay := r.StartRelay()
	_, err = service.Exec(t.Context(), `INSERT INTO app.outbox VALUES ('2024-03-04 05:06:07.5Z', 'order', 0.123456789012345, '\x00ff5c')`)
	Must(t, err)

	record := r.WaitRecords(1)[0]
	got := [3]string{Header(record, "id"), string(record.Key), string(record.Value)}
	if want := [3]string{"2024-03-04 05:06:07.5+00", "0.123456789012345", "\x00\xff\\"}; got != want {
		t.Errorf("the id, key and value are %q, want %q", got, want)
	}
	relay.Stop()
	if interruptions := relay.Logs("interrupted; reconnecting"); len(interruptions) > 0 {
		t.Errorf("the relay was interrupted: %v", interruptions)
	}
	r.StartRelay().Stop()
	if records := r.Records(); len(records) != 1 {
		t.Errorf("Kafka has %d records after a restart, want 1", len(records))
	}
}

func TestRowSecurityNeverHidesEvents(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	role := r.Name + "_owner"
	r.Exec(`CREATE ROLE ` + role + ` LOGIN REPLICATION; ALTER DATABASE ` + r.Name + ` OWNER TO ` + role + `;
		CREATE TABLE outbox (id uuid DEFAULT gen_random_uuid(), seq serial, aggregatetype text, aggregateid text, type text, payload jsonb);
		ALTER TABLE outbox OWNER TO ` + role + `, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE POLICY tenant ON outbox USING (aggregateid = 'visible')`)
	r.ConnectAsRole(url.User(role))
	r.MustExit(1, []string{"row-level security", "BYPASSRLS"}, "init")

	r.Exec(`ALTER ROLE ` + role + ` BYPASSRLS`)
	r.MustRun("init")
	r.Exec(`ALTER ROLE ` + role + ` NOBYPASSRLS`)
	r.StartRelay()
	r.Insert("order", "hidden", `{}`)
	r.Complete()
}
