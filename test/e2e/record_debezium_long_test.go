//go:build servers && long

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"cdcrelay/internal/debezium"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

const everyTypeTable = `
CREATE TYPE mood AS ENUM ('glad', 'sad');
CREATE DOMAIN code AS varchar(10);
CREATE TABLE outbox (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(), serial bigserial, aggregatetype text NOT NULL, aggregateid varchar(255),
  type text NOT NULL DEFAULT 'it''s', payload jsonb, "Body" text, written json, blob bytea,
  small smallint, shard int, big bigint, flag boolean, single real, dbl double precision, price numeric(12,2), tiny numeric(20,10),
  day date, micros timestamp, millis timestamp(3), secs timestamp(0), zoned timestamptz, zoned3 timestamptz(3), zoned0 timestamptz(0),
  ref uuid, fixed char(4), feeling mood, coded code, markup xml,
  d_text text DEFAULT 'none', d_int int DEFAULT -5, d_flag boolean DEFAULT true, d_json jsonb DEFAULT '{"a": 1}', d_price numeric(6,2) DEFAULT 1.5,
  d_uuid uuid DEFAULT gen_random_uuid(), d_micros timestamp DEFAULT now(), d_zoned timestamptz DEFAULT CURRENT_TIMESTAMP,
  d_day date DEFAULT '2020-02-03', d_dbl double precision DEFAULT 2.5, d_feeling mood DEFAULT 'sad', d_made text DEFAULT md5('x'),
  free numeric, d_free numeric DEFAULT pi()
)`

const everyTypeColumns = "serial type payload Body written blob small shard big flag single dbl price tiny day micros millis secs zoned zoned3 zoned0 " +
	"ref fixed feeling coded markup d_text d_int d_flag d_json d_price d_uuid d_micros d_zoned d_day d_dbl d_feeling d_made"

// everyTypeRows takes the aggregate type. Its second and third rows have extreme values, its fourth only nulls,
// and the rest are for numerics of any scale.
const everyTypeRows = `
INSERT INTO outbox (aggregatetype, aggregateid, payload, "Body", written, blob, small, shard, big, flag, single, dbl, price, tiny,
                    day, micros, millis, secs, zoned, zoned3, zoned0, ref, fixed, feeling, coded, markup) VALUES
 ('%[1]s', '42', '{"a": 1, "b": null}', 'plain', '{ "z":1,  "a" : [ ] , "z": 2}', '\x00ff10', 7, 2, 42, true, 1.5, 0.1, 10.50, 1.25,
  '2024-01-02', '2024-01-02 03:04:05.123456', '2024-01-02 03:04:05.12', '2024-01-02 03:04:05', '2024-01-02 03:04:05.12+02',
  '2024-01-02 03:04:05.1+00', '2024-01-02 03:04:05+00', 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11', 'ab', 'glad', 'c1', '<a b="c"/>'),
 ('%[1]s', E'Zoë "東京" 😀\\ /\t\x1f\x7f', '{"ü": "😀 \u2028 <&> \"q\" \\ \n \u001f"}', E' \t\n', ' {"lead": 1}', '', -32768, 0, -9223372036854775808, false,
  3.4e38, 1e10, -1.28, 0.0000000012, '1969-12-31', '2001-09-09 01:46:40.000999', '1999-12-31 23:59:59.999', '1970-01-01', '1969-12-31 23:59:59+00',
  '2024-06-01 00:00:00+00', '1900-01-01 00:00:00+00', '00000000-0000-0000-0000-000000000001', '', 'sad', '', 'text'),
 ('%[1]s', '', '"text"', '', '{"n": 1e2}', '\x7b7d', 0, 1, 0, true, 'NaN', '-Infinity', 0, 0,
  '9999-12-31', '1970-01-01', '1970-01-01', '1960-01-01', 'infinity', '-infinity', '2024-01-01 00:00:00+00', NULL, 'abcd', NULL, NULL, NULL);
INSERT INTO outbox (aggregatetype, d_text, d_int, d_flag, d_json, d_price, d_uuid, d_micros, d_zoned, d_day, d_dbl, d_feeling, d_made)
  VALUES ('%[1]s', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox (aggregatetype, free, d_free) VALUES ('%[1]s', 0.000000001200, NULL), ('%[1]s', 'NaN', 100), ('%[1]s', '-Infinity', 'Infinity')`

