package connectfmt

import (
	"bytes"
	"errors"
	"hash/maphash"
	"slices"
	"sync"
)

// ErrTooLarge is for a document that would grow many times over. That happens to an array of objects with different
// members, because each object gets the members of all the others.
var ErrTooLarge = errors.New("the expanded JSON is too large")

var seed = maphash.MakeSeed()

// expander is the memory in which one document is expanded. It is reused, so that the usual document leaves no garbage but
// one copy of its text.
type expander struct {
	Expansion
	document
	shapes supply[shape]
	out    []byte
}

var expanders = sync.Pool{New: func() any { return new(expander) }}

// release keeps the expander for the next document, unless this one has made it large.
func (x *expander) release() {
	const mostNodes, mostBytes = 4096, 64 << 10
	if len(x.nodes) > mostNodes || len(x.text) > mostBytes || cap(x.out) > 2*mostBytes {
		return
	}
	for _, s := range x.shapes.made[:x.shapes.used] {
		s.members.reset()
		*s = shape{members: s.members}
	}
	x.text, x.shapes.used = "", 0
	expanders.Put(x)
}

// Expansion rewrites a JSON document as Debezium's outbox router and JsonConverter do between them.
type Expansion struct {
	KeepNulls, KeepEmptyArrays bool
}

// shape is the union of all the values at one place in a document, such as all the elements of one array.
type shape struct {
	kinds   kind
	element *shape
	members named[*shape]
	// mixed is set for the elements of an array if their schemas differ, and hasNull if one of them is null.
	mixed, hasNull bool
}

// Expand rewrites a document, or returns nil if the text is to stay a string. Given a name, it also infers a schema of
// that name, and then a document that no schema fits stays a string too.
func (e Expansion) Expand(text []byte, schemaName string) ([]byte, *Schema, error) {
	const growth, allowance = 16, 1 << 20
	x := expanders.Get().(*expander)
	defer x.release()
	if x.Expansion = e; !x.parse(text) {
		return nil, nil, nil
	}
	root, limit := x.shapes.take(), allowance+growth*len(text)
	x.merge(root, 0)
	var schema *Schema
	if schemaName != "" {
		budget := limit
		if schema = root.schema(schemaName, &budget); budget < 0 {
			return nil, nil, ErrTooLarge
		} else if schema == nil || x.nodes[0].kind != kindStruct {
			return nil, nil, nil
		}
	}
	// Growing a buffer for each document would leave several times its size as garbage.
	if x.out = root.appendValue(slices.Grow(x.out[:0], len(text)), &x.document, 0, limit); len(x.out) > limit {
		return nil, nil, ErrTooLarge
	}
	return bytes.Clone(x.out), schema, nil
}

// merge adds a node's value to the shape. It returns a hash of the schema that the value would have by itself.
func (x *expander) merge(s *shape, at int) uint64 {
	kind := x.nodes[at].kind
	s.kinds |= kind
	var content uint64
	switch {
	case x.isEmptyArray(at):
		content = schemaHash(kindString, 0) // An empty array counts as one of strings.
	case kind == kindArray:
		content = x.mergeElements(s, at)
	case kind == kindStruct:
		content = x.mergeMembers(s, at)
	}
	return schemaHash(kind, content)
}

func schemaHash(of kind, content uint64) uint64 {
	return maphash.Comparable(seed, [2]uint64{uint64(of), content})
}

func (x *expander) mergeElements(s *shape, array int) (first uint64) {
	if s.element == nil {
		s.element = x.shapes.take()
	}
	for element := range x.children(array) {
		own := x.merge(s.element, element)
		if element == array+1 {
			first = own
		}
		s.element.mixed = s.element.mixed || own != first
		s.element.hasNull = s.element.hasNull || x.nodes[element].kind == kindNull
	}
	return first
}

func (x *expander) mergeMembers(s *shape, object int) (content uint64) {
	members := x.members(object)
	defer x.releaseMembers(members)
	for i, name := range members.names {
		member := members.values[i]
		if x.nodes[member].kind == kindNull && !x.KeepNulls || x.isEmptyArray(member) && !x.KeepEmptyArrays {
			continue
		}
		place := s.members.find(name, i)
		if place < 0 {
			place = s.members.add(name, x.shapes.take())
		}
		content = maphash.Comparable(seed, [3]uint64{content, maphash.String(seed, name), x.merge(s.members.values[place], member)})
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
		members := d.members(at)
		out = append(out, '{')
		for i, name := range s.members.names {
			out = append(AppendQuoted(appendComma(out, i), name), ':')
			if place := members.find(name, i); place >= 0 {
				out = s.members.values[i].appendValue(out, d, members.values[place], limit)
			} else {
				out = append(out, "null"...)
			}
		}
		d.releaseMembers(members)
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
		for i, member := range s.members.names {
			*budget -= len(name) + len(member)
			field := Field{Name: member, Schema: s.members.values[i].schema(name+member, budget)}
			if field.Schema == nil {
				return nil
			}
			schema.Fields = append(schema.Fields, field)
		}
	}
	return schema
}
