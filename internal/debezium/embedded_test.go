package debezium

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

const sinkConnector = `{"name": "sink", "config": {"connector.class": "JdbcSinkConnector"}}`

func indented(text string) string {
	return "      " + strings.ReplaceAll(text, "\n", "\n      ") + "\n"
}

// filesAround puts a connector's JSON into each form of file, beside things that are not outbox connectors.
func filesAround(body string) map[string]string {
	curl := "curl -d '" + body + "' localhost:8083/connectors\n"
	var parsed struct{ Config map[string]json.RawMessage }
	_ = json.Unmarshal([]byte(body), &parsed) // A flaw shows in the test, as a statement without options.
	config, _ := json.Marshal(parsed.Config)
	var options []string
	for name, value := range parsed.Config {
		options = append(options, fmt.Sprintf("'%s' = %s", name, strings.ReplaceAll(string(value), `"`, "'")))
	}
	return map[string]string{
		"comments":   "// It's \"ours\".\n" + strings.NewReplacer(`"cdc",`, `"cdc", /* a, } */ # b`, `header"`, `header",`).Replace(body),
		"array":      "[" + sinkConnector + "," + body + "]",
		"ConfigMap":  "apiVersion: v1\nkind: Service\nspec: [a]\n---\napiVersion: v1\nkind: ConfigMap\ndata:\n  a: |\n" + indented(body) + "  b: '" + sinkConnector + "'",
		"List":       "apiVersion: v1\nkind: List\nitems:\n  - kind: KafkaConnector\n    spec:\n      class: " + postgresConnector + "\n      config:\n" + indented(indented(string(config))),
		"YAML":       "name: outbox\nconfig:\n" + indented(strings.NewReplacer(`{"`, "", `,"`, "\n", `":`, ": ").Replace(strings.TrimSuffix(string(config), "}"))),
		"Job":        "apiVersion: batch/v1\nkind: Job\nspec:\n  args:\n    - |\n" + indented(curl),
		"Compose":    "services:\n  register:\n    command: |\n" + indented(strings.ReplaceAll(curl, "$", "$$")),
		"http":       "# Ours\nPOST {{connect}}/connectors\nContent-Type: application/json\n\n" + body + "\n###\nGET http://localhost:8083/connectors\n",
		"Markdown":   "Set `connector.class` like this:\n```json\n" + sinkConnector + "\n```\nThen:\n```sh\n" + curl + "```\n",
		"ksqlDB":     "-- Ours\ncreate source connector outbox with (\n" + strings.Join(options, ", -- so\n") + "\n);",
		"twice":      "#!/bin/sh\n" + curl + "curl -d '" + sinkConnector + "'\n" + curl,
		"in a shell": "#!/bin/sh\ndocker exec -i connect sh <<'EOF'\n" + curl + "EOF\n",
	}
}

func TestConnectorIsFoundInsideOtherFiles(t *testing.T) {
	body := sample(t, "connector.json")
	want, _ := importFiles(body, sample(t, "worker.properties"))
	for form, file := range filesAround(string(body)) {
		for _, newline := range []string{"\n", "\r\n"} {
			if got, err := importFiles([]byte(strings.ReplaceAll(file, "\n", newline)), sample(t, "worker.properties")); got != want {
				t.Errorf("%s with %q gave %v\n%s", form, newline, err, got)
			}
		}
	}
	// Compose would put its own variable in place of this group.
	unescaped := strings.ReplaceAll(filesAround(string(body))["Compose"], "$$", "$")
	if _, err := importFiles([]byte(unescaped), sample(t, "worker.properties")); err == nil || !strings.Contains(err.Error(), "route.topic.replacement") {
		t.Errorf("a variable of Compose gave %v", err)
	}
}

func TestConnectorIsReadFromPlainYAML(t *testing.T) {
	const flat = "connector.class: " + postgresConnector + "\ntransforms: r\ntransforms.r.type: EventRouter\n"
	nested := "  - name: shop\n    config: &shop\n" + indented(flat+"slot.name: one")
	for _, test := range []struct {
		file   string
		number int
		slot   string
	}{
		{flat + "slot.name: 'one'", 0, "one"},
		{flat + "slot.name: one # Ours", 0, "one"},
		{flat + `slot.name: \u006fne`, 0, "one"}, // These are Java properties.
		{"name: shop\nconfig:\n" + indented(flat+`slot.name: "one"`), 0, "one"},
		{"replicas: 2\nconfig: [a]\nconnectors:\n" + nested, 0, "one"},
		{"connectors:\n" + nested + "  - name: bank\n    config: {<<: *shop, slot.name: two}", 2, "two"},
	} {
		if options, err := ReadConnector([]byte(test.file), test.number); options["slot.name"] != test.slot {
			t.Errorf("%s\ngave %v, %v", test.file, options, err)
		}
	}
	for file, mention := range map[string]string{
		// A chart may add anything to shared defaults, so those are no connector.
		"defaults:\n" + indented(flat):                        "holds no connector",
		"config:\n" + indented(flat+"transforms: s"):          "not valid YAML near line 5",
		"config:\n" + indented(flat+"database: {port: 5432}"): "not valid YAML near line 5",
	} {
		if _, err := ReadConnector([]byte(file), 0); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("%s\ngave %v", file, err)
		}
	}
}

