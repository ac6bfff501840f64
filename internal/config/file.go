package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/smallfile"
)

var (
	yamlErrorLine = regexp.MustCompile(`^yaml: (line \d+):`)
	// plausibleKey matches the unknown keys that are safe to name in an error. A stray line may hold a password.
	plausibleKey = regexp.MustCompile(`^[\w.-]{1,40}$`)
)

// fromFile collects the settings in the YAML file at path.
func fromFile(path value) (values, error) {
	content, err := smallfile.Read(path.text)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		name := path.text
		if strings.ContainsAny(name, "@=") { // A connection string, given to the wrong flag.
			name = "the file"
		}
		return nil, problem.New(problem.Usage, "%s: cannot read %s: %v", path.origin, name, failure.Err).
			WithFix("give the path of a readable YAML file")
	} else if err != nil {
		return nil, err
	}
	entries, err := parseYAML(path.text, content)
	if err != nil {
		return nil, err
	}
	given, lines := values{}, map[string]int{}
	for i := 0; i < len(entries); i += 2 {
		key := entries[i]
		place := fmt.Sprintf("%s line %d", path.text, key.Line)
		setting, known := findSetting(key.Value)
		if !known || setting.name == fileSetting {
			return nil, unknownKey(place, key.Value)
		}
		origin := place + ", " + key.Value
		if first, repeated := lines[setting.name]; repeated {
			return nil, problem.New(problem.Usage, "%s: already set on line %d", origin, first).WithFix("remove one of the two")
		}
		lines[setting.name] = key.Line
		text, err := textOf(entries[i+1], setting.shape)
		if err != nil {
			return nil, badValue(setting, origin, err)
		}
		if text != "" || setting.shape == clearable {
			given[setting.name] = value{text: text, origin: origin}
		}
	}
	// An empty file usually means that whatever should have written it has failed. Going on with the
	// defaults would set up a different relay from the one that was meant.
	if len(given) == 0 {
		return nil, problem.New(problem.Usage, "%s: %s is empty: it has no settings", path.origin, path.text).
			WithFix("check that the command or template that wrote it succeeded; to use no file, leave --config out")
	}
	return given, nil
}

// parseYAML returns the file's keys and values, alternating.
func parseYAML(path string, content []byte) ([]*yaml.Node, error) {
	var entries []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return entries, nil
		} else if err != nil {
			// The library's message can quote the file, so only its line number is passed on.
			near := ""
			if match := yamlErrorLine.FindStringSubmatch(err.Error()); match != nil {
				near = " near " + match[1]
			}
			return nil, problem.New(problem.Usage, "%s is not valid YAML%s", path, near).
				WithFix("save it as UTF-8 with no tabs, no-break spaces or code fences, and put single quotes around a value that has ': ' or starts with a symbol")
		}
		switch root := document.Content[0]; {
		case root.ShortTag() == "!!null":
		case root.Kind != yaml.MappingNode:
			return nil, problem.New(problem.Usage, "%s line %d: expected settings as keys and values", path, root.Line).
				WithFix("write one setting a line, such as `table: outbox`, with a space after the colon")
		case entries != nil:
			return nil, problem.New(problem.Usage, "%s line %d: a second YAML document starts", path, root.Line).
				WithFix("keep one relay's settings in one file, with no --- between them")
		default:
			entries = root.Content
		}
	}
}

// textOf gives a value as it would be written in a flag. YAML's own types play no part, so that a
// column called no or 010 keeps its name.
func textOf(node *yaml.Node, shape shape) (string, error) {
	switch {
	case node.Kind == yaml.AliasNode:
		return textOf(node.Alias, shape)
	case node.ShortTag() == "!!null" && shape == clearable:
		return "", problem.New(problem.Usage, "no value is given").WithFix("write '' for none, or remove the key for the default")
	case node.ShortTag() == "!!null":
		return "", nil
	case node.Kind == yaml.ScalarNode:
		return node.Value, nil
	case node.Kind == yaml.SequenceNode && shape == list:
		items := make([]string, len(node.Content))
		for i, item := range node.Content {
			var err error
			if items[i], err = textOf(item, single); err != nil {
				return "", err
			}
		}
		return strings.Join(items, ","), nil
	}
	return "", problem.New(problem.Usage, "expected one value, not a list or a mapping").
		WithFix("write the value on the key's line, in single quotes if it starts with { or [")
}

func unknownKey(place, key string) error {
	unknown := problem.New(problem.Usage, "%s: unknown key", place)
	if plausibleKey.MatchString(key) {
		unknown.Cause += " " + key
	}
	if near := NearMiss(flagSpelling(key), settingNames()); near != "" && near != fileSetting {
		return unknown.WithFix("did you mean %s?", near)
	}
	return unknown.WithFix("remove it; the keys are the flags that `cdcrelay help settings` lists, other than config")
}
