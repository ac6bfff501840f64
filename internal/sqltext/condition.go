package sqltext

import (
	"errors"
	"fmt"
	"strings"
)

// Condition is a user's SQL that cannot reach beyond the parentheses in which String puts it.
type Condition struct{ text string }

// ParseCondition checks that the text cannot escape its parentheses, and leaves the grammar to Postgres. It refuses
// comments, dollar quotes and backslashes, with which Postgres or psql could see a quote or a parenthesis where this
// function sees none.
func ParseCondition(text string) (Condition, error) {
	text = strings.TrimSpace(text)
	var quote rune
	depth := 0
	for i, r := range text {
		switch {
		case r == '\\' || r == 0:
			return Condition{}, errors.New("has a backslash or a NUL")
		case quote != 0: // A doubled quote closes and opens again.
			if r == quote {
				quote = 0
			}
		case r == '\'' || r == '"':
			quote = r
		case r == ';' || r == '$':
			return Condition{}, fmt.Errorf("has %c outside quotes", r)
		case strings.HasPrefix(text[i:], "--") || strings.HasPrefix(text[i:], "/*"):
			return Condition{}, errors.New("has a comment")
		case r == '(':
			depth++
		case r == ')':
			if depth--; depth < 0 {
				return Condition{}, errors.New("closes a parenthesis that it did not open")
			}
		}
	}
	switch {
	case text == "":
		return Condition{}, errors.New("is empty")
	case quote != 0 || depth > 0:
		return Condition{}, errors.New("leaves a quote or a parenthesis open")
	}
	return Condition{text}, nil
}

func (c Condition) String() string { return "(" + c.text + ")" }

// Text is the condition as the user wrote it, or "" for nil.
func (c *Condition) Text() string {
	if c == nil {
		return ""
	}
	return c.text
}