func TestOneOfSeveralConnectorsIsChosenByNumber(t *testing.T) {
	body := string(sample(t, "connector.json"))
	file := []byte("[" + body + "," + sinkConnector + "," + strings.NewReplacer(`"shop"`, `"bank"`, `"name": "outbox"`, `"name": "bank"`).Replace(body) + "]")
	for _, number := range []int{0, 3, -1} {
		if _, err := ReadConnector(file, number); err == nil || !strings.Contains(err.Error(), "--connector 1 for outbox, --connector 2 for bank") {
			t.Errorf("%d gave %v", number, err)
		}
	}
	if options, err := ReadConnector(file, 2); options["database.dbname"] != "bank" {
		t.Errorf("the second is %v, %v", options["database.dbname"], err)
	}
}

func TestVariablesHaveOnlyTheValuesThatTheScriptGivesThem(t *testing.T) {
	const unknown = "table.include.list (import cannot resolve"
	script := strings.NewReplacer("public.outbox", "${T}", `"$DB_HOST",`, `"$DB_HOST", "database.port": $PORT,`).Replace(string(sample(t, "register.sh")))
	for _, test := range []struct{ before, after, want string }{
		{"S=app\nexport T=\"$S\".'events'", "", "table: app.events\n"},
		{"T=${T:-app.events}", "", "table: app.events\n"},
		{"T=${OUTBOX:-app.events}", "", "the variable OUTBOX was not set"},
		{". ./env\nT=app.events", "", "table: app.events\n"},
		{"T=a.b DB_HOST=db PORT=5433", "", "host=db port=5433"},
		{"T=a.b DB_HOST=${DB_HOST:-localhost} PORT=${PORT:-1}", "", "Set PGHOST to what database.hostname refers to.\n#   Set PGPORT"},
		{"", "T=app.events", unknown},
		{"T=app.events\nsource ./env", "", unknown},
		{". ./env\nT=${T:-app.events}", "", unknown},
		{"T=app.events\nif true; then T=app.other; fi", "", unknown},
		{"test -z \"$A\" && T=app.events", "", unknown},
		{"T=app.events true", "", unknown},
		{"T=app.events\nread -r T", "", unknown},
		{"T=app.events\nfor T in a.b; do :; done", "", unknown},
		{"T=${1:-app.events}", "", unknown},
		{"T=$(cat table)", "", unknown},
		{"A=app.events\nT=${A%s}", "", unknown},
		{"declare -u T=app.events", "", unknown},
	} {
		got, err := importFiles([]byte(strings.Replace(script, "\n", "\n"+test.before+"\n", 1)+test.after), sample(t, "worker.properties"))
		if !strings.Contains(fmt.Sprint(got, err), test.want) {
			t.Errorf("%q gave %v\n%s", test, err, got)
		}
	}
}

func TestNamesOfAnAdoptedSlotMayBeReferences(t *testing.T) {
	const lines = "slot.name=${env:SLOT}\npublication.name={{ .Values.publication }}"
	wantImport(t, lines, "", "Set CDCRELAY_SLOT to what slot.name refers to.\n#   Set CDCRELAY_PUBLICATION")
	wantImport(t, lines, "", "table: public.outbox\nadopt-slot: true\n")
}

func TestParametersOfAnOpenShiftTemplateAreVariables(t *testing.T) {
	list := filesAround(strings.NewReplacer("public.outbox", "${TABLE}", "db.internal", "${HOST}").Replace(string(sample(t, "connector.json"))))["List"]
	template := strings.NewReplacer("kind: List", "kind: Template", "items:", "objects:").Replace(list) + "parameters:\n  - {name: HOST, value: localhost}\n"
	for parameter, wants := range map[string][]string{
		"  - {name: TABLE, value: app.events}": {"table: app.events\n", "the variable TABLE was not set", "Set PGHOST", "topic: '{aggregatetype}.events'"},
		"  - {name: TABLE, required: true}":    {"table.include.list (import cannot resolve"},
	} {
		got, err := importFiles([]byte(template+parameter), sample(t, "worker.properties"))
		for _, want := range wants {
			if !strings.Contains(fmt.Sprint(got, err), want) {
				t.Errorf("%q lacks %q: %v\n%s", parameter, want, err, got)
			}
		}
	}
}

func TestAReminderIsGivenOnce(t *testing.T) {
	file, err := importWith(t, "table.include.list=\ntable.whitelist=public.outbox,public.orders\n>predicate=is\n"+topicPredicate(".*outbox"), "")
	if strings.Count(file, "Debezium 2 and later ignore") != 1 {
		t.Errorf("gave %v\n%s", err, file)
	}
}
