package route

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
)

// Names here are compared with their dots as underscores. Kafka takes the two for the same when it
// creates a topic, so a look-alike would keep the real one from being made.
var (
	internalTopics = []string{
		"__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata", "__remote_log_metadata",
	}
	ledgerTopics = withoutDots(event.LedgerTopicPrefix) + "*"
	// toolTopics are the usual names under which Schema Registry, Kafka Connect and MirrorMaker keep their state.
	toolTopics = Patterns{"_*", "connect-configs", "connect-offsets", "connect-status", "connect-statuses", "mm2-*_internal"}
)

func withoutDots(name string) string { return strings.ReplaceAll(name, ".", "_") }

// Patterns match whole topic names. * stands for any run of characters.
type Patterns []string

// ParsePatterns takes a list with commas or spaces between its members.
func ParsePatterns(text string) (patterns Patterns, err error) {
	for i, pattern := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if strings.ContainsFunc(strings.ReplaceAll(pattern, "*", ""), illegalInTopic) {
			return nil, problem.New(problem.Usage, "pattern %d has a character that no topic can have", i+1).
				WithFix("give topic names, with * for any characters, such as 'orders.*,payments'; they are not regular expressions")
		}
		patterns = append(patterns, pattern)
	}
	if patterns == nil && text != "" {
		return nil, problem.New(problem.Usage, "the list has no pattern")
	}
	return patterns, nil
}

func (p Patterns) match(name string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool { return matches(pattern, name) })
}

func matches(pattern, name string) bool {
	matched, _ := path.Match(pattern, name) // Only brackets and backslashes can make a pattern bad.
	return matched
}

// StartsWithColumn reports whether a row's value is the start of its topic, so that a row can choose any namespace.
func (s Settings) StartsWithColumn() bool {
	return strings.HasPrefix(s.Topic, "{") || strings.HasPrefix(s.TopicReplacement, "${")
}

// TopicSet is the topics that a pattern matches, and some more by name.
type TopicSet struct {
	pattern *regexp.Regexp
	names   []string
}

// MatchString reports whether the set has the topic.
func (t TopicSet) MatchString(name string) bool {
	_, named := slices.BinarySearch(t.names, name)
	return named || t.pattern.MatchString(name)
}

// OwnTopics returns the topics that are this relay's: those that it has used, and those that the settings name.
//
// Other relays may have the same template, so one with columns counts only until the relay has used a topic. If it starts with
// a column, or is rewritten, it could give any team's topic and never counts. The allowed patterns with a fixed start do.
func (s Settings) OwnTopics(allowed Patterns, used ...string) TopicSet {
	own := TopicSet{names: slices.Sorted(slices.Values(used))}
	if !s.StartsWithColumn() && s.TopicRegex == "" && (len(used) == 0 || !strings.Contains(s.Topic, "{")) {
		own.pattern = s.TopicPattern()
		return own
	}
	choices := []string{`[^\s\S]`}
	for _, pattern := range allowed {
		if pattern[0] != '*' {
			choices = append(choices, strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*"))
		}
	}
	own.pattern = regexp.MustCompile("^(" + strings.Join(choices, "|") + ")$")
	return own
}

// CheckAllowed returns a problem.Usage for a constant topic that the patterns exclude, which would park every event.
func (s Settings) CheckAllowed(allowed Patterns) error {
	if allowed != nil && !strings.Contains(s.Topic, "{") && !allowed.match(s.Topic) {
		return problem.New(problem.Usage, "no pattern matches --topic").WithFix("add that topic to the list, or correct --topic")
	}
	return nil
}

// AllowOnly gives a Fault to the rows whose topic matches no pattern. Nil sets no limit. Call it before Route.
func (r *Router) AllowOnly(allowed Patterns) {
	r.allowed = allowed
}

// forbidden returns the reason why a row may not choose this legal topic, or "" if it may.
func (r *Router) forbidden(topic string) string {
	if r.allowed != nil && !r.allowed.match(topic) {
		return "is outside --allow-topics"
	}
	// A leading * does not allow a tool's topic, just as it does not match a hidden file in a shell.
	names := func(pattern string) bool { return pattern[0] != '*' && matches(pattern, topic) }
	if r.settings.StartsWithColumn() && toolTopics.match(withoutDots(topic)) && !slices.ContainsFunc(r.allowed, names) {
		return "has a name that Kafka's tools use for their state, and --allow-topics does not name it"
	}
	return ""
}
