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
		{"curl -d '" + body + "'\ncurl -d '" + body + "'", "of 2 connectors"},
		{"\ncurl -d '" + body, "not a valid shell script near line 2"},
		{"\n\ncurl -d '" + strings.Replace(body, `"cdc",`, `"cdc"`, 1) + "'", "curl command: not valid JSON near line 11"},
		{strings.Replace(string(sample(t, "strimzi.yaml")), "topic.prefix:", `topic.prefix":`, 1), "line 33 has a quote"},
		{strings.Replace(body, `"topic.prefix"`, `"topic.prefix\""`, 1), "line 11 has a quote"},
		{"name=outbox\n'database.password'=hunter2", "line 2 has a quote"},
		{"name=outbox\n\u200bslot.name=shop", "line 2 has a quote or another stray character"},
	} {
		_, err := ReadConnector([]byte(test.content))
		if problem.KindOf(err) != problem.Usage || !strings.Contains(err.Error(), test.mention) || strings.Contains(err.Error(), secret) {
			t.Errorf("%.40q gave %v, want %q", test.content, err, test.mention)
		}
	}
}

// importServer adds lines to the sample server, with > for the router's prefix.
func importServer(t *testing.T, lines string) (string, error) {
	t.Helper()
	properties, err := ReadConnector(append(sample(t, "server.properties"), strings.ReplaceAll(lines, ">", "debezium.transforms.outbox.")...))
	if err != nil {
		t.Fatal(err)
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
		{`>route.topic.replacement=\\${routedByValue}.events`, withSchemas},
		{"debezium.source.value.converter=StringConverter\n%dev.debezium.format.key=avro", withSchemas},
		{"debezium.format.schemas.enable=false\ndebezium.format.key.schemas.enable=true", "key-format: json-schema\nvalue-format: json\nheader-format: json\n"},
		{"debezium.source.value.converter.schemas.enable=false", "value-format: json\nheader-format: json-schema\n"},
		{"debezium.format.key=simplestring\ndebezium.format.header.class=SimpleHeaderConverter", "key-format: string\nvalue-format: json-schema\nheader-format: string\n"},
		{"debezium.source.exactly.once.support=required\ndebezium.source.producer.override.compression.type=lz4", "brokers: kafka-1:9092\ntable"},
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
		"debezium.sink.type=pulsar":                                    "debezium.sink.type is not kafka",
		"debezium.sink.kafka.producer.bootstrap.servers=":              "no debezium.sink.kafka.producer.bootstrap.servers",
		"debezium.format.value=avro":                                   "debezium.format.value (",
		"debezium.format.apicurio.registry.url=http://registry":        "debezium.format.key (",
		"debezium.source.slot.name=${SLOT:shop}":                       "debezium.source.slot.name (",
		"%prod.debezium.source.slot.name=shop":                         "%prod.debezium.source.slot.name (",
		"debezium.sink.kafka.producer.value.serializer=JsonSerializer": "debezium.sink.kafka.producer.value.serializer (",
	} {
		if _, err := importServer(t, lines); problem.KindOf(err) != problem.Usage || !strings.Contains(err.Error(), mention) {
			t.Errorf("%s gave %v", lines, err)
		}
	}
}
