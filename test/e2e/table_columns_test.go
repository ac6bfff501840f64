//go:build servers

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	. "cdcrelay/test/rig"
)

// migratingService writes events to an outbox whose columns a test changes.
type migratingService struct {
	*Rig
	t *testing.T
	// deletes makes it delete each row in the transaction that inserts it, so that only the slot has the event.
	deletes bool
}

// withBothServices runs a test with a service that keeps its rows, and with one that deletes them.
func withBothServices(t *testing.T, test func(t *testing.T, s migratingService)) {
	t.Parallel()
	for name, deletes := range map[string]bool{"rows kept": false, "rows deleted": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, migratingService{New(t, Options{}), t, deletes})
		})
	}
}

// write commits one row with these values in these columns.
func (s migratingService) write(columns, values string) {
	sql := fmt.Sprintf("INSERT INTO outbox (%s) VALUES (%s);", columns, values)
	if s.deletes {
		sql += "DELETE FROM outbox;"
	}
	s.Exec(sql)
}

// order commits an event of the topic "order" and the key "a", with further values in further columns.
func (s migratingService) order(columns, values string) {
	s.write("aggregatetype, aggregateid, type, "+columns, "'order', 'a', 'Placed', "+values)
}

// want waits until the relay has dealt with every event, and compares a description of each record, in Kafka's order.
func (s migratingService) want(describe func(*kgo.Record) string, want ...string) {
	s.t.Helper()
	Eventually(s.t, "the events are published or parked", func() bool { return len(s.Records()) >= len(want) || s.Rig.Parked() > 0 })
	if parked := Column[string](s.Rig, "SELECT cause || ': ' || detail FROM cdcrelay.dead_letters"); len(parked) > 0 {
		s.t.Fatalf("events are parked: %q", parked)
	}
	var got []string
	for _, record := range s.WaitRecords(len(want)) {
		got = append(got, describe(record))
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("Kafka has\n%q, want\n%q", got, want)
	}
}

func recordValue(record *kgo.Record) string { return string(record.Value) }

func recordKeyAndValue(record *kgo.Record) string {
	return string(record.Key) + "=" + string(record.Value)
}

func TestColumnAddedBehindWaitingEventsIsNullInThem(t *testing.T) {
	withBothServices(t, func(t *testing.T, s migratingService) {
		s.MustRun("init")
		s.order("payload", "'1'")
		s.order("payload", "'2'")
		s.Exec(`ALTER TABLE outbox ADD tenant text NOT NULL DEFAULT 'nobody'`)
		s.order("payload, tenant", "'3', 'acme'")

		s.StartRelay("--header", "tenant=tenant", "--value-format", "json", "--envelope", "owner=tenant")

		s.want(func(record *kgo.Record) string { return Header(record, "tenant") + string(record.Value) },
			`{"payload":"1","owner":null}`, `{"payload":"2","owner":null}`, `acme{"payload":"3","owner":"acme"}`)
	})
}

