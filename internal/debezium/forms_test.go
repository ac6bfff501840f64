package debezium

import (
	"strings"
	"testing"

	"cdcrelay/internal/problem"
)

func TestConnectorIsFoundInACurlCommand(t *testing.T) {
	body := string(sample(t, "connector.json"))
	want, _ := importFiles([]byte(body), sample(t, "worker.properties"))
	escaped := strings.ReplaceAll(body, "$", `\$`)
	for _, script := range []string{
		"curl -X POST localhost:8083/connectors \\\n  -d '" + body + "'",
		"$ curl --json='" + body + "' localhost:8083/connectors",
		`curl -d "` + strings.ReplaceAll(escaped, `"`, `\"`) + `"`,
		"#!/bin/sh\n# It's ours.\nuntil curl -s $URL; do sleep 1; done\ncurl -d @- <<EOF\n" + escaped + "EOF\n",
		"BODY=$(cat <<'EOF'\n" + body + "EOF\n)\ncurl -d \"$BODY\"",
	} {
		for _, newline := range []string{"\n", " \r\n"} {
			got, err := importFiles([]byte(strings.ReplaceAll(script, "\n", newline)), sample(t, "worker.properties"))
			if err != nil || got != want {
				t.Errorf("%.50q gave %v\n%s", script, err, got)
			}
		}
	}
}

func TestWhatTheShellSubstitutesIsNotGuessed(t *testing.T) {
	script := string(sample(t, "register.sh"))
	if file, err := importFiles([]byte(script), sample(t, "worker.properties")); !strings.Contains(file, "Set PGHOST") {
		t.Errorf("a variable for the host gave %v\n%s", err, file)
	}
	// Without its backslash, this is the shell's variable, and never reached Debezium.
	_, err := importFiles([]byte(strings.Replace(script, `\${routed`, "${routed", 1)), sample(t, "worker.properties"))
	if err == nil || !strings.Contains(err.Error(), "route.topic.replacement") {
		t.Errorf("a variable in the topic gave %v", err)
	}
}

func TestFlawedFormsAreNamedWithTheirLine(t *testing.T) {
	body := string(sample(t, "connector.json"))
	for _, test := range []struct{ content, mention string }{
		{"curl -d @outbox.json localhost:8083/connectors", "curl command or a shell script that holds the JSON of 0"},
		{"\ncurl -d '" + body, "not a valid shell script near line 2"},
		{"\n\ncurl -d '" + strings.Replace(body, `"cdc",`, `"cdc"`, 1) + "'", "curl command: not valid JSON near line 11"},
		{strings.Replace(string(sample(t, "strimzi.yaml")), "topic.prefix:", `topic.prefix":`, 1), "line 33 has a quote"},
		{strings.Replace(body, `"topic.prefix"`, `"topic.prefix\""`, 1), "line 11 has a quote"},
		{"name=outbox\n'database.password'=hunter2", "line 2 has a quote"},
		{"name=outbox\n\u200bslot.name=shop", "line 2 has a quote or another stray character"},
	} {
		_, err := ReadConnector([]byte(test.content), 0)
		if problem.KindOf(err) != problem.Usage || !strings.Contains(err.Error(), test.mention) || strings.Contains(err.Error(), secret) {
			t.Errorf("%.40q gave %v, want %q", test.content, err, test.mention)
		}
	}
}

// importServer adds lines to the sample server, with > for the router's prefix.
func importServer(t *testing.T, lines string) (string, error) {
	t.Helper()
	properties, err := ReadConnector(append(sample(t, "server.properties"), strings.ReplaceAll(lines, ">", "debezium.transforms.outbox.")...), 0)
	if err != nil {
		return "", err
	}
	file, err := Translate(properties, nil)
	if strings.Contains(string(file), secret) {
		t.Errorf("a secret is in %s", file)
	}
	return string(file), err
}