var nestedPayloads = []string{
	`{}`, `12`, `null`, `{"empty": [], "none": null, "object": {}, "inner": {"none": null, "empty": []}}`,
	`{"n": [10.50, 1e-7, 0.001, 12345678.9, -0.0, 100.0], "int": 2147483647, "long": 2147483648, "t": true}`,
	`{"alike": [{"a": 1, "b": {"c": "x"}}, null, {"a": 2, "b": {"c": "y"}}]}`,
	// Debezium merges unlike objects in an arbitrary order, which makes no difference to these.
	`{"unlike": [{"a": "x", "b": null}, {"a": "y", "b": 2}, {"a": "z"}], "lists": [{"a": []}, {"a": ["x"]}]}`,
	`{"grid": [[1, 2], [], [3]], "gaps": ["a", null], "deep": [[{"k": {"m": 1}}]], "a": {"b": {"c": [{"d": "é"}]}}}`,
}

// debeziumCase is a connector's options, one to a line, where > stands for the router's prefix.
type debeziumCase struct{ name, options string }

func debeziumCases() []debeziumCase {
	const jsonClass = "=org.apache.kafka.connect.json.JsonConverter\n"
	withSchemas := func(part string) string { return part + ".converter" + jsonClass }
	schemaless := func(part string) string { return withSchemas(part) + part + ".converter.schemas.enable=false\n" }
	place := func(placement string) string {
		columns := strings.Fields(strings.Replace(everyTypeColumns, " payload ", " ", 1))
		return ">table.fields.additional.placement=" + strings.Join(columns, ":"+placement+",") + ":" + placement + "\n"
	}
	const (
		expand = ">table.expand.json.payload=true\n"
		keep   = ">table.json.payload.null.behavior=optional_bytes\n>table.json.payload.empty.array.behavior=optional_string\n"
		binary = ">table.field.event.payload=blob\nvalue.converter=io.debezium.converters.BinaryDataConverter\n"

		stringModes = "decimal.handling.mode=string\ntime.precision.mode=isostring\nbinary.handling.mode=hex"
		numberModes = "decimal.handling.mode=double\ntime.precision.mode=microseconds\nbinary.handling.mode=base64-url-safe"
	)
	delegate := "value.converter.delegate.converter.type" + jsonClass + "value.converter.delegate.converter.type.schemas.enable=false\n"
	return []debeziumCase{
		{"the worker's converters", "value.converter.schemas.enable=false"},
		{"options that Debezium ignores", ">table.field.payload=Body\n>table.field.event.payload.id=ref\n>route.by.feild=type\n" +
			"table.field.event.key=big\ncolumn.blacklist=public.outbox.payload\ndatabase.server.id=7\ntopic.delimiter=_"},
		{"JSON", schemaless("key") + schemaless("value")},
		{"JSON with schemas", withSchemas("key") + withSchemas("value")},
		{"other columns", ">table.field.event.id=serial\n>table.field.event.key=micros\n>table.field.event.payload=Body\n>table.field.event.timestamp=millis"},
		{"typed keys", withSchemas("key") + schemaless("value") + ">table.field.event.key=ref\n>table.field.event.payload=blob"},
		{"headers of every type", place("header")},
		{"JSON headers", place("header") + schemaless("header")},
		{"JSON headers with schemas", place("header") + withSchemas("header")},
		{"an envelope of every type", place("envelope") + schemaless("value") + schemaless("key") + ">table.field.event.key=big"},
		{"an envelope with schemas", place("envelope") + withSchemas("value")},
		{"expansion", expand + schemaless("value")},
		{"expansion that keeps everything", expand + keep + schemaless("value")},
		{"expansion with schemas", expand + withSchemas("value")},
		{"expansion with schemas that keeps everything", expand + keep + withSchemas("value")},
		{"expansion in an envelope", expand + schemaless("value") +
			">table.field.event.payload=written\n>table.fields.additional.placement=type:envelope:eventType, id:HEADER, type:header:ce_source"},
		{"tombstones", withSchemas("value") + ">route.tombstone.on.empty.payload=true\n>table.field.event.payload=Body\n>table.fields.additional.placement=type:envelope"},
		{"partition and timestamp", ">table.fields.additional.placement=shard:partition\n>table.field.event.timestamp=micros"},
		{"a regex", ">route.topic.regex=(t\\d+)\\.(?<rest>O.*)\n>route.topic.replacement=$1.${rest}\\.v1"},
		{"a regex that does not match", ">route.topic.regex=Order\n>route.topic.replacement=unused"},
		{"a RegexRouter after the router", "transforms=outbox,rename\n>route.topic.regex=(?<all>.*)\n>route.topic.replacement=x.${all}\n" +
			"transforms.rename.type=org.apache.kafka.connect.transforms.RegexRouter\ntransforms.rename.regex=x\\.(.*)\ntransforms.rename.replacement=$1.v2"},
		{"filters for tombstones and heartbeats", "transforms=early,outbox,late\npredicates=gone,beat\nheartbeat.interval.ms=500\n" +
			"transforms.early.type=org.apache.kafka.connect.transforms.Filter\ntransforms.early.predicate=gone\n" +
			"transforms.late.type=org.apache.kafka.connect.transforms.Filter\ntransforms.late.predicate=beat\n" +
			"predicates.gone.type=org.apache.kafka.connect.transforms.predicates.RecordIsTombstone\n" +
			"predicates.beat.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches\npredicates.beat.pattern=__debezium-heartbeat.*"},
		{"two tables", "table.include.list=public.outbox,tenant.outbox\n" + place("header") + withSchemas("key") + withSchemas("value")},
		{"two tables by a pattern and a predicate", "table.include.list=.*\n>predicate=is\npredicates=is\npredicates.is.pattern=.*\\.outbox\n" +
			"predicates.is.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches\n" + place("envelope") + schemaless("value")},
		{"topic creation", "topic.creation.default.partitions=7\ntopic.creation.default.replication.factor=1"},
		{"modes for strings in headers", place("header") + stringModes},
		{"modes for strings in an envelope", place("envelope") + withSchemas("value") + stringModes},
		{"modes for numbers in headers", place("header") + numberModes},
		{"modes for numbers in an envelope", place("envelope") + withSchemas("value") + numberModes},
		{"bytes as a string", binary + delegate + "binary.handling.mode=base64\n>table.field.event.key=blob\n>route.tombstone.on.empty.payload=true"},
		{"a numeric of any scale as a string", "decimal.handling.mode=string\n>table.fields.additional.placement=free:header,d_free:header"},
		{"a numeric of any scale as a double", "decimal.handling.mode=double\n>table.fields.additional.placement=free:header,d_free:header"},
		{"options for other columns", "time.precision.mode=connect\ncolumn.exclude.list=public.outbox.big\ncolumn.mask.with.3.chars=public.outbox.Body\n" +
			"field.name.adjustment.mode=avro\nschema.name.adjustment.mode=avro\n>table.fields.additional.placement=zoned:header"},
		{"binary", binary + ">route.tombstone.on.empty.payload=true"},
		{"binary with a delegate", binary + delegate},
		{"a delegate for text", binary + delegate + ">table.field.event.payload=payload"},
	}
}

