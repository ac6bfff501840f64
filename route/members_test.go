package route

import (
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

var keyedByMember = Settings{Topic: "t", IDColumn: "id", KeyColumn: "meta", KeyMember: "->>k", PayloadColumn: "payload"}

func TestMembersGiveTheRecordThatColumnsWould(t *testing.T) {
	const document = `{"kind": "Order", "order": {"id": 42}, "types": ["OrderPlaced"], "tenant": "é", "headers": {"trace": "a"}}`
	e := typed(row("payload", document, "tenant", "é", "headers", `{"trace": "a"}`, "absent", null), "payload", pgtype.TextOID)
	for _, format := range []Format{Raw, String, JSON, JSONSchema} {
		byColumn := defaults
		byColumn.Headers = []Placement{{Name: "tenant", Column: "tenant"}, {Name: "absent", Column: "absent"}}
		byColumn.KeyFormat, byColumn.HeaderFormat = format, format
		byMember := byColumn
		byMember.Topic = "outbox.event.{payload->>kind}"
		byMember.KeyColumn, byMember.TypeColumn, byMember.HeadersColumn = "payload", "payload", "payload"
		byMember.KeyMember, byMember.TypeMember, byMember.HeadersMember = "->order->>id", "->types->>0", "->>headers"
		byMember.Headers, _ = ParsePlacements("tenant=payload->>tenant, absent=payload->>absent")
		// A member takes neither the default nor the schema of its column.
		router, err := New(byMember, relayID, event.ColumnDef{Column: event.Column{Name: "payload", Type: pgtype.TextOID}, NotNull: true, Default: `'{}'::text`})
		if err != nil {
			t.Fatal(err)
		}

		got, want := mustRoute(t, router, e), mustRoute(t, newRouter(t, byColumn), e)
		if got.Fault != nil || got.Checksum != want.Checksum || got.KeyHash != want.KeyHash || got.PayloadChecksum != want.PayloadChecksum {
			t.Errorf("%q: got %s %s %q %v, want %s %s %q", format, got.Topic, got.Key, headerLines(got), got.Fault, want.Topic, want.Key, headerLines(want))
		}
		if _, key, _ := router.Identify(e); string(key) != "42" || len(got.Values) != len(e.Layout.Columns) {
			t.Errorf("%q: the key is %q, and the row to store has %d values", format, key, len(got.Values))
		}
	}
}

func TestRowsWithoutAUsableMember(t *testing.T) {
	router := newRouter(t, keyedByMember)
	for document, want := range map[string]string{
		null: null, `{}`: null, `{"k": null}`: null, `"k"`: null, `{"k": ""}`: "",
		`{"k": "a", "other": "\u0000\ud800"}`: "a", `{"k": "\\u0000\ufffd\ud83d\ude00"}`: `\u0000` + "\uFFFD😀",
		``: "bad_json", `{"k": "secret"`: "bad_json", `{"k": "secret"} x`: "bad_json", strings.Repeat("[", 1<<20): "bad_json",
		`{"k": "secret\u0000"}`: "bad_json", `{"k": "secret\uD800"}`: "bad_json", `{"k": "secret\ude00\ud83d"}`: "bad_json",
	} {
		record := mustRoute(t, router, row("meta", document))
		got := string(record.Key)
		if record.Fault != nil {
			if got += string(record.Fault.Cause); strings.Contains(record.Fault.Detail, "secret") || !strings.Contains(record.Fault.Detail, `"meta" cannot give ->>k`) {
				t.Errorf("the fault says %q", record.Fault.Detail)
			}
		} else if record.Key == nil {
			got = null
		}
		if got != want {
			t.Errorf("%.40s gives %q, want %q", document, got, want)
		}
	}

	router = newRouter(t, withTopic("shop.{meta->>k}"))
	if record := mustRoute(t, router, row("meta", "{}")); cause(record) != event.IllegalTopic || !strings.Contains(record.Fault.Detail, `"meta"->>k, which is NULL`) {
		t.Errorf("got %v", record.Fault)
	}
	if record := mustRoute(t, router, row("meta", "{")); cause(record) != event.IllegalTopic || !strings.Contains(record.Fault.Detail, "is not JSON") {
		t.Errorf("got %v", record.Fault)
	}
}

func TestMembersFollowTheirColumn(t *testing.T) {
	table := newModelTable("id", "meta", "payload")
	table.observe(keyedByMember)
	before := table.write(`meta={"k":"a"} payload=1`)
	table.column("meta").Name = "context"
	rename := strings.NewReplacer("meta", "context").Replace
	wantRouted(t, table.router(t, keyedByMember.Renamed(rename)), "a=1", before)

	// The old column held documents, and cannot stand in for one that holds keys.
	table.column("context").Dropped = true
	table.add("key")
	wantRouted(t, table.router(t, modelSettings), "=1", before)

	settings := withTopic("shop.{meta->>'a b'}")
	settings.Headers = []Placement{{Name: "n", Column: "meta", Member: "->>n"}}
	if got := settings.Renamed(rename); got.Topic != `shop.{"context"->>"a b"}` || !slices.Equal(got.Headers, []Placement{{"n", "context", "->>n"}}) {
		t.Errorf("got %+v", got)
	}
}

func TestMemberCountsInTheBasisAndTheFootprint(t *testing.T) {
	router := newRouter(t, keyedByMember)
	document := `{"k": "` + strings.Repeat("x", 5000) + `"}`
	asText, asJSONB := mustRoute(t, router, row("meta", document)), mustRoute(t, router, typed(row("meta", document), "meta", pgtype.JSONBOID))
	if asText.Basis == asJSONB.Basis || asText.Derived < 5000 {
		t.Errorf("the bases are %v and %v, and %d bytes are derived", asText.Basis, asJSONB.Basis, asText.Derived)
	}
}
