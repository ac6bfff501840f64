//go:build servers

package e2e

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "cdcrelay/test/rig"
)

type parsedContract struct{ Errors, Messages []string }

// parseContracts gives every document to one run of @asyncapi/parser, which is slow to start.
func parseContracts(t *testing.T, documents map[string]string) (parsed map[string]parsedContract) {
	t.Helper()
	script, err := filepath.Abs("testdata/parse-asyncapi.js")
	Must(t, err)
	node := exec.Command("node", append([]string{script}, slices.Collect(maps.Keys(documents))...)...)
	node.Dir = writeContractFiles(t, documents)
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	node.Env = append(os.Environ(), "NODE_PATH="+filepath.Join(cache, "cdcrelay", "asyncapi", "node_modules"))
	var stderr strings.Builder
	node.Stderr = &stderr
	out, err := node.Output()
	if err != nil {
		t.Fatalf("the parser, which `scripts/setup.sh asyncapi` installs: %v\n%s", err, &stderr)
	}
	Must(t, json.Unmarshal(out, &parsed))
	return parsed
}

func writeContractFiles(t *testing.T, files map[string]string) (folder string) {
	t.Helper()
	folder = t.TempDir()
	for name, content := range files {
		Must(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o700))
		Must(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
	}
	return folder
}

