package route

import (
	"fmt"
	"strings"
	"testing"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
)

func TestWhichTopicsARowCanChoose(t *testing.T) {
	for _, c := range []struct{ template, allow, allowed, refused string }{
		{"{t}", "", "orders a_b connect-events", "_schemas __anything connect-configs mm2-offsets.b.internal"},
		{"{t}", "*", "orders", "_schemas connect-offsets"},
		{"{t}", " orders.*, payments\r\n*.audit", "orders. orders.eu.1 payments x.audit", "orders ordersX Payments payments2 _x.audit"},
		{"{t}", "_*,.*,c*", "_schemas connect-status",
			"__consumer_offsets ..consumer.offsets __remote_log_metadata cdcrelay.ledger.1 cdcrelay_ledger_1"},
		{"_ours.{t}", "", "x _y", ""},
		{"outbox.{t}", "outbox.order", "order", "invoice"},
	} {
		patterns, err := ParsePatterns(c.allow)
		if err != nil {
			t.Fatal(err)
		}
		router := newRouter(t, withTopic(c.template))
		router.AllowOnly(patterns)
		for want, names := range map[event.Cause]string{"": c.allowed, event.IllegalTopic: c.refused} {
			// Twice, as the second answer may come from the cache.
			for _, name := range strings.Fields(names + " " + names) {
				if got := cause(mustRoute(t, router, row("t", name))); got != want {
					t.Errorf("%s with %q allowed: %s has the cause %q, want %q", c.template, c.allow, name, got, want)
				}
			}
		}
	}
}

func TestRewritingThePrefixAwayDoesNotOpenToolsTopics(t *testing.T) {
	settings := withTopic("outbox.{t}")
	settings.TopicRegex, settings.TopicReplacement = `outbox\.(.*)`, "${1}"
	for name, want := range map[string]event.Cause{"orders": "", "_schemas": event.IllegalTopic} {
		if got := cause(mustRoute(t, newRouter(t, settings), row("t", name))); got != want {
			t.Errorf("%s has the cause %q, want %q", name, got, want)
		}
	}
}

func TestPatternsThatCannotBeMeantAreRefused(t *testing.T) {
	for _, text := range []string{`^orders\..*$`, "a|b", "outbox.{type}", "[ab]", ","} {
		if _, err := ParsePatterns(text); problem.KindOf(err) != problem.Usage {
			t.Errorf("%q: %v", text, err)
		}
	}
	if err := withTopic("events").CheckAllowed(Patterns{"orders.*"}); problem.KindOf(err) != problem.Usage {
		t.Errorf("a constant topic outside the list: %v", err)
	}
}

func FuzzPatterns(f *testing.F) {
	f.Add("orders.*,_*", "orders.eu")
	f.Fuzz(func(t *testing.T, list, topic string) {
		patterns, err := ParsePatterns(list)
		if err != nil || patterns == nil {
			return
		}
		router := newRouter(t, withTopic("{t}"))
		router.AllowOnly(patterns)
		if record := mustRoute(t, router, row("t", topic)); record.Fault == nil && !strings.Contains(list, "*") && !strings.Contains(list, topic) {
			t.Errorf("%q allows %q", list, topic)
		}
	})
}

func TestHeaderLimits(t *testing.T) {
	members := func(n int) string { return "{" + strings.Repeat(`"h":1,`, n-1) + `"h":1}` }
	sized := func(n int) string { return fmt.Sprintf(`{"h":"%s"}`, strings.Repeat("x", n-len(`{"h":""}`))) }
	router := newRouter(t, defaults)
	for document, want := range map[string]int{members(1024): 1024, members(1025): 0, sized(512 << 10): 1, sized(512<<10 + 1): 0} {
		record := mustRoute(t, router, row("headers", document))
		if len(record.Headers) != usualOwnHeaders+want || (cause(record) == event.BadHeaders) != (want == 0) {
			t.Errorf("%d bytes give %d headers and the fault %v", len(document), len(record.Headers), record.Fault)
		}
	}
}

func TestOtherTeamsTopicsAreNotTakenForTheRelays(t *testing.T) {
	bare := Settings{Topic: "{topic}"}
	if own := bare.OwnTopics(nil); own.MatchString("_schemas") || own.MatchString("orders") {
		t.Errorf("a bare column claims every topic: %v", own)
	}
	if own := bare.OwnTopics(Patterns{"orders.*", "*"}); !own.MatchString("orders.eu") || own.MatchString("orders-eu") {
		t.Errorf("the allowed patterns give %v", own)
	}
	if own := defaults.OwnTopics(nil); !own.MatchString("outbox.event.order") || own.MatchString("_schemas") {
		t.Errorf("the default template gives %v", own)
	}
}

// usualOwnHeaders leaves out the table's name, which only a relay of several tables sends.
const usualOwnHeaders = event.OwnHeaders - 1
