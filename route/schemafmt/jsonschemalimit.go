package schemafmt

import (
	"errors"
	"slices"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// The check of a payload may make baseChoices, and choicesPerByte for each of its bytes.
const (
	baseChoices    = 20_000
	choicesPerByte = 4
)

var errTooManyChoices = errors.New("too many choices")

// choiceLimit bounds how often the validator tries an object or an array against a list of subschemas. The validator goes
// through the whole value for each of them, so under a recursive oneOf each level of a payload multiplies the time and the
// memory. One small event could then stop the relay, and again after each restart.
//
// The library has no limit of its own and cannot be cancelled. So this is an extension that counts, and panics to get out.
type choiceLimit struct {
	// mu is held for a whole validation, because the library gives an extension no state for each call.
	mu   sync.Mutex
	left int
}

// limitChoices attaches one limit to every subschema that the compiler finds such a list in.
func limitChoices(compiler *jsonschema.Compiler) *choiceLimit {
	limit := new(choiceLimit)
	compiler.AssertVocabs()
	compiler.RegisterVocabulary(&jsonschema.Vocabulary{
		URL: "registry:///choice-limit",
		Compile: func(_ *jsonschema.CompilerContext, schema map[string]any) (jsonschema.SchemaExt, error) {
			if slices.ContainsFunc([]string{"oneOf", "anyOf", "allOf", "if", "not"}, func(keyword string) bool { return schema[keyword] != nil }) {
				return limit, nil
			}
			return nil, nil
		},
	})
	return limit
}

// Validate is called by the library.
func (l *choiceLimit) Validate(_ *jsonschema.ValidatorContext, value any) {
	switch value.(type) {
	case map[string]any, []any:
		if l.left--; l.left < 0 {
			panic(errTooManyChoices)
		}
	}
}

// validate returns the library's verdict on a payload of this size, or errTooManyChoices.
func (l *choiceLimit) validate(schema *jsonschema.Schema, document any, size int) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer func() {
		if l.left < 0 {
			err, _ = recover().(error)
		}
	}()
	l.left = baseChoices + choicesPerByte*size
	return schema.Validate(document)
}
