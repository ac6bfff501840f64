package route

import (
	"log/slog"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
)

const (
	relayID = "7d9f1c52-0a53-4c0e-8a3b-2f6f0f1e9c11"
	null    = "<NULL>"
)

var defaults = Settings{
	Topic: "outbox.event.{aggregatetype}", IDColumn: "id", KeyColumn: "aggregateid", PayloadColumn: "payload",
	TypeColumn: "type", HeadersColumn: "headers", CloudEvents: true,
}

// row is an event of the default table, with the given pairs of column and value changed or added.
func row(changes ...string) event.Event {
	e := event.Event{
		Position:   event.Position{Epoch: 1, LSN: 0x1A_00B3_74D8, Index: 10},
		CommitTime: time.Date(2026, 1, 2, 4, 4, 5, 678901000, time.FixedZone("", 3600)),
		Layout:     &event.Layout{},
	}
	pairs := []string{"id", "e1", "aggregatetype", "Order", "aggregateid", "42", "type", "OrderPlaced", "payload", `{"a": 1}`, "headers", null}
	for pair := range slices.Chunk(append(pairs, changes...), 2) {
		index := columnIndex(e.Layout, pair[0])
		if index < 0 {
			index = len(e.Values)
			e.Layout.Columns = append(e.Layout.Columns, event.Column{Name: pair[0], Type: pgtype.TextOID})
			e.Values = append(e.Values, nil)
		}
		if e.Values[index] = []byte(pair[1]); pair[1] == null {
			e.Values[index] = nil
		}
	}
	return typed(e, "payload", pgtype.JSONBOID)
}

func typed(e event.Event, column string, oid uint32) event.Event {
	e.Layout.Columns[columnIndex(e.Layout, column)].Type = oid
	return e
}

func withTopic(template string) Settings {
	settings := defaults
	settings.Topic = template
	return settings
}

func newRouter(t testing.TB, settings Settings) *Router {
	t.Helper()
	router, err := New(settings, relayID)
	if err != nil {
		t.Fatal(err)
	}
	return router
}

func mustRoute(t testing.TB, router *Router, e event.Event) *event.Record {
	t.Helper()
	record, err := router.Route(e)
	if err != nil {
		t.Fatal(err)
	}
	return record
}

func headerLines(record *event.Record) []string {
	var lines []string
	for _, header := range record.Headers {
		lines = append(lines, string(header.Key)+"="+string(header.Value))
	}
	return lines
}

func cause(record *event.Record) event.Cause {
	if record.Fault == nil {
		return ""
	}
	return record.Fault.Cause
}

func TestDefaultRecord(t *testing.T) {
	router := newRouter(t, defaults)
	record := mustRoute(t, router, row())
	mustRoute(t, router, row("id", "later", "aggregatetype", "Other")) // Must not reach into the first.
	if record.ID != "e1" || record.Topic != "outbox.event.Order" || string(record.Key) != "42" ||
		string(record.Value) != `{"a": 1}` || record.Fault != nil {
		t.Errorf("got %+v", record)
	}
	want := []string{
		"id=e1", "lsn=1A/B374D8", "ce_specversion=1.0", "ce_id=e1", "ce_source=urn:uuid:" + relayID, "ce_type=OrderPlaced",
		"ce_time=2026-01-02T03:04:05.678901Z", "ce_sequence=000000010000001a00b374d80000000a", "content-type=application/json",
	}
	if got := headerLines(record); !slices.Equal(got, want) {
		t.Errorf("headers are %q, want %q", got, want)
	}
	// Ledgers hold checksums, so a change here makes every earlier event look altered.
	if record.Checksum != 0xc2fea596 {
		t.Errorf("checksum is %#x", record.Checksum)
	}
}

