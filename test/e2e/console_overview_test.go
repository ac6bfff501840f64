//go:build servers

package e2e

import (
	"net/http"
	"testing"

	. "cdcrelay/test/rig"
)

func TestConsoleOverviewStaysCurrentUnderASelection(t *testing.T) {
	t.Parallel()
	r := New(t, Options{PostgresLink: true})
	r.MustRun("init")
	relay := r.StartRelay()
	b, _ := openConsole(r, "")
	b.see("Delivery is healthy")
	b.evaluate(`getSelection().selectAllChildren(document.querySelector(".tiles dt"))`)
	relay.Stop()
	b.see("Delivery is down")
	if selected := b.evaluate(`getSelection()`); selected != "Lag" {
		t.Errorf("the refresh has changed the selection to %q", selected)
	}

	// A refresh that hangs leaves the page as it was. The page's clock is put forward, to save the wait.
	r.PostgresLink.Hold()
	defer r.PostgresLink.Heal()
	b.evaluate(`Date.now = (now => () => now() + 16000)(Date.now)`)
	b.see("This page is out of date")
}

func TestConsoleBannerShowsThatKafkaIsDownWhileTheRelayIsIdle(t *testing.T) {
	t.Parallel()
	r := New(t, Options{KafkaLink: true})
	r.MustRun("init")
	r.StartRelay()
	r.KafkaLink.Refuse()
	b, _ := openConsole(r, "")
	b.wantNone(".banner.ok")
	b.see("The kafka check fails")
	b.wantNone(".banner.ok")
}

func TestConsoleCountsSpooledEventsAsLag(t *testing.T) {
	t.Parallel()
	r, dir := New(t, Options{}), t.TempDir()
	r.MustRun("init")
	r.InsertMany(Load{Rows: 3})
	r.MustRun("spool")
	_, link := startConsole(r)
	consoleWant(t, "GET", link, http.StatusOK, `<dt>Lag</dt><dd class="figure">3 events</dd>`, "0 events published")
	consoleWant(t, "GET", link+"event?id="+Value[string](r, `SELECT id::text FROM outbox LIMIT 1`), http.StatusOK, "spooled", "No acknowledgement is recorded")
	writeFleetFile(t, dir, "shop", r.Env["CDCRELAY_DATABASE_URL"])
	r.MustExit(1, []string{`"spooled": 3`}, "status", "--fleet", dir, "--json", "--wait", Patience.String())
}
