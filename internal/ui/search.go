package ui

import (
	"context"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

// matchesShown is the most events that a search lists for a key or an LSN.
const matchesShown = 200

var uuidSyntax = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

// match is an event that a search found.
type match struct {
	store.TraceResult
	// Address leads to the event's page. It is empty for an event without an id.
	Address string
}

func matchOf(trace store.TraceResult) match {
	if trace.ID == "" {
		return match{TraceResult: trace}
	}
	return match{trace, addressOfID(trace.ID)}
}

// search is what one text is the id, the key or the LSN of. It can be all three: 42 may be an event's id and an order's number.
type search struct {
	Text               string
	ByID, ByKey, ByLSN []match
	// MoreByKey and MoreByLSN are set if matchesShown has cut the list.
	MoreByKey, MoreByLSN bool
	// KeyCaveat says why the search for a key was not made, or may have missed events.
	KeyCaveat string
	// Unsearched says which events the search for a key could not find.
	Unsearched store.Unsearched

	// The rest explains why nothing was found. IDType is set if the text cannot be an id of that type.
	IsLSN   bool
	IDType  string
	Unknown store.TraceResult
}

// Found reports whether any event matches.
func (s search) Found() bool { return len(s.ByID)+len(s.ByKey)+len(s.ByLSN) > 0 }

// KeyRuledOut reports whether the search for a key has covered every event.
func (s search) KeyRuledOut() bool { return s.KeyCaveat == "" && s.Unsearched == store.Unsearched{} }

// readingsOf returns the text as it was typed, and then without what copying from JSON, SQL or a chat leaves around it.
func readingsOf(typed string) []string {
	trimmed := strings.TrimFunc(typed, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
	bare := strings.TrimFunc(trimmed, func(r rune) bool {
		return unicode.IsSpace(r) || unicode.Is(unicode.Quotation_Mark, r) || strings.ContainsRune("`,;()[]<>\\", r)
	})
	return slices.DeleteFunc(slices.Compact([]string{typed, trimmed, bare}), func(text string) bool { return text == "" })
}

func (c *console) showSearch(w http.ResponseWriter, r *http.Request) error {
	typed, keyOnly := r.Form.Get("id"), r.Form.Has("key")
	if keyOnly {
		typed = r.Form.Get("key")
	}
	var result search
	err := c.withStore(r, func(ctx context.Context, ledger *store.Store) error {
		head, err := preflight.RequireHead(ctx, ledger, c.cfg)
		if err != nil {
			return err
		}
		for _, text := range readingsOf(typed) {
			result = search{Text: text}
			if keyOnly {
				err = result.findKey(ctx, ledger, head, c.cfg)
			} else {
				err = result.findAny(ctx, ledger, head, c.cfg)
			}
			if err != nil || result.Found() {
				break
			}
		}
		return err
	})
	switch {
	case err != nil:
	case len(result.ByID) == 1 && len(result.ByKey)+len(result.ByLSN) == 0:
		http.Redirect(w, r, result.ByID[0].Address, http.StatusSeeOther)
	default:
		page := c.frame("search", "Search", result)
		page.Search = typed
		page.send(w, http.StatusOK, c.log)
	}
	return err
}

func (s *search) findAny(ctx context.Context, ledger *store.Store, head *store.Head, cfg config.Config) (err error) {
	if err := s.findID(ctx, ledger); err != nil {
		return err
	}
	// Looking for a key may read the whole outbox, and a UUID that is an event's id is hardly a key as well.
	if len(s.ByID) > 0 && uuidSyntax.MatchString(s.Text) {
		return nil
	}
	if at, parts, err := event.ParsePosition(s.Text); err == nil && len(s.ByID) == 0 {
		var found []store.TraceResult
		if found, s.MoreByLSN, err = ledger.TraceLSN(ctx, at, parts, matchesShown); err != nil {
			return err
		}
		for _, trace := range found {
			s.ByLSN = append(s.ByLSN, matchOf(trace))
		}
		s.IsLSN = true
	}
	if err := s.findKey(ctx, ledger, head, cfg); err != nil || s.Found() {
		return err
	}
	s.IDType, err = ledger.IDTypeAgainst(ctx, head, s.Text)
	return err
}

func (s *search) findID(ctx context.Context, ledger *store.Store) error {
	trace, err := ledger.Trace(ctx, s.Text)
	if err != nil {
		return err
	}
	// Several parked events can share an id, and one without an id goes by its position. Trace gives the id as its type
	// prints it, such as 7 for 007.
	parked, err := ledger.ParkedEvents(ctx, store.ParkedFilter{Names: []string{trace.ID}}, "", matchesShown)
	for _, e := range parked.Events {
		found := store.TraceResult{ID: e.ID, Status: "parked", CommittedAt: &e.CommittedAt, Topic: &e.Topic}
		s.ByID = append(s.ByID, match{found, addressOfPosition(e.Position)})
	}
	if trace.Status == "unknown" {
		s.Unknown = trace
	} else if len(s.ByID) == 0 {
		s.ByID = []match{matchOf(trace)}
	}
	return err
}

func (s *search) findKey(ctx context.Context, ledger *store.Store, head *store.Head, cfg config.Config) error {
	var found store.KeyTrace
	err := database.ReadOutbox(ctx, cfg, ledger, func(ctx context.Context, reader *store.Store) (err error) {
		found, err = reader.TraceKey(ctx, head, store.KeyQuery{Key: s.Text, OrderColumn: cfg.OrderColumn, Limit: matchesShown})
		return err
	})
	// A relay without keys, or a role that may not read the outbox, can still look for an id.
	if err = database.Explain(err); problem.KindOf(err) != 0 {
		s.KeyCaveat = "it was not looked for as a key: " + asProblem(err).Cause
		return nil
	}
	for _, e := range found.Events {
		s.ByKey = append(s.ByKey, matchOf(e.TraceResult))
	}
	s.Unsearched = found.Unsearched
	if s.MoreByKey = found.More; found.Incomplete != "" {
		s.KeyCaveat = "some events of a key may be left out: " + found.Incomplete
	}
	return err
}
