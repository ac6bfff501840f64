package schemafmt

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/avro"
)

// avroCodec converts a payload to exactly the Go values that its schema takes (avrovalue.go), and lets the library write
// those. That leaves the library nothing to guess or to round.
type avroCodec struct {
	schema *avro.Schema
	root   *avroType
}

// avroType is a node of a schema, with its references resolved. A recursive schema makes a cycle of them.
type avroType struct {
	// kind is the type's name in the specification, such as long or record. name differs from it only for a named type.
	kind, name string
	// logical is empty unless the node has a logical type that the specification allows there.
	logical                string
	size, precision, scale int
	symbols                []string
	fields                 []avroField
	fieldIndexes           map[string]int
	// element is that of an array or a map.
	element *avroType
	// branches are a union's, apart from null.
	branches []*avroType
	nullable bool
}

type avroField struct {
	name string
	*avroType
	// defaultSize is about what the default adds to a record. It is 0 if there is none, or it is null.
	defaultSize int
}

func parseAvro(source Source) (*avro.Schema, error) {
	var cache avro.SchemaCache
	// Java takes letters beyond ASCII in names, so registries do too. The cache parses a repeated text only once if it has
	// no options, so repeats are left out here.
	javaNames, parsed := avro.WithLaxNames(avro.JavaNaming), map[string]bool{}
	for _, imported := range source.Imports {
		if parsed[imported.Text] {
			continue
		}
		parsed[imported.Text] = true
		if _, err := cache.Parse(imported.Text, javaNames); err != nil {
			return nil, fmt.Errorf("in its reference %s: %w", imported.Name, err)
		}
	}
	return cache.Parse(source.Schema.Schema, javaNames)
}

func compileAvro(source Source) (codec, error) {
	schema, err := parseAvro(source)
	if err != nil {
		return nil, err
	}
	named := avroNames{}
	root := named.resolve(schema.Root(), "")
	for name, t := range named {
		if t.kind == "" {
			return nil, fmt.Errorf("it does not define the type %s", name)
		}
	}
	return avroCodec{schema, root}, nil
}

// avroNames holds a schema's named types by full name. One that has only been referred to so far has no kind.
type avroNames map[string]*avroType

func (named avroNames) get(name, namespace string) *avroType {
	if namespace != "" && !strings.Contains(name, ".") {
		name = namespace + "." + name
	}
	if name = strings.TrimPrefix(name, "."); named[name] == nil {
		named[name] = &avroType{name: name}
	}
	return named[name]
}

func (named avroNames) resolve(node *avro.SchemaNode, namespace string) *avroType {
	t := &avroType{name: node.Type}
	switch node.Type {
	case "record", "error", "enum", "fixed":
		t = named.get(node.Name, node.Namespace)
		namespace = t.name[:max(0, strings.LastIndex(t.name, "."))]
	case "null", "boolean", "int", "long", "float", "double", "bytes", "string", "array", "map", "union":
	default:
		// A short name means a type of the enclosing namespace, or else one without a namespace.
		if plain := named[node.Type]; plain != nil && named[namespace+"."+node.Type] == nil {
			return plain
		}
		return named.get(node.Type, namespace)
	}
	t.kind, t.size, t.symbols = strings.Replace(node.Type, "error", "record", 1), node.Size, node.Symbols
	if node.OkLogicalType() {
		t.logical, t.precision, t.scale = node.LogicalType, node.Precision, node.Scale
	}
	switch t.kind {
	case "null":
		t.nullable = true
	case "array":
		t.element = named.resolve(node.Items, namespace)
	case "map":
		t.element = named.resolve(node.Values, namespace)
	case "union":
		for i := range node.Branches {
			t.branches = append(t.branches, named.resolve(&node.Branches[i], namespace))
		}
		t.branches = slices.DeleteFunc(t.branches, func(branch *avroType) bool { return branch.kind == "null" })
		t.nullable = len(t.branches) < len(node.Branches)
	case "record":
		t.fieldIndexes = make(map[string]int, len(node.Fields))
		for i := range node.Fields {
			field := &node.Fields[i]
			t.fieldIndexes[field.Name] = i
			t.fields = append(t.fields, avroField{name: field.Name, avroType: named.resolve(&field.Type, namespace)})
			if field.HasDefault && field.Default != nil {
				t.fields[i].defaultSize = 1 + len(fmt.Sprint(field.Default))
			}
		}
	}
	return t
}

func (c avroCodec) appendEncoded(to, payload []byte) ([]byte, *Mismatch) {
	conversion := avroConversion{allowance: baseAllowance + allowancePerByte*len(payload)}
	value, m := conversion.convert(c.root, parseInPlace(payload))
	if conversion.allowance < 0 {
		return nil, &Mismatch{reason: "would grow to many times its size, from the schema's defaults or its nested unions", TooLarge: true}
	}
	if m != nil {
		return nil, m
	}
	encoded, err := c.schema.AppendEncode(to, value)
	if err != nil {
		return nil, mismatch("is refused by the Avro encoder") // Its error may quote a value.
	}
	// Confluent's deserializers read a schema of just bytes without the length, also if it has a logical type.
	if c.root.kind == "bytes" {
		_, lengthSize := binary.Varint(encoded[len(to):])
		encoded = slices.Delete(encoded, len(to), len(to)+lengthSize)
	}
	return encoded, nil
}