func TestImportedSettingsGiveDebeziumsRecords(t *testing.T) {
	worker, err := stack.StartConnect(stack.ConnectOptions{Brokers: SharedKafka().Addr()})
	Must(t, err)
	t.Cleanup(worker.Close)
	t.Run("import knows every option that Debezium defines", func(t *testing.T) { checkEveryOptionIsKnown(t, worker) })
	for _, c := range debeziumCases() {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := New(t, Options{})
			r.Exec(everyTypeTable)
			tables := []string{"outbox"}
			if strings.HasPrefix(c.name, "two tables") {
				r.Exec("CREATE SCHEMA tenant; CREATE TABLE tenant.outbox (LIKE outbox INCLUDING ALL)")
				tables = append(tables, "tenant.outbox")
			}
			r.Exec("CREATE PUBLICATION dbz_publication FOR TABLE " + strings.Join(tables, ", "))
			connector := stack.OutboxConnector(r.Postgres, r.Name, "debezium_"+r.Name)
			options := ">route.topic.replacement=" + r.Topic("${routedByValue}") + "\npoll.interval.ms=100\n" + c.options
			for line := range strings.Lines(options) {
				name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
				connector[strings.Replace(name, ">", "transforms.outbox.", 1)] = value
			}
			importBesideDebezium(r, connector)
			r.MustRun("init")
			r.StartRelay()
			r.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", connector["slot.name"])
			Must(t, worker.AddConnector(r.Name, connector))
			t.Cleanup(func() { Must(t, worker.RemoveConnector(r.Name)) })
			Eventually(t, "Debezium streams", func() bool {
				return Value[bool](r, "SELECT active FROM pg_replication_slots WHERE slot_name = $1", connector["slot.name"])
			})

			aggregateType := r.Topic("Order")
			var rows int
			for _, table := range tables {
				r.Exec(strings.ReplaceAll(fmt.Sprintf(everyTypeRows, aggregateType), "INTO outbox", "INTO "+table))
				for i, payload := range nestedPayloads {
					r.Exec(`INSERT INTO `+table+` (aggregatetype, aggregateid, payload, written) VALUES ($1, $2, $3::text::jsonb, $3::text::json)`,
						aggregateType, fmt.Sprint("key-", i), payload)
				}
				rows += Value[int](r, "SELECT count(*) FROM "+table)
			}
			Eventually(t, "both have published every row", func() bool {
				Must(t, worker.CheckConnector(r.Name))
				return len(r.Records()) >= 2*rows
			})
			compareWithDebezium(t, r.Records(), rows, connector, len(tables) > 1)
		})
	}
}

