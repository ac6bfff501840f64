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
	// examplesShown is how many events the page that confirms a discard lists.
	examplesShown = 5
)

// request is a retry or a discard of a fixed set of parked events, so that a confirmation covers none that were parked since.
type request struct {
	ID        string
	Kind      event.Request
	Scope     scope
	Selection store.Selection
	Examples  []store.ParkedEvent

	mu sync.Mutex // guards handle, and makes a double click one request
	// handle is nil until the request is stored for the relay.
	handle *store.RequestHandle
}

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
	if err := r.ParseForm(); err != nil {
		return problem.New(problem.Usage, "the form cannot be read").WithFix("reload the page, and try again")
	}
	q := &request{ID: rand.Text(), Kind: kind, Scope: scopeOf(r.Form)}
	// Without this, a list with no box ticked would mean every parked event.
	if !q.Scope.Filtered() && !r.Form.Has("all") {
		return problem.New(problem.Usage, "no event is selected").WithFix("tick the events to %s", kind)
	}
	q.Scope.IncludeHeld = q.Scope.IncludeHeld || kind == event.Retry
	err := c.withStore(r, func(ctx context.Context, ledger *store.Store) (err error) {
		switch q.Selection, err = ledger.SelectParked(ctx, q.Scope.ParkedFilter); {
		case err != nil:
			return err
		case q.Selection.Picked() == 0:
			return problem.New(problem.Setup, "no parked event matches, so nothing was changed").WithFix("see the dead letters for what is still parked")
		case kind == event.Retry:
			return c.store(ctx, ledger, q)
		}
		first, err := ledger.ParkedEvents(ctx, q.Scope.ParkedFilter, "", min(examplesShown, q.Selection.Picked()))
		q.Examples = first.Events
		return err
	})
	if err == nil {
		c.requests.keep(q)
		http.Redirect(w, r, "request?id="+q.ID, http.StatusSeeOther)
	}
	return err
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

type answerPage struct {
	Request *request
	store.RequestStatus
	// MoreFailed counts the causes and topics that Failed leaves out.
	MoreFailed int
}

func (c *console) showRequest(w http.ResponseWriter, r *http.Request) error {
	q, err := c.requests.find(r.FormValue("id"))
	if err != nil {
		return err
	}
	handle := q.stored()
	if handle == nil {
		c.render(w, http.StatusOK, "question", "Discard?", q)
		return nil
	}
	return c.withStore(r, func(ctx context.Context, ledger *store.Store) error {
		answer, err := ledger.AwaitRequest(ctx, *handle, answerWait)
		if err == nil {
			more := max(0, len(answer.Failed)-topicsShown)
			answer.Failed = answer.Failed[:len(answer.Failed)-more]
			c.render(w, http.StatusOK, "answer", "Request", answerPage{q, answer, more})
		}
		return err
	})
}
