package connectfmt

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
)

func parseText(text []byte) (Value, bool) { return Value{Text: text, quoted: true}, true }

func parseBytes(mode BinaryMode) func([]byte) (Value, bool) {
	return func(text []byte) (Value, bool) {
		digits, isHex := bytes.CutPrefix(text, []byte(`\x`))
		stored, err := hex.AppendDecode(nil, digits)
		return Value{Text: mode.encode(stored), quoted: true}, isHex && err == nil
	}
}

func parseBool(text []byte) (Value, bool) {
	value, err := strconv.ParseBool(string(text))
	return Value{Text: strconv.AppendBool(nil, value)}, err == nil
}

func integer(number int64) Value { return Value{Text: strconv.AppendInt(nil, number, 10)} }

func parseInteger(text []byte) (Value, bool) {
	number, err := strconv.ParseInt(string(text), 10, 64)
	return integer(number), err == nil
}

func parseFloat(bits int) func([]byte) (Value, bool) {
	return func(text []byte) (Value, bool) {
		number, err := strconv.ParseFloat(string(text), bits)
		if math.IsNaN(number) || math.IsInf(number, 0) {
			return Value{Text: text, quoted: true}, err == nil
		}
		return Value{Text: []byte(javaFloat(number, bits))}, err == nil
	}
}

// ParseTime reads a timestamp as the relay's sessions print it. One without a zone is taken as UTC.
func ParseTime(text []byte) (time.Time, bool) {
	at, err := time.Parse(time.DateTime, strings.TrimSuffix(string(text), "+00"))
	return at, err == nil
}

func parseDate(text []byte) (Value, bool) {
	const secondsInDay = 24 * 60 * 60
	day, err := time.Parse(time.DateOnly, string(text))
	return integer(day.Unix() / secondsInDay), err == nil
}

func parseMilliseconds(text []byte) (Value, bool) {
	at, ok := ParseTime(text)
	return integer(at.UnixMilli()), ok
}

func parseMicroseconds(text []byte) (Value, bool) {
	at, ok := ParseTime(text)
	return integer(at.UnixMicro()), ok
}

func parseZoned(digits int) func([]byte) (Value, bool) {
	layout := strings.TrimSuffix("2006-01-02T15:04:05."+strings.Repeat("0", digits), ".") + "Z"
	return func(text []byte) (Value, bool) {
		if strings.HasSuffix(string(text), "infinity") {
			return parseText(text)
		}
		at, ok := ParseTime(text)
		return Value{Text: at.AppendFormat(nil, layout), quoted: true}, ok
	}
}

func parseDecimal(scale int) func([]byte) (Value, bool) {
	return func(text []byte) (Value, bool) {
		whole, fraction, _ := strings.Cut(string(text), ".")
		if len(fraction) > scale {
			return Value{}, false
		}
		unscaled, ok := new(big.Int).SetString(whole+fraction+strings.Repeat("0", scale-len(fraction)), 10)
		if !ok {
			return Value{}, false
		}
		inJSON := AppendQuoted(nil, base64.StdEncoding.EncodeToString(twosComplement(unscaled)))
		return Value{Text: []byte(javaDecimal(unscaled, scale)), inJSON: inJSON}, true
	}
}

// twosComplement is Java's BigInteger.toByteArray.
func twosComplement(number *big.Int) []byte {
	if number.Sign() >= 0 {
		return number.FillBytes(make([]byte, number.BitLen()/8+1))
	}
	packed := twosComplement(new(big.Int).Not(number))
	for i := range packed {
		packed[i] = ^packed[i]
	}
	return packed
}

// javaDecimal is Java's BigDecimal.toString, which gives very small numbers an exponent.
func javaDecimal(unscaled *big.Int, scale int) string {
	const smallestPlain = -6
	digits, negative := strings.CutPrefix(unscaled.String(), "-")
	var whole, fraction, exponent string
	if power := len(digits) - 1 - scale; power < smallestPlain {
		whole, fraction, exponent = digits[:1], digits[1:], "E"+strconv.Itoa(power)
	} else {
		digits = strings.Repeat("0", max(0, -power)) + digits
		whole, fraction = digits[:len(digits)-scale], digits[len(digits)-scale:]
	}
	if negative {
		whole = "-" + whole
	}
	return strings.TrimSuffix(whole+"."+fraction, ".") + exponent
}
