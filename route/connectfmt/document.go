package connectfmt

import (
	"encoding/json"
	"iter"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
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
	text string
	// nodes are in the order of the text, so a container's children follow it. An object's are a name and a value in turn.
	nodes []node
	// open lists the containers that parse is inside of.
	open []int
	// objects are what members returns.
	objects supply[named[int]]
}

// node is a JSON value.
type node struct {
	kind kind
	// start is where the value's text begins. For a scalar, end is where that ends. For a container, it is the index of
	// the first node that is not inside it.
	start, end int32
}

// lenient is what Jackson takes as JSON.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// parse reads a JSON object or array in place of the last one. It reports false for any other text, for one with leading
// space, and for one that is nested too deeply.
func (d *document) parse(source []byte) bool {
	if len(source) == 0 || source[0] != '{' && source[0] != '[' || !jsontext.Value(source).IsValid(lenient...) {
		return false
	}
	text := string(source)
	d.text, d.nodes, d.open = text, d.nodes[:0], d.open[:0]
	for at := 0; at < len(text); at++ {
		start := at
		switch text[at] {
		case '{', '[':
			if d.open = append(d.open, len(d.nodes)); len(d.open) > maxDepth {
				return false
			}
			container := kindArray
			if text[at] == '{' {
				container = kindStruct
			}
			d.nodes = append(d.nodes, node{kind: container, start: int32(at)})
		case '}', ']':
			last := len(d.open) - 1
			d.nodes[d.open[last]].end, d.open = int32(len(d.nodes)), d.open[:last]
		case ',', ':', ' ', '\t', '\n', '\r':
		case '"':
			for at++; text[at] != '"'; at++ {
				if text[at] == '\\' {
					at++
				}
			}
			d.nodes = append(d.nodes, node{kindString, int32(start), int32(at + 1)})
		default:
			for !endsLiteral(text[at+1]) {
				at++
			}
			scalarKind, _ := readLiteral(text[start : at+1])
			d.nodes = append(d.nodes, node{scalarKind, int32(start), int32(at + 1)})
		}
	}
	return true
}

func endsLiteral(c byte) bool { return c == ',' || c == ']' || c == '}' || c <= ' ' }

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
// The caller gives the result back with releaseMembers, before it does that for any earlier one.
func (d *document) members(object int) *named[int] {
	members, isName := d.objects.take(), true
	for child := range d.children(object) {
		if isName {
			name := d.scalar(child)
			if place := members.find(name, 0); place >= 0 {
				members.values[place] = child + 1
			} else {
				members.add(name, child+1)
			}
		}
		isName = !isName
	}
	return members
}

func (d *document) releaseMembers(members *named[int]) {
	members.reset()
	d.objects.used--
}

// scalar returns a string's content, or the JSON of any other scalar.
func (d *document) scalar(at int) string {
	text := d.text[d.nodes[at].start:d.nodes[at].end]
	if d.nodes[at].kind != kindString {
		_, spelt := readLiteral(text)
		return spelt
	}
	if strings.IndexByte(text, '\\') < 0 && utf8.ValidString(text) {
		return text[1 : len(text)-1]
	}
	var content string
	_ = json.Unmarshal([]byte(text), &content) // The document is valid.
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
		switch {
		case whole == 0: // It may be -0. JSON has only one spelling for any other integer.
			return kindInt32, "0"
		case whole == int64(int32(whole)):
			return kindInt32, literal
		}
		return kindInt64, literal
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
