package debezium

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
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

// readShell reads the connectors that a script holds as arguments, variables' values or here-documents.
func readShell(content []byte, kind string) ([]found, error) {
	const fix = "save the JSON that curl sends in a file of its own, or get it from the worker with `curl -s localhost:8083/connectors/NAME`"
	script, err := syntax.NewParser().Parse(bytes.NewReader(lineEnd.ReplaceAll(content, []byte("\n"))), "")
	if err != nil {
		var where string
		if flaw, ok := errors.AsType[syntax.ParseError](err); ok {
			where = fmt.Sprintf(" near line %d", flaw.Pos.Line())
		}
		return nil, problem.New(problem.Usage, "looks like a curl command, but is not a valid shell script%s", where).WithFix(fix)
	}
	var connectors []found
	for _, body := range bodiesIn(script, len(bytes.TrimSpace(content))) {
		if tool := rewriterOf(script, body.word); tool != "" {
			return nil, problem.New(problem.Usage, "is a script that changes the connector's JSON with %s, which import does not run", tool).WithFix(fix)
		}
		more, err := readPart(body.text, body.line, kind)
		if err != nil {
			return nil, fmt.Errorf("the connector in this curl command: %w", err)
		}
		if slices.ContainsFunc(more, func(one found) bool { return slices.ContainsFunc(slices.Collect(maps.Keys(one.options)), isReference) }) {
			return nil, problem.New(problem.Usage, "is a script with a variable in an option's name").WithFix("write the name itself, or " + fix)
		}
		connectors = append(connectors, more...)
	}
	if connectors == nil {
		return nil, problem.New(problem.Usage, "is a curl command or a shell script that holds the JSON of 0 connectors").WithFix(fix)
	}
	return connectors, nil
}

// body is a word of a script that holds a connector, with the line on which its text starts.
type body struct {
	word *syntax.Word
	text string
	line int
}

// bodiesIn finds the bodies in a script of the given size.
func bodiesIn(script *syntax.File, size int) (bodies []body) {
	// consider gets a word's text from a function, because only a word with a connector is worth finding the variables for.
	consider := func(word *syntax.Word, textWith func(variables) string) {
		if !classOption.MatchString(textWith(nil)) {
			return
		}
		text, line := textWith(variablesBefore(script, word.Pos())), int(word.Pos().Line())
		start := strings.Index(text, "{")
		switch {
		// The word is a whole file, as for `sh -c` or `kubectl apply`. It must be smaller, or a script could hold itself.
		case shellScript.MatchString(text) && !strings.HasPrefix(strings.TrimSpace(text), "{"), manifest.MatchString(text):
			if len(text) < size {
				bodies = append(bodies, body{word, text, line})
			}
		// What comes before the JSON is the flag, as in --data='{…}'.
		case start >= 0 && strings.Contains(text, `"connector.class"`):
			bodies = append(bodies, body{word, text[start:], line + strings.Count(text[:start], "\n")})
		}
	}
	hereDocs := map[*syntax.Word]bool{}
	for node := range syntax.Preorder(script) {
		switch node := node.(type) {
		case *syntax.Redirect:
			if node.Hdoc != nil {
				hereDocs[node.Hdoc] = true
				consider(node.Hdoc, func(v variables) string { return v.hereDocText(node) })
			}
		case *syntax.Word:
			if !hereDocs[node] {
				consider(node, func(v variables) string { return v.wordText(node.Parts, bareEscape) })
			}
		}
	}
	return bodies
}

// hereDocText returns a here-document's text. The shell leaves it as it is if any of its delimiter is quoted.
func (v variables) hereDocText(redirect *syntax.Redirect) string {
	if delimiter := redirect.Word.Lit(); delimiter == "" || strings.Contains(delimiter, `\`) {
		return redirect.Hdoc.Lit()
	}
	return v.wordText(redirect.Hdoc.Parts, hereDocEscape)
}

// wordText removes a word's quotes and escapes, and puts in the values of its variables.
func (v variables) wordText(parts []syntax.WordPart, escape *regexp.Regexp) string {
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
			text.WriteString(v.wordText(part.Parts, quotedEscape))
		case *syntax.ParamExp:
			text.WriteString(v.valueOf(part))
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