func TestOptionalPartsCanBeLeftOut(t *testing.T) {
	bare := Settings{Topic: "orders", IDColumn: "id", PayloadColumn: "payload"}
	record := mustRoute(t, newRouter(t, bare), row("headers", `{"a":"b"}`))
	if got := headerLines(record); record.Key != nil || !slices.Equal(got, []string{"id=e1", "lsn=1A/B374D8"}) {
		t.Errorf("key %q, headers %q", record.Key, got)
	}

	absent := defaults
	absent.TypeColumn, absent.HeadersColumn, absent.Source = "absent", "absent", "/shop"
	e := row()
	e.CommitTime = time.Time{}
	got := strings.Join(headerLines(mustRoute(t, newRouter(t, absent), e)), " ")
	if !strings.Contains(got, "ce_source=/shop ce_type=outbox.event.Order ce_sequence") {
		t.Errorf("with no type or commit time, headers are %s", got)
	}
}

func TestValuesAreSentAsStored(t *testing.T) {
	router := newRouter(t, defaults)
	for _, test := range []struct {
		oid         uint32
		text        string
		want        []byte
		contentType string
	}{
		{pgtype.JSONOID, ` {"b":1,  "b":1.0} `, []byte(` {"b":1,  "b":1.0} `), "application/json"},
		{pgtype.TextOID, `\x00`, []byte(`\x00`), "text/plain; charset=utf-8"},
		{pgtype.TextOID, "", []byte{}, "text/plain; charset=utf-8"},
		{pgtype.ByteaOID, `\x00ff`, []byte{0, 255}, "application/octet-stream"},
		{pgtype.ByteaOID, `\x`, []byte{}, "application/octet-stream"},
		{pgtype.ByteaOID, null, nil, ""},
	} {
		e := typed(typed(row("payload", test.text, "aggregateid", test.text), "payload", test.oid), "aggregateid", test.oid)
		record := mustRoute(t, router, e)
		_, contentType, _ := strings.Cut(strings.Join(headerLines(record), " "), "content-type=")
		if !reflect.DeepEqual(record.Value, test.want) || !reflect.DeepEqual(record.Key, test.want) || contentType != test.contentType {
			t.Errorf("%q gave key %#v, value %#v, content type %q", test.text, record.Key, record.Value, contentType)
		}
	}
	if got := cause(mustRoute(t, router, typed(row("payload", `\000`), "payload", pgtype.ByteaOID))); got != event.Invalid {
		t.Errorf("bytea in the escape format has the fault %q", got)
	}
}

func TestMissingColumnNamesItsFlag(t *testing.T) {
	for column, flag := range map[string]string{"id": "--id-column", "aggregateid": "--key-column", "payload": "--payload-column", "aggregatetype": "--topic"} {
		e := row()
		e.Layout.Columns[columnIndex(e.Layout, column)].Name = "renamed"
		fault := mustRoute(t, newRouter(t, defaults), e).Fault
		if fault == nil || !strings.Contains(fault.Detail, `"`+column+`"`) || !strings.Contains(fault.Detail, flag) {
			t.Errorf("without %s: %v", column, fault)
		}
	}
}

