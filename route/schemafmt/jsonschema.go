package schemafmt

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

// jsonSchemaCodec validates a payload, and sends its text as it is.
type jsonSchemaCodec struct {
	schema *jsonschema.Schema
	source Source
	limit  *choiceLimit
}

// ownURL is the base of a schema without an $id. It leads nowhere.
const ownURL = "registry:///subject"

func compileJSONSchema(source Source) (codec, error) {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(source.Schema.Schema))
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft7) // So does Confluent.
	compiler.UseLoader(importLoader(source.Imports))
	limit := limitChoices(compiler)
	if err := compiler.AddResource(ownURL, document); err != nil {
		return nil, err
	}
	schema, err := compiler.Compile(ownURL)
	return jsonSchemaCodec{schema, source, limit}, err
}

// importLoader resolves a $ref among the registered references alone. The library's own loader would read local files.
type importLoader []Import

func (imports importLoader) Load(url string) (any, error) {
	found, ok := imports.find(url)
	if !ok {
		return nil, errors.New("it is not among the schema's registered references, and the relay reads no file and no other host")
	}
	return jsonschema.UnmarshalJSON(strings.NewReader(found.Text))
}

// find returns the import with the longest name that the URL ends with, since a relative name has been resolved against a base.
func (imports importLoader) find(url string) (found Import, ok bool) {
	for _, imported := range imports {
		name := strings.TrimSuffix(imported.Name, "#")
		if (url == name || strings.HasSuffix(url, "/"+strings.TrimLeft(name, "./"))) && len(imported.Name) > len(found.Name) {
			found, ok = imported, true
		}
	}
	return found, ok
}

func (c jsonSchemaCodec) appendEncoded(to, payload []byte) ([]byte, *Mismatch) {
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(payload))
	if err != nil {
		return nil, notJSON()
	}
	err = c.limit.validate(c.schema, document, len(payload))
	if errors.Is(err, errTooManyChoices) {
		return nil, &Mismatch{reason: "would take too long to check against the schema's nested oneOf, anyOf or allOf", TooLarge: true}
	}
	failure, failed := errors.AsType[*jsonschema.ValidationError](err)
	if !failed {
		return append(to, payload...), nil
	}
	// The library's messages quote values, so only its place and its keyword are used.
	failure = deepestCause(failure)
	m := mismatch("is not allowed by the schema")
	switch broken := failure.ErrorKind.(type) {
	case *kind.Required:
		m = missingField(broken.Missing[0])
	case *kind.AdditionalProperties:
		m = unknownField(slices.Min(broken.Properties))
	case *kind.PropertyNames:
		// The library goes on writing to the slice that it gives as this error's place.
		return nil, mismatch(`has, at some depth, a member whose name breaks the schema's "propertyNames"`)
	case *kind.Type:
		m = mismatch("has the type %s, but must have %s", broken.Got, strings.Join(broken.Want, " or "))
	default:
		if keywords := broken.KeywordPath(); len(keywords) > 0 {
			m = mismatch("breaks the schema's %q", keywords[0])
		}
	}
	return nil, c.locate(m, document, failure.InstanceLocation)
}

// deepestCause picks, among all that is wrong, what lies furthest inside the payload.
func deepestCause(failure *jsonschema.ValidationError) *jsonschema.ValidationError {
	switch failure.ErrorKind.(type) {
	case *kind.PropertyNames, *kind.Contains, *kind.MinContains:
		return failure // Its causes point at values that are not at fault.
	}
	deepest := failure
	for i, cause := range failure.Causes {
		if found := deepestCause(cause); i == 0 || len(found.InstanceLocation) > len(deepest.InstanceLocation) {
			deepest = found
		}
	}
	return deepest
}

// locate adds a place to the mismatch. It leaves out the name of a member that the schema does not name, which may be data.
func (c jsonSchemaCodec) locate(m *Mismatch, document any, place []string) *Mismatch {
	if len(place) == 0 {
		return m
	}
	step := place[0]
	if items, isArray := document.([]any); isArray {
		index, _ := strconv.Atoi(step)
		return c.locate(m, items[index], place[1:]).inArray(index)
	}
	members, _ := document.(map[string]any)
	m = c.locate(m, members[step], place[1:])
	namesIt := func(imported Import) bool { return strings.Contains(imported.Text, strconv.Quote(step)) }
	if namesIt(Import{Text: c.source.Schema.Schema}) || slices.ContainsFunc(c.source.Imports, namesIt) {
		return m.inField(step)
	}
	return m.inMap()
}
