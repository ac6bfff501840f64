package debezium

import (
	"regexp"
	"slices"
	"strings"

	"cdcrelay/internal/sqltext"
)

// predicate says which records a transformation gets. Its zero value is one that import cannot judge.
type predicate struct {
	// always is set for a transformation without a predicate.
	always, onlyTombstones, negated bool
	// topics is the expression of a TopicNameMatches, and wildcards the same as patterns, if it can be written so.
	topics    *regexp.Regexp
	wildcards []string
	// bounds are patterns for every topic that the expression matches, and maybe more. Only they can rule a topic out.
	bounds []string
}

// share is how many of the tables that a name or a pattern stands for are meant.
type share int

const (
	none share = iota
	// some also covers what import cannot tell.
	some
	all
)

// anyText takes the place of a * in a name. Only an expression for any characters matches it.
var anyText = strings.Repeat("\x00", sqltext.MaxNameLength)

func (t *translation) predicateOf(transform scope) predicate {
	name := transform.get("predicate", "")
	if name == "" {
		return predicate{always: true}
	}
	t.connector.take("predicates")
	own := t.connector.under("predicates." + name + ".")
	p := predicate{negated: transform.isOn("negate")}
	p.onlyTombstones = own.isClass("RecordIsTombstone") && !p.negated
	if expression := own.get("pattern", ""); own.isClass("TopicNameMatches") && !javaOnly.MatchString(expression) {
		p.topics, _ = regexp.Compile("^(?:" + expression + ")$") // Without it, the predicate is not judged.
		p.wildcards, p.bounds = wildcardsOf(expression), boundsOf(expression)
	}
	return p
}

// tableTopic is Debezium's own topic for a table. It is what a predicate before the router sees, and begins the names of schemas.
func (t *translation) tableTopic(table sqltext.TableName) string {
	return t.connector.peek(t.logicalNameOption()) + "." + table.Schema + "." + table.Name
}

// selects tells which of a pattern's tables a predicate selects.
func (t *translation) selects(p predicate, table sqltext.TableName) share {
	if p.always {
		return all
	}
	if p.topics == nil {
		return some
	}
	t.requireKnownTableTopic()
	topic, matched := t.tableTopic(table), some
	overlaps := func(pattern string) bool { return !disjoint(pattern, topic) }
	switch {
	case p.topics.MatchString(strings.ReplaceAll(topic, "*", anyText)):
		matched = all
	// The table list matches in any case, so the table's real name may be one that the predicate matches.
	case !isPattern(table) && !regexp.MustCompile("(?i)"+p.topics.String()).MatchString(topic),
		p.bounds != nil && !slices.ContainsFunc(p.bounds, overlaps):
		matched = none
	}
	if matched != all { // A name that is not known fails to match, whatever it stands for.
		t.connector.get(t.logicalNameOption(), "")
	}
	if p.negated {
		return all - matched
	}
	return matched
}

// tablesOf returns the tables whose topics a predicate selects, or nil if it cannot tell.
func (t *translation) tablesOf(p predicate) (tables []sqltext.TableName) {
	if p.negated {
		return nil
	}
	for _, topic := range p.wildcards {
		name, prefixed := strings.CutPrefix(topic, t.connector.peek(t.logicalNameOption())+".")
		if !prefixed && !strings.HasPrefix(topic, "*") {
			return nil
		}
		more := splitTable(name)
		// The first dot can also be the one after the prefix.
		if rest, cut := strings.CutPrefix(name, "*."); cut && !prefixed {
			more = append(more, splitTable(rest)...)
		}
		if more == nil {
			return nil
		}
		tables = append(tables, more...)
	}
	return tables
}
