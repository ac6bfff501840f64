package connectfmt

import (
	"bytes"
	"encoding/json"
	"iter"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxDepth is Jackson's limit.
const maxDepth = 1000

// kind is one of Connect's types. A shape keeps a set of them.
type kind uint8

const (
	kindNull kind = 0
	kindBool kind = 1 << iota
	kindInt32
	kindInt64
	kindDouble
	kindString
	kindArray
	kindStruct
)

var kindNames = map[kind]string{
	kindNull: "bytes", kindBool: "boolean", kindInt32: "int32", kindInt64: "int64",
	kindDouble: "double", kindString: "string", kindArray: "array", kindStruct: "struct",
}

// document is parsed JSON. Its nodes only point into the text, because a tree of values would take a hundred times the
// memory of a text that has many small ones.
type document struct {
	text []byte
	// nodes are in the order of the text, so a container's children follow it. An object's are a name and a value in turn.
	nodes []node
}

// node is a JSON value.
type node struct {
	kind kind
	// start is where the value's text begins. For a scalar, end is where that ends. For a container, it is the index of
	// the first node that is not inside it.
	start, end int32
}

// parseDocument parses a JSON object or array. It returns nil for any other text, for one with leading space, and for one that
// is nested too deeply.
func parseDocument(text []byte) *document {
	if len(text) == 0 || text[0] != '{' && text[0] != '[' || !json.Valid(text) {
		return nil
	}
	d := &document{text: text}
	var open []int
	for at := 0; at < len(text); at++ {
		start := at
		switch text[at] {
		case '{', '[':
			if open = append(open, len(d.nodes)); len(open) > maxDepth {
				return nil
			}
			container := kindArray
			if text[at] == '{' {
				container = kindStruct
			}
			d.nodes = append(d.nodes, node{kind: container, start: int32(at)})
		case '}', ']':
			d.nodes[open[len(open)-1]].end, open = int32(len(d.nodes)), open[:len(open)-1]
		case ',', ':', ' ', '\t', '\n', '\r':
		case '"':
			for at++; text[at] != '"'; at++ {
				if text[at] == '\\' {
					at++
				}
			}
			d.nodes = append(d.nodes, node{kindString, int32(start), int32(at + 1)})
		default:
			at += bytes.IndexAny(text[at:], ",]} \t\n\r") - 1
			scalarKind, _ := readLiteral(string(text[start : at+1]))
			d.nodes = append(d.nodes, node{scalarKind, int32(start), int32(at + 1)})
		}
	}
	return d
}

// children yields the indexes of the nodes that are directly inside a container.
func (d *document) children(container int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for child := container + 1; child < int(d.nodes[container].end) && yield(child); {
			if inner := d.nodes[child]; inner.kind == kindArray || inner.kind == kindStruct {
				child = int(inner.end)
			} else {
				child++
			}
		}
	}
}

func (d *document) isEmptyArray(at int) bool {
	return d.nodes[at].kind == kindArray && int(d.nodes[at].end) == at+1
}

// members returns an object's names in order, and the node of each one's value. A repeated name keeps its first place and its last value.
func (d *document) members(object int) (names []string, values map[string]int) {
	values = map[string]int{}
	isName := true
	for child := range d.children(object) {
		if isName {
			name := d.scalar(child)
			if _, repeated := values[name]; !repeated {
				names = append(names, name)
			}
			values[name] = child + 1
		}
		isName = !isName
	}
	return names, values
}

// scalar returns a string's content, or the JSON of any other scalar.
func (d *document) scalar(at int) string {
	text := d.text[d.nodes[at].start:d.nodes[at].end]
	if d.nodes[at].kind != kindString {
		_, spelt := readLiteral(string(text))
		return spelt
	}
	if bytes.IndexByte(text, '\\') < 0 && utf8.Valid(text) {
		return string(text[1 : len(text)-1])
	}
	var content string
	_ = json.Unmarshal(text, &content) // The document is valid.
	return content
}

// readLiteral returns the kind and the spelling of a scalar other than a string. It spells a number as Java would, unless that
// would change its value.
func readLiteral(literal string) (kind, string) {
	switch literal {
	case "null":
		return kindNull, literal
	case "true", "false":
		return kindBool, literal
	}
	if whole, err := strconv.ParseInt(literal, 10, 64); err == nil {
		if whole == int64(int32(whole)) {
			return kindInt32, strconv.FormatInt(whole, 10)
		}
		return kindInt64, strconv.FormatInt(whole, 10)
	}
	if number, err := strconv.ParseFloat(literal, 64); err == nil && strings.ContainsAny(literal, ".eE") {
		if java := javaFloat(number, 64); significantDigits(java) == significantDigits(literal) {
			literal = java
		}
	}
	return kindDouble, literal
}

func significantDigits(number string) string {
	mantissa, _, _ := strings.Cut(strings.ToUpper(number), "E")
	return strings.Trim(strings.Replace(mantissa, ".", "", 1), "-0")
}
