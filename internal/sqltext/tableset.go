package sqltext

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// defaultSchema is that of a name without one in a list or a pattern. The search path cannot decide there, because each
// role has its own, and the set must mean the same to all of them.
const defaultSchema = "public"

// TableSet is what --table names: one table, or a list of tables and of patterns with *.
type TableSet struct{ items []tablePattern }

// tablePattern is one item of a list. schema is nil if it was left out.
type tablePattern struct{ schema, name namePattern }

// namePattern is the text before, between and after a name's wildcards. So a plain name has one element.
type namePattern []string

// OneTable returns the set of that table alone.
func OneTable(table TableName) TableSet {
	item := tablePattern{name: namePattern{table.Name}}
	if table.Schema != "" {
		item.schema = namePattern{table.Schema}
	}
	return TableSet{[]tablePattern{item}}
}

// ParseTableSet reads comma-separated names as ParseTableName does. Outside double quotes, * stands for any text within
// the schema or the table's own name. Its errors do not repeat the text.
func ParseTableSet(text string) (TableSet, error) {
	var set TableSet
	for rest := strings.TrimSpace(text); rest != "" || set.items == nil; {
		var item tablePattern
		var err error
		if item.name, rest, err = cutPattern(rest); err != nil {
			return TableSet{}, err
		}
		if after, qualified := strings.CutPrefix(rest, "."); qualified {
			item.schema = item.name
			if item.name, rest, err = cutPattern(after); err != nil {
				return TableSet{}, err
			}
		}
		switch set.items = append(set.items, item); {
		case rest == "":
		case rest[0] == ',':
			rest = strings.TrimSpace(rest[1:])
		case rest[0] == '.':
			return TableSet{}, errors.New("the name has more parts than schema.table")
		default:
			return TableSet{}, errNeedsQuotes(rest)
		}
	}
	if _, single := set.Single(); !single {
		set = set.Qualified()
	}
	return set, nil
}

var afterWildcard = regexp.MustCompile(`^[\w$[:^ascii:]]+`)

// cutPattern reads the name or the pattern that starts text, and drops the space around it.
func cutPattern(text string) (pattern namePattern, rest string, err error) {
	for rest = strings.TrimSpace(text); ; rest = rest[1:] {
		var piece string
		switch bare := afterWildcard.FindString(rest); {
		case strings.HasPrefix(rest, "*"):
		case pattern == nil || strings.HasPrefix(rest, `"`):
			if strings.HasPrefix(rest, ",") {
				return nil, "", errors.New("a name is empty")
			}
			if piece, rest, err = cutIdentifier(rest); err != nil {
				return nil, "", err
			}
		case !utf8.ValidString(bare):
			return nil, "", errNotUTF8
		default:
			piece, rest = strings.Map(foldASCII, bare), rest[len(bare):]
		}
		if pattern = append(pattern, piece); !strings.HasPrefix(rest, "*") {
			return pattern, strings.TrimSpace(rest), nil
		}
	}
}

// Qualified returns the set with a schema for each item, sorted and without repeats. Two spellings of a set then print alike.
func (s TableSet) Qualified() TableSet {
	items := slices.Clone(s.items)
	for i := range items {
		if items[i].schema == nil {
			items[i].schema = namePattern{defaultSchema}
		}
	}
	compare := func(a, b tablePattern) int { return strings.Compare(a.String(), b.String()) }
	slices.SortFunc(items, compare)
	return TableSet{slices.CompactFunc(items, func(a, b tablePattern) bool { return compare(a, b) == 0 })}
}

// Single returns the table, if the set is one plain name.
func (s TableSet) Single() (TableName, bool) {
	if names := s.Names(); len(s.items) == 1 && len(names) == 1 {
		return names[0], true
	}
	return TableName{}, false
}

// Names lists the items that have no wildcard.
func (s TableSet) Names() (names []TableName) {
	for _, item := range s.items {
		if len(item.schema) <= 1 && len(item.name) == 1 {
			names = append(names, TableName{Schema: strings.Join(item.schema, ""), Name: item.name[0]})
		}
	}
	return names
}

// HasWildcard reports whether the set can gain tables that nobody has named.
func (s TableSet) HasWildcard() bool {
	return len(s.Names()) < len(s.items)
}

// String spells the set as ParseTableSet reads it.
func (s TableSet) String() string {
	items := make([]string, len(s.items))
	for i, item := range s.items {
		items[i] = item.String()
	}
	return strings.Join(items, ",")
}

// MarshalText is String, for JSON.
func (s TableSet) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText is ParseTableSet, for JSON.
func (s *TableSet) UnmarshalText(text []byte) (err error) {
	*s, err = ParseTableSet(string(text))
	return err
}

func (p tablePattern) String() string {
	if p.schema == nil {
		return p.name.String()
	}
	return p.schema.String() + "." + p.name.String()
}

func (p namePattern) String() string {
	if len(p) == 1 {
		return spell(p[0])
	}
	pieces := slices.Clone(p)
	for i, piece := range pieces {
		plain := plainName.MatchString(piece) || i > 0 && plainName.MatchString("_"+piece)
		if piece != "" && !plain {
			pieces[i] = Identifier(piece)
		}
	}
	return strings.Join(pieces, "*")
}

// isSystemSchemaSQL holds for the schemas that no pattern reaches into. Matches has the same rule.
func isSystemSchemaSQL(schema string) string {
	return "(" + schema + " IN ('cdcrelay', 'information_schema') OR pg_catalog.left(" + schema + "::text, 3) = 'pg_')"
}

// Matches reports whether a Qualified set has a table of this name.
func (s TableSet) Matches(table TableName) bool {
	if table.Schema == "cdcrelay" || table.Schema == "information_schema" || strings.HasPrefix(table.Schema, "pg_") {
		return false
	}
	return slices.ContainsFunc(s.items, func(p tablePattern) bool { return p.schema.matches(table.Schema) && p.name.matches(table.Name) })
}

func (p namePattern) matches(name string) bool {
	if len(p) == 1 {
		return p[0] == name
	}
	rest, found := strings.CutPrefix(name, p[0])
	for i := 1; found && i < len(p)-1; i++ {
		_, rest, found = strings.Cut(rest, p[i])
	}
	return found && strings.HasSuffix(rest, p[len(p)-1])
}

// MatchSQL is Matches as a condition on two SQL expressions.
func (s TableSet) MatchSQL(schema, name string) string {
	var choices []string
	for _, item := range s.items {
		choices = append(choices, item.schema.matchSQL(schema)+" AND "+item.name.matchSQL(name))
	}
	return "(NOT " + isSystemSchemaSQL(schema) + " AND (" + strings.Join(choices, " OR ") + "))"
}

var likeEscapes = strings.NewReplacer("!", "!!", "%", "!%", "_", "!_")

func (p namePattern) matchSQL(value string) string {
	if len(p) == 1 {
		return value + " = " + Literal(p[0])
	}
	pieces := make([]string, len(p))
	for i, piece := range p {
		pieces[i] = likeEscapes.Replace(piece)
	}
	return value + " LIKE " + Literal(strings.Join(pieces, "%")) + " ESCAPE '!'"
}