func TestAsyncAPIDocumentsAreValidStableAndHoldNoData(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Env["CDCRELAY_TOPIC"] = "shop.{aggregatetype}"
	r.MustExit(1, []string{"does not exist", "--no-sample"}, "asyncapi")
	r.Exec(unmanagedOutboxSQL)
	r.Exec(`ALTER TABLE outbox ADD IF NOT EXISTS headers jsonb, ADD "Tenant Id" text`)
	describe := func(flags ...string) string { return r.MustRun(append([]string{"asyncapi"}, flags...)...).Stdout }
	documents := map[string]string{"empty": describe()}

	const insert = `INSERT INTO outbox (aggregatetype, aggregateid, type, payload, headers, "Tenant Id")
		SELECT topic, 'private' || random(), type, '{"private": 1}', headers::jsonb, 'private' FROM (VALUES
		('order', 'Paid', '{"traceparent": "private"}'), ('order', 'App\Événement: #1', '{"content-type": "text/xml"}'),
		('refund', 'Paid', NULL), ('no topic', 'Parked', NULL)) kinds (topic, type, headers) ORDER BY random()`
	r.Exec(insert)
	schemas := writeContractFiles(t, map[string]string{
		"Paid.json": "\uFEFF" + `{"$schema": "http://json-schema.org/draft-07/schema#", "$id": "urn:paid",` + "\r\n" +
			`"properties": {"total": {"$ref": "shared/money.json#/$defs/amount"}, "earlier": {"$ref": "#"}}}`,
		"Rare.schema.json":  `{"enum": ["yes", "1.0", 1.0, null]}`,
		"shared/money.json": `{"$defs": {"amount": {"type": "integer", "minimum": 0}}}`,
	})
	book := r.Runbook("services.md", "The contract")
	book.Examples["--schemas schemas"], book.Examples["> asyncapi.yaml"] = "--schemas "+schemas, ""
	documents["sampled"], documents["unsampled"] = book.Step("The contract").Stdout, book.Step("The contract").Stdout
	for _, part := range []string{"traceparent:", "contentType: text/xml", "contentType: application/json", "topic: shop.refund", "schemas/Paid"} {
		if !strings.Contains(documents["sampled"], part) {
			t.Errorf("the document lacks %q", part)
		}
	}
	r.Exec(`DELETE FROM outbox;` + insert + ";" + insert)
	if again := describe("--schemas", schemas); again != documents["sampled"] {
		t.Errorf("other rows of the same kinds changed the document to:\n%s", again)
	}

	documents["json"] = describe("--json", "--schemas", schemas, "--header", "tenant=Tenant Id", "--cloudevents=false", "--key-column", "")
	documents["by-key"] = describe("--topic", "k.{aggregateid}.{Tenant Id}", "--type-column", "payload")
	documents["converted"] = describe("--schemas", schemas, "--topic-regex", `shop\.(.*)`, "--topic-replacement", "${1}.v1",
		"--value-format", "json", "--expand-json", "--key-format", "json", "--envelope", "kind=type")
	documents["oauth"] = describe("--no-sample", "--topic", "one", "--kafka-sasl", "oauthbearer", "--kafka-username", "private",
		"--kafka-oauth-token-url", "https://127.0.0.1/token?private", "--kafka-oauth-scopes", "kafka", "--kafka-cert-file", "private.pem")
	for _, mechanism := range []string{"plain", "scram-sha-256", "scram-sha-512", "aws-msk-iam"} {
		documents[mechanism] = describe("--no-sample", "--topic", "one", "--kafka-sasl", mechanism, "--kafka-password", "private")
	}
	readme := r.Runbook("../examples/licence/README.md", "The contract")
	readme.Examples["--schemas "] = "--schemas ../../examples/licence/"
	documents["licence"] = readme.Step("The contract").Stdout
	if kept, err := os.ReadFile("../../examples/licence/asyncapi.yaml"); err != nil || string(kept) != documents["licence"] {
		t.Errorf("examples/licence/asyncapi.yaml is not what its README's command prints (%v)", err)
	}
	toRabbitMQ := func(flags ...string) string { return describe(append(flags, "--brokers", "")...) }
	documents["rabbitmq"] = toRabbitMQ("--schemas", schemas, "--exchange", "events",
		"--rabbitmq-url", "amqps://private:private@127.0.0.1:1,127.0.0.1:2/shop", "--rabbitmq-cert-file", "private.pem")
	documents["queue"] = toRabbitMQ("--no-sample", "--topic", "one", "--exchange", "amq.default")
	for _, part := range []string{"protocol: amqps", "name: events", "vhost: shop", "messageType: Paid", "deliveryMode: 2", "type: X509"} {
		if !strings.Contains(documents["rabbitmq"], part) {
			t.Errorf("the document for RabbitMQ lacks %q", part)
		}
	}
	documents["spoilt"] = strings.Replace(documents["empty"], "action: send", "action: shout", 1)

	sampled := []string{"shop.order App\\Événement: #1", "shop.order Paid", "shop.refund Paid", "shop.{aggregatetype} Rare"}
	want := map[string][]string{
		"empty": {"shop.{aggregatetype} ?"}, "sampled": sampled, "json": sampled, "rabbitmq": sampled,
		"unsampled": {"shop.{aggregatetype} Paid", "shop.{aggregatetype} Rare"},
		"converted": {"order.v1 App\\Événement: #1", "order.v1 Paid", "refund.v1 Paid", "unknown Rare"},
		"by-key":    {"k.{aggregateid}.{Tenant_Id_d8eba846} ?"},
		"licence":   {"outbox.event.licence ApplicationSubmitted", "outbox.event.licence CaseOpened"},
	}
	parsed := parseContracts(t, documents)
	if len(parsed["spoilt"].Errors) == 0 {
		t.Error("the parser accepts a spoilt document")
	}
	delete(documents, "spoilt")
	for name, document := range documents {
		messages, listed := want[name]
		if !listed {
			messages = []string{"one ?"}
		}
		got := parsed[name]
		if slices.Sort(got.Messages); len(got.Errors) > 0 || !slices.Equal(got.Messages, messages) {
			t.Errorf("%s: got %q, want no errors and %q", name, got, messages)
		}
		if strings.Contains(document, "private") {
			t.Errorf("%s holds data or a secret:\n%s", name, document)
		}
	}
}

func TestAsyncAPISamplesALargeOutboxThroughout(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Exec(`CREATE TABLE outbox (id int, aggregatetype text, aggregateid text, payload bytea) PARTITION BY LIST (aggregatetype);
		CREATE TABLE old PARTITION OF outbox FOR VALUES IN ('old') WITH (fillfactor = 10);
		CREATE TABLE recent PARTITION OF outbox DEFAULT WITH (fillfactor = 10);
		INSERT INTO outbox SELECT n, CASE WHEN n < 100 THEN 'old' ELSE 'recent' END, repeat('k', 800), '' FROM generate_series(1, 2500) n`)
	r.MustExit(0, []string{"only part of the outbox", r.Topic("old"), r.Topic("recent"), "application/octet-stream"}, "asyncapi")
}
