//go:build servers

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cdcrelay/internal/fleet"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

func writeFleetFile(t testing.TB, dir, name, databaseURL string) {
	t.Helper()
	Must(t, os.WriteFile(filepath.Join(dir, name+".yaml"), []byte("database-url: "+databaseURL+"\n"), 0o600))
}

// silentDatabase returns the URL of a server that accepts connections and never answers.
func silentDatabase(t testing.TB) string {
	t.Helper()
	link, err := stack.StartProxy(SharedPostgres().Addr())
	Must(t, err)
	t.Cleanup(link.Close)
	link.Hold()
	return stack.PostgresURL("silent", link.Addr())
}

func fleetStates(r *Rig, code int, flags ...string) (states []string) {
	r.T.Helper()
	var report fleet.Report
	Must(r.T, json.Unmarshal([]byte(r.MustExit(code, nil, append([]string{"status", "--json"}, flags...)...).Stdout), &report))
	for _, relay := range report.Relays {
		states = append(states, fmt.Sprint(relay.Name, " ", relay.State, " ", relay.NeedsAttention))
	}
	return states
}

func TestFleetListsTheWorstFirstAndKeepsItsRelaysApart(t *testing.T) {
	t.Parallel()
	const oddName = "down {eu} 100%"
	dir, patient := t.TempDir(), "--wait="+Patience.String()
	r, parked, down := New(t, Options{}), New(t, Options{}), New(t, Options{})
	for _, each := range []*Rig{r, parked, down} {
		each.MustRun("init")
	}
	r.StartRelay()
	parked.StartRelay()
	id := parked.InsertBadHeaders("order", "a")
	parked.WaitParked(1)

	// The commands run in the environment of the first relay.
	r.Env["CDCRELAY_SLOT"] = r.Slot
	writeFleetFile(t, dir, "a-healthy", r.Env["CDCRELAY_DATABASE_URL"])
	r.MustExit(0, []string{"a-healthy  healthy", "CDCRELAY_SLOT"}, "status", "--fleet", dir, patient)
	writeFleetFile(t, dir, "b-parked", parked.Env["CDCRELAY_DATABASE_URL"])
	writeFleetFile(t, dir, oddName, down.Env["CDCRELAY_DATABASE_URL"])
	writeFleetFile(t, dir, "broken", "[postgres://relay:hunter2@db")
	writeFleetFile(t, dir, "missing", stack.PostgresURL("missing", r.Postgres.Addr()))
	want := []string{oddName + " down true", "missing unknown true", "broken misconfigured true", "b-parked healthy true", "a-healthy healthy false"}
	if got := fleetStates(r, 1, "--fleet", dir, patient); !slices.Equal(got, want) {
		t.Errorf("the fleet is %q, want %q", got, want)
	}

	b, link := openConsole(r, "", "--fleet", dir, patient)
	b.see("4 relays of 5 need attention", oddName+" down", "is not valid YAML", "events are parked")
	b.wantUnseen("hunter2")
	b.click(oddName)
	b.see("Delivery is down", down.Slot)
	b.click("Relays")
	b.click("b-parked")
	b.click("Dead letters")
	b.click("Discard all")
	b.see(id)
	question := b.evaluate(`location.search`)
	consoleWant(t, "POST", link+"relay/a-healthy/confirm"+question, http.StatusBadRequest)
	consoleWant(t, "GET", link+"relay/broken/", http.StatusNotFound)
	b.click("Discard 1 event")
	b.see("Done", "Discarded 1")
	consoleWantNoRequest(r)
}

func TestFleetGivesUpOnASilentDatabase(t *testing.T) {
	t.Parallel()
	r, dir := New(t, Options{}), t.TempDir()
	writeFleetFile(t, dir, "silent", silentDatabase(t))
	result := r.MustExit(1, []string{"did not answer within 200ms", "1 relay of 1 needs attention"}, "status", "--fleet", dir, "--wait", "200ms")
	if lines := strings.Count(result.Stdout, "\n"); lines != 2 {
		t.Errorf("one relay takes %d lines with the heading:\n%s", lines, result.Stdout)
	}
}
