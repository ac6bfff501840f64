package schemafmt

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
)

func sourceOf(kind sr.SchemaType, text string, imports ...Import) Source {
	return Source{sr.SubjectSchema{Subject: "orders-value", ID: 7, Schema: sr.Schema{Type: kind, Schema: text}}, imports}
}

func mustCompile(t testing.TB, source Source) *Schema {
	t.Helper()
	schema, err := Compile(source)
	if err != nil {
		t.Fatalf("%s: %v", source.Schema.Schema, err)
	}
	return schema
}

// outcome is the value after the schema id, in hex, or the mismatch.
func outcome(t testing.TB, schema *Schema, text string) string {
	t.Helper()
	payload, m := Parse([]byte(text))
	var value []byte
	if m == nil {
		value, m = schema.Encode(payload)
	}
	if m != nil {
		if strings.Contains(m.String(), "secret") {
			t.Errorf("%q quotes the payload", m)
		}
		return m.String()
	}
	body, framed := bytes.CutPrefix(value, []byte{0, 0, 0, 0, 7})
	if !framed {
		t.Errorf("%x does not begin with the schema's id", value)
	}
	return hex.EncodeToString(body)
}

// wantOutcome takes exact hex, or the start of a mismatch.
func wantOutcome(t *testing.T, schema *Schema, payload, want string) {
	t.Helper()
	if got := outcome(t, schema, payload); got != want && !(strings.HasPrefix(want, "payload") && strings.HasPrefix(got, want)) {
		t.Errorf("%.200s under %s\n got %.200s\nwant %s", payload, schema.Source.Schema.Schema, got, want)
	}
}

