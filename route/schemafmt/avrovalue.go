package schemafmt

import (
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/twmb/avro"
)

// A payload's conversion may take baseAllowance, and allowancePerByte for each of its bytes. Without that limit, an array of
// empty objects could be filled with gigabytes of defaults, and nested unions could be tried in exponentially many ways.
const (
	baseAllowance    = 8 << 20
	allowancePerByte = 16
	// valueCost is taken for each value that is tried, and for each field of a record. It is the size of an interface.
	valueCost = 16
)

// avroConversion turns one payload into the values that the library's encoder takes.
type avroConversion struct{ allowance int }

// absent marks a field that the library is to fill with its default.
type absent struct{}

func (c *avroConversion) convert(t *avroType, value gjson.Result) (any, *Mismatch) {
	if c.allowance -= valueCost; c.allowance < 0 {
		return nil, &Mismatch{TooLarge: true}
	}
	switch t.logical {
	case "", "duration":
	case "decimal", "big-decimal":
		number, m := toDecimal(value)
		if m == nil && t.logical == "decimal" {
			m = checkDecimal(number, t.precision, t.scale)
		}
		return number, m
	case "uuid":
		if value.Type != gjson.String || !isUUID(value.Str) {
			return nil, mismatch("must be a UUID with its dashes")
		}
		return value.Str, nil
	default:
		return toAvroTime(t, value)
	}
	switch t.kind {
	case "record":
		return c.record(t, value)
	case "array":
		return c.array(t, value)
	case "map":
		return c.mapOf(t, value)
	case "union":
		return c.union(t, value)
	}
	return toAvroScalar(t, value)
}

func toAvroScalar(t *avroType, value gjson.Result) (any, *Mismatch) {
	switch t.kind {
	case "null":
		if value.Type != gjson.Null {
			return nil, wrongKind(value, "null")
		}
		return nil, nil
	case "boolean":
		if !value.IsBool() {
			return nil, wrongKind(value, "a boolean")
		}
		return value.Bool(), nil
	case "int":
		return toInteger(value, 32)
	case "long":
		return toInteger(value, 64)
	case "float", "double":
		if value.Type != gjson.Number {
			return nil, wrongKind(value, "a number")
		}
		if t.kind == "double" {
			return toFloat(value.Raw, 64)
		}
		float, m := toFloat(value.Raw, 32)
		return float32(float), m
	}
	if value.Type != gjson.String {
		return nil, wrongKind(value, "a string")
	}
	if t.kind == "enum" && !slices.Contains(t.symbols, value.Str) {
		return nil, mismatch("is not a symbol of the enum %s", t.name)
	}
	if t.kind == "enum" || t.kind == "string" {
		return value.Str, nil
	}
	decoded, err := base64.StdEncoding.Strict().DecodeString(value.Str)
	if err != nil {
		return nil, mismatch("must be bytes in base64")
	}
	if t.kind == "fixed" && len(decoded) != t.size {
		return nil, mismatch("must be %d bytes in base64", t.size)
	}
	return decoded, nil
}

func isUUID(text string) bool {
	if len(text) != 36 || text[8] != '-' || text[13] != '-' || text[18] != '-' || text[23] != '-' {
		return false
	}
	digits, err := hex.DecodeString(strings.Replace(text, "-", "", 4))
	return err == nil && len(digits) == 16
}

func (c *avroConversion) record(t *avroType, object gjson.Result) (_ any, m *Mismatch) {
	if !object.IsObject() {
		return nil, wrongKind(object, "an object")
	}
	c.allowance -= valueCost * len(t.fields)
	values := make(avro.ArrayRecord, len(t.fields))
	for i := range values {
		values[i] = absent{}
	}
	object.ForEach(func(name, member gjson.Result) bool {
		if i, known := t.fieldIndexes[name.Str]; !known {
			m = unknownField(name.Str)
		} else if values[i], m = c.convert(t.fields[i].avroType, member); m != nil {
			m.inField(name.Str)
		}
		return m == nil
	})
	if m != nil {
		return nil, m
	}
	needsDefaults := false
	for i, field := range t.fields {
		switch _, isAbsent := values[i].(absent); {
		case !isAbsent:
		case field.defaultSize > 0:
			needsDefaults, c.allowance = true, c.allowance-field.defaultSize
		case field.nullable:
			values[i] = nil
		default:
			return nil, missingField(field.name)
		}
	}
	if !needsDefaults {
		return values, nil
	}
	// The library fills in defaults only for a record that is given as a map, which is slower.
	const mapCost = 320
	c.allowance -= mapCost
	byName := make(map[string]any, len(values))
	for i, value := range values {
		if _, isAbsent := value.(absent); !isAbsent {
			byName[t.fields[i].name] = value
		}
	}
	return byName, nil
}

