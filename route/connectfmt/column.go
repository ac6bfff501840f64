// Package connectfmt writes Postgres values as Debezium types them and Kafka Connect's converters print them.
package connectfmt

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

// Value is a column's value in the two forms that converters write. Its Text is nil for NULL.
type Value struct {
	Text []byte
	// inJSON is what JSON holds in place of Text, if they differ.
	inJSON []byte
	quoted bool
}

// AppendJSON writes the value as JsonConverter does.
func (v Value) AppendJSON(out []byte) []byte {
	switch {
	case v.Text == nil:
		return append(out, "null"...)
	case v.inJSON != nil:
		return append(out, v.inJSON...)
	case v.quoted:
		// A payload's own quotes are escaped, which usually adds less than a quarter.
		return AppendQuoted(slices.Grow(out, len(v.Text)*5/4+len(`""`)), v.Text)
	}
	return append(out, v.Text...)
}

// Column converts the values of one column.
type Column struct {
	Schema Schema

	parse func(text []byte) (Value, bool)
	// placeholder stands, in Postgres's text, for a default that a function computes.
	placeholder string
	byDefault   Value
}

// NewColumn returns the converter for a column, or nil if its type is not supported in these modes.
func NewColumn(def event.ColumnDef, modes Modes) *Column {
	column := columnOfType(def, modes)
	if column == nil || !modes.Time.CanWrite(def.Type) {
		return nil
	}
	column.Schema.Optional, column.Schema.Logical = !def.NotNull, column.Schema.Name != ""
	if text := column.defaultText(def.Default); text != nil && def.Type != pgtype.ByteaOID {
		if value, ok := column.parse(text); ok && value.Text != nil {
			column.byDefault, column.Schema.Default = value, string(value.AppendJSON(nil))
		}
	}
	return column
}

// Convert converts a value from Postgres's text format. As in Connect, NULL becomes the column's default. It reports false
// for a value that the Connect type cannot hold, such as an infinite date.
func (c *Column) Convert(text []byte) (Value, bool) {
	if text == nil {
		return c.byDefault, true
	}
	return c.parse(text)
}

var (
	quotedDefault   = regexp.MustCompile(`(?s)^'((?:[^']|'')*)'::`)
	computedDefault = regexp.MustCompile(`^\(?(("[^"]*")+\.)?[\w.]+\(|^(CURRENT_|LOCALTIME)`)
)

func (c *Column) defaultText(expression string) []byte {
	switch literal := quotedDefault.FindStringSubmatch(expression); {
	case expression == "" || strings.HasPrefix(expression, "NULL::"):
		return nil
	case literal != nil:
		return []byte(strings.ReplaceAll(literal[1], "''", "'"))
	case computedDefault.MatchString(expression):
		return []byte(c.placeholder)
	}
	return []byte(expression)
}

func columnOfType(def event.ColumnDef, modes Modes) *Column {
	column := func(connectType, name, placeholder string, parse func([]byte) (Value, bool)) *Column {
		return &Column{Schema: Schema{Type: connectType, Name: name}, placeholder: placeholder, parse: parse}
	}
	const epoch, maxDigits, milliDigits = "1970-01-01 00:00:00", 6, 3
	digits := int(def.Modifier)
	if digits < 0 {
		digits = maxDigits
	}
	switch def.Type {
	case pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID:
		return column("string", "", "", parseText)
	case pgtype.JSONOID, pgtype.JSONBOID:
		return column("string", "io.debezium.data.Json", "{}", parseText)
	case pgtype.XMLOID:
		return column("string", "io.debezium.data.Xml", "", parseText)
	case pgtype.UUIDOID:
		return column("string", "io.debezium.data.Uuid", "00000000-0000-0000-0000-000000000000", parseText)
	case pgtype.ByteaOID:
		if modes.Binary != "" {
			return column("string", "", "", parseBytes(modes.Binary))
		}
		return column("bytes", "", "", parseBytes(Base64))
	case pgtype.BoolOID:
		return column("boolean", "", "false", parseBool)
	case pgtype.Int2OID:
		return column("int16", "", "0", parseInteger)
	case pgtype.Int4OID:
		return column("int32", "", "0", parseInteger)
	case pgtype.Int8OID:
		return column("int64", "", "0", parseInteger)
	case pgtype.Float4OID:
		return column("float", "", "0", parseFloat(32))
	case pgtype.Float8OID:
		return column("double", "", "0", parseFloat(64))
	case pgtype.DateOID:
		if modes.Time == ISOString {
			return column("string", "io.debezium.time.IsoDate", "1970-01-01", parseISODate)
		}
		return column("int32", "io.debezium.time.Date", "1970-01-01", parseDate)
	case pgtype.TimestampOID:
		if modes.Time == ISOString {
			return column("string", "io.debezium.time.IsoTimestamp", epoch, parseISOTimestamp)
		}
		if digits <= milliDigits && modes.Time != Microseconds {
			return column("int64", "io.debezium.time.Timestamp", epoch, parseMilliseconds)
		}
		return column("int64", "io.debezium.time.MicroTimestamp", epoch, parseMicroseconds)
	case pgtype.TimestamptzOID:
		return column("string", "io.debezium.time.ZonedTimestamp", epoch, parseZoned(digits))
	case pgtype.NumericOID:
		const header, maxScale = 4, 1000
		precision, scale := (def.Modifier-header)>>16, int((def.Modifier-header)&0xffff)
		switch {
		case modes.Decimal == DecimalDouble:
			return column("double", "", "0", parseFloat(64))
		case modes.Decimal == DecimalString && def.Modifier < header:
			return column("string", "", "0.0", parseDecimalString(0))
		case def.Modifier < header || scale > maxScale:
			return nil
		case modes.Decimal == DecimalString:
			return column("string", "", "0.0", parseDecimalString(scale))
		}
		decimal := column("bytes", "org.apache.kafka.connect.data.Decimal", "0", parseDecimal(scale))
		decimal.Schema.Parameters = fmt.Sprintf(`{"scale":"%d","connect.decimal.precision":"%d"}`, scale, precision)
		return decimal
	}
	switch {
	case def.TypeName == "citext":
		return column("string", "", "", parseText)
	case def.Labels != nil:
		enum := column("string", "io.debezium.data.Enum", "", parseText)
		enum.Schema.Parameters = `{"allowed":` + string(AppendQuoted(nil, strings.Join(def.Labels, ","))) + "}"
		return enum
	}
	return nil
}