func TestRowsOwnFaults(t *testing.T) {
	router := newRouter(t, withTopic("{aggregatetype}"))
	for _, test := range []struct {
		row   event.Event
		cause event.Cause
		topic string
	}{
		{row("aggregatetype", strings.Repeat("a", 249)), "", strings.Repeat("a", 249)},
		{row("aggregatetype", strings.Repeat("a", 250)), event.IllegalTopic, strings.Repeat("a", 250)},
		{row("aggregatetype", "a"+strings.Repeat("€", 9000)), event.IllegalTopic, "a" + strings.Repeat("€", 99)},
		{row("aggregatetype", "bad name!"), event.IllegalTopic, "bad name!"},
		{row("aggregatetype", ""), event.IllegalTopic, ""},
		{row("aggregatetype", ".."), event.IllegalTopic, ".."},
		{row("aggregatetype", "__consumer_offsets"), event.IllegalTopic, "__consumer_offsets"},
		{row("aggregatetype", null, "id", null, "headers", "3"), event.IllegalTopic, "{aggregatetype}"},
		{row("id", null), event.NoID, "Order"},
		{row("id", ""), event.NoID, "Order"},
		{row("headers", `["a"]`), event.BadHeaders, "Order"},
		{row("headers", `"text"`), event.BadHeaders, "Order"},
		{row("headers", `{"a":`), event.BadHeaders, "Order"},
		{row("headers", `{"a":`+strings.Repeat("[", 20<<20)), event.BadHeaders, "Order"},
	} {
		for range 2 { // The second time, caches are warm.
			record := mustRoute(t, router, test.row)
			if cause(record) != test.cause || record.Topic != test.topic || string(record.Key) != "42" || record.ID != string(test.row.Values[0]) {
				t.Errorf("%.40q gave %v, topic %q, key %q, id %q", test.row.Values, record.Fault, record.Topic, record.Key, record.ID)
			}
		}
	}
}

func TestHeadersColumn(t *testing.T) {
	router := newRouter(t, defaults)
	own := headerLines(mustRoute(t, router, row()))
	for document, added := range map[string][]string{
		"null": nil, "": nil, " \r\n": nil, "[]": nil, "[ ]": nil, "{}": nil,
		`{"s":"a\n\u00e9","e":"","n":1.50,"o":{"x": [true]},"z":null}`:                                                             {"s=a\né", "e=", "n=1.50", `o={"x": [true]}`, "z=null"},
		`{"id":1,"LSN":1,"Replay":1,"ce_\u0069d":1,"CE_SOURCE":1,"ce_specversion":1,"ce_time":1,"ce_sequence":1,"ce_subject":"s"}`: {"ce_subject=s"},
		`{"ce_type":"","content-type":null}`:                                                                                       nil,
	} {
		record := mustRoute(t, router, row("headers", document))
		if got := headerLines(record); record.Fault != nil || !slices.Equal(got, slices.Concat(own, added)) {
			t.Errorf("%s gave %v and %q", document, record.Fault, got)
		}
	}
	got := headerLines(mustRoute(t, router, row("headers", `{"Content-Type":"application/avro","ce_type":"v2"}`)))
	if len(got) != len(own) || got[5] != "ce_type=v2" || got[8] != "content-type=application/avro" {
		t.Errorf("replacing gave %q", got)
	}
}

func TestChecksumTellsRecordsApart(t *testing.T) {
	router := newRouter(t, withTopic("{aggregatetype}"))
	seen := map[uint32]int{}
	for i, e := range []event.Event{
		row(), row("id", "e2"), row("aggregatetype", "Order4", "aggregateid", "2"),
		row("aggregateid", null), row("aggregateid", ""), row("payload", null), row("payload", ""), row("payload", `{"a": 2}`),
		row("aggregateid", "ab", "payload", "c"), row("aggregateid", "a", "payload", "bc"),
		row("headers", `{"ab":"c"}`), row("headers", `{"a":"bc"}`), row("headers", `{"a":"b","c":""}`),
	} {
		sum := mustRoute(t, router, e).Checksum
		if other, clash := seen[sum]; clash {
			t.Errorf("rows %d and %d have one checksum", other, i)
		}
		seen[sum] = i
	}
}

func TestTemplates(t *testing.T) {
	for _, template := range []string{"", ".", "a b", "{", "a}", "{}", "{a{b}}", "x.${routedByValue}", "__cluster_metadata", strings.Repeat("a", 250) + "{b}"} {
		if _, err := New(withTopic(template), relayID); problem.KindOf(err) != problem.Usage {
			t.Errorf("%q gave %v", template, err)
		}
		if withTopic(template).TopicPattern().MatchString("") {
			t.Errorf("%q matches a topic", template)
		}
	}
	settings := withTopic(`shop.{ type }-{"Tenant Id"}{id}`)
	topic := mustRoute(t, newRouter(t, settings), row("Tenant Id", "t")).Topic
	if topic != "shop.OrderPlaced-te1" {
		t.Errorf("topic is %q", topic)
	}
	if got := settings.RequiredColumns(); !slices.Equal(got, []string{"id", "aggregateid", "payload", "type", "Tenant Id"}) {
		t.Errorf("required columns are %q", got)
	}
	for name, want := range map[string]bool{topic: true, "shopXa-b": false, "my.shop.a-b": false, "shop.a": false} {
		if settings.TopicPattern().MatchString(name) != want {
			t.Errorf("matching %q should be %t", name, want)
		}
	}
}