func TestAvroChangesNoValue(t *testing.T) {
	logical := func(base, name string) string { return fmt.Sprintf(`{"type":%q,"logicalType":%q}`, base, name) }
	record := func(name, fields string) string {
		return fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, name, fields)
	}
	const money = `{"type":"bytes","logicalType":"decimal","precision":4,"scale":2}`
	card, cash := record("pay.Card", `{"name":"a","type":["null","int"]}`), record("pay.Cash", `{"name":"a","type":["null","int"]},{"name":"b","type":["null","int"]}`)
	for schema, cases := range map[string][][2]string{
		`"int"`:                                {{`5`, "0a"}, {` 5.0 `, "0a"}, {`5e1`, "64"}, {`1.5`, "payload has a fraction"}, {`2147483648`, "payload does not fit"}, {`"5"`, "payload is a string"}, {`null`, "payload is null"}},
		`"long"`:                               {{`9007199254740993`, "8280808080808020"}, {`9223372036854775808`, "payload does not fit"}, {`1e999999999`, "payload has a number with"}},
		`"float"`:                              {{`0.1`, "cdcccc3d"}, {`0.10000000149011612`, "cdcccc3d"}, {`16777217`, "payload has more digits"}, {`1e60`, "payload is too large"}, {`1e-60`, "payload has more digits"}},
		`"double"`:                             {{`0.1`, "9a9999999999b93f"}, {`0.10000000000000001`, "9a9999999999b93f"}, {`0.000`, "0000000000000000"}, {`9007199254740993`, "payload has more digits"}},
		`"string"`:                             {{`"\u00e9"`, "04c3a9"}, {`"\ud800"`, "payload is not valid JSON"}, {"\"\xff\"", "payload is not valid JSON"}, {``, "payload is not valid"}, {`"a" "b"`, "payload is not valid"}},
		`"bytes"`:                              {{`"AQI="`, "0102"}, {`"AQ\nI="`, "0102"}, {`"secret!"`, "payload must be bytes in base64"}},
		`{"type":"fixed","name":"F","size":1}`: {{`"AQ=="`, "01"}, {`"AQI="`, "payload must be 1 bytes"}},
		`{"type":"enum","name":"E","symbols":["A","B"],"default":"A"}`: {{`"B"`, "02"}, {`"secret"`, "payload is not a symbol"}},
		money:                         {{`12.34`, "04d2"}, {`"12"`, "04b0"}, {`-0.010`, "ff"}, {`1.234`, "payload has more than 2 digits after"}, {`100`, "payload has more than 2 digits before"}, {`"1/2"`, "payload is a string"}},
		logical("string", "uuid"):     {{`"secret"`, "payload must be a UUID"}},
		logical("int", "date"):        {{`"1969-12-31"`, "01"}, {`1`, "02"}, {`"2023-02-30"`, "payload must be a date"}},
		logical("int", "time-millis"): {{`"00:00:00.001"`, "02"}, {`86400000`, "payload is not within one day"}},
		logical("long", "timestamp-millis"): {
			{`"1970-01-01T01:00:00.001000+01:00"`, "02"}, {`"1969-12-31 23:59:59.999z"`, "01"}, {`"1970-01-01T00:00:00.0001Z"`, "payload is more precise"},
			{`"1970-01-01T00:00:00"`, "payload must be a time with its zone"},
		},
		logical("long", "timestamp-nanos"):        {{`"1970-01-01T00:00:00.0000000001Z"`, "payload is more precise"}, {`"2300-01-01T00:00:00Z"`, "payload is too far"}},
		logical("long", "local-timestamp-micros"): {{`"1970-01-01T00:00:00.000001"`, "02"}, {`"1970-01-01T00:00:00Z"`, "payload must be a time without"}},
		`["null","double","long"]`:                {{`null`, "00"}, {`5`, "040a"}, {`0.5`, "02000000000000e03f"}, {`"secret"`, "payload fits no branch"}},
		`["null",` + money + `]`:                  {{`12.34`, "020404d2"}},
		`["string",{"type":"map","values":"string"}]`: {
			{`{"string":"x"}`, "payload fits map, and also names the branch string"}, {`{"map":{"string":"x"}}`, "02020c737472696e67027800"}, {`{"a":"x"}`, "02020261027800"},
		},
		`["string","bytes"]`:                     {{`"a b"`, "0006612062"}, {`"AQI="`, "payload fits both string and bytes"}, {`{"bytes":"AQI="}`, "02040102"}},
		`["null",{"type":"map","values":"int"}]`: {{`{"null":1}`, "0202086e756c6c0200"}, {`{"map":1}`, "0202066d61700200"}, {`{"secret":true}`, "payload.* is a boolean"}},
		`[` + card + `,` + cash + `]`: {
			{`{"b":1}`, "02000202"}, {`{"a":1}`, "payload fits both pay.Card and pay.Cash"}, {`{"pay.Card":{"a":1}}`, "000202"}, {`{"c":1}`, "payload.c is not a field"},
		},
		record("R", `{"name":"n","type":"int","default":3},{"name":"o","type":["int","null"]},{"name":"l","type":{"type":"array","items":"R"}}`): {
			{`{"l":[]}`, "060200"}, {`{"l":[{"l":[]},{}]}`, "payload.l[1].l is missing"}, {`{"l":[],"n":null}`, "payload.n is null"},
			{`{"l":[],"typo":1}`, "payload.typo is not a field"}, {`{"l":[],"secret@example.com":1}`, "payload.* is not a field"},
			{`{"l":[],"n":1,"n":2}`, "payload has an object with the same member twice"}, {strings.Repeat(`{"l":[`, 51), "payload is nested"},
		},
		`{"type":"array","items":` + record("D", `{"name":"s","type":"string","default":"`+strings.Repeat("x", 10_000)+`"}`) + `}`: {
			{"[{}" + strings.Repeat(",{}", 10_000) + "]", "payload would grow"},
		},
		record("A", `{"name":"x","type":["A",`+record("B", `{"name":"x","type":["A","B"]}`)+`]}`): {
			{strings.Repeat(`{"x":`, 90) + "1" + strings.Repeat("}", 90), "payload would grow"},
		},
	} {
		compiled := mustCompile(t, sourceOf(sr.TypeAvro, schema))
		for _, c := range cases {
			wantOutcome(t, compiled, c[0], c[1])
		}
	}
}

const protobufSchema = `syntax = "proto3"; package shop;
	import "google/protobuf/struct.proto"; import "google/protobuf/timestamp.proto"; import "old.proto";
	message First {}
	message Order {
		message Line { float weight = 1; int32 item_count = 2; }
		repeated Line lines = 1; optional int64 total = 2; map<string, double> rates = 3; google.protobuf.Struct extra = 4;
		oneof payment { string card = 5; bool cash = 6; }
		google.protobuf.Timestamp at = 7; Old old = 8; bytes raw = 9;
	}`

