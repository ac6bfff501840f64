//go:build servers && long

package e2e

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func TestConsoleNamesALockOnTheLedgerAndShowsNoCountThatItHasNotRead(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	_, link := startConsole(r)
	tx, err := r.DB.Begin(t.Context())
	Must(t, err)
	defer func() { _ = tx.Rollback(t.Context()) }()
	_, err = tx.Exec(t.Context(), `LOCK cdcrelay.head, cdcrelay.ledger`)
	Must(t, err)
	if page := consoleWant(t, "GET", link, http.StatusOK, "Delivery is stalled", "pg_terminate_backend"); strings.Contains(page, "Nothing is parked") {
		t.Errorf("the page counts the dead letters:\n%s", page)
	}
}

func TestConsoleCancelsAReplayAndSendsTheRest(t *testing.T) {
	t.Parallel()
	const events = 300
	r := New(t, Options{})
	r.MustRun("init")
	r.CreateTopic("order", 1, nil)
	r.StartRelay("--archive", "7d")
	r.InsertMany(Load{Rows: events})
	r.WaitPublished(events)

	b, link := openConsole(r, "replay?from=earliest&rate=2")
	consoleWant(t, "GET", link, http.StatusOK, "<dt>Archive</dt><dd>300 events in ", "kept for 7d")
	b.click("Check the range")
	b.see("Send 300 events again?", "300 from the archive")
	confirmation := link + b.evaluate(`document.getElementById("send").getAttribute("formaction")`)
	b.click("Cancel")
	b.see("Cancelled Nothing was sent")
	consoleWant(t, "POST", confirmation, http.StatusOK, "Nothing was sent")

	b.click("Change and check again")
	b.click("Check the range")
	b.see("Send 300 events again?")
	b.click("Send 300 events")
	progress := regexp.MustCompile(`Sending: [1-9]\d* of 300`)
	Eventually(t, "the page shows progress", func() bool { return progress.MatchString(b.text()) })
	consoleWant(t, "POST", link+"replay-check?from=earliest", http.StatusConflict, "another replay is still sending")
	b.click("Cancel the replay")
	b.see("Cancelled after")
	sent := strings.Fields(b.evaluate(`document.querySelector("#replay h2").innerText`))[2]

	b.click("Replay the rest")
	b.fill("[name=rate]", "")
	b.click("Check the range")
	b.see("events again?")
	b.click("Send ")
	b.see("The broker has acknowledged them")
	if copies, total := replayedIDs(r); len(copies) != events || total != events {
		t.Errorf("after %s and the rest, %d events were replayed, in %d records", sent, len(copies), total)
	}
}
