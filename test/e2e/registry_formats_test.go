//go:build servers

package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
)

// registerOrders gives the aggregate types avsc, proto and json the order schema of that file type, which refers to one for money.
func registerOrders(r *Rig) {
	r.T.Helper()
	for extension, kind := range map[string]sr.SchemaType{"avsc": sr.TypeAvro, "proto": sr.TypeProtobuf, "json": sr.TypeJSON} {
		read := func(name string) string {
			text, err := os.ReadFile("testdata/registry/" + name + "." + extension)
			Must(r.T, err)
			return string(text)
		}
		money := sr.SchemaReference{Name: "money." + extension, Subject: r.Topic("money." + extension), Version: 1}
		if kind == sr.TypeAvro {
			money.Name = "common.Money"
		}
		r.Register(money.Subject, sr.Schema{Type: kind, Schema: read("money")})
		r.Register(subjectOf(r, extension), sr.Schema{Type: kind, Schema: read("order"), References: []sr.SchemaReference{money}})
	}
}

func TestConfluentsDeserializersReadBackAllThreeFormats(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.UseRegistry()
	registerOrders(r)
	r.MustRun("init")
	relay := r.StartRelay()

	want := map[string]string{}
	for _, e := range []struct{ format, payload, reading string }{
		{"avsc", `{"id": 9007199254740993, "customer": "0b9f6c1e-52f7-4a38-9d0c-7a1de3c4b8a2", "placed": "2025-01-31T23:59:00.000001+01:00",
			"due": "2025-02-28", "note": "Grüße 🎁", "lines": [{"sku": "a", "price": {"amount": 1234567890123456789012.34}},
			{"sku": "b", "price": {"amount": "-12", "currency": "JPY"}}], "payment": {"given": {"amount": 0.1}}, "tags": {"gift": true, "kg": 0.1, "by": "ship"}}`,
			`{"id": 9007199254740993, "customer": "0b9f6c1e-52f7-4a38-9d0c-7a1de3c4b8a2", "placed": "2025-01-31T22:59:00.000001+00:00",
			"due": "2025-02-28", "note": "Grüße 🎁", "lines": [{"sku": "a", "price": {"amount": "1234567890123456789012.34", "currency": "EUR"}},
			{"sku": "b", "price": {"amount": "-12.00", "currency": "JPY"}}], "payment": {"given": {"amount": "0.10", "currency": "EUR"}},
			"tags": {"gift": true, "kg": 0.1, "by": "ship"}}`},
		{"avsc", `{"id": -1, "customer": "00000000-0000-0000-0000-000000000000", "placed": 1, "lines": [], "payment": {"token": "AP8="}}`,
			`{"id": -1, "customer": "00000000-0000-0000-0000-000000000000", "placed": "1970-01-01T00:00:00.000001+00:00", "due": null, "note": null,
			"lines": [], "payment": {"token": "AP8="}, "tags": {}}`},
		// Protobuf's JSON writes 64-bit integers as strings.
		{"proto", `{"id": 18446744073709551615, "placedAt": "2025-01-31T23:59:00.000000001Z", "note": "", "rates": {"usd": 1.1},
			"lines": [{"sku": "Grüße", "price": {"cents": -9007199254740993, "currency": "JPY"}}], "cash": {"cents": "5"}}`,
			`{"id": "18446744073709551615", "placed_at": "2025-01-31T23:59:00.000000001Z", "note": "", "rates": {"usd": 1.1},
			"lines": [{"sku": "Grüße", "price": {"cents": "-9007199254740993", "currency": "JPY"}}], "cash": {"cents": "5"}}`},
		{"proto", `{"card": "AP8=", "note": null}`, `{"card": "AP8="}`},
		{"json", `{"id": 9007199254740993, "placed": "2025-01-31T23:59:00Z", "lines": [{"sku": "Grüße", "price": {"cents": 5}}], "payment": {"cents": 5}}`, ""},
		{"json", `{"payment": "later", "unlisted": [null]}`, ""},
	} {
		if e.reading == "" {
			e.reading = e.payload
		}
		want[r.Insert(e.format, "key", e.payload)] = e.reading
	}
	unfit := map[string]string{
		r.Insert("avsc", "unfit", `{"lines": [{"price": {"amount": 7770.777}}]}`): "payload.lines[0].price.amount has more than 2 digits",
		r.Insert("proto", "unfit", `{"lines": [{"price": {"cents": 7770.777}}]}`): "payload.lines[0].price.cents does not fit",
		r.Insert("json", "unfit", `{"lines": [{"price": {"cents": 7770.777}}]}`):  "payload.lines[0].price.cents has the type number",
	}
	r.WaitPublished(len(want))
	r.WaitParked(len(unfit))
	wantReadings(r, want)
	for id, reason := range unfit {
		if shown := r.MustExit(0, []string{"schema_mismatch", reason}, "dlq", "show", id); strings.Contains(shown.Stdout+relay.Stderr(), "7770.777") {
			t.Errorf("a value is in the log, or in:\n%s", shown.Stdout)
		}
	}

	// A deserializer would believe this header before the value. A NULL payload stays a tombstone.
	r.Exec(`ALTER TABLE outbox ALTER payload DROP NOT NULL`)
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload, headers) VALUES
		('json', 'last', 'Tested', '{}', '{"__value_schema_id": "x"}'), ('json', 'last', 'Tested', NULL, NULL)`)
	r.WaitPublished(len(want) + 2)
	for _, record := range r.Records() {
		if isTombstone := Header(record, "content-type") == ""; Header(record, "__value_schema_id") != "" || isTombstone != (record.Value == nil) ||
			!slices.Contains([]string{"key", "last"}, string(record.Key)) {
			t.Errorf("a record has the key %q, the value %q and the headers %q", record.Key, record.Value, record.Headers)
		}
	}
}

func TestDoctorAndAsyncAPIReadTheRegistry(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	link := r.UseRegistry()
	registerOrders(r)
	r.CreateOutbox()
	r.Insert("avsc", "key", `{"typo": 1}`)
	r.Insert("proto", "key", `{}`)
	r.Insert("json", "key", `{}`)
	findings := r.DoctorFindings()
	r.WantFindingAmong(findings, "subjects", inspect.Passed, "proto-value (PROTOBUF, version 1)")
	if unfit := r.WantFindingAmong(findings, "recent-events", inspect.Warning, "1 of 3"); !strings.Contains(unfit.Fix, "payload.typo") {
		t.Errorf("doctor does not name the field: %+v", unfit)
	}

	document := r.MustExit(0, []string{"avro+json", "precision: 24", "message Order", "message Money", "minimum: 0", "schemaIdLocation: payload"}, "asyncapi").Stdout
	if parsed := parseContracts(t, map[string]string{"registry": document})["registry"]; len(parsed.Errors) > 0 || len(parsed.Messages) != 3 {
		t.Errorf("the parser gives %+v for:\n%s", parsed, document)
	}

	r.Insert("refund", "key", `{}`)
	r.WantFinding("subjects", inspect.Failure, subjectOf(r, "refund"))
	r.WantFinding("registry", inspect.Failure, "answers 404", "--registry-url", "http://"+link.Addr()+"/apis/registry/v3")
	link.Refuse()
	r.WantFinding("registry", inspect.Failure, "cannot be reached")
	r.MustExit(1, []string{"cannot be reached"}, "asyncapi")
}

func TestMemoryStaysFlatForEncodedMegabyteEvents(t *testing.T) {
	t.Parallel()
	r := New(t, Options{PlainBinary: true})
	r.UseRegistry()
	r.Register(subjectOf(r, "order"), sr.Schema{Schema: `"string"`})
	r.MustRun("init")
	insertRandomEvents(r, 60, 1_000_000)
	relay := r.StartRelay()
	r.CompleteEncoded()
	requirePeakBelow(t, relay, memoryPromise)
}