func TestCachesStayBounded(t *testing.T) {
	router := newRouter(t, defaults)
	for i := range maxCachedTopics + 10 {
		mustRoute(t, router, row("aggregatetype", strconv.Itoa(i)))
	}
	if len(router.topics) > maxCachedTopics || len(router.plans) > maxCachedLayouts {
		t.Errorf("%d topics, %d layouts", len(router.topics), len(router.plans))
	}
}

func TestLogAttrs(t *testing.T) {
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	router := newRouter(t, defaults)
	for _, test := range []struct {
		row  event.Event
		want string
	}{
		{row(), ""},
		{row("headers", `{"correlationId":"c","traceparent":"00-`+trace+`-00f067aa0ba902b7-01"}`), " trace_id=" + trace},
		{row("headers", `{"traceparent":null,"X-Correlation-ID":"c"}`), " trace_id=c"},
		{row("correlation_id", strings.Repeat("c", 999)), " trace_id=" + strings.Repeat("c", maxLoggedID)},
		{row("correlation_id", "42"), ""}, // That is the key.
	} {
		got := slog.GroupValue(LogAttrs(mustRoute(t, router, test.row))...).String()
		if want := "[event_id=e1 topic=outbox.event.Order lsn=1A/B374D8" + test.want + "]"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzRoute(f *testing.F) {
	f.Add("a.{aggregatetype}", "Order", `{"a":"\ud800","ID":[1]}`)
	f.Add(`{"type"}{aggregatetype}`, "\xff", "[ ]")
	f.Fuzz(func(t *testing.T, template, value, headers string) {
		settings := withTopic(template)
		router, err := New(settings, relayID)
		if err != nil {
			return
		}
		record, err := router.Route(row("aggregatetype", value, "headers", headers))
		if err != nil {
			return
		}
		if !utf8.ValidString(record.Topic) || len(record.Topic) > maxIllegalTopic ||
			record.Fault == nil && !settings.TopicPattern().MatchString(record.Topic) {
			t.Errorf("topic %q with fault %v", record.Topic, record.Fault)
		}
		for _, header := range record.Headers[1:] {
			if strings.EqualFold(string(header.Key), "id") {
				t.Error("the row forged an id")
			}
		}
	})
}

var typicalRows = []struct {
	name        string
	row         event.Event
	allocations float64
}{
	{"plain", row("payload", strings.Repeat("x", 500)), 2},
	{"headers", row("payload", strings.Repeat("x", 500), "headers", `{"tenant": "acme", "traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"}`), 6},
}

func TestAllocations(t *testing.T) {
	router := newRouter(t, defaults)
	for _, test := range typicalRows {
		if got := testing.AllocsPerRun(200, func() { mustRoute(t, router, test.row) }); got > test.allocations {
			t.Errorf("a %s row takes %v allocations, want at most %v", test.name, got, test.allocations)
		}
	}
}

func BenchmarkRoute(b *testing.B) {
	for _, test := range typicalRows {
		b.Run(test.name, func(b *testing.B) {
			router := newRouter(b, defaults)
			b.ReportAllocs()
			for b.Loop() {
				record, err := router.RouteInto(event.StorageFor(test.row))
				if err != nil {
					b.Fatal(err)
				}
				record.Recycle()
			}
		})
	}
}
