package route

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
)

// Reference names a value in a row: a column, or a member of the JSON that a column holds.
type Reference struct {
	Column string
	Member Member
}

// Member is the operators that lead from a column to a value within it, such as ->order->>id. It is empty for the whole
// column. ParseReference gives each member one spelling, so that two can be compared.
type Member string

const (
	doubleQuoted = `"(?:[^"]|"")*"`
	singleQuoted = `'(?:[^']|'')*'`
	// unquoted leaves out the dot, so that order.id is refused, and not taken for a member that no row has.
	unquoted = `[\pL\pM\pN_$@-]+?`
)

var (
	quotedColumnAndRest = regexp.MustCompile(`(?s)^(` + doubleQuoted + `)\s*(->.*)$`)
	unclosedQuote       = regexp.MustCompile(`^->>?\s*(?:"(?:[^"]|"")*|'(?:[^']|'')*)$`)
	integer             = regexp.MustCompile(`^-?[0-9]+$`)

	// These two are compiled on first use, because their Unicode classes take much memory.
	firstStepAndRest = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?s)^(->>?)\s*(` + doubleQuoted + `|` + singleQuoted + `|` + unquoted + `)\s*(->.*)?$`)
	})
	unquotedName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^` + unquoted + `$`) })
)

// ParseReference reads COLUMN, COLUMN->>MEMBER or COLUMN->A->>B. Within a column's double quotes, an arrow is part of its name.
func ParseReference(text string) (Reference, error) {
	column, operators := strings.TrimSpace(text), ""
	if parts := quotedColumnAndRest.FindStringSubmatch(column); parts != nil {
		column, operators = parts[1], parts[2]
	} else if !strings.HasPrefix(column, `"`) && strings.Contains(column, "->>") {
		at := strings.Index(column, "->")
		column, operators = column[:at], column[at:]
	}
	name, err := sqltext.ParseName(column)
	if err != nil {
		return Reference{}, err
	}
	path, err := parsePath(operators)
	if err != nil {
		return Reference{}, problem.New(problem.Usage, "%v", err).
			WithFix(`write COLUMN->>MEMBER or COLUMN->A->>B. A member with other than letters, digits, _ and - needs quotes, ` +
				`and so does a column whose own name has ->>, as in "a->>b"`)
	}
	return Reference{Column: name, Member: path.member()}, nil
}

// String spells the reference as a setting does.
func (r Reference) String() string {
	if strings.Contains(r.Column, "->>") || r.Member != "" && strings.Contains(r.Column, "->") {
		return r.quoted()
	}
	return r.Column + string(r.Member)
}

func (r Reference) quoted() string {
	return sqltext.Identifier(r.Column) + string(r.Member)
}

// Path returns the member's steps.
func (m Member) Path() Path {
	path, _ := parsePath(string(m)) // ParseReference has checked it.
	return path
}

func parsePath(operators string) (path Path, err error) {
	if !utf8.ValidString(operators) || strings.ContainsRune(operators, 0) {
		return nil, errors.New("the member is not UTF-8 text")
	}
	for operators != "" {
		parts := firstStepAndRest().FindStringSubmatch(operators)
		if parts == nil && unclosedQuote.MatchString(operators) {
			return nil, errors.New("a member's quote is not closed; even within quotes, a comma ends an entry of a list, and a brace a placeholder")
		}
		if parts == nil {
			return nil, errors.New("an arrow is not followed by a member's name")
		}
		arrow, spelled, rest := parts[1], parts[2], parts[3]
		if isLast := rest == ""; isLast != (arrow == "->>") {
			return nil, errors.New("the last arrow must be ->>, and every other one ->")
		}
		next := step{name: spelled}
		if quote := spelled[:1]; quote == `"` || quote == "'" {
			next.name = strings.ReplaceAll(spelled[1:len(spelled)-1], quote+quote, quote)
		} else if integer.MatchString(spelled) {
			index, err := strconv.ParseInt(spelled, 10, 32)
			if err != nil {
				return nil, errors.New("a number without quotes is an array's index, and this one is too large")
			}
			next = step{index: int(index), inArray: true}
		}
		path, operators = append(path, next), rest
	}
	return path, nil
}

func (p Path) member() Member {
	var text strings.Builder
	for i, step := range p {
		arrow := "->"
		if i == len(p)-1 {
			arrow = "->>"
		}
		text.WriteString(arrow)
		switch {
		case step.inArray:
			text.WriteString(strconv.Itoa(step.index))
		case unquotedName().MatchString(step.name) && !integer.MatchString(step.name):
			text.WriteString(step.name)
		default:
			text.WriteString(sqltext.Identifier(step.name))
		}
	}
	return Member(text.String())
}
