package route

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
	"cdcrelay/route/connectfmt"
)

func TestModesChangeHowAKeyIsWritten(t *testing.T) {
	for _, test := range []struct {
		modes        connectfmt.Modes
		columnType   uint32
		stored, want string
	}{
		{connectfmt.Modes{Decimal: connectfmt.DecimalString}, pgtype.NumericOID, "0.00000000120", "0.00000000120"},
		{connectfmt.Modes{Decimal: connectfmt.DecimalString}, pgtype.NumericOID, "NaN", "NAN"},
		{connectfmt.Modes{Decimal: connectfmt.DecimalDouble}, pgtype.NumericOID, "10.50", "10.5"},
		{connectfmt.Modes{Time: connectfmt.ISOString}, pgtype.TimestampOID, "2024-01-02 03:04:05.12", "2024-01-02T03:04:05.12Z"},
		{connectfmt.Modes{Time: connectfmt.ISOString}, pgtype.DateOID, "2024-01-02", "2024-01-02Z"},
		{connectfmt.Modes{Binary: connectfmt.Hex}, pgtype.ByteaOID, `\xfbff`, "fbff"},
		{connectfmt.Modes{Binary: connectfmt.Base64}, pgtype.ByteaOID, `\xfbff`, "+/8="},
		{connectfmt.Modes{Binary: connectfmt.Base64URLSafe}, pgtype.ByteaOID, `\xfbff`, "-_8="},
	} {
		router := newRouter(t, changed(func(s *Settings) { s.KeyFormat, s.Modes = String, test.modes }))
		if got := mustRoute(t, router, typed(row("aggregateid", test.stored), "aggregateid", test.columnType)).Key; string(got) != test.want {
			t.Errorf("%+v wrote %s as %s, want %s", test.modes, test.stored, got, test.want)
		}
	}
}

func TestUnsupportedTimeModeIsRefusedOnlyWhereItChangesARoutedColumn(t *testing.T) {
	var table []event.ColumnDef
	for name, columnType := range map[string]uint32{
		"id": pgtype.UUIDOID, "aggregatetype": pgtype.TextOID, "aggregateid": pgtype.TextOID, "payload": pgtype.JSONBOID,
		"created": pgtype.TimestampOID, "zoned": pgtype.TimestamptzOID,
	} {
		table = append(table, event.ColumnDef{Column: event.Column{Name: name, Type: columnType}, Modifier: -1})
	}
	withHeader := func(column string) error {
		return CheckTypes(changed(func(s *Settings) {
			s.HeaderFormat, s.Modes.Time, s.Headers = String, "connect", []Placement{{Name: "at", Column: column}}
		}), table)
	}
	if err := withHeader("zoned"); err != nil {
		t.Errorf("a column that the mode leaves alone gave %v", err)
	}
	if err := withHeader("created"); err == nil || !strings.Contains(err.Error(), `--time-mode connect cannot write the column "created"`) {
		t.Errorf("a column that the mode changes gave %v", err)
	}
}
