package asyncapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/smallfile"
)

// jsonValue is a user's JSON, as encoding/json decodes it.
type jsonValue = any

// Schemas are the payloads' JSON Schemas, with their references pointing into the document. The zero value has none.
type Schemas struct {
	byID     map[string]jsonValue
	idOfType map[string]string
	// idOfSubject is nil without a schema registry.
	idOfSubject map[string]string
}

// schemaFiles holds the parsed files, by their paths within the folder.
type schemaFiles map[string]map[string]jsonValue

// LoadSchemas reads each TYPE.json or TYPE.schema.json as the schema of that type. Files in subfolders can only be referred to.
func LoadSchemas(folder fs.FS) (Schemas, error) {
	files, err := readSchemaFiles(folder)
	if err != nil {
		return Schemas{}, err
	}
	schemas := Schemas{byID: map[string]jsonValue{}, idOfType: map[string]string{}}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		id := idFor(stem(file))
		if _, taken := schemas.byID[id]; taken {
			return Schemas{}, problem.New(problem.Usage, "--schemas has two files for %s", stem(file)).WithFix("remove one of them")
		}
		if err := repoint(files[file], func(ref string) (string, error) { return files.resolve(file, ref) }); err != nil {
			return Schemas{}, problem.New(problem.Usage, "--schemas: %s: %v", file, err).
				WithFix("refer only to files in the folder, by a relative path and a JSON pointer, such as shared/money.json#/definitions/amount")
		}
		schemas.byID[id] = files[file]
		if !strings.Contains(file, "/") {
			schemas.idOfType[strings.ReplaceAll(stem(file), "%2F", "/")] = id
		}
	}
	if len(schemas.idOfType) == 0 {
		return Schemas{}, problem.New(problem.Usage, "--schemas has no .json file").WithFix("name each file after its type, such as OrderPlaced.json")
	}
	return schemas, nil
}

func stem(file string) string {
	return strings.TrimSuffix(strings.TrimSuffix(file, path.Ext(file)), ".schema")
}

func schemaPointer(id string) string { return "#/components/schemas/" + id }

func readSchemaFiles(folder fs.FS) (schemaFiles, error) {
	files := schemaFiles{}
	err := fs.WalkDir(folder, ".", func(file string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case file != "." && strings.HasPrefix(entry.Name(), ".") && entry.IsDir():
			return fs.SkipDir
		case entry.IsDir() || strings.HasPrefix(entry.Name(), ".") || !strings.EqualFold(path.Ext(file), ".json"):
			return nil
		}
		opened, err := folder.Open(file)
		if err != nil {
			return err
		}
		defer opened.Close()
		content, err := smallfile.ReadAll(opened)
		if err == nil {
			files[file], err = parseSchema(content)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		return nil
	})
	if err != nil {
		return nil, problem.New(problem.Usage, "--schemas: %v", err).WithFix("give a folder of JSON Schemas in UTF-8, such as OrderPlaced.json")
	}
	return files, nil
}

func parseSchema(content []byte) (map[string]jsonValue, error) {
	content = bytes.TrimPrefix(content, []byte("\uFEFF"))
	// A Decoder alone would overlook text after the first value.
	if err := json.Unmarshal(content, new(json.RawMessage)); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.UseNumber()
	var root map[string]jsonValue
	if decoder.Decode(&root) != nil || root == nil {
		return nil, errors.New("not a JSON object")
	}
	// An $id would make references relative to itself, and no longer to the document.
	delete(root, "$id")
	return root, nil
}

// repoint rewrites every $ref within a value, so that it points into the document.
func repoint(value jsonValue, resolve func(ref string) (string, error)) (err error) {
	var children []jsonValue
	switch value := value.(type) {
	case []jsonValue:
		children = value
	case map[string]jsonValue:
		if ref, isReference := value["$ref"].(string); isReference {
			if value["$ref"], err = resolve(ref); err != nil {
				return err
			}
		}
		children = slices.Collect(maps.Values(value))
	}
	for _, child := range children {
		if err := repoint(child, resolve); err != nil {
			return err
		}
	}
	return nil
}

func (f schemaFiles) resolve(file, ref string) (string, error) {
	target, err := url.Parse(ref)
	if err != nil || target.IsAbs() || target.Host != "" {
		return "", fmt.Errorf("the reference %q leaves the folder", ref)
	}
	if target.Path != "" {
		file = path.Join(path.Dir(file), target.Path)
	}
	if root, exists := f[file]; !exists || !hasPointer(root, target.Fragment) {
		return "", fmt.Errorf("the reference %q leads nowhere", ref)
	}
	_, pointer, _ := strings.Cut(ref, "#")
	return schemaPointer(idFor(stem(file))) + pointer, nil
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

func hasPointer(value jsonValue, pointer string) bool {
	steps := strings.Split(pointer, "/")
	for _, step := range steps[1:] {
		switch parent := value.(type) {
		case map[string]jsonValue:
			value = parent[pointerEscapes.Replace(step)]
		case []jsonValue:
			index, err := strconv.Atoi(step)
			if err != nil || index < 0 || index >= len(parent) {
				return false
			}
			value = parent[index]
		default:
			return false
		}
	}
	return steps[0] == "" && value != nil
}
