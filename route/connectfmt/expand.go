package connectfmt

import (
	"errors"
	"hash/maphash"
)

// ErrTooLarge is for a document that would grow many times over. That happens to an array of objects with different
// members, because each object gets the members of all the others.
var ErrTooLarge = errors.New("the expanded JSON is too large")

var seed = maphash.MakeSeed()

// Expansion rewrites a JSON document as Debezium's outbox router and JsonConverter do between them.
type Expansion struct {
	KeepNulls, KeepEmptyArrays bool
}

// shape is the union of all the values at one place in a document, such as all the elements of one array.
type shape struct {
	kinds   kind
	element *shape
	names   []string
	members map[string]*shape
	// mixed is set for the elements of an array if their schemas differ, and hasNull if one of them is null.
	mixed, hasNull bool
}

// Expand rewrites a document, or returns nil if the text is to stay a string. Given a name, it also infers a schema of
// that name, and then a document that no schema fits stays a string too.
func (e Expansion) Expand(text []byte, schemaName string) ([]byte, *Schema, error) {
	const growth, allowance = 16, 1 << 20
	document := parseDocument(text)
	if document == nil {
		return nil, nil, nil
	}
	root, limit := &shape{}, allowance+growth*len(text)
	e.merge(root, document)
	var schema *Schema
	if schemaName != "" {
		budget := limit
		if schema = root.schema(schemaName, &budget); budget < 0 {
			return nil, nil, ErrTooLarge
		} else if schema == nil || document.kind != kindStruct {
			return nil, nil, nil
		}
	}
	expanded := root.appendValue(make([]byte, 0, len(text)), document, limit)
	if len(expanded) > limit {
		return nil, nil, ErrTooLarge
	}
	return expanded, schema, nil
}

// merge adds a value to the shape. It returns a hash of the schema that the value would have by itself.
func (e Expansion) merge(s *shape, value *node) uint64 {
	s.kinds |= value.kind
	var content uint64
	if value.kind == kindArray && len(value.elements) == 0 {
		content = e.merge(&shape{}, &node{kind: kindString}) // An empty array counts as one of strings.
	}
	for i, element := range value.elements {
		if s.element == nil {
			s.element = &shape{}
		}
		own := e.merge(s.element, element)
		if i == 0 {
			content = own
		}
		s.element.mixed = s.element.mixed || own != content
		s.element.hasNull = s.element.hasNull || element.kind == kindNull
	}
	for _, name := range value.names {
		member := value.members[name]
		isEmptyArray := member.kind == kindArray && len(member.elements) == 0
		if member.kind == kindNull && !e.KeepNulls || isEmptyArray && !e.KeepEmptyArrays {
			continue
		}
		if s.members == nil {
			s.members = map[string]*shape{}
		}
		if s.members[name] == nil {
			s.names, s.members[name] = append(s.names, name), &shape{}
		}
		content = maphash.Comparable(seed, [3]uint64{content, maphash.String(seed, name), e.merge(s.members[name], member)})
	}
	return maphash.Comparable(seed, [2]uint64{uint64(value.kind), content})
}

// appendValue writes a value with all the members of its shape. It gives up once out is longer than limit.
func (s *shape) appendValue(out []byte, value *node, limit int) []byte {
	switch {
	case len(out) > limit:
		return out
	case value == nil:
		return append(out, nullNode.scalar...)
	case value.kind == kindString:
		return AppendQuoted(out, value.scalar)
	case value.kind == kindArray:
		out = append(out, '[')
		for i, element := range value.elements {
			out = s.element.appendValue(appendComma(out, i), element, limit)
		}
		return append(out, ']')
	case value.kind == kindStruct:
		out = append(out, '{')
		for i, name := range s.names {
			out = append(AppendQuoted(appendComma(out, i), name), ':')
			out = s.members[name].appendValue(out, value.members[name], limit)
		}
		return append(out, '}')
	}
	return append(out, value.scalar...)
}

// schema returns the shape's schema, or nil if values of two types share a place. Each nested name repeats its parent's,
// so names can grow large: their bytes are taken from the budget, and the result is nil once that is spent.
func (s *shape) schema(name string, budget *int) *Schema {
	schema := &Schema{Type: kindNames[s.kinds], Optional: true}
	switch {
	case schema.Type == "" || *budget < 0:
		return nil
	case s.kinds == kindArray && s.element == nil:
		schema.Items = &Schema{Type: "string", Optional: true}
	case s.kinds == kindArray:
		if s.element.kinds != kindStruct {
			name = ""
		}
		if schema.Items = s.element.schema(name, budget); schema.Items == nil {
			return nil
		}
		// Debezium forgets that a struct is optional when it merges two, and then fails on a null.
		schema.Items.Optional = s.element.kinds != kindStruct || !s.element.mixed || s.element.hasNull
	case s.kinds == kindStruct:
		schema.Name = name
		if name != "" {
			name += "."
		}
		for _, member := range s.names {
			*budget -= len(name) + len(member)
			field := Field{Name: member, Schema: s.members[member].schema(name+member, budget)}
			if field.Schema == nil {
				return nil
			}
			schema.Fields = append(schema.Fields, field)
		}
	}
	return schema
}
