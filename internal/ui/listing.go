package ui

import (
	"net/http"
	"net/url"

	"cdcrelay/event"
	"cdcrelay/internal/store"
)

// scope is a filter that travels in an address. A form's field would not do: browsers rewrite its line ends.
type scope struct{ store.ParkedFilter }

func scopeOf(query url.Values) scope {
	s := scope{store.ParkedFilter{Names: query["id"], Cause: event.Cause(query.Get("cause")), IncludeHeld: query.Has("held"), HeldByCause: true}}
	if query.Has("topic") {
		s.Topic = new(query.Get("topic"))
	}
	if query.Has("key") {
		s.Key = new(query.Get("key"))
	}
	return s
}

func (s scope) query() url.Values {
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
	return query
}

// At is the address of a page or an action for this scope.
func (s scope) At(page string) string { return page + "?" + s.query().Encode() }

// Filtered reports whether the scope leaves out more than the held events.
func (s scope) Filtered() bool { return s.Narrows() || len(s.Names) > 0 }

// Held is the same scope with or without the events that are held behind its own.
func (s scope) Held(include bool) scope {
	s.IncludeHeld = include
	return s
}

// listing is one page of the dead letters under a filter. The pages that it leads to carry it along as the parameter
// "back", so that their way back ends where the operator was.
type listing struct {
	scope
	// After is the position that the page starts after, or is empty for the first page.
	After string
}

func listingOf(query url.Values) listing { return listing{scopeOf(query), query.Get("after")} }

// backOf returns the listing that a request came from. That is the whole list if it names none.
func backOf(r *http.Request) listing {
	query, _ := url.ParseQuery(r.Form.Get("back")) // A link back to a wider list does no harm.
	return listingOf(query)
}

// Scope is the listing's filter.
func (l listing) Scope() scope { return l.scope }

// Query is what listingOf reads.
func (l listing) Query() string {
	query := l.query()
	if l.After != "" {
		query.Set("after", l.After)
	}
	return query.Encode()
}

// Address is the listing's own.
func (l listing) Address() string { return "letters?" + l.Query() }

// Page is the page of the same list that starts after a position.
func (l listing) Page(after string) listing { return listing{l.scope, after} }

// Held is the same page with or without the held events.
func (l listing) Held(include bool) listing { return listing{l.scope.Held(include), l.After} }

// To adds the way back to this listing to an address that already has a question mark.
func (l listing) To(address string) string { return address + "&back=" + url.QueryEscape(l.Query()) }
