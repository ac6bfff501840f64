package ui

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	"cdcrelay/event"
	"cdcrelay/internal/store"
)

const (
	pageSize = 50
	// topicsShown bounds the page when a bad template has given each event a topic of its own.
	topicsShown = 8
)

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
	store.ParkedPlace
	Here listing
	// Causes is left out on every page but the first, because it takes a pass over all the parked events.
	Causes []causeSummary
	// Choices are the causes that the filter offers.
	Choices []event.Cause
}

// First and Last number the page's events among all that match, from 1.
func (l parkedList) First() int64 { return l.Before + 1 }
func (l parkedList) Last() int64  { return l.Before + int64(len(l.Events)) }

func (c *console) showParked(w http.ResponseWriter, r *http.Request) error {
	list := parkedList{Here: listingOf(r.Form)}
	err := c.withStore(r, func(ctx context.Context, ledger *store.Store) error { return list.read(ctx, ledger) })
	if err == nil {
		c.render(w, http.StatusOK, "letters", "Dead letters", list)
	}
	return err
}

func (l *parkedList) read(ctx context.Context, ledger *store.Store) (err error) {
	filter := l.Here.ParkedFilter
	if l.ParkedPlace, err = ledger.ParkedPlace(ctx, filter, l.Here.After, pageSize); err != nil {
		return err
	}
	// Somebody who has just emptied the last page gets the one before it.
	if l.Before == l.Total && l.Here.After != "" {
		l.Here.After = l.Previous
		return l.read(ctx, ledger)
	}
	if l.ParkedPage, err = ledger.ParkedEvents(ctx, filter, l.Here.After, pageSize); err != nil {
		return err
	}
	if l.Choices, err = ledger.ParkedCauses(ctx); err != nil {
		return err
	}
	if filter.Cause != "" && !slices.Contains(l.Choices, filter.Cause) {
		l.Choices = append(l.Choices, filter.Cause)
	}
	if l.Before > 0 || len(filter.Names) > 0 {
		return nil
	}
	groups, err := ledger.ParkedGroups(ctx, filter)
	l.Causes = summarise(groups, l.Here.scope)
	return err
}

// filterParked leads from the filter's form to its list. In the form an empty field means any topic or key, while in a
// list's address it means the empty one.
func (c *console) filterParked(w http.ResponseWriter, r *http.Request) error {
	maps.DeleteFunc(r.Form, func(_ string, values []string) bool { return values[0] == "" })
	if r.Form.Has("topic") {
		r.Form.Set("topic", strings.TrimSpace(r.Form.Get("topic")))
	}
	http.Redirect(w, r, scopeOf(r.Form).At("letters"), http.StatusSeeOther)
	return nil
}
