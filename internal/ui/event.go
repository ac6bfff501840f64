package ui

import (
	"context"
	"net/http"
	"net/url"
	"unicode/utf8"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

// eventPage shows one event. Parked is set for a parked one, and Trace for any other.
type eventPage struct {
	Trace  *store.TraceResult
	Parked *store.ParkedDetail
	// Row is read only when it is asked for.
	Row map[string]*string
	// Back is the list of dead letters that the operator came from, if FromList is set.
	Back     listing
	FromList bool
}

// addressOfPosition and addressOfID lead to one event, and never take their text for anything else as a search would.
func addressOfPosition(position string) string { return "event?at=" + url.QueryEscape(position) }
func addressOfID(id string) string             { return "event?exact=" + url.QueryEscape(id) }

// Itself selects this parked event by its position, which no other shares.
func (p eventPage) Itself() scope {
	return scope{store.ParkedFilter{Names: []string{p.Parked.Position}}}
}

// SameKey selects the parked events with the same topic and key.
func (p eventPage) SameKey() scope {
	return scope{store.ParkedFilter{Topic: &p.Parked.Topic, Key: p.Parked.Key, IncludeHeld: true}}
}

// CanRetry reports whether a retry would make the relay try this parked event.
func (p eventPage) CanRetry() bool {
	return p.Parked.Request == "" && p.Parked.WaitsFor == "" && p.Parked.Cause != event.Held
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
	if !r.Form.Has("at") && !r.Form.Has("exact") {
		return c.showSearch(w, r)
	}
	page := eventPage{Back: backOf(r), FromList: r.Form.Has("back")}
	err := c.withStore(r, func(ctx context.Context, ledger *store.Store) (err error) {
		if r.Form.Has("at") {
			err = page.findAt(ctx, ledger, r.Form.Get("at"))
		} else {
			err = page.findID(ctx, ledger, r.Form.Get("exact"))
		}
		if err == nil && page.Parked != nil && r.Form.Has("payload") {
			page.Row, err = ledger.ParkedRow(ctx, page.Parked.ParkedEvent)
		}
		return err
	})
	if err == nil {
		c.render(w, http.StatusOK, "event", "Event", page)
	}
	return err
}

// findAt finds the event at a position among the dead letters or, once it has left them, in the ledger.
func (p *eventPage) findAt(ctx context.Context, ledger *store.Store, text string) error {
	at, parts, err := event.ParsePosition(text)
	if err != nil || !parts.Index {
		return problem.New(problem.Usage, "this address has no event's position").WithFix("enter the event's id in the search box")
	}
	parked, err := ledger.ParkedEvent(ctx, at.String())
	if problem.KindOf(err) != problem.Setup {
		p.Parked = &parked
		return err
	}
	found, _, err := ledger.TraceLSN(ctx, at, event.PositionParts{Epoch: true, Index: true}, 1)
	if len(found) > 0 {
		p.Trace = &found[0]
	} else {
		p.Trace = &store.TraceResult{ID: at.String(), Status: "unknown",
			Detail: new("no event at this position is parked, and the ledger lists none. If one was parked, it has since been published or discarded, and then cleaned up")}
	}
	return err
}

func (p *eventPage) findID(ctx context.Context, ledger *store.Store, id string) error {
	parked, err := ledger.ParkedEvents(ctx, store.ParkedFilter{Names: []string{id}}, "", 1)
	if err != nil {
		return err
	}
	if len(parked.Events) > 0 {
		return p.findAt(ctx, ledger, parked.Events[0].Position)
	}
	trace, err := ledger.Trace(ctx, id)
	p.Trace = &trace
	return err
}
