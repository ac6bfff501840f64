package schemafmt

import (
	"encoding/base64"
	"slices"
	"strconv"
	"strings"

	"github.com/bufbuild/protocompile/linker"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// protobufCheck walks a payload beside its message. It finds what the JSON mapping would change in silence: a float or a
// time that loses digits, text that is not quite base64, and a null that becomes 0 or "".
// It also names the place of what the mapping refuses.
type protobufCheck struct {
	types linker.Resolver
	// tryFields gives each field to the library by itself, to find the one that it refuses.
	tryFields bool
	// wrapped collects the bytes values that have line breaks, in the payload's order.
	wrapped []gjson.Result
}

// hasOwnJSON reports whether a message is one of the well-known types that are not written as an object of their fields.
func hasOwnJSON(message protoreflect.MessageDescriptor) bool {
	name := string(message.Name())
	return message.FullName().Parent() == "google.protobuf" && name != "EnumValue" && (strings.HasSuffix(name, "Value") ||
		slices.Contains([]string{"Any", "Timestamp", "Duration", "Struct", "FieldMask"}, name))
}

func (c *protobufCheck) message(message protoreflect.MessageDescriptor, value gjson.Result) *Mismatch {
	if !hasOwnJSON(message) {
		return c.fields(message, value, "")
	}
	switch message.Name() {
	case "FloatValue", "DoubleValue":
		return c.single(message.Fields().Get(0), value)
	case "BytesValue":
		return c.base64(value)
	case "Timestamp":
		if beyondNanoseconds(value.Str) {
			return mismatch("is more precise than the 1ns that its type keeps")
		}
	case "Struct", "Value", "ListValue":
		return checkDoubles(value)
	case "Any":
		packed, err := c.types.FindMessageByURL(value.Get(`\@type`).Str)
		if err != nil {
			return nil // The library refuses it, unless it is empty.
		}
		if hasOwnJSON(packed.Descriptor()) {
			return c.message(packed.Descriptor(), value.Get("value")).inField("value")
		}
		return c.fields(packed.Descriptor(), value, "@type")
	}
	return nil
}

// fields checks an object's members, apart from one that is no field.
func (c *protobufCheck) fields(message protoreflect.MessageDescriptor, object gjson.Result, except string) (m *Mismatch) {
	if !object.IsObject() {
		return wrongKind(object, "an object")
	}
	var given []protoreflect.FieldDescriptor
	object.ForEach(func(name, member gjson.Result) bool {
		field := message.Fields().ByJSONName(name.Str)
		if field == nil {
			field = message.Fields().ByTextName(name.Str)
		}
		switch {
		case except != "" && name.Str == except:
		case field == nil:
			m = unknownField(name.Str)
		case member.Type == gjson.Null:
			if !field.HasPresence() && field.Cardinality() != protoreflect.Repeated && !isNullValue(field) {
				m = mismatch("is null, which consumers would read as the zero value; leave it out, or make the field optional").inField(name.Str)
			}
		case slices.ContainsFunc(given, func(other protoreflect.FieldDescriptor) bool { return excludes(field, other) }):
			m = mismatch("repeats a field, or is the second of a oneof").inField(name.Str)
		default:
			given, m = append(given, field), c.field(field, name, member).inField(name.Str)
		}
		return m == nil
	})
	for i, required := 0, message.RequiredNumbers(); m == nil && i < required.Len(); i++ {
		if field := message.Fields().ByNumber(required.Get(i)); !slices.Contains(given, field) {
			m = missingField(string(field.Name()))
		}
	}
	return m
}

func isNullValue(field protoreflect.FieldDescriptor) bool {
	return field.Enum() != nil && field.Enum().FullName() == "google.protobuf.NullValue"
}

func excludes(field, other protoreflect.FieldDescriptor) bool {
	return field == other || field.ContainingOneof() != nil && field.ContainingOneof() == other.ContainingOneof()
}

func (c *protobufCheck) field(field protoreflect.FieldDescriptor, name, value gjson.Result) (m *Mismatch) {
	switch {
	case field.IsMap() && !value.IsObject():
		return wrongKind(value, "an object")
	case field.IsList() && !value.IsArray():
		return wrongKind(value, "an array")
	case field.IsMap():
		m = checkEach(value, func(member gjson.Result) *Mismatch { return c.single(field.MapValue(), member) })
	case field.IsList():
		m = checkEach(value, func(item gjson.Result) *Mismatch { return c.single(field, item) })
	default:
		m = c.single(field, value)
	}
	if m != nil || !c.tryFields {
		return m
	}
	alone := []byte("{" + name.Raw + ":" + value.Raw + "}")
	if (protojson.UnmarshalOptions{Resolver: c.types, AllowPartial: true}).Unmarshal(alone, dynamicpb.NewMessage(field.ContainingMessage())) != nil {
		return mismatch("does not fit its type, %s", typeName(field))
	}
	return nil
}

func typeName(field protoreflect.FieldDescriptor) string {
	switch {
	case field.IsMap():
		return "map<" + typeName(field.MapKey()) + ", " + typeName(field.MapValue()) + ">"
	case field.Message() != nil:
		return string(field.Message().FullName())
	case field.Enum() != nil:
		return string(field.Enum().FullName())
	}
	return field.Kind().String()
}

// single checks one value of a field, or one element of a repeated field.
func (c *protobufCheck) single(field protoreflect.FieldDescriptor, value gjson.Result) (m *Mismatch) {
	switch kind := field.Kind(); {
	case field.Message() != nil:
		return c.message(field.Message(), value)
	case kind == protoreflect.BytesKind:
		return c.base64(value)
	case kind == protoreflect.EnumKind && value.Type == gjson.Number && field.Enum().IsClosed():
		// The readers of a closed enum take a number that it lacks for an unset field.
		number, m := toInteger(value, 32)
		if m == nil && field.Enum().Values().ByNumber(protoreflect.EnumNumber(number)) == nil {
			m = mismatch("is not a value of the enum %s", field.Enum().FullName())
		}
		return m
	case kind != protoreflect.FloatKind && kind != protoreflect.DoubleKind, slices.Contains([]string{"NaN", "Infinity", "-Infinity"}, value.Str):
		return nil
	}
	number, ok := numberText(value)
	switch {
	case !ok:
		m = wrongKind(value, "a number")
	case field.Kind() == protoreflect.FloatKind:
		_, m = toFloat(number, 32)
	default:
		_, m = toFloat(number, 64)
	}
	return m
}

// base64 refuses text whose last bits the library would drop, as it would those of "ab". No encoder writes such base64.
func (c *protobufCheck) base64(value gjson.Result) *Mismatch {
	if strings.ContainsAny(value.Str, "\r\n") {
		c.wrapped = append(c.wrapped, value)
	}
	text, alphabet := strings.TrimRight(value.Str, "=\r\n"), base64.RawStdEncoding
	if strings.ContainsAny(text, "-_") {
		alphabet = base64.RawURLEncoding
	}
	if _, err := alphabet.Strict().DecodeString(text); err != nil {
		return mismatch("must be bytes in base64")
	}
	return nil
}

var lineBreaks = strings.NewReplacer("\r", "", "\n", "")

// unwrap takes the line breaks out of the base64 that the walk has met. Postgres's encode() writes one after 76 characters,
// and the library counts them when it decides whether the text is padded.
func (c *protobufCheck) unwrap(payload []byte) []byte {
	if len(c.wrapped) == 0 {
		return payload
	}
	joined, copied := make([]byte, 0, len(payload)), 0
	for _, value := range c.wrapped {
		joined = strconv.AppendQuote(append(joined, payload[copied:value.Index]...), lineBreaks.Replace(value.Str))
		copied = value.Index + len(value.Raw)
	}
	return append(joined, payload[copied:]...)
}

// checkDoubles checks the free JSON of a Struct, in which every number becomes a double.
func checkDoubles(value gjson.Result) (m *Mismatch) {
	if value.Type == gjson.JSON {
		return checkEach(value, checkDoubles)
	}
	if value.Type == gjson.Number {
		_, m = toFloat(value.Raw, 64)
	}
	return m
}

// checkEach checks the items of an array, or the values of a map.
func checkEach(container gjson.Result, check func(gjson.Result) *Mismatch) (m *Mismatch) {
	container.ForEach(func(key, value gjson.Result) bool {
		if m = check(value); container.IsArray() {
			return m.inArray(int(key.Num)) == nil
		}
		return m.inMap() == nil
	})
	return m
}
