//go:build servers && long

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// It does not run in parallel with others, because it holds the commands to a time.
func TestFleetOfFortyIsListedWithinThreeSeconds(t *testing.T) {
	const answering, silent, limit = 34, 5, 3 * time.Second
	postgres := StartPostgres(t, stack.PostgresOptions{Settings: map[string]string{
		"max_replication_slots": "50", "max_wal_senders": "50", "max_connections": "300",
	}})
	dir := t.TempDir()
	var r *Rig
	for i := range answering {
		r = New(t, Options{Postgres: postgres, PlainBinary: true})
		r.MustRun("init")
		r.StartRelay()
		writeFleetFile(t, dir, fmt.Sprint("relay-", i), r.Env["CDCRELAY_DATABASE_URL"])
	}
	for i := range silent {
		writeFleetFile(t, dir, fmt.Sprint("silent-", i), silentDatabase(t))
	}
	writeFleetFile(t, dir, "broken", "[")

	timed := func(what, healthy string, list func() string) {
		began := time.Now()
		shown := strings.Count(list(), healthy)
		took := time.Since(began).Round(time.Millisecond)
		t.Logf("%s showed %d healthy relays in %s", what, shown, took)
		if shown != answering || took > limit {
			t.Errorf("want %d within %s", answering, limit)
		}
	}
	timed("status --fleet", " healthy ", func() string { return r.MustExit(1, nil, "status", "--fleet", dir).Stdout })
	timed("ui --fleet", ">healthy<", func() string {
		_, link := startConsole(r, "--fleet", dir)
		return consoleWant(t, "GET", link, http.StatusOK)
	})
}