func TestEveryRoutedColumnCanBeRenamedBehindWaitingEvents(t *testing.T) {
	columns := []string{"id", "aggregatetype", "aggregateid", "type", "payload", "headers", "trace", "shard", "at", "tenant", "region", "kind"}
	flags := func(suffix string) []string {
		return strings.Fields(strings.ReplaceAll(`--id-column id# --key-column aggregateid# --type-column type# --payload-column payload#
			--headers-column headers# --trace-column trace# --partition-column shard# --timestamp-column at# --header tenant=tenant#
			--value-format json-schema --envelope region=region# --envelope-name {kind#}.Value`, "#", suffix))
	}
	withBothServices(t, func(t *testing.T, s migratingService) {
		settings := func(suffix string) []string {
			return append(flags(suffix), "--topic", s.Topic("{aggregatetype"+suffix+"}"))
		}
		var want []string
		write := func(suffix string) {
			n := len(want)
			id := fmt.Sprintf("00000000-0000-0000-0000-%012d", n)
			s.write(strings.Join(columns, suffix+", ")+suffix, fmt.Sprintf(
				`'%s', 'order', 'a', 'Placed', '%d', '{"h": "v"}', 'traceparent=t', 2, '2026-05-06 07:08:09Z', 'acme', 'north', 'Order'`, id, n))
			want = append(want, fmt.Sprintf(`%s %s a Placed v t 2 2026-05-06T07:08:09 acme "Order.Value"},"payload":{"payload":"%d","region":"north"}}`,
				id, s.Topic("order"), n))
		}
		rename := func(from, to string) {
			for _, column := range columns {
				s.Exec(fmt.Sprintf("ALTER TABLE outbox RENAME %[1]s%[2]s TO %[1]s%[3]s", column, from, to))
			}
		}
		s.MustRun("init")
		s.Exec(`ALTER TABLE outbox ADD gone text, ADD trace text, ADD shard int, ADD at timestamptz, ADD tenant text, ADD region text, ADD kind text`)
		s.CreateTopic("order", 3, map[string]string{"retention.ms": "-1"})
		s.StartRelay(settings("")...).Stop()
		write("")
		rename("", "_1")
		write("_1")
		s.Exec(`ALTER TABLE outbox DROP gone`)
		rename("_1", "_2")
		write("_2")

		s.MustExit(1, []string{"renamed to", "id_2", "--id-column"}, append([]string{"run"}, settings("")...)...)
		s.StartRelay(settings("_2")...)

		s.want(func(r *kgo.Record) string {
			value := string(r.Value)
			return fmt.Sprintf("%s %s %s %s %s %s %d %s %s %s", Header(r, "id"), r.Topic, r.Key, Header(r, "ce_type"), Header(r, "h"), Header(r, "traceparent"),
				r.Partition, r.Timestamp.UTC().Format("2006-01-02T15:04:05"), Header(r, "tenant"), value[strings.LastIndex(value, `"name":`)+len(`"name":`):])
		}, want...)
		if !s.deletes {
			// The function finds the row by the id column's new name, and so learns how the id is spelled.
			Eventually(t, "the first event is traced as published", func() bool {
				return Value[string](s.Rig, `SELECT status FROM cdcrelay.trace($1)`, strings.Repeat("0", 32)) == "published"
			})
		}
	})
}

func TestReplacedPayloadColumnDeliversWhatTheServiceWrote(t *testing.T) {
	for name, contract := range map[string]string{"dropped": "DROP payload", "renamed": "RENAME payload TO payload_old"} {
		t.Run(name, func(t *testing.T) {
			withBothServices(t, func(t *testing.T, s migratingService) {
				s.MustRun("init")
				s.order("payload", "'1'")
				s.Exec(`ALTER TABLE outbox ADD payload_new text, ALTER payload DROP NOT NULL`)
				s.order("payload", "'2'")
				s.order("payload, payload_new", "'3', '3'")
				s.order("payload_new", "'4'")
				s.Exec(`ALTER TABLE outbox ` + contract)
				s.order("payload_new", "'5'")
				s.Exec(`ALTER TABLE outbox RENAME payload_new TO payload`)
				s.order("payload", "'6'")

				s.StartRelay()

				s.want(recordValue, "1", "2", "3", "4", "5", "6")
			})
		})
	}
}

