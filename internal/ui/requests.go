package ui

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"sync"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

const (
	// requestsKept is how many requests the console remembers. It bounds the memory, since each may list every parked event.
	requestsKept = 16
	// answerWait allows for the second that a relay takes to notice a request. After it, the page refreshes by itself.
	answerWait = 3 * time.Second
)

// request is a retry or a discard of a fixed set of parked events, so that a confirmation covers none that were parked since.
type request struct {
	ID        string
	Kind      event.Request
	Scope     scope
	Selection store.Selection
	// Back is the list that the request was made from.
	Back listing
	// oldest are the first of the selected events, which the pages list one by one.
	oldest []store.ParkedEvent

	mu sync.Mutex // guards handle, and makes a double click one request
	// handle is nil until the request is stored for the relay.
	handle *store.RequestHandle
}

// Unreleased counts the events behind the selected ones that a discard would not let the relay publish.
func (q *request) Unreleased() int { return q.Selection.Behind() - q.Selection.Released }

func (q *request) stored() *store.RequestHandle {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.handle
}

// requests holds the latest requests, oldest first.
type requests struct {
	mu   sync.Mutex
	kept []*request
}

func (s *requests) keep(q *request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kept = append(s.kept, q); len(s.kept) > requestsKept {
		s.kept = slices.Delete(s.kept, 0, 1)
	}
}

func (s *requests) find(id string) (*request, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := slices.IndexFunc(s.kept, func(q *request) bool { return q.ID == id }); at >= 0 {
		return s.kept[at], nil
	}
	return nil, problem.New(problem.Usage, "the console no longer remembers this request").WithFix("see the dead letters for what is still parked")
}

func (c *console) retry(w http.ResponseWriter, r *http.Request) error {
	return c.open(w, r, event.Retry)
}

// proposeDiscard selects the events, and leads to the page that asks for confirmation. It changes nothing.
func (c *console) proposeDiscard(w http.ResponseWriter, r *http.Request) error {
	return c.open(w, r, event.Discard)
}

func (c *console) open(w http.ResponseWriter, r *http.Request, kind event.Request) error {
	q := &request{ID: rand.Text(), Kind: kind, Scope: scopeOf(r.Form), Back: backOf(r)}
	// Without this, a list with no box ticked would mean every parked event.
	if !q.Scope.Filtered() && !r.Form.Has("all") {
		return problem.New(problem.Usage, "no event is selected").WithFix("tick the events to %s", kind)
	}
	err := c.withStore(r, func(ctx context.Context, ledger *store.Store) error {
		if err := q.selectEvents(ctx, ledger); err != nil || kind == event.Discard {
			return err
		}
		if err := q.checkRetry(); err != nil {
			return err
		}
		return c.store(ctx, ledger, q)
	})
	if err == nil {
		c.requests.keep(q)
		http.Redirect(w, r, "request?id="+q.ID, http.StatusSeeOther)
	}
	return err
}

func (q *request) selectEvents(ctx context.Context, ledger *store.Store) (err error) {
	const fix = "go back to the dead letters to see what is still parked"
	q.Selection, err = ledger.SelectParked(ctx, q.Scope.ParkedFilter)
	switch {
	case problem.KindOf(err) == problem.Setup:
		return problem.New(problem.Setup, "an event that you chose is no longer parked, so nothing was changed").WithFix(fix)
	case err != nil:
		return err
	case q.Selection.Picked() == 0:
		return problem.New(problem.Setup, "no parked event matches, so nothing was changed").WithFix(fix)
	}
	first, err := ledger.ParkedEvents(ctx, q.Scope.ParkedFilter, "", pageSize)
	q.oldest = q.Selection.Among(first.Events)
	return err
}

// checkRetry refuses a retry that could send none of its events.
func (q *request) checkRetry() error {
	switch selection := q.Selection; {
	case selection.Discarding+selection.Blocked < selection.Picked():
		return nil
	case selection.Blocked == 0:
		return problem.New(problem.Setup, "nothing was retried: a discard of what you chose is already stored, and a retry does not undo it").
			WithFix("to have an event published after all, insert it into the outbox again with a new id")
	}
	return problem.New(problem.Setup, "nothing was retried: what you chose waits behind an earlier parked event of the same topic and key").
		WithFix("retry or discard that earlier event; those held behind it then follow by themselves")
}

func (c *console) confirmDiscard(w http.ResponseWriter, r *http.Request) error {
	q, err := c.requests.find(r.FormValue("id"))
	if err == nil {
		err = c.withStore(r, func(ctx context.Context, ledger *store.Store) error { return c.store(ctx, ledger, q) })
	}
	if err == nil {
		http.Redirect(w, r, "request?id="+q.ID, http.StatusSeeOther)
	}
	return err
}

func (c *console) store(ctx context.Context, ledger *store.Store, q *request) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.handle != nil {
		return nil
	}
	handle, err := ledger.SubmitRequest(ctx, q.Kind, q.Selection)
	if err == nil {
		q.handle = &handle
		c.log.Info("request stored", "request", q.Kind, "events", q.Selection.Picked())
	}
	return err
}

type requestPage struct {
	Request *request
	// Fates are those of the request's oldest events, as just read.
	Fates []store.Fate

	// The rest is set once the request is stored.
	store.RequestStatus
	TooLate int
	// MoreFailed counts the causes and topics that Failed leaves out.
	MoreFailed int
}

// Gone counts the listed events that are no longer parked.
func (p requestPage) Gone() (gone int) {
	for _, fate := range p.Fates {
		if !fate.Parked {
			gone++
		}
	}
	return gone
}

// showRequest shows the question before a discard, or what has become of a stored request.
func (c *console) showRequest(w http.ResponseWriter, r *http.Request) error {
	q, err := c.requests.find(r.FormValue("id"))
	if err != nil {
		return err
	}
	page, handle := requestPage{Request: q}, q.stored()
	err = c.withStore(r, func(ctx context.Context, ledger *store.Store) (err error) {
		if handle != nil {
			if page.RequestStatus, err = ledger.AwaitRequest(ctx, *handle, answerWait); err != nil {
				return err
			}
		}
		page.Fates, err = ledger.Fates(ctx, q.Selection, q.oldest)
		return err
	})
	switch {
	case err != nil:
	case handle == nil:
		c.render(w, http.StatusOK, "question", "Discard?", page)
	default:
		page.TooLate, page.MoreFailed = handle.TooLate, max(0, len(page.Failed)-topicsShown)
		page.Failed = page.Failed[:len(page.Failed)-page.MoreFailed]
		c.render(w, http.StatusOK, "answer", "Request", page)
	}
	return err
}
