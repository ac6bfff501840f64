package schemafmt

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// maxDepth bounds the recursion of the encoders. Protobuf's readers stop at 100 nested messages too.
const maxDepth = 100

// Payload is JSON that has only one reading.
type Payload struct{ text []byte }

var decoders = sync.Pool{New: func() any { return new(jsontext.Decoder) }}

// Parse checks a payload. It refuses what JSON parsers mend in silence, each in its own way: a member that comes twice, bytes
// that are not UTF-8, and half of a surrogate pair.
func Parse(text []byte) (Payload, *Mismatch) {
	decoder := decoders.Get().(*jsontext.Decoder)
	defer func() {
		decoder.Reset(new(bytes.Buffer)) // The pool must not keep the payload in memory.
		decoders.Put(decoder)
	}()
	decoder.Reset(bytes.NewBuffer(text))
	for first := true; first || decoder.StackDepth() > 0; first = false {
		var err error
		if decoder.PeekKind() == '0' {
			var number jsontext.Value
			if number, err = decoder.ReadValue(); err == nil && !isModest(number) {
				return Payload{}, mismatch("has a number with over 1,000 digits, or with an exponent of over three")
			}
		} else {
			_, err = decoder.ReadToken()
		}
		switch {
		case errors.Is(err, jsontext.ErrDuplicateName):
			return Payload{}, mismatch("has an object with the same member twice")
		case err != nil:
			return Payload{}, notJSON()
		case decoder.StackDepth() > maxDepth:
			return Payload{}, mismatch("is nested more than %d deep", maxDepth)
		}
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return Payload{}, notJSON()
	}
	return Payload{text}, nil
}

func notJSON() *Mismatch { return mismatch("is not valid JSON in UTF-8") }
