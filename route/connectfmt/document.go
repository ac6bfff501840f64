package connectfmt

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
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

// node is a JSON value.
type node struct {
	kind kind
	// scalar is a string's content, or the JSON of any other scalar.
	scalar   string
	elements []*node
	names    []string
	members  map[string]*node
}

var nullNode = &node{scalar: "null"}

// parseDocument parses a JSON object or array. It returns nil for any other text, and for one with leading space.
func parseDocument(text []byte) *node {
	if len(text) == 0 || text[0] != '{' && text[0] != '[' || !json.Valid(text) {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return readNode(decoder, 0)
}

// readNode reads the next value of JSON that is known to be valid. It returns nil if that is nested too deeply.
func readNode(decoder *json.Decoder, depth int) *node {
	token, _ := decoder.Token()
	switch token := token.(type) {
	case string:
		return &node{kind: kindString, scalar: token}
	case bool:
		return &node{kind: kindBool, scalar: strconv.FormatBool(token)}
	case json.Number:
		return numberNode(string(token))
	case json.Delim:
		if depth == maxDepth {
			return nil
		}
		return readContainer(decoder, token == '{', depth+1)
	}
	return nullNode
}

func readContainer(decoder *json.Decoder, isObject bool, depth int) *node {
	container := &node{kind: kindArray}
	if isObject {
		container = &node{kind: kindStruct, members: map[string]*node{}}
	}
	for decoder.More() {
		var name string
		if isObject {
			name = readNode(decoder, depth).scalar
		}
		switch child := readNode(decoder, depth); {
		case child == nil:
			return nil
		case !isObject:
			container.elements = append(container.elements, child)
		case container.members[name] == nil:
			container.names = append(container.names, name)
			fallthrough
		default:
			container.members[name] = child
		}
	}
	_, _ = decoder.Token()
	return container
}

// numberNode spells a number as Java would, unless that would change its value.
func numberNode(literal string) *node {
	if whole, err := strconv.ParseInt(literal, 10, 64); err == nil {
		number := &node{kind: kindInt64, scalar: strconv.FormatInt(whole, 10)}
		if whole == int64(int32(whole)) {
			number.kind = kindInt32
		}
		return number
	}
	if number, err := strconv.ParseFloat(literal, 64); err == nil && strings.ContainsAny(literal, ".eE") {
		if java := javaFloat(number, 64); significantDigits(java) == significantDigits(literal) {
			literal = java
		}
	}
	return &node{kind: kindDouble, scalar: literal}
}

func significantDigits(number string) string {
	mantissa, _, _ := strings.Cut(strings.ToUpper(number), "E")
	return strings.Trim(strings.Replace(mantissa, ".", "", 1), "-0")
}
