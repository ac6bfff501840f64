package ui

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/problem"
)

// page serves a request whose form is parsed and checked. Its error is shown in its place.
type page func(http.ResponseWriter, *http.Request) error

// route adds a relay's pages to mux. All are directly under root, so that links are relative: they work both in a fleet
// and through a forwarded port.
func (c *console) route(mux *http.ServeMux, root string) {
	add := func(method, name string, serve page) { mux.Handle(method+" "+root+name, c.handler(serve)) }
	add("GET", "{$}", c.showOverview)
	add("GET", "letters", c.showParked)
	add("GET", "filter", c.filterParked)
	add("GET", "event", c.showEvent)
	add("GET", "request", c.showRequest)
	add("POST", "retry", c.unlessReadOnly(c.retry))
	add("POST", "discard", c.unlessReadOnly(c.proposeDiscard))
	add("POST", "confirm", c.unlessReadOnly(c.confirmDiscard))
	add("GET", "replay", c.unlessReadOnly(c.showReplayForm))
	add("GET", "replay-run", c.unlessReadOnly(c.showReplay))
	add("POST", "replay-check", c.unlessReadOnly(c.checkReplay))
	add("POST", "replay-confirm", c.unlessReadOnly(c.confirmReplay))
	add("POST", "replay-cancel", c.unlessReadOnly(c.cancelReplay))
	mux.HandleFunc("GET "+root+"assets/{file}", serveAsset)
}

func serveAsset(w http.ResponseWriter, r *http.Request) {
	http.ServeFileFS(w, r, files, "assets/"+r.PathValue("file"))
}

func (c *console) handler(serve page) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), pageLimit)
		defer cancel()
		r = r.WithContext(ctx)
		err := parseForm(r)
		if err == nil {
			err = explainText(serve(w, r))
		}
		if err != nil {
			c.fail(w, r, statusOf(err), err)
		}
	}
}

func (c *console) unlessReadOnly(serve page) page {
	if !c.readOnly {
		return serve
	}
	return func(w http.ResponseWriter, r *http.Request) error {
		c.fail(w, r, http.StatusForbidden, problem.New(problem.Usage, "this console is read-only").WithFix("start `cdcrelay ui` without --read-only"))
		return nil
	}
}

// parseForm refuses a request with a part that cannot be read. Leaving that part out could widen the filter of a discard.
func parseForm(r *http.Request) error {
	if err := r.ParseForm(); err != nil {
		return problem.New(problem.Usage, "the address or the form is malformed").WithFix("go back, reload the page, and try again")
	}
	for _, values := range r.Form {
		if slices.ContainsFunc(values, func(value string) bool { return strings.ContainsRune(value, 0) }) {
			return unstorableText()
		}
	}
	return nil
}

// explainText turns Postgres's complaint about text that its encoding cannot hold into a plain refusal.
func explainText(err error) error {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	if ok && (answer.Code == pgerrcode.CharacterNotInRepertoire || answer.Code == pgerrcode.UntranslatableCharacter) {
		return unstorableText()
	}
	return err
}

func unstorableText() error {
	return problem.New(problem.Usage, "this text has a character that the database cannot store, so no id, topic or key has it").
		WithFix("type or paste it again; write a key that is not text as `\\x` and hex digits")
}

func statusOf(err error) int {
	switch problem.KindOf(err) {
	case problem.Usage:
		return http.StatusBadRequest
	case problem.Setup, problem.Gap:
		return http.StatusConflict
	}
	return http.StatusServiceUnavailable
}
