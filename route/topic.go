package route

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
)

const (
	maxTopicLength = 249
	// maxIllegalTopic is how much is kept of an illegal topic name, which can be as large as any column's value.
	maxIllegalTopic = 300
	maxCachedTopics = 4096
)

// templatePart is constant text or, where Column is set or namesTable holds, a placeholder.
type templatePart struct {
	text string
	Reference
}

// grammar is what differs between the templates for topics and for subjects.
type grammar struct {
	// noun is also the flag's name.
	noun, example string
	illegal       func(rune) bool
	hasTopic      bool
}

var topicGrammar = grammar{noun: "topic", example: "outbox.event.{aggregatetype}", illegal: illegalInTopic}

func (g grammar) refuse(reason string) error {
	return problem.New(problem.Usage, "the %s template %s", g.noun, reason).
		WithFix("give --%s a name, with any columns in braces, such as '%s'", g.noun, g.example)
}

func parseTemplate(template string) ([]templatePart, error) {
	parts, err := topicGrammar.split(template)
	if err != nil {
		return nil, err
	}
	var constant strings.Builder
	hasColumns := false
	for _, part := range parts {
		if part.Column != "" || namesTable(part) {
			hasColumns = true
		} else {
			constant.WriteString(part.text)
		}
	}
	if !hasColumns || constant.Len() > maxTopicLength {
		if flaw := topicFlaw(constant.String()); flaw != "" {
			return nil, topicGrammar.refuse(flaw)
		}
	}
	return parts, nil
}

func (g grammar) split(template string) (parts []templatePart, _ error) {
	refuse := func(reason string) ([]templatePart, error) { return nil, g.refuse(reason) }
	for rest := template; rest != ""; {
		text, placeholder, opened := strings.Cut(rest, "{")
		if at := strings.IndexFunc(text, g.illegal); at >= 0 {
			character, _ := utf8.DecodeRuneInString(text[at:])
			return refuse(fmt.Sprintf("has %q outside braces, which is not allowed in a %s", character, g.noun))
		}
		if text != "" {
			parts = append(parts, templatePart{text: text})
		}
		if !opened {
			break
		}
		name, after, closed := strings.Cut(placeholder, "}")
		if !closed || strings.Contains(name, "{") {
			return refuse("has a { without its }")
		}
		rest = after
		if part := (templatePart{text: "{" + strings.ToLower(strings.TrimSpace(name)) + "}"}); namesTable(part) || g.hasTopic && part.text == topicPlaceholder {
			parts = append(parts, part)
			continue
		}
		source, err := ParseReference(name)
		if err != nil {
			if advised, ok := errors.AsType[*problem.Error](err); ok {
				return nil, problem.New(problem.Usage, "in the %s template, %s", g.noun, advised.Cause).WithFix("%s", advised.Fix)
			}
			return refuse("has braces without a usable column: " + err.Error())
		}
		parts = append(parts, templatePart{text: "{" + source.Column + string(source.Member) + "}", Reference: source})
	}
	return parts, nil
}

func illegalInTopic(r rune) bool {
	legal := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '_' || r == '-'
	return !legal
}

// topicFlaw returns the reason why no event may go to a topic of this name, or "" if the name is legal.
func topicFlaw(name string) string {
	switch {
	case name == "":
		return "is empty"
	case name == "." || name == "..":
		return "is . or .., which is not allowed"
	case strings.ContainsFunc(name, illegalInTopic):
		return "has a character other than ASCII letters, digits, '.', '_' and '-'"
	case len(name) > maxTopicLength:
		return fmt.Sprintf("is longer than %d characters", maxTopicLength)
	case slices.Contains(internalTopics, withoutDots(name)):
		return "is one of Kafka's internal topics"
	case matches(ledgerTopics, withoutDots(name)):
		return "is reserved for relays' ledger topics"
	}
	return ""
}

// topic fills in the template and checks the result. Good names are cached, so that the usual row allocates no string.
// memberFault says why a member of the row could not be read, if one could not.
func (r *Router) topic(columns *binding, values [][]byte, memberFault *event.Fault) (string, *event.Fault) {
	name := r.scratch[:0]
	var null *Reference
	for i := range columns.topicTemplate {
		part := &columns.topicTemplate[i]
		if part.Column != "" {
			if value := (field{index: columns.topic[i]}).text(values); value != nil {
				name = append(name, value[:min(len(value), maxIllegalTopic+utf8.UTFMax)]...)
				continue
			}
			null = &part.Reference
		}
		name = append(name, part.text...)
	}
	r.scratch = name
	if r.rewrite != nil && null == nil {
		name = []byte(r.rewrite.apply(fill(columns.topicTemplate, columns.topic, values)))
	}
	if topic, cached := r.topics[string(name)]; cached {
		return topic, nil
	}
	topic := string(name)
	if flaw := topicFlaw(topic); flaw != "" {
		if null != nil {
			flaw = "needs column " + null.quoted() + ", which is NULL"
		}
		detail := "the topic " + flaw + "; change --topic and retry the event, or discard it"
		if null != nil && null.Member != "" && memberFault != nil {
			detail = memberFault.Detail
		}
		return clip(topic, maxIllegalTopic), &event.Fault{Cause: event.IllegalTopic, Detail: detail}
	}
	if reason := r.forbidden(topic); reason != "" {
		detail := "the topic " + reason + "; add it there, restart the relay and retry the event, or discard it"
		return topic, &event.Fault{Cause: event.IllegalTopic, Detail: detail}
	}
	if len(r.topics) >= maxCachedTopics {
		clear(r.topics)
	}
	r.topics[topic] = topic
	return topic, nil
}

// clip returns valid UTF-8 of at most limit bytes.
func clip(text string, limit int) string {
	text = strings.ToValidUTF8(text[:min(len(text), limit+utf8.UTFMax)], "\uFFFD")
	if len(text) <= limit {
		return text
	}
	for !utf8.RuneStart(text[limit]) {
		limit--
	}
	return text[:limit]
}
