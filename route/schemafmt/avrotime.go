package schemafmt

import (
	"math/big"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

const day = 24 * time.Hour

// avroTime is how one of Avro's logical types for dates and times is written as text, and the unit in which it counts.
type avroTime struct {
	layout, example string
	unit            time.Duration
}

func avroTimeOf(logical string) avroTime {
	unit := time.Nanosecond
	if strings.HasSuffix(logical, "-millis") {
		unit = time.Millisecond
	} else if strings.HasSuffix(logical, "-micros") {
		unit = time.Microsecond
	}
	switch family, _, _ := strings.Cut(logical, "-"); family {
	case "date":
		return avroTime{time.DateOnly, "a date such as 2025-01-31", day}
	case "time":
		return avroTime{time.TimeOnly, "a time of day such as 23:59:00", unit}
	case "local":
		return avroTime{"2006-01-02T15:04:05", "a time without a zone, such as 2025-01-31T23:59:00", unit}
	}
	return avroTime{time.RFC3339, "a time with its zone, such as 2025-01-31T23:59:00Z", unit}
}

// toAvroTime returns the count that Avro stores. It takes that count itself, or ISO 8601 text.
func toAvroTime(t *avroType, value gjson.Result) (count int64, m *Mismatch) {
	form := avroTimeOf(t.logical)
	switch {
	case value.Type == gjson.String:
		return form.parse(value.Str)
	case value.Type != gjson.Number:
		return 0, wrongKind(value, form.example)
	case t.kind == "int":
		count, m = toInteger(value, 32)
	default:
		count, m = toInteger(value, 64)
	}
	if m == nil && form.layout == time.TimeOnly && (count < 0 || count >= int64(day/form.unit)) {
		m = mismatch("is not within one day")
	}
	return count, m
}

func (form avroTime) parse(text string) (int64, *Mismatch) {
	// RFC 3339 also allows small letters, and a space in place of the T.
	at, err := time.Parse(form.layout, strings.Replace(strings.ToUpper(text), " ", "T", 1))
	if err != nil {
		return 0, mismatch("must be %s", form.example)
	}
	if time.Duration(at.Nanosecond())%form.unit != 0 || beyondNanoseconds(text) {
		return 0, mismatch("is more precise than the %s that its type keeps", form.unit)
	}
	switch form.layout {
	case time.DateOnly:
		return at.Unix() / int64(day/time.Second), nil
	case time.TimeOnly:
		at = at.AddDate(1970, 0, 0)
	}
	count := big.NewInt(at.Unix())
	count.Mul(count, big.NewInt(int64(time.Second/form.unit))).Add(count, big.NewInt(int64(time.Duration(at.Nanosecond())/form.unit)))
	if !count.IsInt64() {
		return 0, mismatch("is too far from 1970 for its type")
	}
	return count.Int64(), nil
}

// beyondNanoseconds reports whether the seconds have digits that time.Parse drops.
func beyondNanoseconds(text string) bool {
	fraction := text[strings.IndexAny(text, ".,")+1:]
	if len(fraction) == len(text) {
		return false
	}
	digits := fraction[:len(fraction)-len(strings.TrimLeft(fraction, "0123456789"))]
	return len(strings.TrimRight(digits, "0")) > 9
}
