package debezium

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// This file gives variables the values that the file itself has for them.

// unknownToImport stands for whatever the shell would substitute. It looks like a worker's reference, and is treated as one.
const unknownToImport = "${shell:variable}"

// maxVariable keeps variables that are made of each other from growing without bound.
const maxVariable = 1024

var (
	// shellDefault matches a variable with a default, as a shell, Compose and most templates write it.
	shellDefault = regexp.MustCompile(`\$\{(\w+):-([^${}]*)\}`)
	// serverDefault matches one as Debezium Server does. To a worker, the same text would name a config provider.
	serverDefault = regexp.MustCompile(`\$\{([A-Z][A-Z0-9_]*):([^${}]*)\}`)
)

// variables are those of a script that have one value, by name. A value may itself hold references.
type variables map[string]string

// variablesBefore finds the variables that a script sets just once, unconditionally, before the given place.
// Every other one that it sets is unknownToImport. If the script reads another into itself, that can set any, and the
// name "*" says so.
func variablesBefore(script *syntax.File, place syntax.Pos) variables {
	known, sets := variables{}, map[string]int{}
	for node := range syntax.Preorder(script) {
		for _, name := range namesSetBy(node) {
			known[name] = unknownToImport
			sets[name]++
		}
	}
	for _, statement := range script.Stmts {
		if statement.End().After(place) {
			break
		}
		if contains(statement, readsAnotherScript) {
			for name := range known {
				known[name] = unknownToImport
			}
			known["*"] = unknownToImport
		}
		for _, assign := range assignmentsOf(statement) {
			if assign.Name != nil && assign.Value != nil && !assign.Append && assign.Index == nil && sets[assign.Name.Value] == 1 {
				delete(known, assign.Name.Value) // In A=${A:-a}, the second A is the environment's.
				known[assign.Name.Value] = known.wordText(assign.Value.Parts, bareEscape)
			}
		}
	}
	return known
}

func readsAnotherScript(node syntax.Node) bool {
	return slices.Contains([]string{"source", ".", "eval"}, commandName(node))
}

// namesSetBy errs on the side of too many names.
func namesSetBy(node syntax.Node) (names []string) {
	switch node := node.(type) {
	case *syntax.Assign:
		if node.Name != nil && !node.Naked {
			return []string{node.Name.Value}
		}
	case *syntax.WordIter:
		return []string{node.Name.Value}
	case *syntax.CallExpr:
		if slices.Contains([]string{"read", "unset", "printf", "getopts"}, commandName(node)) {
			for _, arg := range node.Args[1:] {
				names = append(names, arg.Lit())
			}
		}
	}
	return names
}

func assignmentsOf(statement *syntax.Stmt) []*syntax.Assign {
	switch command := statement.Cmd.(type) {
	case *syntax.CallExpr:
		if len(command.Args) == 0 {
			return command.Assigns
		}
	case *syntax.DeclClause:
		if !slices.ContainsFunc(command.Args, func(arg *syntax.Assign) bool { return arg.Name == nil }) { // Flags can change values.
			return command.Args
		}
	}
	return nil
}

// valueOf returns what the shell puts in place of $NAME, ${NAME} or ${NAME:-default}.
func (v variables) valueOf(use *syntax.ParamExp) string {
	var written strings.Builder
	if use.Param == nil || syntax.NewPrinter().Print(&written, use) != nil {
		return unknownToImport
	}
	name := use.Param.Value
	switch value, isSet := v[name]; {
	case len(value) > maxVariable:
	case !isSet:
		return v.reference(written.String())
	case use.Short, written.String() == "${"+name+"}", value != "" && strings.HasPrefix(written.String(), "${"+name+":-"):
		return value
	}
	return unknownToImport
}

// reference returns the reference that stands for a variable of the environment. Only one with a default keeps its text.
func (v variables) reference(written string) string {
	if match := shellDefault.FindStringSubmatch(written); match != nil && match[0] == written && v["*"] == "" &&
		!strings.ContainsAny(match[2], "\"'`\\") && (match[1][0] < '0' || match[1][0] > '9') {
		return written
	}
	return unknownToImport
}

// assumeDefaults puts its default in place of each variable that has one, and asks the user to check those. A connection's
// options stay references, since their defaults are mostly for a developer's machine.
func (t *translation) assumeDefaults() {
	options, assumed := t.connector.options, map[string]bool{}
	for option := range options {
		if strings.HasPrefix(option, "database.") && option != "database.server.name" || strings.HasPrefix(option, "producer.") {
			continue
		}
		withDefault := shellDefault
		if t.isServer {
			withDefault = serverDefault
		}
		for _, match := range withDefault.FindAllStringSubmatch(options[option], -1) {
			assumed[match[1]] = true
		}
		options[option] = withDefault.ReplaceAllString(options[option], "${2}")
	}
	for _, name := range slices.Sorted(maps.Keys(assumed)) {
		t.remind("Check that the variable %s was not set for Debezium: import has taken the default that the file gives it.", name)
	}
}
