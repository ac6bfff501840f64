package sqltext

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxNameLength is the most bytes that Postgres keeps of a name.
const MaxNameLength = 63

var (
	quotedName = regexp.MustCompile(`^"(?:[^"]|"")*"`)
	bareName   = regexp.MustCompile(`^[A-Za-z_[:^ascii:]][\w$[:^ascii:]]*`)
	plainName  = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)
)

// TableName is a table as the catalog holds it. An empty Schema leaves the choice to search_path.
type TableName struct {
	Schema string
	Name   string
}

// ParseTableName reads table or schema.table as SQL does: folded to lower case unless quoted.
// Its errors do not repeat the text.
func ParseTableName(text string) (TableName, error) {
	first, rest, err := cutIdentifier(text)
	if err != nil {
		return TableName{}, err
	}
	table := TableName{Name: first}
	if after, qualified := strings.CutPrefix(rest, "."); qualified {
		table.Schema = first
		if table.Name, rest, err = cutIdentifier(after); err != nil {
			return TableName{}, err
		}
	}
	switch {
	case rest == "":
		return table, nil
	case rest[0] == '.':
		return TableName{}, errors.New("the name has more parts than schema.table")
	}
	return TableName{}, errNeedsQuotes(rest)
}

// String spells the table for SQL, with quotes only where they are needed.
func (t TableName) String() string {
	if t.Schema == "" {
		return spell(t.Name)
	}
	return spell(t.Schema) + "." + spell(t.Name)
}

// ParseName reads one name as the catalog holds it, bare or in double quotes. It folds no case.
func ParseName(text string) (string, error) {
	text = strings.TrimSpace(text)
	if !strings.HasPrefix(text, `"`) {
		return text, checkName(text)
	}
	name, rest, err := cutIdentifier(text)
	if err == nil && rest != "" {
		return "", errors.New("there is text after the name's closing quote")
	}
	return name, err
}

// cutIdentifier reads the identifier that starts text, and drops the space around it.
func cutIdentifier(text string) (name, rest string, err error) {
	text = strings.TrimSpace(text)
	spelled := quotedName.FindString(text)
	switch {
	case spelled != "":
		name = strings.ReplaceAll(spelled[1:len(spelled)-1], `""`, `"`)
	case strings.HasPrefix(text, `"`):
		return "", "", errors.New("a double quote is not closed")
	case text != "" && text[0] != '.':
		if spelled = bareName.FindString(text); spelled == "" {
			return "", "", errNeedsQuotes(text)
		}
		if !utf8.ValidString(spelled) {
			return "", "", errNotUTF8
		}
		name = strings.Map(foldASCII, spelled)
	}
	return name, strings.TrimSpace(text[len(spelled):]), checkName(name)
}

// foldASCII lowers an ASCII letter and leaves the others alone, as Postgres does in a UTF-8 database.
func foldASCII(r rune) rune {
	if r < utf8.RuneSelf {
		return unicode.ToLower(r)
	}
	return r
}

var errNotUTF8 = errors.New("the name is not UTF-8 text")

func errNeedsQuotes(rest string) error {
	character, _ := utf8.DecodeRuneInString(rest)
	return fmt.Errorf("the name needs double quotes, because of what stands at or before %q", character)
}

func checkName(name string) error {
	switch {
	case name == "":
		return errors.New("a name is empty")
	case len(name) > MaxNameLength:
		return fmt.Errorf("the name is longer than the %d bytes that Postgres keeps", MaxNameLength)
	case !utf8.ValidString(name) || strings.Contains(name, "\x00"):
		return errNotUTF8
	}
	return nil
}

func spell(name string) string {
	if plainName.MatchString(name) && !slices.Contains(keywords, name) {
		return name
	}
	return Identifier(name)
}
