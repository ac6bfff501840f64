package debezium

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// source is a connector's or a worker's options, and what has become of each.
type source struct {
	label   string
	options Options
	// writtenAs has an option's name in the user's file, where that differs.
	writtenAs map[string]string
	// implied are the options that stand for a default, and are not in the user's file.
	implied map[string]bool
	// Each option must end up in one of these. The ignored and the refused ones have a reason.
	translated map[string]bool
	ignored    map[string]string
	refused    map[string]string
}

func newSource(label string, options Options) *source {
	return &source{
		label: label, options: options, writtenAs: map[string]string{}, implied: map[string]bool{},
		translated: map[string]bool{}, ignored: map[string]string{}, refused: map[string]string{},
	}
}

// scope is the options of a source that share a prefix, by the rest of their names.
type scope struct {
	*source
	prefix string
}

func (s scope) under(prefix string) scope { return scope{s.source, s.prefix + prefix} }

func (s scope) has(name string) bool { return s.options[s.prefix+name] != "" }

// peek reads an option without marking it as translated.
func (s scope) peek(name string) string { return s.options[s.prefix+name] }

// take reads an option and marks it as translated. The value may refer to a secret, and the caller must then not print it.
func (s scope) take(name string) string {
	value, given := s.options[s.prefix+name]
	if given {
		s.translated[s.prefix+name] = true
	}
	return value
}

// isReference reports whether a value has a part that a worker, a shell or a template fills in.
func isReference(value string) bool {
	return strings.Contains(value, "${") || strings.Contains(value, "{{")
}

// get is take for an option whose value must be known, so it refuses a ${…} reference.
func (s scope) get(name, byDefault string) string {
	value := s.take(name)
	if isReference(value) {
		s.refuse(name, "import cannot resolve its ${…} reference or shell variable, so write the value itself")
		return byDefault
	}
	return cmp.Or(value, byDefault)
}

// choose reads an option that must be one of the choices, of which the first is the default.
func (s scope) choose(name string, choices ...string) string {
	value := strings.ToLower(s.get(name, choices[0]))
	if !slices.Contains(choices, value) {
		supported := choices[0]
		if last := len(choices) - 1; last > 0 {
			supported = strings.Join(choices[:last], ", ") + " and " + choices[last]
		}
		s.refuse(name, "the relay supports only "+supported)
		return choices[0]
	}
	return value
}

func (s scope) isOn(name string) bool { return s.choose(name, "false", "true") == "true" }

// refuse records why an option cannot be imported. It keeps the first reason, since later ones tend to follow from it.
func (s scope) refuse(name, reason string) {
	s.refused[s.prefix+name] = cmp.Or(s.refused[s.prefix+name], reason)
}

// unhandled lists the options that match a pattern, and are not translated, ignored or refused yet. A final * stands for any text.
func (s scope) unhandled(patterns string) []string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(s.options)) {
		matches := func(pattern string) bool {
			start, open := strings.CutSuffix(s.prefix+pattern, "*")
			return name == start || open && strings.HasPrefix(name, start)
		}
		if !s.translated[name] && s.ignored[name] == "" && s.refused[name] == "" && slices.ContainsFunc(strings.Fields(patterns), matches) {
			names = append(names, name)
		}
	}
	return names
}

func (s scope) ignoreRest(patterns, reason string) {
	for _, name := range s.unhandled(patterns) {
		s.ignored[name] = reason
	}
}

// refuseRest refuses the unhandled options that match a pattern and have a value.
func (s scope) refuseRest(patterns, reason string) {
	for _, name := range s.unhandled(patterns) {
		if s.options[name] == "" {
			s.ignored[name] = "they are empty"
		} else {
			s.refused[name] = reason
		}
	}
}

// plausibleName keeps a stray line, which may be a password, from being repeated as an option's name.
// It is compiled on first use, because its counted repeats take much memory.
var plausibleName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(%?[\w-]{1,60}(\.[\w-]{1,60}){1,15}|name|transforms|predicates|converters|listeners)$`)
})

func (s *source) spell(name string) string {
	// A password with a dot, on a line of its own, reads as an option that has no value and that nothing knows.
	stray := s.options[name] == "" && slices.Contains([]string{unknownToDebezium, onlyTheWorkers, onlyTheServers}, s.ignored[name])
	name = cmp.Or(s.writtenAs[name], name)
	if start, _, salted := strings.Cut(name, ".with.salt."); salted {
		name = start + ".with.salt" // The rest is the secret of a hash.
	}
	if stray || !plausibleName().MatchString(name) && !quarkusQuoted.MatchString(name) {
		name = fmt.Sprintf("(a name of %d characters)", len([]rune(name)))
	}
	return s.label + name
}

func splitList(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
