package route

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

func liveHeap() int {
	runtime.GC()
	runtime.GC() // This empties the pools.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestFootprintCoversWhatARecordHolds(t *testing.T) {
	var objects []string
	for i := range 30 {
		objects = append(objects, fmt.Sprintf(`{"member%d":1}`, i))
	}
	sparse, escapes := `{"items":[`+strings.Join(objects, ",")+`]}`, strings.Repeat("\x01", 5000)
	for name, c := range map[string]struct {
		adjust   func(*Settings)
		dataType uint32
		text     string
	}{
		"raw":           {func(*Settings) {}, pgtype.TextOID, escapes},
		"raw bytes":     {func(s *Settings) { s.KeyColumn = "data" }, pgtype.ByteaOID, `\x` + strings.Repeat("00", 5000)},
		"escaped value": {func(s *Settings) { s.ValueFormat = JSONSchema }, pgtype.TextOID, escapes},
		"escaped key":   {func(s *Settings) { s.KeyColumn, s.KeyFormat = "data", JSON }, pgtype.TextOID, escapes},
		"expanded":      {func(s *Settings) { s.ValueFormat, s.ExpandJSON = JSON, true }, pgtype.JSONBOID, sparse},
		"column header": {func(s *Settings) { s.Headers = []Placement{{Column: "data", Name: "copy"}} }, pgtype.ByteaOID, `\x` + strings.Repeat("00", 5000)},
		"row headers":   {func(s *Settings) { s.HeadersColumn = "data" }, pgtype.JSONBOID, `{"a":"` + strings.Repeat("x", 9000) + `"}`},
	} {
		settings := Settings{Topic: "orders", IDColumn: "id", PayloadColumn: "data"}
		c.adjust(&settings)
		router, err := New(settings, "relay")
		if err != nil {
			t.Fatal(name, err)
		}
		layout := &event.Layout{Columns: []event.Column{{Name: "id", Type: pgtype.TextOID}, {Name: "data", Type: c.dataType}}}
		records, counted, before := make([]*event.Record, 100), 0, liveHeap()
		for i := range records {
			if records[i], err = router.Route(event.Event{Layout: layout, Values: [][]byte{[]byte("1"), []byte(c.text)}}); err != nil || records[i].Fault != nil {
				t.Fatal(name, err, records[i].Fault)
			}
			counted += records[i].Footprint() + 1024
		}
		// The allocator rounds sizes up by an eighth at most.
		if held := liveHeap() - before; held > counted*5/4 || counted > 2*held {
			t.Errorf("%s: %d bytes are held, and %d counted", name, held, counted)
		}
		runtime.KeepAlive(records)
	}
}