func TestDebeziumServerIsImported(t *testing.T) {
	const withSchemas = "key-format: json-schema\nvalue-format: json-schema\nheader-format: json-schema\ntopic: '{aggregatetype}.events'\n"
	for _, test := range []struct{ lines, want string }{
		{"", "database-url: host=db.internal dbname=shop user=cdc\nbrokers: kafka-1:9092\ntable: public.outbox\n"},
		{"", withSchemas},
		{"", "#   debezium.source.table.include.list\n"},
		{"", "#   quarkus.log.level\n"},
		{`quarkus.log.category."io.debezium".level=DEBUG`, "#   quarkus.log.category.\"io.debezium\".level\n"},
		{"quarkus.profile=prod\n%dev.debezium.format.key=avro", withSchemas},
		{`>route.topic.replacement=\\${routedByValue}.events`, withSchemas},
		{"debezium.source.value.converter=StringConverter\n%dev.debezium.format.key=avro", withSchemas},
		{"debezium.format.schemas.enable=false\ndebezium.format.key.schemas.enable=true", "key-format: json-schema\nvalue-format: json\nheader-format: json\n"},
		{"debezium.source.value.converter.schemas.enable=false", "value-format: json\nheader-format: json-schema\n"},
		{"debezium.format.key=simplestring\ndebezium.format.header.class=SimpleHeaderConverter", "key-format: string\nvalue-format: json-schema\nheader-format: string\n"},
		{"debezium.source.exactly.once.support=required\ndebezium.source.producer.override.compression.type=lz4", "brokers: kafka-1:9092\ntable"},
		{"debezium.source.slot.name=${SLOT:shop}", "slot: shop\n"},
		{"debezium.source.slot.name=${SLOT:shop}", "the variable SLOT was not set"},
		{"debezium.sink.kafka.producer.security.protocol=SSL", "kafka-tls: true\n"},
		// The server's Kafka sink passes on neither a record's partition nor its timestamp.
		{">table.field.event.timestamp=at\n>table.fields.additional.placement=n:partition", "payload-column: payload\ntrace-column"},
		{">table.fields.additional.placement=n:partition", "cloudevents: false\n\n"},
	} {
		if file, err := importServer(t, test.lines); !strings.Contains(file, test.want) {
			t.Errorf("%q gave %v\n%s", test, err, file)
		}
	}
}

func TestDebeziumServerIsRefusedInItsOwnWords(t *testing.T) {
	for lines, mention := range map[string]string{
		"debezium.sink.type=pulsar":                                    "debezium.sink.type is not kafka or rabbitmq",
		"debezium.sink.kafka.producer.bootstrap.servers=":              "no debezium.sink.kafka.producer.bootstrap.servers",
		"%prod.quarkus.debezium.slot.name=shop":                        "%prod.quarkus.debezium.slot.name (",
		"quarkus.profile=dev\n%dev.debezium.format.key=avro":           "%dev.debezium.format.key (",
		"quarkus.config.locations=more.properties":                     "quarkus.config.locations (",
		"debezium.sink.kafka.producer.serializer.encoding=UTF-16":      "debezium.sink.kafka.producer.serializer.encoding (",
		"debezium.format.value=avro":                                   "debezium.format.value (",
		"debezium.format.apicurio.registry.url=http://registry":        "debezium.format.key (",
		"debezium.source.table.include.list=${TABLE}":                  "debezium.source.table.include.list (",
		"%prod.debezium.source.slot.name=shop":                         "%prod.debezium.source.slot.name (",
		"debezium.sink.kafka.producer.value.serializer=JsonSerializer": "debezium.sink.kafka.producer.value.serializer (",
	} {
		if _, err := importServer(t, lines); problem.KindOf(err) != problem.Usage || !strings.Contains(err.Error(), mention) {
			t.Errorf("%s gave %v", lines, err)
		}
	}
}