var protobufImport = Import{"old.proto", `syntax = "proto2"; enum Size { S = 1; } message Old { required Size size = 1; }`}

func protobufUnder(t testing.TB, subject string) *Schema {
	source := sourceOf(sr.TypeProtobuf, protobufSchema, protobufImport)
	source.Subject = subject
	return mustCompile(t, source)
}

func TestProtobufChangesNoValue(t *testing.T) {
	for subject, indexes := range map[string]string{"orders-value": "00", "Order": "0202", "orders-shop.Order": "0202", "shop.Order.Line": "040200"} {
		wantOutcome(t, protobufUnder(t, subject), `{}`, indexes)
	}
	order := protobufUnder(t, "Order")
	for payload, want := range map[string]string{
		`{"total":9007199254740993}`:                  "0202108180808080808010",
		`{"total":null,"lines":[{"item_count":1}]}`:   "02020a021001",
		`{"lines":[{},{"weight":16777217}]}`:          "payload.lines[1].weight has more digits",
		`{"lines":[{"weight":"16777217"}]}`:           "payload.lines[0].weight has more digits",
		`{"lines":[{"itemCount":3000000000}]}`:        "payload.lines[0].itemCount does not fit its type, int32",
		`{"lines":[{"itemCount":null}]}`:              "payload.lines[0].itemCount is null",
		`{"lines":[{"typo":"secret"}]}`:               "payload.lines[0].typo is not a field",
		`{"rates":{"secret":0.12345678901234567891}}`: "payload.rates.* has more digits",
		`{"extra":{"secret":[9007199254740993]}}`:     "payload.extra.*[0] has more digits",
		`{"card":"secret","cash":true}`:               "payload.cash repeats a field",
		`{"at":"secret"}`:                             "payload.at does not fit its type, google.protobuf.Timestamp",
		`{"at":"1970-01-01T00:00:00,0000000001Z"}`:    "payload.at is more precise",
		`{"raw":"AQI="}`:                              "02024a020102",
		`{"raw":"_-8"}`:                               "02024a02ffef",
		`{"raw":"ab"}`:                                "payload.raw must be bytes in base64",
		`{"old":{}}`:                                  "payload.old.size is missing",
		`{"old":{"size":2}}`:                          "payload.old.size is not a value of the enum",
		`"secret"`:                                    "payload is a string",
	} {
		wantOutcome(t, order, payload, want)
	}
}

func TestProtobufTakesBase64WithLineBreaks(t *testing.T) {
	schema := mustCompile(t, sourceOf(sr.TypeProtobuf, `syntax = "proto3"; import "google/protobuf/any.proto"; import "google/protobuf/wrappers.proto";
		message R { bytes raw = 1; string text = 2; repeated bytes list = 3; map<string, R> named = 4; google.protobuf.Any any = 5; repeated R parts = 6; }`))
	for _, form := range []string{
		`{"raw":"%s"}`,
		` { "parts" : [ {"text": "a\nb"}, { "list":	[ "%[1]s", "AQI=" ,  "%[1]s" ] } ] }`,
		`{"named":{"k":{"raw":"%s"}}}`,
		`{"any":{"value":"%s","@type":"type.googleapis.com/google.protobuf.BytesValue"}}`,
	} {
		clean := outcome(t, schema, fmt.Sprintf(form, "AQIDBA=="))

		for _, wrapped := range []string{`AQID\nBA==`, `AQID\r\nBA==\r\n`, `AQID\u000aBA\n`} {
			// The order of a message's fields is not fixed, so the whole bytes cannot be compared.
			if got := outcome(t, schema, fmt.Sprintf(form, wrapped)); !strings.Contains(got, "0401020304") || len(got) != len(clean) {
				t.Errorf("%s in %s gives %s, and without line breaks %s", wrapped, form, got, clean)
			}
		}
	}
}

