// Package schemafmt writes a JSON payload under a registered Avro, Protobuf or JSON schema, in the schema registry's wire
// format. It does no I/O.
//
// Libraries do the encoding, but each of them would change some values without a word: drop an unknown field, round a
// number, or take the first branch of a union. So every payload is first held against its schema here.
package schemafmt

import (
	"bytes"
	"errors"
	"fmt"
	"unsafe"

	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/sr"
)

// Source is one version of a subject, as the registry holds it.
type Source struct {
	sr.SubjectSchema
	// Imports are the schemas that it refers to, directly or not. Each comes after those that it refers to itself.
	Imports []Import
}

// Import is a referenced schema, with the name by which it is referred to.
type Import struct{ Name, Text string }

// codec is what differs between the formats. It is given only payloads that have passed Parse.
type codec interface {
	appendEncoded(to, payload []byte) ([]byte, *Mismatch)
}

// Schema is a compiled Source. Any goroutine may use it.
type Schema struct {
	Source
	codec  codec
	prefix []byte
}

// Compile prepares a schema. It reads nothing but the Source, whatever files or URLs that names.
func Compile(source Source) (_ *Schema, err error) {
	if rules := source.SchemaRuleSet; rules != nil && len(rules.DomainRules) > 0 {
		// To ignore them could send in the clear a field that must be encrypted.
		return nil, errors.New("it has data contract rules, which the relay cannot apply")
	}
	s := &Schema{Source: source}
	var messageIndexes []int
	switch source.Type {
	case sr.TypeAvro:
		s.codec, err = compileAvro(source)
	case sr.TypeProtobuf:
		s.codec, messageIndexes, err = compileProtobuf(source)
	case sr.TypeJSON:
		s.codec, err = compileJSONSchema(source)
	default:
		err = fmt.Errorf("its type is %s", source.Type)
	}
	if err != nil {
		return nil, err
	}
	s.prefix, err = new(sr.ConfluentHeader).AppendEncode(nil, source.ID, messageIndexes)
	return s, err
}

// Encode returns a record's value, or says why the payload does not fit. Maps are written in no fixed order, so two calls
// can give different bytes.
func (s *Schema) Encode(payload Payload) ([]byte, *Mismatch) {
	value, mismatch := s.codec.appendEncoded(append(make([]byte, 0, len(s.prefix)+len(payload.text)), s.prefix...), payload.text)
	if cap(value) > 2*len(value)+1024 {
		value = bytes.Clone(value)
	}
	return value, mismatch
}

// parseInPlace reads a payload without copying it. That is safe because a row's bytes never change.
func parseInPlace(payload []byte) gjson.Result {
	return gjson.Parse(unsafe.String(unsafe.SliceData(payload), len(payload)))
}
