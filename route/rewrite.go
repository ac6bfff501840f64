package route

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"cdcrelay/internal/problem"
)

var groupReference = regexp.MustCompile(`\$\{(\w+)\}`)

// rewrite changes the topics that a regular expression matches whole, as Kafka Connect's RegexRouter does.
type rewrite struct {
	whole, first *regexp.Regexp
	replacement  string
}

// newRewrite compiles --topic-regex and checks --topic-replacement. It returns nil if neither is set.
func newRewrite(s Settings) (*rewrite, error) {
	if s.TopicRegex == "" && s.TopicReplacement == "" {
		return nil, nil
	}
	if s.TopicRegex == "" || s.TopicReplacement == "" {
		return nil, problem.New(problem.Usage, "only one of --topic-regex and --topic-replacement is set").WithFix("set both, or neither")
	}
	first, err := regexp.Compile(s.TopicRegex)
	whole, wholeErr := regexp.Compile("^(?:" + s.TopicRegex + ")$")
	if err != nil || wholeErr != nil {
		return nil, problem.New(problem.Usage, "--topic-regex is not a regular expression in RE2's syntax").
			WithFix("write it without look-around, back-references and possessive quantifiers")
	}
	for _, reference := range groupReference.FindAllStringSubmatch(s.TopicReplacement, -1) {
		number, err := strconv.Atoi(reference[1])
		if (err != nil || number > first.NumSubexp()) && !slices.Contains(first.SubexpNames(), reference[1]) {
			return nil, problem.New(problem.Usage, "--topic-replacement has %s, but --topic-regex has no such group", reference[0]).
				WithFix("correct the group's name or number")
		}
	}
	if strings.ContainsFunc(groupReference.ReplaceAllString(s.TopicReplacement, ""), illegalInTopic) {
		return nil, problem.New(problem.Usage, "--topic-replacement has a character that is not allowed in a topic").
			WithFix("use letters, digits, '.', '_' and '-', and write groups as ${1} or ${name}")
	}
	return &rewrite{whole: whole, first: first, replacement: s.TopicReplacement}, nil
}

func (w *rewrite) apply(name string) string {
	if !w.whole.MatchString(name) {
		return name
	}
	match := w.first.FindStringSubmatchIndex(name)
	return name[:match[0]] + string(w.first.ExpandString(nil, w.replacement, name, match)) + name[match[1]:]
}

// fill fills in a template. Unlike Router.topic, it does not shorten long values.
func fill(template []templatePart, columns []int, values [][]byte) string {
	var filled strings.Builder
	for i, part := range template {
		if part.Column == "" {
			filled.WriteString(part.text)
		} else {
			filled.Write(field{index: columns[i]}.text(values))
		}
	}
	return filled.String()
}
