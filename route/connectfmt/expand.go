package connectfmt

import (
	"bytes"
	"errors"
	"hash/maphash"
	"sync"
)

// ErrTooLarge is for a document that would grow many times over. That happens to an array of objects with different
// members, because each object gets the members of all the others.
var ErrTooLarge = errors.New("the expanded JSON is too large")

var seed = maphash.MakeSeed()

const largestKeptBuffer = 2 << 20

var buffers = sync.Pool{New: func() any { return new([]byte) }}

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
	e.merge(root, document, 0)
	var schema *Schema
	if schemaName != "" {
		budget := limit
		if schema = root.schema(schemaName, &budget); budget < 0 {
			return nil, nil, ErrTooLarge
		} else if schema == nil || document.nodes[0].kind != kindStruct {
			return nil, nil, nil
		}
	}
	// Growing a buffer for each document would leave several times its size as garbage.
	buffer := buffers.Get().(*[]byte)
	expanded := root.appendValue((*buffer)[:0], document, 0, limit)
	if len(expanded) > limit {
		return nil, nil, ErrTooLarge
	}
	if cap(expanded) <= largestKeptBuffer {
		*buffer, expanded = expanded, bytes.Clone(expanded)
		buffers.Put(buffer)
	}
	return expanded, schema, nil
}

// merge adds a node's value to the shape. It returns a hash of the schema that the value would have by itself.
func (e Expansion) merge(s *shape, d *document, at int) uint64 {
	kind := d.nodes[at].kind
	s.kinds |= kind
	var content uint64
	switch {
	case d.isEmptyArray(at):
		content = schemaHash(kindString, 0) // An empty array counts as one of strings.
	case kind == kindArray:
		content = e.mergeElements(s, d, at)
	case kind == kindStruct:
		content = e.mergeMembers(s, d, at)
	}
	return schemaHash(kind, content)
}

func schemaHash(of kind, content uint64) uint64 {
	return maphash.Comparable(seed, [2]uint64{uint64(of), content})
}

func (e Expansion) mergeElements(s *shape, d *document, array int) (first uint64) {
	if s.element == nil {
		s.element = &shape{}
	}
	for element := range d.children(array) {
		own := e.merge(s.element, d, element)
		if element == array+1 {
			first = own
		}
		s.element.mixed = s.element.mixed || own != first
		s.element.hasNull = s.element.hasNull || d.nodes[element].kind == kindNull
	}
	return first
}

func (e Expansion) mergeMembers(s *shape, d *document, object int) (content uint64) {
	names, values := d.members(object)
	for _, name := range names {
		member := values[name]
		if d.nodes[member].kind == kindNull && !e.KeepNulls || d.isEmptyArray(member) && !e.KeepEmptyArrays {
			continue
		}
		if s.members == nil {
			s.members = map[string]*shape{}
		}
		if s.members[name] == nil {
			s.names, s.members[name] = append(s.names, name), &shape{}
		}
		content = maphash.Comparable(seed, [3]uint64{content, maphash.String(seed, name), e.merge(s.members[name], d, member)})
	}
	return content
}

// appendValue writes a node's value with all the members of its shape. It gives up once out is longer than limit.
func (s *shape) appendValue(out []byte, d *document, at, limit int) []byte {
	switch kind := d.nodes[at].kind; {
	case len(out) > limit:
		return out
	case kind == kindString:
		return AppendQuoted(out, d.scalar(at))
	case kind == kindArray:
		out = append(out, '[')
		for element := range d.children(at) {
			out = s.element.appendValue(appendComma(out, element-at-1), d, element, limit)
		}
		return append(out, ']')
	case kind == kindStruct:
		_, values := d.members(at)
		out = append(out, '{')
		for i, name := range s.names {
			out = append(AppendQuoted(appendComma(out, i), name), ':')
			if member, present := values[name]; present {
				out = s.members[name].appendValue(out, d, member, limit)
			} else {
				out = append(out, "null"...)
			}
		}
		return append(out, '}')
	}
	return append(out, d.scalar(at)...)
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