func (c *avroConversion) array(t *avroType, array gjson.Result) (_ any, m *Mismatch) {
	if !array.IsArray() {
		return nil, wrongKind(array, "an array")
	}
	// Counting first saves the copies that a growing slice leaves behind, which are several times a large payload.
	items := make([]any, 0, array.Get("#").Int())
	array.ForEach(func(_, item gjson.Result) bool {
		var converted any
		converted, m = c.convert(t.element, item)
		m, items = m.inArray(len(items)), append(items, converted)
		return m == nil
	})
	return items, m
}

func (c *avroConversion) mapOf(t *avroType, object gjson.Result) (_ any, m *Mismatch) {
	if !object.IsObject() {
		return nil, wrongKind(object, "an object")
	}
	entries := map[string]any{}
	object.ForEach(func(key, member gjson.Result) bool {
		entries[key.Str], m = c.convert(t.element, member)
		return m.inMap() == nil
	})
	return entries, m
}

// union finds the one branch that a value fits. If it fits several, nothing says which the service meant, and consumers
// would get different values from them. Plain numbers are the exception, since 5 is 5 in any branch.
func (c *avroConversion) union(t *avroType, value gjson.Result) (any, *Mismatch) {
	if value.Type == gjson.Null && t.nullable {
		return nil, nil
	}
	var chosen *avroType
	var result any
	var nearest *Mismatch
	for _, branch := range t.branches {
		converted, m := c.convert(branch, value)
		switch {
		case m != nil:
			if nearest == nil || len(m.steps) > len(nearest.steps) {
				nearest = m
			}
		case chosen == nil, chosen.numberRank() > 0 && branch.numberRank() > chosen.numberRank():
			chosen, result = branch, converted
		case chosen.numberRank() == 0 || branch.numberRank() == 0:
			return nil, mismatch(`fits both %s and %s of its union; the service can choose by writing {"%[1]s": …}`, chosen.name, branch.name)
		}
	}
	if branch, inner := t.namedBranch(value); branch != nil {
		converted, m := c.convert(branch, inner)
		if chosen == nil {
			return tagged(t, branch, converted), m.inField(branch.name)
		}
		if m == nil && branch != chosen {
			return nil, mismatch(`fits %s, and also names the branch %s of its union; the service can choose the first by writing {"%[1]s": …}`, chosen.name, branch.name)
		}
	}
	if chosen != nil {
		return tagged(t, chosen, result), nil
	}
	if len(t.branches) == 1 {
		return nil, nearest
	}
	if nearest == nil || len(nearest.steps) == 0 {
		return nil, mismatch("fits no branch of its union")
	}
	nearest.reason = strings.TrimSuffix(nearest.reason, noOtherBranch) + noOtherBranch
	return nil, nearest
}

const noOtherBranch = ", and no other branch of the union fits"

// numberRank orders the plain number types, the most exact last. It is 0 for any other type.
func (t *avroType) numberRank() int {
	if t.logical != "" {
		return 0
	}
	return 1 + slices.Index([]string{"float", "double", "long", "int"}, t.kind)
}

// namedBranch reads a value that names its branch, as Avro's own JSON encoding does: {"shop.Card": {…}}. An optional field has
// no branches to choose from, so its value names none.
func (t *avroType) namedBranch(value gjson.Result) (branch *avroType, inner gjson.Result) {
	if len(t.branches) == 1 {
		return nil, inner
	}
	members := 0
	value.ForEach(func(name, member gjson.Result) bool {
		if i := slices.IndexFunc(t.branches, func(b *avroType) bool { return b.name == name.Str }); i >= 0 {
			branch, inner = t.branches[i], member
		}
		members++
		return members == 1
	})
	if members != 1 {
		return nil, inner
	}
	return branch, inner
}

// tagged tells the library which branch to write. The usual optional field needs no tag, unless its value could be taken for one.
func tagged(union, branch *avroType, value any) any {
	if _, isMap := value.(map[string]any); !isMap && len(union.branches) == 1 {
		return value
	}
	return map[string]any{branch.name: value}
}