func TestDollarQuotesAreDecoded(t *testing.T) {
	body := strings.Replace(string(sample(t, "connector.json")), `"topic.prefix"`, `"transforms.outbox.route.topic.regex": "(?<routedByValue>\\w+)%s", "topic.prefix"`, 1)
	want, _ := importFiles([]byte(body), sample(t, "worker.properties"))
	// A browser's "Copy as cURL" writes this.
	script := "curl --data-raw $'" + strings.NewReplacer(`\`, `\\`, "\n", `\n`).Replace(body) + "'"
	if got, err := importFiles([]byte(script), sample(t, "worker.properties")); err != nil || got != want {
		t.Errorf("gave %v\n%s", err, got)
	}
}

func TestJSONThatAScriptRewritesIsRefused(t *testing.T) {
	body := string(sample(t, "connector.json"))
	for script, tool := range map[string]string{
		"cat <<'EOF' | envsubst | curl -d @-\nBODYEOF":                          "envsubst",
		"/bin/sed s/shop/prod/ <<'EOF' | curl -d @-\nBODYEOF":                   "sed",
		"J='BODY'\nK=$(echo \"$J\" | jq '.config.a = 1')\ncurl -d \"$K\"":       "jq",
		"read -d '' J <<'EOF'\nBODYEOF\ncurl -d \"${J//shop/prod}\"":            "${…/…/…}",
		"cat >c.json <<'EOF'\nBODYEOF\nsed -i s/a/b/ c.json\ncurl -d @c.json":   "sed",
		"echo 'BODY' | curl -d @- | jq '.tasks | length'":                       "",
		"J='BODY'\necho \"$J\" | jq -c .config | curl -d @-":                    "",
		"R=$(curl -d 'BODY')\necho \"$R\" | sed s/a/b/\nsed -i s/a/b/ other.sh": "",
	} {
		_, err := ReadConnector([]byte("#!/bin/bash\n"+strings.Replace(script, "BODY", body, 1)+"\n"), 0)
		if (err == nil) != (tool == "") || err != nil && !strings.Contains(err.Error(), "JSON with "+tool) {
			t.Errorf("%q gave %v", script, err)
		}
	}
}

func TestAVariableInANameIsRefused(t *testing.T) {
	script := strings.Replace(string(sample(t, "register.sh")), "transforms.outbox.route.topic", "transforms.$NAME.route.topic", 1)
	if _, err := ReadConnector([]byte(script), 0); err == nil || !strings.Contains(err.Error(), "variable in an option's name") {
		t.Errorf("gave %v", err)
	}
}

func TestPastedEnvironmentVariablesAreRefused(t *testing.T) {
	for _, line := range []string{
		"DEBEZIUM_FORMAT_KEY=" + secret, "debezium_format_key=json", "export DEBEZIUM_FORMAT_KEY=json", `  - "DEBEZIUM_FORMAT_KEY=json"`,
		"QUARKUS_PROFILE: dev", "CONNECT_VALUE_CONVERTER_SCHEMAS_ENABLE=false",
	} {
		_, err := ReadWorker([]byte("name=outbox\n" + line))
		if err == nil || !strings.Contains(err.Error(), "line 2 sets an environment variable") || strings.Contains(err.Error(), secret) {
			t.Errorf("%s gave %v", line, err)
		}
	}
}

func TestOnlyTheServersOwnPropertiesAreListed(t *testing.T) {
	if file, err := importServer(t, "debezium.format.key=json"); !strings.Contains(file, "debezium.format.key") || strings.Contains(file, "debezium.format.header") {
		t.Errorf("gave %v\n%s", err, file)
	}
}

// importWith and importServer fail the test if their output has the secret.
func TestSecretsInOddPlacesAreNotPrinted(t *testing.T) {
	const oauth = "producer.sasl.mechanism=OAUTHBEARER\nproducer.sasl.oauthbearer.token.endpoint.url="
	for _, test := range []struct{ connector, worker string }{
		{"database.dbname=shop?password=" + secret, ""},
		{"database.hostname=cdc:" + secret + "@db", ""},
		{"database.password=\n" + secret + ".x", ""},
		{"", "producer.ssl.key.password=\n" + secret + ".x"},
		{"", oauth + "https://id/token?client_secret=" + secret},
		{"", oauth + "https://cdc:" + secret + "@id/token"},
	} {
		_, _ = importWith(t, test.connector, test.worker)
	}
	_, _ = importServer(t, secret+".x")
}

func TestOptionsAreReadAsDebeziumReadsThem(t *testing.T) {
	const predicate = ">predicate=is\n>negate=true\npredicates=is\npredicates.is.type=TopicNameMatches\npredicates.is.pattern=shop.*\n"
	for lines, mention := range map[string]string{
		`column.mask.with.5.chars=a.b.c, public.outbox.pay[a-z]{3\\,9}`:            `routed column "payload"`,
		"plugin.name=decoderbufs\nslot.name=" + strings.Repeat("a", 54) + `\nb: c`: "slot.name (",
		predicate + "topic.prefix=${env:PREFIX}":                                   "topic.prefix (",
		"decimal.handling.mode=exact":                                              "only precise, string and double",
	} {
		if _, err := importWith(t, lines, ""); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("%s gave %v", lines, err)
		}
	}
}

func TestAConnectorThatConfirmsNothingGetsAReminder(t *testing.T) {
	for _, line := range []string{"flush.lsn.source=false", "lsn.flush.mode=manual"} {
		if file, err := importWith(t, line, ""); !strings.Contains(file, "Let Debezium confirm") {
			t.Errorf("%s gave %v\n%s", line, err, file)
		}
	}
}
