package connectfmt

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

func declare(oid uint32, modifier int32, byDefault string) event.ColumnDef {
	return event.ColumnDef{Column: event.Column{Type: oid}, Modifier: modifier, Default: byDefault}
}

func TestValuesAreWrittenAsConnectWritesThem(t *testing.T) {
	const twoPlaces, tenPlaces = 12<<16 + 2 + 4, 20<<16 + 10 + 4
	for _, test := range []struct {
		oid                  uint32
		modifier             int32
		stored, text, inJSON string
	}{
		{pgtype.TextOID, -1, "é\"\n\x1f/", "é\"\n\x1f/", `"é\"\n\u001F/"`},
		{pgtype.BoolOID, -1, "t", "true", "true"},
		{pgtype.ByteaOID, -1, `\x00ff`, "AP8=", `"AP8="`},
		{pgtype.Float8OID, -1, "10000000000", "1.0E10", "1.0E10"},
		{pgtype.Float4OID, -1, "NaN", "NaN", `"NaN"`},
		{pgtype.NumericOID, twoPlaces, "-1.28", "-1.28", `"gA=="`},
		{pgtype.NumericOID, twoPlaces, "1.28", "1.28", `"AIA="`},
		{pgtype.NumericOID, tenPlaces, "0.0000000012", "1.2E-9", `"DA=="`},
		{pgtype.DateOID, -1, "1969-12-31", "-1", "-1"},
		{pgtype.TimestampOID, 3, "1970-01-01 00:00:01.5", "1500", "1500"},
		{pgtype.TimestampOID, -1, "1970-01-01 00:00:01.5", "1500000", "1500000"},
		{pgtype.TimestamptzOID, 3, "2024-01-02 03:04:05.1+00", "2024-01-02T03:04:05.100Z", `"2024-01-02T03:04:05.100Z"`},
	} {
		value, ok := NewColumn(declare(test.oid, test.modifier, ""), Modes{}).Convert([]byte(test.stored))
		if !ok || string(value.Text) != test.text || string(value.AppendJSON(nil)) != test.inJSON {
			t.Errorf("%+v gave %s and %s", test, value.Text, value.AppendJSON(nil))
		}
	}
}

func TestNullTakesTheDefault(t *testing.T) {
	for byDefault, want := range map[string]string{"": "null", "NULL::text": "null", "'it''s'::text": `"it's"`, "md5('x'::text)": `""`} {
		if value, _ := NewColumn(declare(pgtype.TextOID, -1, byDefault), Modes{}).Convert(nil); string(value.AppendJSON(nil)) != want {
			t.Errorf("DEFAULT %s gave %s", byDefault, value.AppendJSON(nil))
		}
	}
}

var expansions = map[string]string{
	`{"b": null, "a": [], "c": {}, "d": 10.50, "d": 1e10}`:                                           `{"c":{},"d":1.0E10}`,
	`{"a": [{"x": 1, "n": null}, {"y": [], "z": "s"}]}`:                                              `{"a":[{"x":1,"z":null},{"x":null,"z":"s"}]}`,
	`[1, 2.50, "a", null]`:                                                                           `[1,2.5,"a",null]`,
	`{"a": 0.12345678901234567890123, "b": 1e999, "c": 123456789012345678901234567890, "d": 1e-999}`: `{"a":0.12345678901234567890123,"b":1e999,"c":123456789012345678901234567890,"d":1e-999}`,
	` {}`: "", `{} more`: "", `12`: "", strings.Repeat("[", maxDepth+1) + strings.Repeat("]", maxDepth+1): "",
}

func TestExpansionLosesNoValue(t *testing.T) {
	for payload, want := range expansions {
		if got, _, err := (Expansion{}).Expand([]byte(payload), ""); string(got) != want || err != nil {
			t.Errorf("%.80s gave %s, %v", payload, got, err)
		}
	}
}

func TestExpansionIsBounded(t *testing.T) {
	var wide strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&wide, `{"k%d":1},`, i)
	}
	deep := strings.Repeat(`{"`+strings.Repeat("n", 100)+`":`, 900) + "1" + strings.Repeat("}", 900)
	for _, payload := range []string{`{"a":[` + wide.String() + "{}]}", deep} {
		if _, _, err := (Expansion{}).Expand([]byte(payload), "payload"); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%.20s gave %v", payload, err)
		}
	}
}

func FuzzExpand(f *testing.F) {
	for payload := range expansions {
		f.Add(payload, true)
	}
	f.Fuzz(func(t *testing.T, payload string, keep bool) {
		expansion := Expansion{KeepNulls: keep, KeepEmptyArrays: keep}
		if value, schema, _ := expansion.Expand([]byte(payload), "payload"); value != nil && !json.Valid(schema.Wrap(value)) {
			t.Fatalf("not JSON: %s", schema.Wrap(value))
		}
		once, _, _ := expansion.Expand([]byte(payload), "")
		if twice, _, _ := expansion.Expand(once, ""); string(once) != string(twice) {
			t.Fatalf("%s became %s", once, twice)
		}
	})
}

func FuzzColumn(f *testing.F) {
	oids := []uint32{pgtype.NumericOID, pgtype.TextOID, pgtype.ByteaOID, pgtype.Float4OID, pgtype.Int8OID, pgtype.DateOID, pgtype.TimestamptzOID}
	f.Add(uint8(0), "-0.01", "'1.5'::numeric")
	f.Fuzz(func(t *testing.T, choice uint8, stored, byDefault string) {
		modes := []Modes{{}, {DecimalString, ISOString, Hex}, {DecimalDouble, Microseconds, Base64URLSafe}}
		column := NewColumn(declare(oids[int(choice)%len(oids)], 6, byDefault), modes[int(choice)/len(oids)%len(modes)])
		if value, ok := column.Convert([]byte(stored)); ok && !json.Valid(column.Schema.Wrap(value.AppendJSON(nil))) {
			t.Fatalf("not JSON: %s", column.Schema.Wrap(value.AppendJSON(nil)))
		}
	})
}

func TestExpansionOfWideObjectsKeepsNothingOfEarlierDocuments(t *testing.T) {
	for _, width := range []int{40, 2, fewNames + 1, fewNames, 1} {
		var members, nulls string
		for i := 1; i < width; i++ {
			members, nulls = members+fmt.Sprintf(`,"m%d":%d`, i, i), nulls+fmt.Sprintf(`,"m%d":null`, i)
		}
		// The repeated name keeps its first place and its last value, and each object gets the other's members.
		text := `[{"a":0` + members + `,"a":1},{"z":2}]`
		want := `[{"a":1` + members + `,"z":null},{"a":null` + nulls + `,"z":2}]`
		if got, _, err := (Expansion{}).Expand([]byte(text), ""); err != nil || string(got) != want {
			t.Errorf("%s became %s, %v", text, got, err)
		}
	}
}
