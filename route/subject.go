package route

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
)

const (
	// DefaultSubject is the naming that Confluent's serializers use unless they are told otherwise.
	DefaultSubject = topicPlaceholder + "-value"

	topicPlaceholder = "{@topic}"
	maxSubjectLength = 255
)

var subjectGrammar = grammar{noun: "subject", example: DefaultSubject, illegal: illegalInSubject, hasTopic: true}

// illegalInSubject leaves out what a web server in front of a registry may refuse in a path. That refusal would look like an
// outage, so one row could hold up the relay.
func illegalInSubject(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-:+$@=, ", r)
}

// subjectFlaw returns the reason why the relay does not ask for a subject of this name, or "".
func subjectFlaw(name string) string {
	switch {
	case strings.Trim(name, ". ") == "":
		return "is empty, or only dots"
	case len(name) > maxSubjectLength:
		return fmt.Sprintf("is longer than %d bytes", maxSubjectLength)
	case strings.ContainsFunc(name, illegalInSubject):
		return "has a character other than letters, digits, spaces and ._-:+$@=,"
	}
	return ""
}

// CheckSubject returns a problem.Usage for a template that can give no subject.
func CheckSubject(template string) error {
	parts, err := subjectGrammar.split(template)
	if flaw := subjectFlaw(template); err == nil && flaw != "" && len(parts) <= 1 && !strings.Contains(template, "{") {
		return subjectGrammar.refuse(flaw)
	}
	return err
}

func (s Settings) checkSubject() error {

	if s.ValueFormat == Registry {
		return CheckSubject(s.Subject)
	}
	if s.Subject != "" {
		return problem.New(problem.Usage, "--subject needs --value-format registry").WithFix("set that, or remove --subject")
	}
	return nil
}

// SubjectOf returns the subject of a topic's records. It reports false if that depends on the row.
func (s Settings) SubjectOf(topic string) (string, bool) {
	subject := strings.ReplaceAll(s.Subject, topicPlaceholder, topic)
	return subject, subjectFlaw(subject) == "" && (topic != "" || subject == s.Subject)
}

// subject fills in the template for a row that goes to this topic. Rows in a run of one subject share its string.
func (r *Router) subject(columns *binding, values [][]byte, topic string) (string, *event.Fault) {
	name, flaw := r.scratch[:0], ""
	for i := range columns.subjectTemplate {
		switch part := &columns.subjectTemplate[i]; {
		case part.text == topicPlaceholder:
			name = append(name, topic...)
		case part.Column == "":
			name = append(name, part.text...)
		default:
			value := (field{index: columns.subject[i]}).text(values)
			if value == nil {
				flaw = "needs column " + part.quoted() + ", which is NULL"
			}
			name = append(name, value[:min(len(value), maxSubjectLength+1)]...)
		}
	}
	r.scratch = name
	if flaw == "" && r.lastSubject != "" && string(name) == r.lastSubject {
		return r.lastSubject, nil
	}
	subject := string(name)
	if flaw == "" {
		flaw = subjectFlaw(subject)
	}
	if flaw != "" {
		return "", &event.Fault{Cause: event.IllegalSubject, Detail: "the subject " + flaw + "; change --subject and retry the event, or discard it"}
	}
	r.lastSubject = subject
	return subject, nil
}

// dropSchemaHeaders removes the headers that Confluent's and Apicurio's deserializers would believe before the value's own
// schema id.
func dropSchemaHeaders(headers []event.Header) []event.Header {
	return slices.DeleteFunc(headers, func(header event.Header) bool {
		return string(header.Key) == "__value_schema_id" || bytes.HasPrefix(header.Key, []byte("apicurio.value."))
	})
}
