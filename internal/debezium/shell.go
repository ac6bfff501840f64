package debezium

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"cdcrelay/internal/problem"
)

// This file finds a connector's JSON in a curl command. The script is parsed, never run.

var (
	// shellScript matches a #! line or a call of curl.
	shellScript = regexp.MustCompile(`\A#!\s*/|(?m)^([^#=:{\n]*|[^#\n]*\$\()\bcurl(\.exe)?\s`)
	// lineEnd matches what an editor or copying adds to a line, and would hide a final backslash or a here-document's end.
	lineEnd = regexp.MustCompile(`[ \t\r]+\n`)
	// These match what a backslash escapes outside quotes, in double quotes and in a here-document.
	bareEscape    = regexp.MustCompile(`(?s)\\(.)`)
	quotedEscape  = regexp.MustCompile("\\\\([\\\\$`\"])")
	hereDocEscape = regexp.MustCompile("\\\\([\\\\$`])")
	// dollarEscape matches an escape in $'…'.
	dollarEscape = regexp.MustCompile(`\\(x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|[0-7]{3}|.)`)
)

// unknownToImport stands for whatever the shell would substitute. It looks like a worker's reference, and is treated as one.
const unknownToImport = "${shell:variable}"

// readShell reads the one connector that a script holds as an argument, a variable's value or a here-document.
func readShell(content []byte, kind string) (Options, error) {
	const fix = "save the JSON that curl sends in a file of its own, or get it from the worker with `curl -s localhost:8083/connectors/NAME`"
	script, err := syntax.NewParser().Parse(bytes.NewReader(lineEnd.ReplaceAll(content, []byte("\n"))), "")
	if err != nil {
		var where string
		if flaw, ok := errors.AsType[syntax.ParseError](err); ok {
			where = fmt.Sprintf(" near line %d", flaw.Pos.Line())
		}
		return nil, problem.New(problem.Usage, "looks like a curl command, but is not a valid shell script%s", where).WithFix(fix)
	}
	var bodies []string
	var body *syntax.Word
	consider := func(word *syntax.Word, text string) {
		// What comes before the JSON is the flag, as in --data='{…}'. Empty lines keep the line numbers those of the file.
		if start := strings.Index(text, "{"); start >= 0 && strings.Contains(text, `"connector.class"`) {
			body = word
			bodies = append(bodies, strings.Repeat("\n", max(0, int(word.Pos().Line())-1)+strings.Count(text[:start], "\n"))+text[start:])
		}
	}
	hereDocs := map[*syntax.Word]bool{}
	syntax.Walk(script, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Redirect:
			if node.Hdoc != nil {
				hereDocs[node.Hdoc] = true
				consider(node.Hdoc, hereDocText(node))
			}
		case *syntax.Word:
			if !hereDocs[node] {
				consider(node, wordText(node.Parts, bareEscape))
			}
		}
		return true
	})
	if len(bodies) != 1 {
		return nil, problem.New(problem.Usage, "is a curl command or a shell script that holds the JSON of %d connectors, not of one", len(bodies)).WithFix(fix)
	}
	if tool := rewriterOf(script, body); tool != "" {
		return nil, problem.New(problem.Usage, "is a script that changes the connector's JSON with %s, which import does not run", tool).WithFix(fix)
	}
	options, err := readJSON([]byte(bodies[0]), kind)
	if err != nil {
		return nil, fmt.Errorf("the connector in this curl command: %w", err)
	}
	for name := range options {
		if isReference(name) {
			return nil, problem.New(problem.Usage, "is a script with a variable in an option's name").WithFix("write the name itself, or " + fix)
		}
	}
	return options, nil
}

// hereDocText returns a here-document's text. The shell leaves it as it is if any of its delimiter is quoted.
func hereDocText(redirect *syntax.Redirect) string {
	if delimiter := redirect.Word.Lit(); delimiter == "" || strings.Contains(delimiter, `\`) {
		return redirect.Hdoc.Lit()
	}
	return wordText(redirect.Hdoc.Parts, hereDocEscape)
}

// wordText removes a word's quotes and escapes.
func wordText(parts []syntax.WordPart, escape *regexp.Regexp) string {
	var text strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text.WriteString(escape.ReplaceAllString(part.Value, "$1"))
		case *syntax.SglQuoted:
			if part.Dollar {
				text.WriteString(dollarEscape.ReplaceAllStringFunc(part.Value, decodeEscape))
			} else {
				text.WriteString(part.Value)
			}
		case *syntax.DblQuoted:
			text.WriteString(wordText(part.Parts, quotedEscape))
		default:
			text.WriteString(unknownToImport)
		}
	}
	return text.String()
}

// decodeEscape returns what an escape in $'…' stands for. The shell keeps one that it does not know.
func decodeEscape(escape string) string {
	if escape == `\'` {
		return "'"
	}
	if text, err := strconv.Unquote(`"` + escape + `"`); err == nil {
		return text
	}
	return escape
}