func TestSwappedNamesAreRefusedAndThenFollowed(t *testing.T) {
	withBothServices(t, func(t *testing.T, s migratingService) {
		s.MustRun("init")
		relay := s.StartRelay()
		s.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', 'a', 'Placed', '1');
			ALTER TABLE outbox RENAME type TO t; ALTER TABLE outbox RENAME aggregateid TO type; ALTER TABLE outbox RENAME t TO aggregateid;
			INSERT INTO outbox (aggregatetype, type, aggregateid, payload) VALUES ('order', 'a', 'Placed', '2')`)
		relay.MustFail(Patience, "--key-column", "has taken its name")
		s.write("aggregatetype, type, aggregateid, payload", "'order', 'a', 'Placed', '3'")

		s.StartRelay("--key-column", "type", "--type-column", "aggregateid")

		s.want(func(r *kgo.Record) string { return Header(r, "ce_type") + " " + recordKeyAndValue(r) }, "Placed a=1", "Placed a=2", "Placed a=3")
	})
}

func TestRenameThatQueriesCannotSeeYetSendsNoWrongRecord(t *testing.T) {
	t.Parallel()
	r, standby := NewWithOnlySynchronousStandby(t, Options{})
	s := migratingService{Rig: r, t: t}
	r.Exec(`ALTER TABLE outbox ADD first text, ADD second text`)
	relay := r.StartRelay("--key-column", "second")
	standby.StopImmediate()
	committed := make(chan error, 1)
	go func() {
		_, err := r.DB.Exec(t.Context(), `ALTER TABLE outbox DROP first; ALTER TABLE outbox RENAME second TO key; ALTER TABLE outbox ADD note text;
			INSERT INTO outbox (aggregatetype, aggregateid, type, payload, key, note) VALUES ('order', '', 'Placed', '1', 'a', 'wrong')`)
		committed <- err
	}()
	Eventually(t, "the relay waits for the migration", func() bool {
		return Value[bool](r, `SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name = 'cdcrelay' AND query LIKE '%transactionid::text%'`)
	})
	r.SetOnPrimary("synchronous_standby_names", "")
	Must(t, <-committed)

	relay.MustFail(Patience, "--key-column", "renamed to")
	r.StartRelay("--key-column", "key")
	s.want(recordKeyAndValue, "a=1")
}

func TestBacklogWaitsThroughMigrationsAndRestarts(t *testing.T) {
	withBothServices(t, func(t *testing.T, s migratingService) {
		startWithoutKafka := func(flags ...string) {
			s.StartRelay(append(flags, "--brokers", "127.0.0.1:1")...).Stop()
		}
		s.Exec(`CREATE TABLE outbox (id uuid DEFAULT gen_random_uuid(), aggregatetype text, note text, aggregateid text, type text, payload text)
			PARTITION BY HASH (id);
			CREATE TABLE even PARTITION OF outbox FOR VALUES WITH (MODULUS 2, REMAINDER 0);
			CREATE TABLE odd (payload text, type text, aggregateid text, note text, aggregatetype text, id uuid);
			ALTER TABLE outbox ATTACH PARTITION odd FOR VALUES WITH (MODULUS 2, REMAINDER 1)`)
		s.MustRun("init")
		s.order("payload, note", "'1', 'x'")
		s.Exec(`ALTER TABLE outbox RENAME payload TO body; ALTER TABLE outbox DROP note`)
		s.order("body", "'2'")
		startWithoutKafka("--payload-column", "body")
		s.Exec(`ALTER TABLE outbox DROP body, ADD body bytea, ADD payload text`)
		s.order("body, payload", "'3', 'x'")
		startWithoutKafka("--payload-column", "body")
		s.Exec(`ALTER TABLE outbox RENAME body TO content`)
		s.order("content, payload", "'4', 'x'")

		s.StartRelay("--payload-column", "content")

		s.want(recordKeyAndValue, "a=1", "a=2", "a=3", "a=4")
	})
}

func TestDeadLettersFollowRenamedColumns(t *testing.T) {
	withBothServices(t, func(t *testing.T, s migratingService) {
		s.MustRun("init")
		relay := s.StartRelay()
		s.order("payload, headers", "'1', '7'")
		s.order("payload", "'2'")
		s.Rig.WaitParked(2)
		relay.Stop()
		s.Exec(`ALTER TABLE outbox RENAME payload TO body; ALTER TABLE outbox RENAME aggregateid TO payload; ALTER TABLE outbox ADD tenant text`)
		s.write("aggregatetype, payload, type, body", "'order', 'a', 'Placed', '3'")

		s.StartRelay("--payload-column", "body", "--key-column", "payload", "--header", "tenant=tenant", "--headers-column", "")
		s.Rig.WaitParked(3)
		s.MustRun("dlq", "retry", "--only-cause", "bad_headers")

		s.Rig.WaitParked(0)
		s.want(recordKeyAndValue, "a=1", "a=2", "a=3")
	})
}

func TestEventOlderThanItsPayloadColumnIsParked(t *testing.T) {
	withBothServices(t, func(t *testing.T, s migratingService) {
		s.MustRun("init")
		s.order("payload", "'1'")
		s.Exec(`ALTER TABLE outbox ADD body text`)
		s.order("payload, body", "'2', '2'")

		relay := s.StartRelay("--payload-column", "body")
		s.Rig.WaitParked(2)
		s.Rig.WantParkedGroups("missing_column order 1+1")
		relay.Stop()

		s.StartRelay()
		s.MustRun("dlq", "retry", "--only-cause", "missing_column")
		s.Rig.WaitParked(0)
		s.want(recordValue, "1", "2")
	})
}

func TestRenamedOptionalColumnIsNotDroppedSilently(t *testing.T) {
	withBothServices(t, func(t *testing.T, s migratingService) {
		s.MustRun("init")
		relay := s.StartRelay()
		s.Exec(`ALTER TABLE outbox RENAME headers TO meta`)
		s.order("payload, meta", `'1', '{"h": "v"}'`)
		relay.MustFail(Patience, "--headers-column 'meta'")
		s.MustExit(1, []string{"--headers-column 'meta'"}, "run")

		relay = s.StartRelay("--headers-column", "meta")
		header := func(record *kgo.Record) string { return Header(record, "h") }
		s.want(header, "v")
		relay.Stop()

		s.Exec(`ALTER TABLE outbox RENAME meta TO unused`)
		s.order("payload, unused", `'2', '{"h": "v"}'`)
		s.StartRelay("--headers-column", "")
		s.want(header, "v", "")
	})
}

func TestRelayWithoutAColumnHistoryFollowsRenames(t *testing.T) {
	withBothServices(t, func(t *testing.T, s migratingService) {
		s.Exec(`CREATE TABLE outbox (id uuid DEFAULT gen_random_uuid(), aggregatetype text, aggregateid text, type text, gone text, payload text, headers text);
			ALTER TABLE outbox DROP gone`)
		s.MustRun("init")
		s.Exec(`UPDATE cdcrelay.tables SET column_history = '{}'`)
		s.order("payload, headers", `'1', '{"h": "v"}'`)
		s.Exec(`ALTER TABLE outbox RENAME payload TO body; ALTER TABLE outbox RENAME headers TO meta`)
		s.order("body, meta", `'2', '{"h": "w"}'`)

		s.MustExit(1, []string{"--headers-column 'meta'"}, "run", "--payload-column", "body")
		s.StartRelay("--payload-column", "body", "--headers-column", "meta")

		s.want(func(record *kgo.Record) string { return Header(record, "h") + recordValue(record) }, "v1", "w2")
	})
}

func TestWaitingEventKeepsItsScaleAndPrecision(t *testing.T) {
	withBothServices(t, func(t *testing.T, s migratingService) {
		s.MustRun("init")
		s.Exec(`ALTER TABLE outbox ADD amount numeric(9, 3), ADD at timestamp(6)`)
		const values = "'1', 1.234, '1970-01-01 00:00:01.000002'"
		s.order("payload, amount, at", values)
		s.Exec(`ALTER TABLE outbox ALTER amount TYPE numeric(9, 1), ALTER at TYPE timestamp(3)`)
		s.order("payload, amount, at", values)

		s.StartRelay("--header-format", "string", "--header", "amount=amount,at=at")
		describe := func(record *kgo.Record) string { return Header(record, "amount") + " " + Header(record, "at") }
		s.want(describe, "1.234 1000002", "1.2 1000")

		s.Exec(`ALTER TABLE outbox ALTER amount TYPE numeric(9, 2)`)
		s.order("payload, amount, at", values)
		s.want(describe, "1.234 1000002", "1.2 1000", "1.23 1000")
	})
}

func TestCommandsFollowRenamedColumns(t *testing.T) {
	t.Parallel()
	s := migratingService{Rig: New(t, Options{}), t: t}
	s.MustRun("init")
	s.order("payload", "'1'")
	s.Exec(`ALTER TABLE outbox RENAME payload TO body; ALTER TABLE outbox RENAME id TO event_id`)
	s.order("body", "'2'")
	s.MustExit(1, []string{"2 in the outbox and not published"}, "teardown", "--yes")
	s.Env["CDCRELAY_PAYLOAD_COLUMN"], s.Env["CDCRELAY_ID_COLUMN"] = "body", "event_id"
	s.MustExit(2, []string{"--id-column 'event_id'"}, "run", "--id-column", "seq")
	relay := s.StartRelay()
	s.want(recordValue, "1", "2")
	relay.Stop()

	s.Exec(`ALTER TABLE outbox RENAME body TO content`)
	s.Env["CDCRELAY_PAYLOAD_COLUMN"] = "content"
	s.MustRun("replay", "--from", "0/0")
	s.WaitRecords(4)

	s.Exec(`UPDATE outbox SET content = '9'`)
	s.MustExit(1, []string{"their rows have changed since"}, "replay", "--from", "0/0")
}
