package route

import (
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

// The ledger stores the basis. If it changed, verify and replay would take every earlier event for one of other settings.
func TestBasisKeepsItsValue(t *testing.T) {
	settings := Settings{
		Topic: "orders", IDColumn: "id", PayloadColumn: "payload", TypeColumn: "absent", Headers: []Placement{{Name: "n", Column: "n"}},
	}
	router, err := New(settings, "", event.ColumnDef{Column: event.Column{Name: "absent", Type: pgtype.TextOID}})
	if err != nil {
		t.Fatal(err)
	}
	layout := &event.Layout{Columns: []event.Column{
		{Name: "id", Type: pgtype.UUIDOID}, {Name: "payload", Type: pgtype.JSONBOID}, {Name: "n", Type: pgtype.Int4OID},
	}}
	record, err := router.Route(event.Event{Layout: layout, Values: make([][]byte, 3)})
	if err != nil {
		t.Fatal(err)
	}
	if want := (event.Basis{Routing: 1958580761, PayloadType: pgtype.JSONBOID}); record.Basis != want {
		t.Errorf("got %v, want %v", record.Basis, want)
	}
}
