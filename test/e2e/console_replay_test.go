//go:build servers

package e2e

import (
	"net/http"
	"sync"
	"testing"

	. "cdcrelay/test/rig"
)

// replayedIDs counts the copies of each event that replays have sent.
func replayedIDs(r *Rig) (copies map[string]int, total int) {
	copies = map[string]int{}
	for _, record := range r.Records() {
		if Header(record, "replay") != "" {
			copies[Header(record, "id")]++
			total++
		}
	}
	return copies, total
}

func TestConsoleReplaysOnceWhatItCounted(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	orders, invoices := r.CreateTopic("order", 1, nil), r.CreateTopic("invoice", 1, nil)
	r.StartRelay()
	r.InsertMany(Load{Rows: 6})
	r.InsertMany(Load{Rows: 3, AggregateType: "invoice"})
	r.WaitPublished(9)
	r.Exec(`UPDATE outbox SET payload = '"changed"' WHERE id = (SELECT id FROM outbox WHERE aggregatetype = 'order' LIMIT 1)`)

	b, link := openConsole(r, "replay")
	b.fill("[name=from]", "last week")
	b.click("Check the range")
	b.see("The start is not an LSN")
	b.fill("[name=from]", "earliest")
	b.click("Check the range")
	b.see("Nothing was sent", "Different from what was published: 1 event", "--allow-changed", orders+" only this 6", invoices+" only this 3")
	b.wantNone("#send")
	b.click("Only " + orders)
	b.evaluate(`document.querySelector("[name=allow-changed]").click()`)
	b.click("Check the range")
	b.see("Send 6 events again?", "none of the topics is compacted")

	// An event that is published after the check is not among those that were agreed to.
	r.Insert("order", "late", `1`)
	r.WaitPublished(10)
	if _, total := replayedIDs(r); total != 0 {
		t.Fatalf("%d events were sent before the confirmation", total)
	}
	confirmation := link + b.evaluate(`document.getElementById("send").getAttribute("formaction")`)
	var clicks sync.WaitGroup
	for range 3 {
		clicks.Go(func() { _, _, _ = Fetch(t, "POST", confirmation) }) // The records below show what came of them.
	}
	b.click("Send 6 events")
	clicks.Wait()
	b.see("Sent 6 events")
	b.reload()
	consoleWant(t, "POST", confirmation, http.StatusOK, "Sent 6 events")
	if copies, total := replayedIDs(r); len(copies) != 6 || total != 6 {
		t.Errorf("%d events were replayed, in %d records", len(copies), total)
	}
}