// checkEveryOptionIsKnown fails if import would pass over one of Debezium's options as one that Debezium does not know.
func checkEveryOptionIsKnown(t *testing.T, worker *stack.Connect) {
	const stringConverter = "org.apache.kafka.connect.storage.StringConverter"
	connector := stack.OutboxConnector(&stack.Postgres{}, "shop", "shop")
	for prefix, class := range map[string]string{"": connector["connector.class"], "transforms.outbox.": connector["transforms.outbox.type"]} {
		var defined []struct{ Name string }
		Must(t, worker.Request(http.MethodGet, "/connector-plugins/"+class+"/config", nil, &defined))
		if len(defined) < 10 {
			t.Fatalf("%s defines only %v", class, defined)
		}
		for _, option := range defined {
			options := debezium.Options{prefix + option.Name: "1"}
			maps.Copy(options, connector)
			file, _ := debezium.Translate(options, // A refusal shows that the option is known.
				debezium.Options{"bootstrap.servers": "kafka:9092", "key.converter": stringConverter, "value.converter": stringConverter})
			if strings.Contains(string(file), "does not know") {
				t.Errorf("import does not know %s", prefix+option.Name)
			}
		}
	}
}

// importBesideDebezium leaves the relay only the imported settings, and a slot of its own.
func importBesideDebezium(r *Rig, connector stack.Settings) {
	dir := r.T.TempDir()
	write := func(name string, content []byte) string {
		Must(r.T, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return filepath.Join(dir, name)
	}
	posted, err := json.Marshal(connector)
	Must(r.T, err)
	const stringConverter = "org.apache.kafka.connect.storage.StringConverter"
	worker := fmt.Appendf(nil, "bootstrap.servers=%s\nkey.converter=%s\nvalue.converter=%[2]s\n", r.Kafka.Addr(), stringConverter)
	imported := r.MustRun("import", "debezium", write("connector.json", posted), "--worker", write("worker.properties", worker))
	r.Env = map[string]string{
		"CDCRELAY_CONFIG":     write("relay.yaml", []byte(imported.Stdout)),
		"CDCRELAY_ADOPT_SLOT": "false", "CDCRELAY_SLOT": r.Slot, "CDCRELAY_PUBLICATION": r.Slot,
	}
}

// compareWithDebezium pairs the records by their id header. Only the relay's have an lsn, and with several tables a table.
func compareWithDebezium(t *testing.T, records []*kgo.Record, rows int, connector stack.Settings, severalTables bool) {
	_, ownTimestamps := connector["transforms.outbox.table.field.event.timestamp"]
	ours, theirs := map[string][]string{}, map[string][]string{}
	for _, record := range records {
		show := func(name string, value []byte) string { return fmt.Sprintf("%s null=%t %s", name, value == nil, value) }
		parts := []string{"topic " + record.Topic, show("key", record.Key), show("value", record.Value)}
		if record.Key != nil {
			parts = append(parts, fmt.Sprint("partition ", record.Partition))
		}
		// The rows' own times are all before this year. The others are each sender's clock.
		if ownTimestamps && record.Timestamp.Year() < 2025 {
			parts = append(parts, fmt.Sprint("timestamp ", record.Timestamp.UnixMilli()))
		}
		for _, header := range record.Headers {
			onlyOurs := header.Key == "lsn" || header.Key == "table" && severalTables
			if !onlyOurs && !strings.HasPrefix(header.Key, "__debezium.context.") {
				parts = append(parts, show("header "+header.Key, header.Value))
			}
		}
		if Header(record, "lsn") != "" {
			ours[Header(record, "id")] = parts
			if severalTables && Header(record, "table") == "" {
				t.Errorf("the relay's record %s does not name its table", Header(record, "id"))
			}
		} else {
			theirs[Header(record, "id")] = parts
		}
	}
	if got, want := slices.Sorted(maps.Keys(ours)), slices.Sorted(maps.Keys(theirs)); !slices.Equal(got, want) || len(got) != rows {
		t.Fatalf("for %d rows, the relay sent the ids\n%s\nand Debezium\n%s", rows, got, want)
	}
	for id, got := range ours {
		want := theirs[id]
		if len(got) != len(want) {
			t.Errorf("the relay sent\n%q\nand Debezium\n%q", got, want)
			continue
		}
		for i := range got {
			if got[i] != want[i] {
				t.Errorf("differs\n   relay: %s\nDebezium: %s", got[i], want[i])
			}
		}
	}
}
