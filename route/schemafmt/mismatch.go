package schemafmt

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// Mismatch says where and why a payload does not fit a schema. It never holds a value of the payload, or a key of a map.
type Mismatch struct {
	// steps lead from the place up to the top of the payload, since that is the order in which a walk returns.
	steps  []string
	reason string
	// TooLarge is set if the payload may fit, but would take too much memory or time to encode.
	TooLarge bool
}

func mismatch(format string, args ...any) *Mismatch {
	return &Mismatch{reason: fmt.Sprintf(format, args...)}
}

// wrongKind is the mismatch of a value that is not the kind of JSON that its place takes.
func wrongKind(value gjson.Result, wanted string) *Mismatch {
	kind := "a boolean"
	switch {
	case value.IsObject():
		kind = "an object"
	case value.IsArray():
		kind = "an array"
	case value.Type == gjson.Null:
		kind = "null"
	case value.Type == gjson.Number:
		kind = "a number"
	case value.Type == gjson.String:
		kind = "a string"
	}
	return &Mismatch{reason: "is " + kind + ", but must be " + wanted}
}

// fieldName allows one short run of digits, as in sha256 or addressLine2. Ids, tokens and account numbers have more.
var fieldName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\pL_$@][\pL_$-]*\d{0,4}[\pL_$-]*$`) })

// unknownField names the member only if it looks like a field's name. Any other is more likely to be data.
func unknownField(name string) *Mismatch {
	m := mismatch("is not a field of the schema")
	const longestName = 64
	if utf8.RuneCountInString(name) > longestName || !fieldName().MatchString(name) {
		return m.inMap()
	}
	return m.inField(name)
}

func missingField(name string) *Mismatch {
	return mismatch("is missing, but is required").inField(name)
}

// inField, inArray and inMap add one step to the path. They return nil for nil.
func (m *Mismatch) inField(name string) *Mismatch { return m.in(".", name) }

func (m *Mismatch) inArray(index int) *Mismatch {
	if m == nil {
		return nil
	}
	return m.in("[", strconv.Itoa(index)+"]")
}

func (m *Mismatch) inMap() *Mismatch { return m.in(".", "*") }

func (m *Mismatch) in(separator, name string) *Mismatch {
	if m != nil {
		m.steps = append(m.steps, separator+name)
	}
	return m
}

// String reads like "payload.items[2].price is missing, but is required".
func (m *Mismatch) String() string {
	steps := slices.Clone(m.steps)
	slices.Reverse(steps)
	return "payload" + strings.Join(steps, "") + " " + m.reason
}
