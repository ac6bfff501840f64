//go:build servers

package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	. "cdcrelay/test/rig"
)

// newWithOversized has a running relay, which has parked an event for each key because its topic takes none so large.
func newWithOversized(t *testing.T, keys ...string) (r *Rig, relay *Process, ids []string) {
	r = New(t, Options{})
	r.MustRun("init")
	r.CreateTopic("order", 1, map[string]string{"max.message.bytes": "2048"})
	relay = r.StartRelay()
	for _, key := range keys {
		ids = append(ids, r.Insert("order", key, Incompressible(4096)))
	}
	r.WaitParked(len(keys))
	return r, relay, ids
}

// retryOversized lets the topic take large events, and retries until the brokers know that.
func retryOversized(r *Rig, ids ...string) {
	r.T.Helper()
	r.SetTopicConfig("order", "max.message.bytes", "1048576")
	for _, id := range ids {
		Eventually(r.T, "the retry succeeds", func() bool { return r.Run("dlq", "retry", id, "--wait", Patience.String()).Code == 0 })
	}
}

func TestConsoleReportsWhatBecameOfEventsThatLeftBeforeTheConfirmation(t *testing.T) {
	t.Parallel()
	r, _, ids := newWithOversized(t, "a", "b", "c")
	b, _ := openConsole(r, "letters")
	b.click("Discard all")
	b.see("Discard 3 events?")
	retryOversized(r, ids[:2]...)
	r.AskDLQ(0, "discarded 1", "discard", ids[2])
	b.click("Discard 3 events")
	b.see("This request discarded nothing", "Published 2", "Discarded 1", ids[0]+" published", ids[1]+" published", ids[2]+" discarded")

	// Once cleanup has emptied the ledger, nothing says which it was.
	r.Exec(`DELETE FROM cdcrelay.ledger`)
	b.reload()
	b.see("the outcome cannot be read: 3 events", "Published 0", "Discarded 0", ids[0]+" not in the ledger")
}

func TestConsoleTicksNothingAfterBack(t *testing.T) {
	t.Parallel()
	r, _, _ := newWithOversized(t, "a", "b", "c", "d", "e", "f")
	b, _ := openConsole(r, "letters")
	b.tabTo("Skip to the events")
	browserRun(b, chromedp.KeyEvent(kb.Enter))
	b.tabTo("Select all")
	browserRun(b, chromedp.KeyEvent(kb.ArrowDown+" "+kb.ArrowDown+" "+kb.ArrowDown+" "))
	b.see("3 selected")
	b.click("Discard selected")
	b.click("Discard 3 events")
	b.see("Done", "Discarded 3")
	b.evaluate(`history.go(-2)`)
	b.see("1 to 3 of 3")
	// A browser fills forms in again only after it has loaded the page, and no event tells when.
	Eventually(t, "the page has loaded", func() bool { return b.evaluate(`document.readyState`) == "complete" })
	Throughout(t, time.Second, "no box is ticked", func() bool { return b.evaluate(`document.querySelector("input:checked")`) == "null" })
}

func TestConsoleFollowsAParkedEventUntilItIsPublished(t *testing.T) {
	t.Parallel()
	r, _, ids := newWithOversized(t, "a")
	b, _ := openConsole(r, "letters")
	b.click(ids[0])
	b.see("Parked: too large")
	retryOversized(r, ids...)
	b.see(ids[0], "Published") // The page reloads itself.
	b.wantUnseen("ever committed")
}

func TestConsolePromisesNoReleaseOrRetryThatWillNotHappen(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	consoleFillLetters(r, 20, `'order'`)
	b, link := openConsole(r, "event?id=event-2")
	b.see("Held behind an earlier event")
	b.wantUnseen("Retry")
	b.click("Discard")
	b.see("Discard 1 event?", "8 events behind them will not be released")
	b.wantUnseen("releases")

	b.open(link + "event?id=event-11")
	b.click("Discard")
	b.see("It releases 9 events")
	b.click("Discard 1 event")
	b.see("No relay is running", "1 to be discarded")
	b.open(link + "event?id=event-11")
	b.see("A discard is stored")
	b.wantUnseen("Retry")

	// The list offers a retry for any event, so its answer has to say.
	for id, answer := range map[string]string{"event-11": "a discard of what you chose is already stored", "event-2": "waits behind an earlier parked event"} {
		b.open(link + "letters?id=" + id)
		b.click("Retry all")
		b.see("Nothing was retried", answer)
	}
	b.open(link + "letters")
	b.click("Retry all")
	b.see("Not retried, because a discard came first: 1 event", "event-1 too large to retry", "event-11 too large to discard")
}

