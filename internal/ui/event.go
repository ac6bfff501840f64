package ui

import (
	"context"
	"net/http"
	"strings"
	"unicode/utf8"

	"cdcrelay/internal/store"
)

// eventPage shows one event. Parked is set for a parked one, Trace for any other, and neither before an id is given.
type eventPage struct {
	Trace  *store.TraceResult
	Parked *store.ParkedDetail
	// Row is read only when it is asked for.
	Row map[string]*string
	// namesakes is set if several parked events have the id, and selects them.
	namesakes *scope
}

// Itself selects this parked event by its position, which no other shares.
func (p eventPage) Itself() scope {
	return scope{store.ParkedFilter{Names: []string{p.Parked.Position}}}
}

// SameKey selects the parked events with the same topic and key.
func (p eventPage) SameKey() scope {
	return scope{store.ParkedFilter{Topic: &p.Parked.Topic, Key: p.Parked.Key, IncludeHeld: true}}
}

// Clipped reports whether the page shows only the start of a column.
func (p eventPage) Clipped() bool {
	for _, value := range p.Row {
		if value != nil && utf8.RuneCountInString(*value) > valueLength {
			return true
		}
	}
	return false
}

func (c *console) showEvent(w http.ResponseWriter, r *http.Request) error {
	var page eventPage
	if id := r.FormValue("id"); strings.TrimSpace(id) != "" {
		err := c.withStore(r, func(ctx context.Context, ledger *store.Store) error {
			err := page.find(ctx, ledger, id)
			if err == nil && page.Parked != nil && r.Form.Has("payload") {
				page.Row, err = ledger.ParkedRow(ctx, page.Parked.ParkedEvent)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if page.namesakes != nil {
		http.Redirect(w, r, page.namesakes.At("letters"), http.StatusSeeOther)
	} else {
		c.render(w, http.StatusOK, "event", "Event", page)
	}
	return nil
}

func (p *eventPage) find(ctx context.Context, ledger *store.Store, id string) error {
	named := store.ParkedFilter{Names: []string{id}}
	parked, err := ledger.ParkedEvents(ctx, named, "", 1)
	switch {
	case err != nil:
		return err
	case parked.Next != "":
		p.namesakes = &scope{named}
		return nil
	case len(parked.Events) == 1:
		detail, err := ledger.ParkedEvent(ctx, id)
		p.Parked = &detail
		return err
	}
	trace, err := ledger.Trace(ctx, id)
	switch trimmed := strings.TrimSpace(id); {
	case err != nil:
		return err
	case trace.Status == "parked" && trace.ID != id: // The id's type has other spellings, as 007 is 7.
		return p.find(ctx, ledger, trace.ID)
	case trace.Status == "unknown" && trimmed != id:
		return p.find(ctx, ledger, trimmed)
	}
	p.Trace = &trace
	return nil
}
