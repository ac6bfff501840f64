//go:build servers

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	. "cdcrelay/test/rig"
)

func consoleWant(t testing.TB, method, address string, wantStatus int, texts ...string) (page string) {
	t.Helper()
	status, page, err := Fetch(t, method, address)
	Must(t, err)
	if status != wantStatus {
		t.Fatalf("%s %s answered %d, want %d:\n%s", method, address, status, wantStatus, page)
	}
	for _, text := range texts {
		if !strings.Contains(page, text) {
			t.Fatalf("%s %s lacks %q:\n%s", method, address, text, page)
		}
	}
	return page
}

func consoleWantNoRequest(r *Rig) {
	r.T.Helper()
	if stored := Value[int](r, `SELECT requests FROM cdcrelay.head`); stored != 0 {
		r.T.Fatalf("%d requests reached the relay", stored)
	}
}

// It uses the keyboard alone.
func TestConsoleRetriesAndDiscardsInABrowser(t *testing.T) {
	t.Parallel()
	const (
		topicMarkup   = "<i id=injected>a&b\n</i>"
		keyMarkup     = `"><img id=injected src=x>`
		payloadMarkup = `</pre><script id=injected>document.title=1</script>`
		injected      = "#injected"
	)
	r := New(t, Options{})
	r.MustRun("init")
	topic := r.CreateTopic("order", 1, map[string]string{"max.message.bytes": "2048"})
	r.StartRelay()
	console, link := startConsole(r)
	b := startBrowser(t)
	b.open(link)
	b.see("Delivery is healthy", "Nothing is parked", "0 events published", "Checks that passed")

	published := r.Insert("order", "z", `1`)
	large := r.Insert("order", "a", Incompressible(4096))
	held := r.Insert("order", "a", `2`)
	bad := []string{r.InsertBadHeaders("order", "b"), r.InsertBadHeaders("order", "c"), r.InsertBadHeaders("order", "d")}
	r.Insert("order", "b", `3`)
	marked := r.Insert(topicMarkup, keyMarkup, `"`+payloadMarkup+`"`)
	r.WaitParked(7)
	b.see("Dead letters 5 2 events held behind", "1 event published", "1 parked and 1 held")
	b.wantNone(injected)

	// Markup stays text, and the payload is not even sent until it is asked for.
	b.press("Dead letters")
	b.see("Too large 1 event, and 1 held behind", "Bad headers 3 events, and 1 held behind", `<i id=injected>a&b\n</i>`, keyMarkup)
	b.wantNone(injected)
	b.press(marked)
	b.see("Parked: illegal topic", keyMarkup)
	if source := browserRun(b, chromedp.Evaluate[string](`document.documentElement.outerHTML`)); strings.Contains(source, "document.title") {
		t.Error("the payload is in the page unasked")
	}
	b.press("Show the payload")
	b.see(payloadMarkup)
	b.wantNone(injected)
	b.lookUp(keyMarkup)
	b.see("With this key", keyMarkup, marked+" parked")
	b.wantNone(injected)

	// Neither an empty selection, a question left unanswered, nor another site's form asks the relay for anything.
	b.click("Dead letters")
	b.press("Discard selected")
	b.see("No event is selected")
	b.click("Dead letters")
	b.press("Discard all")
	b.see("Discard 5 events?", "releases 2 events")
	b.press("Cancel")
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method="post" action="%sretry?all=1"><button>Send</button></form>`, link)
	}))
	defer other.Close()
	b.open(other.URL)
	if status := b.press("Send"); status != http.StatusForbidden {
		t.Errorf("a form on another port got %d", status)
	}
	consoleWantNoRequest(r)

	b.open(link + "letters")
	b.tick(bad[0])
	b.tick(bad[1])
	b.press("Discard selected")
	b.press("Discard 2 events")
	b.see("Done", "Published 1", "Discarded 2")

	// A confirmation covers what the question counted, and not an event that was parked since.
	b.click("Dead letters")
	b.press("Discard illegal topic in")
	b.see("Discard 1 event?", keyMarkup)
	b.wantNone(injected)
	late := r.Insert(topicMarkup, "late", `4`)
	r.WaitParked(5)
	b.press("Discard 1 event")
	b.see("Done", "Discarded 1")
	b.wantNone(injected)
	b.lookUp(late)
	b.see("Parked: illegal topic")

	b.lookUp(" " + strings.ToUpper(held) + " ")
	b.see("Held behind an earlier event")
	b.press(large)
	b.press("Retry")
	b.see("Some events are still parked", "Still held 1", "too large 1 event for "+topic)
	r.SetTopicConfig("order", "max.message.bytes", "1048576")
	b.click("Dead letters")
	b.press("Retry too large in")
	b.see("Done", "Published 2")
	r.Delivered(r.OutboxWithout(append(bad, marked, late)...))
	b.lookUp(published)
	b.see("Published The broker has acknowledged it", topic)
	b.lookUp(marked)
	b.see("Discarded It was parked")
	b.wantNone(injected)

	b.press("Overview")
	b.see("4 events published", "Dead letters 2")
	console.Stop()
	b.see("This page is out of date")
	if log := console.Stderr(); strings.Contains(log, "injected") || strings.Contains(log, strings.Split(link, "/")[3]) {
		t.Errorf("the log holds a key, a payload or the token:\n%s", log)
	}
}

func TestReadOnlyConsoleWorksBeforeInitAndWithoutARelay(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	_, link := startConsole(r, "--read-only", "--addr", ":0")
	if !regexp.MustCompile(`^http://127\.0\.0\.1:\d+/\w{26}/$`).MatchString(link) {
		t.Fatalf("the link is %q", link)
	}
	consoleWant(t, "GET", link, http.StatusOK, "The status cannot be read", "cdcrelay init")
	consoleWant(t, "GET", link+"letters", http.StatusConflict, "cdcrelay init")
	r.MustExit(1, []string{"--addr cannot be used"}, "ui", "--addr", strings.Split(link, "/")[2])
	r.MustExit(2, []string{"--addr"}, "ui", "--addr", "localhost")

	r.MustRun("init")
	consoleFillLetters(r, 1, `'order'`)
	consoleWant(t, "GET", link, http.StatusOK, "Delivery is down")
	for _, page := range []string{"letters", "event?id=event-1"} {
		if source := consoleWant(t, "GET", link+page, http.StatusOK, "event-1"); strings.Contains(source, "formaction") {
			t.Errorf("%s has an action:\n%s", page, source)
		}
	}
	for _, action := range []string{"retry?all=1", "discard?all=1", "confirm", "replay-check?from=earliest", "replay-confirm", "replay-cancel"} {
		consoleWant(t, "POST", link+action, http.StatusForbidden, "read-only")
	}
	if source := consoleWant(t, "GET", link+"replay", http.StatusForbidden, "read-only"); strings.Contains(source, `href="replay`) {
		t.Errorf("a page leads to the replay:\n%s", source)
	}
	consoleWant(t, "GET", link+"retry?all=1", http.StatusMethodNotAllowed)
	consoleWantNoRequest(r)
}

