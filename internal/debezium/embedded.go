package debezium

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"cdcrelay/internal/display"
	"cdcrelay/internal/problem"
)

// This file finds the connectors in files that hold other things too, and picks one of them.

var (
	codeBlock = regexp.MustCompile("(?ms)^[ \t]*```[^`\n]*\n(.*?)^[ \t]*```")
	// httpRequest matches the first line of a request in an editor's .http file.
	httpRequest = regexp.MustCompile(`(?m)^(POST|PUT) +(https?:|\{\{|/|[\w.-]+:\d)`)
	httpBody    = regexp.MustCompile(`(?ms)^(\{[^{].*?)(?:^(?:###|> )|\z)`)
	composeFile = regexp.MustCompile(`(?m)^services:`)
	// composeDollar matches an escaped dollar sign, or a variable that Compose substitutes.
	composeDollar = regexp.MustCompile(`\$\$|\$\{[^}]*\}|\$\w+`)
	// sqlStatement matches ksqlDB's statement for a connector, up to its options.
	sqlStatement = regexp.MustCompile(`(?im)^\s*CREATE\s+SOURCE\s+CONNECTOR\b[^(]*\(`)
	sqlOption    = regexp.MustCompile(`\A(?:\s|--.*)*['"]([^'"]+)['"]\s*=\s*(?:'((?:[^']|'')*)'|([\w.-]+))(?:\s|--.*)*([,)])`)
	// classOption matches where a text sets a connector's class, as opposed to mentioning the option.
	classOption = regexp.MustCompile(`connector\.class\\?["']?\s*[:=]|kind: *KafkaConnector\b`)
	plainName   = regexp.MustCompile(`^[\w.-]{1,80}$`)
)

// found is a configuration, and the name that its file gives it, if any.
type found struct {
	name    string
	options Options
}

func lineAt(content []byte, offset int) int { return 1 + bytes.Count(content[:offset], []byte("\n")) }

// readPart reads a text that starts on some line of a file, if it has a connector. Errors give the lines of the file.
func readPart(text string, line int, kind string) ([]found, error) {
	if !classOption.MatchString(text) {
		return nil, nil
	}
	return readAll([]byte(strings.Repeat("\n", max(0, line-1))+text), kind)
}

// readMatches reads each part of a file that the pattern's first group matches.
func readMatches(pattern *regexp.Regexp, content []byte, kind string) (all []found, err error) {
	for _, at := range pattern.FindAllSubmatchIndex(content, -1) {
		more, err := readPart(string(content[at[2]:at[3]]), lineAt(content, at[2]), kind)
		if err != nil {
			return nil, err
		}
		all = append(all, more...)
	}
	return all, nil
}

// readTexts reads the texts in a YAML document, such as a ConfigMap's files or the command of a Job or a Compose service.
// It also reads a name and a config as the REST API has them, which is how a chart's values list connectors.
func readTexts(node *yaml.Node, kind string, isCompose bool) ([]found, error) {
	if node.Kind == yaml.ScalarNode {
		text, line := node.Value, node.Line
		if node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
			line++
		}
		if isCompose {
			text = composeDollar.ReplaceAllStringFunc(text, func(match string) string {
				if match == "$$" {
					return "$"
				}
				return variables(nil).reference(match)
			})
		}
		return readPart(text, line, kind)
	}
	var plain struct {
		Name   string
		Config yaml.Node
	}
	if !isCompose && node.Decode(&plain) == nil && hasClass(&plain.Config) {
		return readPlainConnector(plain.Name, &plain.Config)
	}
	var all []found
	for _, child := range node.Content {
		more, err := readTexts(child, kind, isCompose)
		if err != nil {
			return nil, err
		}
		all = append(all, more...)
	}
	return all, nil
}

// readSQL reads ksqlDB's CREATE SOURCE CONNECTOR statements.
func readSQL(content []byte) (all []found, err error) {
	for _, at := range sqlStatement.FindAllIndex(content, -1) {
		options := Options{}
		for next, ended := at[1], false; !ended; {
			option := sqlOption.FindSubmatch(content[next:])
			if option == nil {
				return nil, unreadable("SQL", fmt.Errorf("line %d", lineAt(content, next)))
			}
			options[string(option[1])] = strings.ReplaceAll(string(option[2]), "''", "'") + string(option[3])
			next, ended = next+len(option[0]), string(option[4]) == ")"
		}
		all = append(all, found{options: options})
	}
	return all, nil
}

// pickConnector returns a file's outbox connector with this number, counted from 1, or with 0 its only one.
func pickConnector(all []found, number int) (Options, error) {
	if len(all) == 0 {
		return nil, problem.New(problem.Usage, "holds no connector's configuration").
			WithFix("get its JSON from the worker, with `curl -s localhost:8083/connectors/NAME`")
	}
	// A script often has one connector twice: to create it, and to update it.
	var outboxes []found
	for _, one := range all {
		if one.options.isOutboxConnector() && !slices.ContainsFunc(outboxes, func(other found) bool { return maps.Equal(one.options, other.options) }) {
			outboxes = append(outboxes, one)
		}
	}
	switch {
	case outboxes == nil: // Translate says what it lacks.
		return all[0].options, nil
	case number == 0 && len(outboxes) == 1:
		return outboxes[0].options, nil
	case number >= 1 && number <= len(outboxes):
		return outboxes[number-1].options, nil
	}
	var choices []string
	for i, one := range outboxes {
		choice := fmt.Sprint("--connector ", i+1)
		if plainName.MatchString(one.name) {
			choice += " for " + one.name
		}
		choices = append(choices, choice)
	}
	return nil, problem.New(problem.Usage, "holds %s, and a relay takes over from one", display.Count(len(outboxes), "outbox connector", "outbox connectors")).
		WithFix("choose by its place in the file: %s", strings.Join(choices, ", "))
}

func (o Options) isOutboxConnector() bool {
	return isPostgresConnector(cmp.Or(o["connector.class"], o[serverClassOption])) && slices.ContainsFunc(slices.Collect(maps.Values(o)), isEventRouter)
}
