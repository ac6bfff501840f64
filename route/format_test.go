package route

import (
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

func changed(change func(*Settings)) Settings {
	settings := defaults
	change(&settings)
	return settings
}

func TestValueFormats(t *testing.T) {
	envelope := []Placement{{Name: "kind", Column: "type"}}
	for _, test := range []struct {
		change func(*Settings)
		row    event.Event
		want   string
	}{
		{func(s *Settings) { s.ValueFormat = JSON }, row(), `"{\"a\": 1}"`},
		{func(s *Settings) { s.ValueFormat = JSON }, row("payload", null), "null"},
		{func(s *Settings) { s.ValueFormat, s.ExpandJSON = JSON, true }, row(), `{"a":1}`},
		{func(s *Settings) { s.ValueFormat, s.Envelope = JSON, envelope }, row("payload", "1"), `{"payload":"1","kind":"OrderPlaced"}`},
		{func(s *Settings) { s.ValueFormat, s.Envelope, s.TombstoneEmpty = JSON, envelope, true }, row("payload", " \n"), null},
		{func(s *Settings) { s.ValueFormat = JSON }, typed(row("payload", `\x41`), "payload", pgtype.ByteaOID), `"QQ=="`},
		{func(s *Settings) { s.ValueFormat = BinaryOr + JSON }, typed(row("payload", `\x41`), "payload", pgtype.ByteaOID), "A"},
	} {
		got := mustRoute(t, newRouter(t, changed(test.change)), test.row).Value
		if got == nil {
			got = []byte(null)
		}
		if string(got) != test.want {
			t.Errorf("got %s, want %s", got, test.want)
		}
	}
}

func TestSchemaFollowsTheCatalog(t *testing.T) {
	key := event.ColumnDef{Column: event.Column{Name: "aggregateid", Type: pgtype.TextOID}, NotNull: true}
	router, err := New(changed(func(s *Settings) { s.KeyFormat = JSONSchema }), relayID, key)
	if err != nil {
		t.Fatal(err)
	}
	if got := string(mustRoute(t, router, row()).Key); got != `{"schema":{"type":"string","optional":false},"payload":"42"}` {
		t.Error(got)
	}
	if got := string(mustRoute(t, router, row("aggregateid", null)).Key); got != `{"schema":{"type":"string","optional":true},"payload":null}` {
		t.Errorf("a row from before the NOT NULL gave %s", got)
	}
	// The row is from before the column became text.
	if got := string(mustRoute(t, router, typed(row(), "aggregateid", pgtype.IntervalOID)).Key); !strings.HasSuffix(got, `"payload":"42"}`) {
		t.Errorf("an earlier type without a conversion gave %s", got)
	}
	key.Type = pgtype.IntervalOID
	if err := CheckTypes(router.settings, []event.ColumnDef{key}); err == nil || !strings.Contains(err.Error(), "--key-format") {
		t.Errorf("a type without a conversion gave %v", err)
	}
	if fault := mustRoute(t, newRouter(t, router.settings), typed(row(), "aggregateid", key.Type)).Fault; fault == nil || fault.Cause != event.Invalid {
		t.Errorf("a row of a type without a conversion has the fault %v", fault)
	}
}

func TestRegexRewritesOnlyWhatItMatchesWhole(t *testing.T) {
	router := newRouter(t, changed(func(s *Settings) {
		s.Topic, s.TopicRegex, s.TopicReplacement = "{aggregatetype}", `com\.shop/(?<kind>\w+)`, "${kind}.v1"
	}))
	for value, want := range map[string]string{"com.shop/Order": "Order.v1", "Order": "Order", "x.com.shop/Order": "", null: ""} {
		if record := mustRoute(t, router, row("aggregatetype", value)); (want == "") != (cause(record) == event.IllegalTopic) || want != "" && record.Topic != want {
			t.Errorf("%s gave %s, %v", value, record.Topic, record.Fault)
		}
	}
}

func TestRowSetsPartitionAndTimestamp(t *testing.T) {
	router := newRouter(t, changed(func(s *Settings) { s.PartitionColumn, s.TimestampColumn = "shard", "at" }))
	route := func(shard, at string) *event.Record {
		return mustRoute(t, router, typed(typed(row("shard", shard, "at", at), "shard", pgtype.Int4OID), "at", pgtype.TimestamptzOID))
	}
	if got := route("2", "1970-01-01 00:00:01.2349+00"); *got.Partition != 2 || got.Timestamp.UnixMicro() != 1_234_000 || got.Fault != nil {
		t.Errorf("got %+v", got)
	}
	if got := route(null, null); got.Partition != nil || got.Timestamp != nil || got.Fault != nil {
		t.Errorf("nulls gave %+v", got)
	}
	if got := cause(route("-1", null)); got != event.BadPartition {
		t.Errorf("a negative partition gave %q", got)
	}
	for _, at := range []string{"infinity", "1969-12-31 23:59:59.5+00", "9999-01-01 00:00:00+00"} {
		if got := cause(route("0", at)); got != event.BadTimestamp {
			t.Errorf("%s gave %q", at, got)
		}
	}
	if CheckTypes(router.settings, []event.ColumnDef{{Column: event.Column{Name: "shard", Type: pgtype.TextOID}}}) == nil {
		t.Error("a text column may be the partition")
	}
}

const traceContext = "#Tue Jan 02 03:04:05 UTC 2024\r\ntraceparent=00-0af7-b7ad-01\r\ntracestate=a\\=b\r\nLSN=0/0\r\n"

func tracing(s *Settings) { s.TraceColumn, s.CloudEvents = "span", false }

func TestTraceContextBecomesHeaders(t *testing.T) {
	router := newRouter(t, changed(tracing))
	if got := headerLines(mustRoute(t, router, row("span", traceContext)))[2:]; !slices.Equal(got, []string{"traceparent=00-0af7-b7ad-01", "tracestate=a=b"}) {
		t.Errorf("got %q", got)
	}
	if got := headerLines(mustRoute(t, router, row())); len(got) != 2 {
		t.Errorf("a table without the column gave %q", got)
	}
}

func FuzzTraceContextHoldsNoEventBack(f *testing.F) {
	f.Add(traceContext)
	f.Add(`a=\u12`)
	f.Fuzz(func(t *testing.T, context string) {
		if record := mustRoute(t, newRouter(t, changed(tracing)), row("span", context)); record.Fault != nil {
			t.Fatal(record.Fault)
		}
	})
}
