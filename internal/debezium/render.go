package debezium

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
)

func (t *translation) render() ([]byte, error) {
	file := &yaml.Node{Kind: yaml.MappingNode}
	for _, s := range t.settings {
		list := &yaml.Node{Kind: yaml.SequenceNode}
		for _, text := range s.values {
			item := &yaml.Node{Kind: yaml.ScalarNode, Value: text}
			if item.ShortTag() == "!!null" {
				item.Style = yaml.SingleQuotedStyle
			}
			list.Content = append(list.Content, item)
		}
		if len(s.values) == 1 {
			list = list.Content[0]
		}
		file.Content = append(file.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: s.name}, list)
	}
	settings, err := yaml.Marshal(file)
	if err != nil {
		return nil, err
	}

	var out bytes.Buffer
	section := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(&out, "#\n# %s:\n", title)
		}
		for _, line := range lines {
			fmt.Fprintf(&out, "#   %s\n", line)
		}
	}
	out.WriteString("# Imported from a Debezium connector. The steps to switch over are in docs/debezium.md.\n")
	section("To do", t.todo)
	fmt.Fprintf(&out, "\n%s\n# What became of each option.\n", settings)
	var translated []string
	ignored := map[string][]string{}
	for _, s := range t.sources() {
		for _, name := range slices.Sorted(maps.Keys(s.options)) {
			if reason := s.ignored[name]; reason != "" {
				ignored[reason] = append(ignored[reason], s.spell(name))
			} else if !s.implied[name] {
				translated = append(translated, s.spell(name))
			}
		}
	}
	// One property of Debezium Server can have become an option of each converter.
	once := func(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
	section("Translated", once(translated))
	for _, reason := range slices.Sorted(maps.Keys(ignored)) {
		section("No effect, as "+reason, once(ignored[reason]))
	}
	return out.Bytes(), nil
}