// newWithTwoCauses has 200 parked events with nine held behind each. The first 120 are too large, and the others have bad headers.
func newWithTwoCauses(t *testing.T) *Rig {
	r := New(t, Options{})
	r.MustRun("init")
	consoleFillLetters(r, 2000, `'order'`)
	r.Exec(`UPDATE cdcrelay.dead_letters SET key = convert_to('key-' || div(lsn - '0/1', 10), 'UTF8'),
		cause = CASE WHEN cause <> 'held' AND lsn - '0/0' > 1200 THEN 'bad_headers' ELSE cause END`)
	return r
}

func TestConsoleKeepsTheFilterAndThePage(t *testing.T) {
	t.Parallel()
	b, _ := openConsole(newWithTwoCauses(t), "letters")
	b.fill("[name=cause]", "bad_headers")
	b.click("Apply the filter")
	b.click("Next page")
	secondPage := []string{"cause bad headers", "51 to 80 of 80", "Discard all 80"}
	b.see(secondPage...)

	b.click("Discard all")
	b.see("Discard 80 events?")
	b.click("Cancel")
	b.see(secondPage...)
	b.click("Retry selected")
	b.see("No event is selected")
	b.click("Back to the dead letters")
	b.see(secondPage...)
	b.click("event-1701")
	b.click("Retry")
	b.click("Back to the dead letters")
	b.see(secondPage...)

	b.click("Parked and held")
	b.see("cause bad headers", "of 800", "event-1701")
	b.click("Discard all")
	b.see("Discard 800 events?")
}

func TestConsoleListIsQuickByKeyboardOnAPhone(t *testing.T) {
	t.Parallel()
	r := newWithTwoCauses(t)
	b, _ := openConsole(r, "letters")
	browserRun(b, chromedp.EmulateViewport(390, 800))
	b.click("Next page")
	b.click("Next page")
	b.click("Previous page")
	b.see("51 to 100 of 200", "event-501 too large")
	if hidden := b.evaluate(`[...document.querySelectorAll("td, button, .button")].filter(e => e.getBoundingClientRect().right > 390).length`); hidden != "0" {
		t.Errorf("%s cells and buttons reach beyond the screen", hidden)
	}

	// Enter on a box asks for nothing. It leads to the buttons, however far down the box is.
	b.evaluate(`document.querySelector("[aria-label='Select event-901']").focus()`)
	browserRun(b, chromedp.KeyEvent(" "+kb.Enter+kb.Enter+kb.Tab+kb.Tab))
	b.load(chromedp.KeyEvent(kb.Enter))
	b.see("Discard 1 event?", "event-901")
	consoleWantNoRequest(r)

	b.click("Cancel")
	browserRun(b, chromedp.KeyEvent(kb.Tab+kb.Tab+kb.Enter+kb.Tab+kb.Tab+kb.Tab+" "+kb.Tab+kb.Tab))
	b.load(chromedp.KeyEvent(kb.Enter))
	b.see("Discard 50 events?", "event-501", "event-991")

	b.click("Cancel")
	b.fill("[name=key]", "key-7")
	b.load(chromedp.KeyEvent(kb.Enter))
	b.see("1 to 1 of 1", "event-71 ")
}

func TestConsoleRefusesTextThatTheDatabaseCannotHold(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Database: "ENCODING 'LATIN1'"})
	r.MustRun("init")
	b, link := openConsole(r, "event?id=%00")
	b.see("a character that the database cannot store")
	for _, page := range []string{
		"event?id=%00", "event?id=a%FF", "event?id=%E2%82%AC", "event?at=%00", "event?key=%00", "letters?topic=%00", "letters?topic=%FF",
		"letters?cause=%E2%82%AC", "letters?id=%00", "letters?after=x", "letters?topic=%zz", "request?id=%00", "replay?from=%00",
	} {
		if source := consoleWant(t, "GET", link+page, http.StatusBadRequest); strings.Contains(source, "SQLSTATE") {
			t.Errorf("%s shows Postgres's error:\n%s", page, source)
		}
	}
	consoleWant(t, "POST", link+"discard?all=1&topic=%zz", http.StatusBadRequest, "malformed")
}
