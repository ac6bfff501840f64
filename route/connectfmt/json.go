package connectfmt

import (
	"math"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	shortEscaped = "\"\\\b\t\n\f\r"
	shortEscapes = `"\btnfr`
	upperHex     = "0123456789ABCDEF"
)

// AppendQuoted writes a JSON string with the same escapes as Jackson, which Go's encoders cannot be set to use.
func AppendQuoted[Text string | []byte](out []byte, text Text) []byte {
	out = append(out, '"')
	for {
		plain := 0
		for plain < len(text) && isPlain[text[plain]] {
			plain++
		}
		if out = append(out, text[:plain]...); plain == len(text) {
			return append(out, '"')
		}
		r, size := utf8.DecodeRuneInString(string(text[plain:min(plain+utf8.UTFMax, len(text))]))
		text = text[plain+size:]
		switch {
		case r > math.MaxUint16:
			high, low := utf16.EncodeRune(r)
			out = appendEscape(appendEscape(out, high), low)
		case r >= ' ' && r != '"' && r != '\\':
			out = utf8.AppendRune(out, r)
		case strings.ContainsRune(shortEscaped, r):
			out = append(out, '\\', shortEscapes[strings.IndexRune(shortEscaped, r)])
		default:
			out = appendEscape(out, r)
		}
	}
}

// isPlain marks the ASCII characters that need no escape.
var isPlain = func() (plain [256]bool) {
	for c := ' '; c < utf8.RuneSelf; c++ {
		plain[c] = c != '"' && c != '\\'
	}
	return plain
}()

func appendEscape(out []byte, r rune) []byte {
	return append(out, '\\', 'u', upperHex[r>>12], upperHex[r>>8&15], upperHex[r>>4&15], upperHex[r&15])
}

// javaFloat is Java's Double.toString, or Float.toString, of a finite number.
func javaFloat(number float64, bits int) string {
	style := byte('E')
	if size := math.Abs(number); size == 0 || size >= 1e-3 && size < 1e7 {
		style = 'f'
	}
	digits, exponent, scientific := strings.Cut(strconv.FormatFloat(number, style, -1, bits), "E")
	if !strings.Contains(digits, ".") {
		digits += ".0"
	}
	if !scientific {
		return digits
	}
	power, _ := strconv.Atoi(exponent)
	return digits + "E" + strconv.Itoa(power)
}

// Schema describes a value to consumers of JsonConverter's format with schemas.
type Schema struct {
	Type     string
	Optional bool
	Name     string
	// Logical types are named, and have version 1.
	Logical bool
	// Parameters and Default are JSON, or empty.
	Parameters, Default string
	Items               *Schema
	Fields              []Field
}

// Field is a member of a struct.
type Field struct {
	Name   string
	Schema *Schema
}

// Append writes the schema, with its members in JsonConverter's order.
func (s *Schema) Append(out []byte) []byte {
	return append(s.appendOpen(out), '}')
}

func (s *Schema) appendOpen(out []byte) []byte {
	out = AppendQuoted(append(out, `{"type":`...), s.Type)
	if s.Items != nil {
		out = s.Items.Append(append(out, `,"items":`...))
	}
	if s.Type == "struct" {
		out = append(out, `,"fields":[`...)
		for i, field := range s.Fields {
			out = field.Schema.appendOpen(appendComma(out, i))
			out = append(AppendQuoted(append(out, `,"field":`...), field.Name), '}')
		}
		out = append(out, ']')
	}
	out = strconv.AppendBool(append(out, `,"optional":`...), s.Optional)
	if s.Name != "" {
		out = AppendQuoted(append(out, `,"name":`...), s.Name)
	}
	if s.Logical {
		out = append(out, `,"version":1`...)
	}
	if s.Parameters != "" {
		out = append(append(out, `,"parameters":`...), s.Parameters...)
	}
	if s.Default != "" {
		out = append(append(out, `,"default":`...), s.Default...)
	}
	return out
}

// Wrap puts a JSON value beside its schema.
func (s *Schema) Wrap(value []byte) []byte {
	const usualSchema = 128
	out := s.Append(append(make([]byte, 0, usualSchema+len(value)), `{"schema":`...))
	return append(append(append(out, `,"payload":`...), value...), '}')
}

func appendComma(out []byte, index int) []byte {
	if index == 0 {
		return out
	}
	return append(out, ',')
}
