package ui

import (
	"bytes"
	"embed"
	"html/template"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"cdcrelay/event"
	"cdcrelay/internal/display"
	"cdcrelay/internal/problem"
)

// The most characters that a table's cell, a sentence and a column of a parked row show.
const (
	cellLength     = 80
	sentenceLength = 2000
	valueLength    = 64 << 10
)

//go:embed pages assets
var files embed.FS

// pages are parsed on first use, so that a relay does not pay for them in memory.
var pages = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(pageFuncs).ParseFS(files, "pages/*.html"))
})

var pageFuncs = template.FuncMap{
	"cell":              func(text string) string { return shown(text, cellLength) },
	"sentence":          func(text string) string { return shown(text, sentenceLength) },
	"spans":             func(text string) []string { return strings.Split(shown(text, sentenceLength), "`") },
	"odd":               func(n int) bool { return n%2 == 1 },
	"value":             shownValue,
	"cause":             causeName,
	"count":             humanize.Comma,
	"wide":              func(n int) int64 { return int64(n) },
	"events":            formatEvents,
	"tone":              toneOf,
	"segment":           url.PathEscape,
	"words":             func(cause event.WaitCause) string { return strings.ReplaceAll(string(cause), "_", " ") },
	"addressOfID":       addressOfID,
	"addressOfPosition": addressOfPosition,
	"bytes":             display.FormatBytes,
	"seconds":           display.FormatSeconds,
	"ago":               humanize.Time,
	"moment":            func(at time.Time) string { return at.UTC().Format("2006-01-02 15:04:05 UTC") },
}

// frame is what the layout shows around a page.
type frame struct {
	Title, Page, Database, Slot string
	// Relay is the relay's name in a fleet. Slot is empty on the fleet's own page.
	Relay    string
	ReadOnly bool
	// Search is the text to show in the search box.
	Search string
	// Body is the data of the page's own template.
	Body any
}

func (c *console) frame(name, title string, body any) frame {
	return frame{Title: title, Page: name, Database: c.cfg.Database, Slot: c.cfg.Slot, Relay: c.name, ReadOnly: c.readOnly, Body: body}
}

func (c *console) render(w http.ResponseWriter, status int, name, title string, body any) {
	c.frame(name, title, body).send(w, status, c.log)
}

// send draws the page into a buffer first, so that a failure never leaves half of one.
func (f frame) send(w http.ResponseWriter, status int, log *slog.Logger) {
	var page bytes.Buffer
	if err := pages().ExecuteTemplate(&page, f.Page+".html", f); err != nil {
		log.Error("a page cannot be drawn", "page", f.Page, "error", err.Error())
		http.Error(w, "This page cannot be drawn. See the console's log.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = page.WriteTo(w) // A browser that has left needs no answer.
}

type failurePage struct {
	*problem.Error
	// Back is the list of dead letters that the request came from, if it did.
	Back *listing
}

func (c *console) fail(w http.ResponseWriter, r *http.Request, status int, err error) {
	page := failurePage{Error: asProblem(err)}
	if r.Form.Has("back") {
		page.Back = new(backOf(r))
	}
	c.render(w, status, "failure", "That did not work", page)
}

func asProblem(err error) *problem.Error {
	return problem.From(err, "check that Postgres is up, and try again")
}

// shown makes users' text short, and visible where it is empty or holds control characters. The template escapes markup.
func shown(text string, length int) string {
	if text == "" {
		return `""`
	}
	return display.Printable(clip(text, length))
}

// shownValue is shown for a column's value. It keeps the line breaks.
func shownValue(text string) string {
	lines := strings.Split(clip(text, valueLength), "\n")
	for i, line := range lines {
		lines[i] = display.Printable(line)
	}
	return strings.Join(lines, "\n")
}

func clip(text string, length int) string {
	for offset := range text {
		if length == 0 {
			return text[:offset] + "…"
		}
		length--
	}
	return text
}

func formatEvents(n int64) string {
	if n == 1 {
		return "1 event"
	}
	return humanize.Comma(n) + " events"
}

func causeName(cause event.Cause) string {
	return strings.ReplaceAll(string(cause), "_", " ")
}
