package debezium

import (
	"bytes"
	"os"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
)

const (
	secret = "hunter2"
	// release1Lines make the sample connector one for Debezium 1.
	release1Lines      = "topic.prefix=\ndatabase.server.name=old\n"
	envelopeWithSchema = "value.converter=JsonConverter\n>table.fields.additional.placement=a:envelope\n"
)

var comment = regexp.MustCompile(`(?m)^(#.*)?\n`)

func sample(t testing.TB, name string) []byte {
	t.Helper()
	content, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func importFiles(connectorFile, workerFile []byte) (string, error) {
	connector, err := ReadConnector(connectorFile, 0)
	if err != nil {
		return "", err
	}
	worker, err := ReadWorker(workerFile)
	if err != nil {
		return "", err
	}
	file, err := Translate(connector, worker)
	return string(file), err
}

// importWith adds lines to the sample connector, with > for the router's prefix, and to the sample worker.
func importWith(t *testing.T, connector, worker string) (string, error) {
	t.Helper()
	connector = regexp.MustCompile(`(?m)^>`).ReplaceAllString(connector, "transforms.outbox.")
	file, err := importFiles(append(sample(t, "connector.properties"), connector...), append(sample(t, "worker.properties"), worker...))
	if strings.Contains(file, secret) || err != nil && strings.Contains(err.Error(), secret) {
		t.Errorf("a secret is in %s, %v", file, err)
	}
	return file, err
}

func TestEveryKindOfFileGivesTheSameSettings(t *testing.T) {
	const want = `database-url: host=db.internal port=5432 dbname=shop user=cdc
brokers:
    - kafka-1:9093
    - kafka-2:9093
kafka-tls: true
kafka-sasl: scram-sha-512
kafka-username: connect
table: public.outbox
slot: debezium
publication: dbz_publication
adopt-slot: true
key-format: string
value-format: json
header-format: string
topic: '{aggregatetype}.events'
id-column: id
key-column: aggregateid
payload-column: payload
trace-column: tracingspancontext
type-column: ''
headers-column: ''
cloudevents: false
header:
    - eventType=type
    - tenant=tenant
`
	fromWindows := func(content []byte) []byte {
		return append([]byte("\ufeff"), bytes.ReplaceAll(content, []byte("\n"), []byte("\r\n"))...)
	}
	for connector, worker := range map[string]string{
		"connector.json": "worker.properties", "connector.properties": "worker.properties", "strimzi.yaml": "strimzi.yaml",
	} {
		for _, save := range []func([]byte) []byte{bytes.Clone, fromWindows} {
			file, err := importFiles(save(sample(t, connector)), save(sample(t, worker)))
			if got := comment.ReplaceAllString(file, ""); got != want || strings.Contains(file, secret) {
				t.Errorf("%s gave %v\n%s", connector, err, file)
			}
			for _, mention := range []string{"PGPASSWORD", "CDCRELAY_KAFKA_PASSWORD", "kafka-ca-file", "#   tombstones.on.delete\n"} {
				if !strings.Contains(file, mention) {
					t.Errorf("%s: no comment has %q", connector, mention)
				}
			}
		}
	}
}

func TestOptionsAreTranslated(t *testing.T) {
	const predicate = ">predicate=is\npredicates=is\npredicates.is.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches\n"
	for _, test := range []struct{ connector, worker, want string }{
		{"value.converter=org.apache.kafka.connect.json.JsonConverter", "", "value-format: json-schema\n"},
		{"value.converter.schemas.enable=true", "", "value-format: json\n"},
		{"key.converter=JsonConverter\nkey.converter.schemas.enable=False ", "", "key-format: json\n"},
		{"value.converter=io.debezium.converters.BinaryDataConverter\nvalue.converter.delegate.converter.type=" + jsonConverter, "", "binary-or-json-schema\n"},
		{">route.topic.regex=(.*)Event\n>route.topic.replacement=$1_v1", "", "topic-regex: (.*)Event\ntopic-replacement: ${1}_v1\n"},
		{">route.by.field=Kind\n>route.topic.replacement=all", "", "topic: all\n"},
		{">table.field.event.key=a->>b", "", `key-column: '"a->>b"'`},
		{">table.field.event.key=null", "", "key-column: 'null'\n"},
		{">table.expand.json.payload=true\n>table.json.payload.null.behavior=optional_bytes", "", "expand-json: true\nkeep-json-nulls: true\n"},
		{">table.fields.additional.placement=a:Envelope:b, n : partition", "", "envelope: b=a\npartition-column: n\n"},
		{`table.include.list=app\\.OutboxEvent,app.signal` + "\nsignal.data.collection=app.signal", "", "table: app.\"OutboxEvent\"\n"},
		{"database.hostname=${env:HOST}\ndatabase.dbname=o'k db", "", `database-url: port=5432 dbname='o\'k db' user=cdc`},
		{"database.password=${dir:/run/secrets:db}", "", "database-password-file: /run/secrets/db\n"},
		{"database.ssl=true", "", "the equivalent of the JDBC option database.ssl,"},
		{"decimal.handling.mode=String\ntime.precision.mode=connect\nbinary.handling.mode=hex", "", "decimal-mode: string\ntime-mode: connect\nbinary-mode: hex\n"},
		{"publication.name=Outbox\nslot.name=shop", "", "slot: shop\npublication: outbox\n"},
		{"producer.override.bootstrap.servers=SASL_SSL://other:1\nproducer.override.security.protocol=SASL_PLAINTEXT", "", "brokers: other:1\nkafka-tls: false\n"},
		{predicate + "predicates.is.pattern=shop.public.out.*", "", "cloudevents: false\n"},
		{"", "producer.ssl.truststore.type=PEM\nproducer.ssl.truststore.location=/ca.pem", "kafka-ca-file: /ca.pem\n"},
		{"", "producer.sasl.mechanism=AWS_MSK_IAM", "kafka-sasl: aws-msk-iam\ntable"},
		{"", "producer.sasl.mechanism=OAUTHBEARER\nproducer.sasl.oauthbearer.token.endpoint.url=https://idp.example/token\n" +
			"producer.sasl.jaas.config=Module required clientId='relay' clientSecret='hunter2' scope=kafka;",
			"kafka-username: relay\nkafka-oauth-token-url: https://idp.example/token\nkafka-oauth-scopes: kafka\n"},
		{"", "exactly.once.source.support=enabled\nproducer.compression.type=lz4\nhunter2", "compression: lz4\ndelivery: exactly-once\n"},
	} {
		if file, err := importWith(t, test.connector, test.worker); !strings.Contains(file, test.want) {
			t.Errorf("%q gave %v\n%s", test, err, comment.ReplaceAllString(file, ""))
		}
	}
}

func TestOptionsThatDebeziumIgnoresChangeNoSettingAndAreListed(t *testing.T) {
	plain, _ := importWith(t, "", "")
	for _, test := range []struct{ line, reason string }{
		{"transforms.outbox.table.field.payload=body", unknownToDebezium},
		{"transforms.outbox.route.by.feild=kind", unknownToDebezium},
		{"table.field.event.key=ref", unknownToDebezium},
		{"bootstrap.servers=other:9092", unknownToDebezium},
		{"transforms.outbox.table.field.event.payload.id=ref", onlyRelease1},
		{"table.whitelist=public.other", onlyRelease1},
		{"column.blacklist=public.outbox.payload", onlyRelease1},
		{"topic.delimiter=_", notInRecords},
		{"schema.include.list=app, Pub[a-z]+", notInRecords},
		{"schema.include.list=${env:SCHEMA}", notInRecords},
		{"schema.exclude.list=pub", notInRecords},
		{"database.server.id=7", "Debezium only hands them to its JDBC driver"},
		{"column.exclude.list=public.outbox.created_at,public.users.payload", "they change no routed column"},
		{"column.include.list=public.outbox.(id|aggregate.*|payload|type|tenant)", "they change no routed column"},
		{"column.propagate.source.type=.*", "they change no routed column"},
		{"schema.name.adjustment.mode=avro", notInRecords},
		{"converters=", "they are empty"},
	} {
		file, err := importWith(t, test.line, "")
		if comment.ReplaceAllString(file, "") != comment.ReplaceAllString(plain, "") {
			t.Errorf("%s gave %v\n%s", test.line, err, file)
		}
		name, _, _ := strings.Cut(test.line, "=")
		listed := regexp.MustCompile("as " + test.reason + `:\n(#   .*\n)*#   ` + name + `\n`)
		if !listed.MatchString(file) || strings.Contains(file, "typos") != (test.reason == unknownToDebezium) {
			t.Errorf("%s is not listed under %q in\n%s", name, test.reason, file)
		}
	}
}

func TestSpellingsOfDebezium1(t *testing.T) {
	const whitelist = "table.include.list=\ntable.whitelist=app.events\n"
	for lines, want := range map[string]string{
		release1Lines + whitelist: "table: app.events\n",
		whitelist:                 "Debezium 2 and later ignore table.whitelist",
		release1Lines + ">table.field.event.payload.id=ref":                           "key-column: ref\n",
		release1Lines + ">table.field.event.payload.id=ref\n>table.field.event.key=k": "key-column: k\n",
		release1Lines + ">table.field.event.key=k":                                    "never NULL",
		release1Lines + envelopeWithSchema:                                            "envelope-name: old.public.outbox.{aggregatetype}.Value\n",
	} {
		if file, err := importWith(t, lines, ""); !strings.Contains(file, want) {
			t.Errorf("%q gave %v\n%s", lines, err, file)
		}
	}
}

func TestSlotOfAnotherPluginIsNotAdopted(t *testing.T) {
	long := strings.Repeat("s", sqltext.MaxNameLength)
	for lines, slot := range map[string]string{
		"plugin.name=": "cdcrelay_debezium", "plugin.name=wal2json_rds\npublication.name=unused\nslot.name=" + long: ("cdcrelay_" + long)[:sqltext.MaxNameLength],
	} {
		file, err := importWith(t, lines, "")
		if !strings.Contains(file, "\nslot: "+slot+"\nkey-format") || !strings.Contains(file, "new.slot_name = '"+slot+"'") {
			t.Errorf("%q gave %v\n%s", lines, err, file)
		}
	}
}

func TestWhatWouldChangeRecordsIsRefused(t *testing.T) {
	for _, test := range []struct{ connector, worker, mention string }{
		{"connector.class=io.debezium.connector.mysql.MySqlConnector", "", "connector.class"},
		{"value.converter=io.confluent.connect.avro.AvroConverter", "", "infers a schema"},
		{"", "key.converter=io.apicurio.registry.utils.converter.ExtJsonConverter", "worker: key.converter"},
		{"", "value.converter.decimal.format=NUMERIC", "decimal.format"},
		{"key.converter=${env:CONVERTER}", "", "reference"},
		{"transforms=outbox,more\ntransforms.more.type=Other", "", "transforms.more.type"},
		{"transforms=", "", "EventRouter"},
		{">predicate=is\npredicates.is.type=TopicNameMatches\npredicates.is.pattern=other", "", "selects the table"},
		{"value.converter=StringConverter\n>table.expand.json.payload=true", "", "Struct"},
		{"value.converter=JsonConverter\n>table.fields.additional.placement=a:envelope\n>table.field.event.schema.version=v", "", "schema.version"},
		{">table.fields.additional.placement=a:footer", "", "column:header"},
		{">table.fields.additional.placement=a:header:lsn", "", "sets the header lsn itself"},
		{">route.topic.regex=(?<routedByValue>(?!x).*)", "", "RE2"},
		{">route.topic.regex=(?<routedByValue>[a-z&&[^b]]*)", "", "RE2"},
		{">route.topic.regex=(.*)", "", "no such group"},
		{">route.topic.replacement=${STAGE}.${routedByValue}", "", "no such group as ${STAGE}; if that is a variable"},
		{">route.topic.replacement=${env:PREFIX}.${routedByValue}", "", "reference"},
		{">table.field.event.payload.id=ref\ndatabase.server.name=shop", "", "could be for either"},
		{release1Lines + "column.blacklist=public.outbox.payload", "", "column.blacklist"},
		{release1Lines + "database.server.name=my-shop\n" + envelopeWithSchema, "", "adjusts the name"},
		{"topic.delimiter=_\n" + envelopeWithSchema, "", "topic.delimiter"},
		{"converters=mine\nmine.type=com.example.Mine", "", "Java code"},
		{"slot.stream.params=origin=none", "", "what Postgres sends"},
		{"", "key.converter.converter.encoding=UTF-16", "converter.encoding"},
		{`table.include.list=tenant_\\d+.outbox`, "", "only * for any characters"},
		{"table.include.list=outbox", "", "as schema.table"},
		{"table.include.list=public." + strings.Repeat("o", 64), "", "table.include.list (the name is longer"},
		{"schema.include.list=app,pub", "", "schema.include.list (it leaves out the outbox's schema"},
		{"schema.exclude.list=audit,PUB.*", "", "schema.exclude.list (it leaves out the outbox's schema"},
		{"table.include.list=.*\nschema.exclude.list=audit", "", "cannot leave schemas out"},
		{"table.include.list=t_.*[.]outbox\ncolumn.exclude.list=t_1.outbox.payload", "", "cannot tell which columns"},
		{"table.include.list=a.outbox,b.outbox\ncolumn.exclude.list=b.outbox.payload", "", `routed column "payload"`},
		{"plugin.name=test_decoding", "", "plugin.name"},
		{"column.mask.with.3.chars=public.outbox.PAYLOAD", "", `column.mask.with.3.chars (it changes or leaves out the routed column "payload"`},
		{"column.mask.hash.SHA-256.with.salt.hunter2=a,.*tenant", "", "column.mask.hash.SHA-256.with.salt ("},
		{"column.include.list=public.outbox.(id|aggregate.*|payload|type)", "", `routed column "tenant"`},
		{"column.exclude.list=(?!x).*", "", "cannot tell which columns"},
		{"key.converter=JsonConverter\ncolumn.propagate.source.type=.*", "", "column.propagate.source.type"},
		{">table.expand.json.payload=true\n>field.name.adjustment.mode=avro", "", "field.name.adjustment.mode"},
		{"decimal.handling.mode=exact", "", "decimal.handling.mode"},
		{"skipped.operations=u,c", "", "every insert"},
		{"producer.override.partitioner.class=com.example.Mine", "", "Java code"},
		{"", "producer.partitioner.ignore.keys=true", "partitioner.ignore.keys"},
		{"", "producer.sasl.mechanism=", "GSSAPI"},
		{"hunter2", "", "no value"},
		{"", "key.converter=", "neither the connector nor the worker sets key.converter"},
	} {
		file, err := importWith(t, test.connector, test.worker)
		if file != "" || problem.KindOf(err) != problem.Usage || !strings.Contains(err.Error(), test.mention) {
			t.Errorf("%q gave %v", test, err)
		}
	}
}

func TestRefusedConverterIsNotTakenForStringConverter(t *testing.T) {
	for _, class := range []string{"io.confluent.connect.avro.AvroConverter", "com.example.Mine"} {
		_, err := importWith(t, ">table.expand.json.payload=true\nvalue.converter="+class, "")
		if err == nil || !strings.Contains(err.Error(), "value.converter (") || strings.Contains(err.Error(), "Struct") {
			t.Errorf("%s gave %v", class, err)
		}
	}
}

func TestHeartbeatQueryOnTheOutboxGetsAReminder(t *testing.T) {
	for query, reminds := range map[string]bool{
		"DELETE FROM public.OUTBOX WHERE sent":             true,
		`INSERT INTO "outbox"(type) VALUES ('ping')`:       true,
		"UPDATE outbox_heartbeat SET at = now()":           false,
		"SELECT pg_logical_emit_message(true, 'beat', '')": false,
	} {
		file, err := importWith(t, "heartbeat.action.query="+query, "")
		if err != nil || strings.Contains(file, "Run heartbeat.action.query") != reminds {
			t.Errorf("%s gave %v\n%s", query, err, file)
		}
	}
}

func TestUnreadableFilesSayWhy(t *testing.T) {
	for content, mention := range map[string]string{
		" \n": "empty", "{\n/* ours\n*/ \"a\": 1 \"b\": 2}": "not valid JSON near line 3",
		`connector.class="a"`: "quotes", "kind: Secret\nspec: [a]": "holds no connector", "kind: [": "not valid YAML",
		"apiVersion: v1\nkind: ConfigMap\ndata:\n  a.json: |\n    {\n    \"connector.class\": a}": "not valid JSON near line 6",
		"kind: KafkaConnector\nspec:\n  config:\n    a: {{ .Values.a }}":                          "helm template", "kind: List\nitems: &a [{kind: List, items: *a}]": "holds no connector",
		"services:connector.class=a": "holds no connector", "CREATE SOURCE CONNECTOR a WITH (\n'a' = 1,\nb)": "not valid SQL near line 2",
	} {
		if _, err := ReadConnector([]byte(content), 0); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("%.30q gave %v", content, err)
		}
	}
}

func FuzzImport(f *testing.F) {
	for _, name := range []string{"connector.json", "connector.properties", "strimzi.yaml", "server.properties", "register.sh"} {
		f.Add(sample(f, name), sample(f, "worker.properties"))
	}
	for _, file := range filesAround(string(sample(f, "connector.json"))) {
		f.Add([]byte(file), sample(f, "worker.properties"))
	}
	f.Add(sample(f, "strimzi.yaml"), sample(f, "strimzi.yaml"))
	f.Fuzz(func(t *testing.T, connector, worker []byte) {
		file, err := importFiles(connector, worker)
		if err != nil && problem.KindOf(err) != problem.Usage {
			t.Fatalf("not a usage problem: %v", err)
		}
		var settings struct{ Topic string }
		if err == nil && (yaml.Unmarshal([]byte(file), &settings) != nil || settings.Topic == "") {
			t.Fatalf("unusable file:\n%s", file)
		}
	})
}