func TestJSONSchemaNamesThePlaceAndSendsTheText(t *testing.T) {
	schema := mustCompile(t, sourceOf(sr.TypeJSON, `{"$id":"https://example.com/shop/order.json","additionalProperties":false,"properties":{
		"lines":{"items":{"$ref":"money.json#/definitions/money"}},"by":{"additionalProperties":{"pattern":"^a"}}}}`,
		Import{"money.json", `{"definitions":{"money":{"required":["amount"],"properties":{"amount":{"type":"integer"}}}}}`}))
	const valid = `{"lines": [{"amount": 123456789012345678901234567890}]}`
	for payload, want := range map[string]string{
		valid:                             hex.EncodeToString([]byte(valid)),
		`{"lines":[{"amount":1},{}]}`:     "payload.lines[1].amount is missing",
		`{"lines":[{"amount":"secret"}]}`: "payload.lines[0].amount has the type string",
		`{"by":{"secret":"secret"}}`:      `payload.by.* breaks the schema's "pattern"`,
		`{"typo":1}`:                      "payload.typo is not a field",
	} {
		wantOutcome(t, schema, payload, want)
	}
}

func TestAnUnknownMemberIsNamedOnlyIfItLooksLikeAField(t *testing.T) {
	for _, schema := range []*Schema{
		mustCompile(t, sourceOf(sr.TypeAvro, `{"type":"record","name":"R","fields":[]}`)),
		mustCompile(t, sourceOf(sr.TypeProtobuf, `syntax = "proto3"; message R {}`)),
		mustCompile(t, sourceOf(sr.TypeJSON, `{"additionalProperties":false}`)),
	} {
		for _, name := range []string{"totl", "addressLine2", "sha256", "iso3166_code", "x-request-id", "@type", "größe", "e2e_id", "ipv4Address"} {
			wantOutcome(t, schema, `{"`+name+`":1}`, "payload."+name+" is not a field")
		}
		for _, data := range []string{"f47ac10b-58cc-4372-a567-0e02b2c3d479", "key_51HxAbC12z9", "DE89370400440532013000", "user-481516"} {
			wantOutcome(t, schema, `{"`+data+`":1}`, "payload.* is not a field")
		}
	}
}

func TestJSONSchemaBlamesNoInnocentValue(t *testing.T) {
	schema := mustCompile(t, sourceOf(sr.TypeJSON, `{"$schema":"https://json-schema.org/draft/2020-12/schema","properties":{
		"names":{"items":{"propertyNames":{"maxLength":2}}},"one":{"contains":{"const":1}},"two":{"contains":{"const":1},"minContains":2}}}`))
	wantOutcome(t, schema, `{"names":[{"secret":1},{}]}`, `payload has, at some depth, a member whose name breaks the schema's "propertyNames"`)
	wantOutcome(t, schema, `{"one":[2]}`, `payload.one breaks the schema's "contains"`)
	wantOutcome(t, schema, `{"two":[1,2]}`, `payload.two breaks the schema's "minContains"`)
}

func TestAnInvalidJSONSchemaIsRefused(t *testing.T) {
	for _, draft := range []string{"http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2020-12/schema"} {
		if _, err := Compile(sourceOf(sr.TypeJSON, `{"$schema":"`+draft+`","properties":{"a":{"required":"b"}}}`)); err == nil {
			t.Errorf("under %s, a misspelt constraint would be ignored", draft)
		}
	}
}

func TestJSONSchemaBoundsTheWorkOnNestedChoices(t *testing.T) {
	node := func(op string) string {
		return `{"properties":{"op":{"const":"` + op + `"},"args":{"items":{"$ref":"#"}}}}`
	}
	nested := func(depth int) string {
		return strings.Repeat(`{"op":"not","args":[`, depth) + `{"op":"not"}` + strings.Repeat("]}", depth)
	}
	wide := `{"op":"not","args":[` + strings.Repeat(nested(1)+",", 2000) + `{"op":"or"}]}`
	for keyword, draft := range map[string]string{"oneOf": "http://json-schema.org/draft-07/schema#", "anyOf": "https://json-schema.org/draft/2020-12/schema"} {
		schema := mustCompile(t, sourceOf(sr.TypeJSON, `{"$schema":"`+draft+`","`+keyword+`":[`+node("and")+`,`+node("or")+`,`+node("not")+`]}`))
		wantOutcome(t, schema, nested(11), "payload would take too long to check")
		wantOutcome(t, schema, nested(6), hex.EncodeToString([]byte(nested(6))))
		wantOutcome(t, schema, wide, hex.EncodeToString([]byte(wide)))
	}
}

