package ui

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/store"
)

const (
	pageSize = 50
	// topicsShown bounds the page when a bad template has given each event a topic of its own.
	topicsShown = 8
)

// scope is a filter that travels in an address. A form's field would not do: browsers rewrite its line ends.
type scope struct{ store.ParkedFilter }

func scopeOf(query url.Values) scope {
	s := scope{store.ParkedFilter{Names: query["id"], Cause: event.Cause(query.Get("cause")), IncludeHeld: query.Has("held")}}
	if query.Has("topic") {
		s.Topic = new(query.Get("topic"))
	}
	if query.Has("key") {
		s.Key = new(query.Get("key"))
	}
	return s
}

// At is the address of a page or an action for this scope.
func (s scope) At(page string) string {
	query := url.Values{"id": s.Names}
	if s.Cause != "" {
		query.Set("cause", string(s.Cause))
	}
	if s.Topic != nil {
		query.Set("topic", *s.Topic)
	}
	if s.Key != nil {
		query.Set("key", *s.Key)
	}
	if s.IncludeHeld {
		query.Set("held", "1")
	}
	return page + "?" + query.Encode()
}

// Filtered reports whether the scope leaves out more than the held events.
func (s scope) Filtered() bool { return s.Narrows() || len(s.Names) > 0 }

// Held is the same scope with or without the held events, whose own cause would not match.
func (s scope) Held(include bool) scope {
	if s.IncludeHeld = include; include {
		s.Cause = ""
	}
	return s
}

type topicSummary struct {
	store.ParkedGroup
	Scope scope
}

type causeSummary struct {
	Scope        scope
	Detail       string
	Events, Held int64
	// Topics are the largest, and MoreTopics counts the rest.
	Topics     []topicSummary
	MoreTopics int64
}

// summarise gathers the groups by cause, in the order of each cause's oldest parked event.
func summarise(groups []store.ParkedGroup, within scope) (causes []causeSummary) {
	for _, group := range groups {
		within.Cause, within.IncludeHeld = group.Cause, false
		at := slices.IndexFunc(causes, func(c causeSummary) bool { return c.Scope.Cause == group.Cause })
		if at < 0 {
			at, causes = len(causes), append(causes, causeSummary{Scope: within, Detail: group.Detail})
		}
		cause, topic := &causes[at], topicSummary{group, within}
		topic.Scope.Topic = new(group.Topic)
		cause.Events, cause.Held = cause.Events+group.Events, cause.Held+group.Held
		cause.Topics = append(cause.Topics, topic)
		slices.SortStableFunc(cause.Topics, func(a, b topicSummary) int { return cmp.Compare(b.Events+b.Held, a.Events+a.Held) })
		if len(cause.Topics) > topicsShown {
			cause.Topics, cause.MoreTopics = cause.Topics[:topicsShown], cause.MoreTopics+1
		}
	}
	return causes
}

type parkedList struct {
	store.ParkedPage
	Scope scope
	// Later is set on every page but the first. Those leave out Causes, which takes a pass over all the parked events.
	Later  bool
	Causes []causeSummary
}

func (c *console) showParked(w http.ResponseWriter, r *http.Request) error {
	after := r.FormValue("after")
	list := parkedList{Scope: scopeOf(r.URL.Query()), Later: after != ""}
	err := c.withStore(r, func(ctx context.Context, ledger *store.Store) (err error) {
		list.ParkedPage, err = ledger.ParkedEvents(ctx, list.Scope.ParkedFilter, after, pageSize)
		if err != nil || list.Later || len(list.Scope.Names) > 0 {
			return err
		}
		groups, err := ledger.ParkedGroups(ctx, list.Scope.ParkedFilter)
		list.Causes = summarise(groups, list.Scope)
		return err
	})
	if err == nil {
		c.render(w, http.StatusOK, "letters", "Dead letters", list)
	}
	return err
}
