package route

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"unsafe"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/tidwall/gjson"
)

// Path leads to a value within a JSON document.
type Path []step

// step goes to an object's member or, if inArray is set, to an array's element. A negative index counts from the end.
type step struct {
	name    string
	index   int
	inArray bool
}

var (
	errNotJSON = errors.New("is not JSON")
	errNotText = errors.New(`has \u0000 or half a surrogate pair in that member`)
)

// Read returns what Postgres's -> and ->> operators give for a column's text, or nil for NULL. A column of another type
// than jsonb is read as json. An empty path gives the document itself. The errors do not quote the document.
//
// Postgres fails on \u0000 and on half a surrogate pair anywhere in a document. Read fails only if the result would have
// one, so that a blemish elsewhere in a payload does not park its event.
func (p Path) Read(document []byte, columnType uint32) ([]byte, error) {
	if document == nil || len(p) == 0 {
		return document, nil
	}
	// gjson trusts its input, and its own validator recurses without limit.
	if columnType != pgtype.JSONOID && columnType != pgtype.JSONBOID && !json.Valid(document) {
		return nil, errNotJSON
	}
	// A payload can be huge, so it is not copied. Nothing that refers to it outlives this call.
	value := gjson.Parse(unsafe.String(unsafe.SliceData(document), len(document)))
	for _, step := range p {
		value = step.take(value, columnType == pgtype.JSONBOID)
	}
	switch {
	case value.Type == gjson.Null:
		return nil, nil
	case value.Type != gjson.String:
		return []byte(value.Raw), nil
	case strings.ContainsAny(value.Str, "\x00\uFFFD") && hasEscapeWithoutText(value.Raw):
		return nil, errNotText
	}
	return []byte(value.Str), nil
}

// take returns the zero Result, which is null, if there is no such member or element. It does not use gjson's own paths,
// because those take the first of two members with one name, and Postgres takes the last.
func (s step) take(value gjson.Result, isJSONB bool) (found gjson.Result) {
	switch {
	case !s.inArray && value.IsObject():
		for name, member := range value.ForEach {
			if name.Str == s.name {
				found = member
			}
		}
	case s.inArray && value.IsArray():
		ahead := s.index
		if ahead < 0 {
			for range value.ForEach {
				ahead++
			}
		}
		for _, element := range value.ForEach {
			if ahead == 0 {
				return element
			}
			ahead--
		}
	case s.inArray && isJSONB && !value.IsObject() && (s.index == 0 || s.index == -1):
		return value // To jsonb, a scalar is an array of one element.
	}
	return found
}

// escapes matches each escape of a JSON string. Only \u0000 and half a surrogate pair are matched with six characters.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|\\ud[89a-f]..|\\u0000|\\.`)

func hasEscapeWithoutText(quoted string) bool {
	return slices.ContainsFunc(escapes.FindAllString(quoted, -1), func(escape string) bool { return len(escape) == len(`\u0000`) })
}
