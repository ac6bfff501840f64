package connectfmt

import (
	"encoding/base64"
	"encoding/hex"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// Modes choose among Debezium's ways to write decimals, times and bytes. The zero value has its defaults.
type Modes struct {
	Decimal DecimalMode `json:"decimal,omitempty"`
	Time    TimeMode    `json:"time,omitempty"`
	Binary  BinaryMode  `json:"binary,omitempty"`
}

// DecimalMode is Debezium's decimal.handling.mode, or empty for precise.
type DecimalMode string

// TimeMode is Debezium's time.precision.mode, or empty for adaptive. Dates and timestamps cannot be written in the modes
// that have no constant here.
type TimeMode string

// BinaryMode is Debezium's binary.handling.mode, or empty for bytes. The other modes make a bytea a string.
type BinaryMode string

// These are the modes that can be written, besides the defaults.
const (
	DecimalString DecimalMode = "string"
	DecimalDouble DecimalMode = "double"

	Microseconds TimeMode = "microseconds"
	ISOString    TimeMode = "isostring"

	Base64        BinaryMode = "base64"
	Base64URLSafe BinaryMode = "base64-url-safe"
	Hex           BinaryMode = "hex"
)

// CanWrite reports false for a type that the time mode changes in a way that this package does not write.
func (m TimeMode) CanWrite(columnType uint32) bool {
	switch columnType {
	case pgtype.DateOID, pgtype.TimestampOID:
		return m == "" || m == Microseconds || m == ISOString
	case pgtype.TimestamptzOID:
		return m != "structured"
	}
	return true
}

func (m BinaryMode) encode(stored []byte) []byte {
	switch m {
	case Hex:
		return hex.AppendEncode([]byte{}, stored)
	case Base64URLSafe:
		return base64.URLEncoding.AppendEncode([]byte{}, stored)
	default:
		return base64.StdEncoding.AppendEncode([]byte{}, stored)
	}
}

// specialDecimals are Debezium's names for the numerics that are no number.
var specialDecimals = map[string]string{"NaN": "NAN", "Infinity": "POSITIVE_INFINITY", "-Infinity": "NEGATIVE_INFINITY"}

// parseDecimalString pads the fraction to the column's scale, which only a default can fall short of.
func parseDecimalString(scale int) func([]byte) (Value, bool) {
	return func(text []byte) (Value, bool) {
		if name, special := specialDecimals[string(text)]; special {
			return parseText([]byte(name))
		}
		whole, fraction, _ := strings.Cut(string(text), ".")
		fraction += strings.Repeat("0", max(0, scale-len(fraction)))
		isNumber := strings.Trim(whole+fraction, "-0123456789") == ""
		return Value{Text: []byte(strings.TrimSuffix(whole+"."+fraction, ".")), quoted: true}, isNumber
	}
}

func parseISODate(text []byte) (Value, bool) {
	day, err := time.Parse(time.DateOnly, string(text))
	return Value{Text: day.AppendFormat(nil, time.DateOnly+"Z"), quoted: true}, err == nil
}

func parseISOTimestamp(text []byte) (Value, bool) {
	at, ok := ParseTime(text)
	return Value{Text: at.AppendFormat(nil, time.RFC3339Nano), quoted: true}, ok
}