// Confluent's serializers for Python and .NET register a descriptor in base64, which Apicurio gives back as it is.
func TestProtobufTakesADescriptorInPlaceOfText(t *testing.T) {
	descriptor := func(text string) string {
		var file descriptorpb.FileDescriptorProto
		if err := prototext.Unmarshal([]byte(text), &file); err != nil {
			t.Fatal(err)
		}
		wire, err := proto.Marshal(&file)
		if err != nil {
			t.Fatal(err)
		}
		return base64.StdEncoding.EncodeToString(wire)
	}
	schema := mustCompile(t, sourceOf(sr.TypeProtobuf,
		descriptor(`name: "order.proto" syntax: "proto3" dependency: "money.proto"
			message_type { name: "Order" field { name: "grand_total" number: 1 label: LABEL_OPTIONAL type: TYPE_MESSAGE type_name: ".Money" } }`),
		Import{"money.proto", descriptor(`name: "shop/money.proto" syntax: "proto3"
			message_type { name: "Money" field { name: "cents" number: 1 label: LABEL_OPTIONAL type: TYPE_INT32 } }`)}))
	wantOutcome(t, schema, `{"grandTotal":{"cents":5}}`, "000a020805")
	wantOutcome(t, schema, `{"grand_total":{"cents":null}}`, "payload.grand_total.cents is null")
}

func TestASchemaReadsNoFileAndNoHost(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		t.Error("a schema has made a request")
		_, _ = w.Write([]byte(`{}`))
	}))
	defer server.Close()
	dir := t.TempDir()
	t.Chdir(dir)
	for name, text := range map[string]string{"local.json": `{}`, "local.proto": `syntax = "proto3";`} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	sources := []Source{sourceOf(sr.TypeProtobuf, `syntax = "proto3"; import "local.proto"; message M {}`)}
	for _, location := range []string{"local.json", "file://" + filepath.Join(dir, "local.json"), server.URL} {
		sources = append(sources, sourceOf(sr.TypeJSON, `{"$ref":"`+location+`"}`), sourceOf(sr.TypeJSON, `{"$schema":"`+location+`"}`))
	}
	for _, source := range sources {
		if _, err := Compile(source); err == nil {
			t.Errorf("%s has compiled", source.Schema.Schema)
		}
	}
}

func TestASchemaWithRulesIsRefused(t *testing.T) {
	source := sourceOf(sr.TypeAvro, `"string"`)
	source.SchemaRuleSet = &sr.SchemaRuleSet{DomainRules: []sr.SchemaRule{{Type: "ENCRYPT"}}}
	if _, err := Compile(source); err == nil {
		t.Error("a field that must be encrypted would go out in the clear")
	}
}

const orderAvro = `{"type":"record","name":"Order","namespace":"shop","fields":[{"name":"id","type":"long"},{"name":"note","type":["null","string"]},
	{"name":"at","type":["null",{"type":"long","logicalType":"timestamp-millis"}]},{"name":"rate","type":["null","float",{"type":"map","values":"Order"}]},
	{"name":"lines","type":{"type":"array","items":{"type":"record","name":"Line","fields":[
		{"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}}]}},"default":[]}]}`

// FuzzEncode checks that no payload panics, and that the Avro library takes whatever the conversion has let through.
func FuzzEncode(f *testing.F) {
	f.Add(`{"id":1,"note":"a","at":"2025-01-31T23:59:00.5Z","rate":{"k":{"id":2,"rate":0.5}},"lines":[{"price":"1.5"}]}`)
	f.Add(`{"lines":[{"weight":"1e3"}],"extra":{"a":[1]},"rates":{"a":1},"at":"2025-01-31T23:59:00Z","old":{"size":1}}`)
	f.Add(` {"card":"a\nb", "raw": "AQID\nBA=="}`)
	schemas := []*Schema{
		mustCompile(f, sourceOf(sr.TypeAvro, orderAvro)), protobufUnder(f, "Order"),
		mustCompile(f, sourceOf(sr.TypeJSON, `{"additionalProperties":{"$ref":"#"},"items":{"$ref":"#"},"multipleOf":2,"propertyNames":{"maxLength":5}}`)),
	}
	f.Fuzz(func(t *testing.T, payload string) {
		for _, schema := range schemas {
			if got := outcome(t, schema, strings.ReplaceAll(payload, "secret", "")); strings.Contains(got, "by the Avro encoder") {
				t.Error(got)
			}
		}
	})
}
