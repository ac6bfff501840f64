package schemafmt

import (
	"bytes"
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"
)

// isModest reports whether exact arithmetic on a JSON number is cheap. That of 1e999999999 would take all memory.
func isModest(number []byte) bool {
	e := bytes.IndexAny(number, "eE")
	return len(number) <= 1000 && (e < 0 || len(bytes.TrimLeft(number[e+1:], "+-0")) <= 3)
}

// numberText returns the text of a JSON number, or of a string that holds one.
func numberText(value gjson.Result) (string, bool) {
	if value.Type != gjson.String {
		return value.Raw, value.Type == gjson.Number
	}
	text := jsontext.Value(strings.TrimSpace(value.Str))
	return string(text), text.Kind() == '0' && text.IsValid() && isModest(text)
}

// exact returns the value of a modest JSON number.
func exact(number string) *big.Rat {
	value, _ := new(big.Rat).SetString(number)
	return value
}

// toInteger takes any spelling of a whole number, such as 5, 5.0 or 5e0.
func toInteger(value gjson.Result, bits int) (int64, *Mismatch) {
	if value.Type != gjson.Number {
		return 0, wrongKind(value, "an integer")
	}
	integer, err := strconv.ParseInt(value.Raw, 10, bits)
	if err == nil {
		return integer, nil
	}
	number := exact(value.Raw)
	if !number.IsInt() {
		return 0, mismatch("has a fraction, but must be an integer")
	}
	if integer, err = strconv.ParseInt(number.Num().String(), 10, bits); err != nil {
		return 0, mismatch("does not fit an integer of %d bits", bits)
	}
	return integer, nil
}

// toFloat returns the nearest float of that many bits, if that keeps every digit of the number. So 0.1 fits, although no
// float is exactly 0.1, and 16777217 does not fit 32 bits.
func toFloat(number string, bits int) (float64, *Mismatch) {
	float, err := strconv.ParseFloat(number, bits)
	if err != nil {
		return 0, mismatch("is too large for a float of %d bits", bits)
	}
	// Every number of this many digits survives, unless it is so small that the float has fewer bits for it.
	safeDigits, smallestNormal := 15, 0x1p-1022
	if bits == 32 {
		safeDigits, smallestNormal = 6, 0x1p-126
	}
	digits := significantDigits(number)
	if digits == 0 || digits <= safeDigits && math.Abs(float) > smallestNormal {
		return float, nil
	}
	// A service prints a float either as briefly as it can, or to a fixed number of digits.
	given := exact(number)
	for _, precision := range []int{-1, digits - 1} {
		if exact(strconv.FormatFloat(float, 'e', precision, bits)).Cmp(given) == 0 {
			return float, nil
		}
	}
	return 0, mismatch("has more digits than a float of %d bits keeps", bits)
}

// significantDigits counts from the first digit other than 0 to the last.
func significantDigits(number string) int {
	if e := strings.IndexAny(number, "eE"); e >= 0 {
		number = number[:e]
	}
	number = strings.Trim(number, "-0.")
	return len(number) - strings.Count(number, ".")
}

// toDecimal takes a number, or a string that holds one, since many services write money so.
func toDecimal(value gjson.Result) (*big.Rat, *Mismatch) {
	text, ok := numberText(value)
	if !ok {
		return nil, wrongKind(value, "a decimal number")
	}
	return exact(text), nil
}

// checkDecimal refuses a number that has more digits than a decimal type, on either side of the point.
func checkDecimal(number *big.Rat, precision, scale int) *Mismatch {
	tenTo := func(power int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(power)), nil) }
	unscaled, rest := new(big.Int).QuoRem(new(big.Int).Mul(number.Num(), tenTo(scale)), number.Denom(), new(big.Int))
	switch {
	case rest.Sign() != 0:
		return mismatch("has more than %d digits after the decimal point", scale)
	case unscaled.CmpAbs(tenTo(precision)) >= 0:
		return mismatch("has more than %d digits before the decimal point", precision-scale)
	}
	return nil
}