// consoleFillLetters parks events without a relay. In each run of ten, nine are held behind the first.
func consoleFillLetters(r *Rig, count int, topicSQL string) {
	r.T.Helper()
	r.Exec(`INSERT INTO cdcrelay.dead_letters
		(slot, epoch, lsn, index, event_id, committed_at, cause, detail, topic, key, size, column_names, column_types, row_values)
		SELECT $1, 0, '0/0'::pg_lsn + n, 0, 'event-' || n, now(), CASE WHEN n % 10 = 1 THEN 'too_large' ELSE 'held' END, 'a detail',
		       `+topicSQL+`, int4send((n - 1) / 10), 200, '{payload}', '{25}', ARRAY[repeat('x', 200)::bytea]
		FROM generate_series(1, $2::int) n`, r.Slot, count)
}

func TestConsolePagesStaySmallAndQuickWithFullParking(t *testing.T) {
	t.Parallel()
	// The limit is for a busy machine. A cost that grew faster than the letters would take minutes.
	const letters, limit, largestPage = 100_000, 20 * time.Second, 64 << 10
	r := New(t, Options{PlainBinary: true})
	r.MustRun("init")
	consoleFillLetters(r, letters, `'topic-' || (n - 1) / 100`)
	_, link := startConsole(r)
	timed := func(method, address string, texts ...string) string {
		t.Helper()
		began := time.Now()
		page := consoleWant(t, method, link+address, http.StatusOK, texts...)
		took := time.Since(began).Round(time.Millisecond)
		t.Logf("%s /%s: %d bytes in %s", method, address, len(page), took)
		if took > limit || len(page) > largestPage {
			t.Errorf("that is over %d bytes or %s", largestPage, limit)
		}
		return page
	}
	first := timed("GET", "letters", "10,000 events, and 90,000 held behind", "Topics not shown: 992", "event-491<")
	timed("GET", "letters?cause=too_large&held=1", "1 to 50 of 100,000")
	next := regexp.MustCompile(`rel="next" href="letters\?(.*?)#`).FindStringSubmatch(first)[1]
	if second := timed("GET", "letters?"+next, "event-501<"); strings.Contains(second, "event-491<") {
		t.Error("the second page repeats the first")
	}
	timed("GET", "event?id=event-99991", "9 events")
	question := timed("POST", "discard?all=1&held=1", "Discard 100,000 events?")
	timed("GET", "", "90,000 events held behind")
	timed("POST", regexp.MustCompile(`confirm\?id=\w+`).FindString(question), "No relay is running", "100,000 to be discarded")
}
