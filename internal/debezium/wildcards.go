package debezium

import (
	"path"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

// This file turns Debezium's regular expressions for names into the relay's patterns, in which * stands for any characters.

const (
	maxPatterns = 100
	// ordinaryName has the characters of a name that needs no quotes.
	ordinaryName = "abcdefghijklmnopqrstuvwxyz0123456789_"
)

// wildcardsOf returns patterns that together match what an expression matches whole, or nil if there are none.
//
// A run of word characters counts as any text. An unescaped dot counts as a dot, as its author meant it, except beside .*,
// where it really matches more: .*.outbox also takes public.order_outbox.
func wildcardsOf(expression string) []string { return patternsOf(expression, ".") }

// boundsOf is wildcardsOf with any text for an unescaped dot, so its patterns miss nothing that the expression matches.
func boundsOf(expression string) []string { return patternsOf(expression, "*") }

// anyCharacter stands for an unescaped dot while patterns are put together, and anyCharacters for .* or .+.
const anyCharacter, anyCharacters = "\x01", "\x02"

var wildcardRun = regexp.MustCompile("[*\x01]*\x02[*\x01\x02]*")

func patternsOf(expression, dot string) []string {
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil || javaOnly.MatchString(expression) {
		return nil
	}
	patterns := expand(parsed)
	for i, pattern := range patterns {
		patterns[i] = strings.ReplaceAll(wildcardRun.ReplaceAllString(pattern, "*"), anyCharacter, dot)
	}
	return patterns
}

func expand(node *syntax.Regexp) []string {
	switch node.Op {
	case syntax.OpEmptyMatch, syntax.OpBeginText, syntax.OpEndText:
		return []string{""}
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return []string{anyCharacter}
	case syntax.OpLiteral:
		if text := string(node.Rune); node.Flags&syntax.FoldCase == 0 && !strings.Contains(text, "*") {
			return []string{text}
		}
	case syntax.OpCharClass:
		return membersOf(node.Rune)
	case syntax.OpStar, syntax.OpPlus:
		if class := regexp.MustCompile("^(?:" + node.Sub[0].String() + ")*$"); class.MatchString(ordinaryName + ".") {
			return []string{anyCharacters}
		} else if class.MatchString(ordinaryName) {
			return []string{"*"}
		}
	case syntax.OpCapture:
		return expand(node.Sub[0])
	case syntax.OpQuest:
		return combine([]string{""}, node.Sub, func(a, b []string) []string { return append(a, b...) })
	case syntax.OpAlternate:
		return combine(nil, node.Sub, func(a, b []string) []string { return append(a, b...) })
	case syntax.OpConcat:
		return combine([]string{""}, node.Sub, eachPair)
	}
	return nil
}

// combine joins the patterns of each node to those so far. It returns nil if a node has none, or the result too many.
func combine(patterns []string, nodes []*syntax.Regexp, join func(a, b []string) []string) []string {
	for _, node := range nodes {
		more := expand(node)
		if patterns = join(patterns, more); more == nil || len(patterns) > maxPatterns {
			return nil
		}
	}
	return patterns
}

func eachPair(starts, ends []string) (joined []string) {
	for _, start := range starts {
		for _, end := range ends {
			joined = append(joined, strings.ReplaceAll(start+end, "**", "*"))
		}
	}
	return joined
}

// membersOf lists the characters of a class, which is given as the bounds of its ranges.
func membersOf(bounds []rune) (members []string) {
	for pair := range slices.Chunk(bounds, 2) {
		for member := pair[0]; member <= pair[1]; member++ {
			if members = append(members, string(member)); member == '*' || len(members) > maxPatterns {
				return nil
			}
		}
	}
	return members
}

// wildcards reads an option that is a list of regular expressions, and refuses it unless each can be written with *.
func (s scope) wildcards(name string) (patterns []string) {
	for _, expression := range splitPatterns(s.get(name, "")) {
		if expression == "" {
			continue
		}
		found := wildcardsOf(expression)
		if found == nil {
			s.refuse(name, "the relay's patterns have only * for any characters, so write it with names, (a|b) and .*")
		}
		patterns = append(patterns, found...)
	}
	return patterns
}

// covers reports whether a pattern matches all that another does, in any letter case.
func covers(wide, narrow string) bool {
	matched, _ := path.Match(strings.ToLower(wide), strings.ToLower(narrow)) // A bad pattern covers nothing.
	return matched
}

// narrower returns the one of two patterns that the other covers, or "" if neither is.
func narrower(a, b string) string {
	switch {
	case covers(b, a):
		return a
	case covers(a, b):
		return b
	}
	return ""
}

// disjoint reports whether no name matches both patterns, in any letter case.
func disjoint(a, b string) bool {
	x, y := strings.Split(strings.ToLower(a), "*"), strings.Split(strings.ToLower(b), "*")
	if len(x) == 1 || len(y) == 1 {
		return narrower(a, b) == ""
	}
	// With a * in each, only their starts and their ends can rule each other out.
	agree := func(has func(string, string) bool, p, q string) bool { return has(p, q) || has(q, p) }
	return !agree(strings.HasPrefix, x[0], y[0]) || !agree(strings.HasSuffix, x[len(x)-1], y[len(y)-1])
}
