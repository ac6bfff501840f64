package route

import (
	"strings"
	"testing"
)

func reference(t testing.TB, text string) Reference {
	t.Helper()
	parsed, err := ParseReference(text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return parsed
}

func TestReferencesHaveOneSpelling(t *testing.T) {
	for text, want := range map[string]Reference{
		`payload`:                       {"payload", ""},
		`a->b`:                          {"a->b", ""},
		`"a->>b"`:                       {"a->>b", ""},
		`"a->>b"->>c`:                   {"a->>b", "->>c"},
		`"a->b"->>c`:                    {"a->b", "->>c"},
		` Tenant Id -> 'a' ->> "b" `:    {"Tenant Id", "->a->>b"},
		`headers->>event-type`:          {"headers", "->>event-type"},
		`h->a-->>größe`:                 {"h", "->a-->>größe"},
		`h->>'it''s "a->>b"'`:           {"h", `->>"it's ""a->>b"""`},
		`h->007->-1->'0'->''->>'a.b c'`: {"h", `->7->-1->"0"->""->>"a.b c"`},
	} {
		if got := reference(t, text); got != want {
			t.Errorf("%s is %+v, want %+v", text, got, want)
		}
		if again := reference(t, want.String()); again != want {
			t.Errorf("%+v is spelled %s, which is %+v", want, want, again)
		}
	}
}

func TestBadReferencesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		`->>a`:            "a name is empty",
		`h->>`:            "not followed by a member's name",
		`h->>order.id`:    "needs quotes",
		`h->>'a`:          "quote is not closed",
		`h->>a::int`:      "not followed by a member's name",
		`h->>a->>b`:       "the last arrow",
		`h->>a->b`:        "the last arrow",
		`"h"->a`:          "the last arrow",
		`h->>99999999999`: "too large",
		"h->>'\xff'":      "not UTF-8",
	} {
		if _, err := ParseReference(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
	if err := CheckTopic("a.{h->>b.c}"); err == nil || !strings.Contains(err.Error(), "needs quotes") {
		t.Errorf("got %v", err)
	}
}

func TestAMemberThatItsSettingCutsShortIsRefusedForThat(t *testing.T) {
	if _, err := ParsePlacements(`n=h->>'a,b'`); err == nil || !strings.Contains(err.Error(), "comma") {
		t.Errorf("got %v", err)
	}
	if err := CheckTopic(`a.{h->"b}c"->>d}`); err == nil || !strings.Contains(err.Error(), "brace") {
		t.Errorf("got %v", err)
	}
}
