//go:build servers

package e2e

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"cdcrelay/event"
	"cdcrelay/internal/block"
	"cdcrelay/internal/erase"
	. "cdcrelay/test/rig"
)

// alice is the key that the tests erase. Each of its payloads has the secret.
const (
	alice         = "alice@example.org"
	secret        = "12 Secret Street"
	secretPayload = `{"address": "` + secret + `"}`
)

// mustErase runs erase, and checks that it prints the key nowhere.
func mustErase(r *Rig, key string, flags ...string) (result erase.Result) {
	r.T.Helper()
	output := r.MustRun(append([]string{"erase", "--key", key, "--yes", "--json", "--log-level", "debug"}, flags...)...)
	if strings.Contains(output.Stdout+output.Stderr, strings.TrimSpace(key)) {
		r.T.Errorf("erase has printed the key:\n%s%s", output.Stdout, output.Stderr)
	}
	Must(r.T, json.Unmarshal([]byte(output.Stdout), &result))
	return result
}

// wantErased compares the counts that are not zero, of all the tables and then of each relay.
func wantErased(r *Rig, result erase.Result, want string) {
	r.T.Helper()
	var got []string
	add := func(name string, count int) {
		if count > 0 {
			got = append(got, fmt.Sprint(count, " ", name))
		}
	}
	for _, table := range result.Tables {
		add("rows", table.Rows)
	}
	for _, relay := range result.Relays {
		add("marked", relay.Marked)
		add("parked", relay.Parked)
		add("spooled", relay.Spooled)
		add("archived", relay.Archived)
		if relay.InSlot != nil {
			add("in slot", *relay.InSlot)
		}
		add("in Kafka", len(relay.Kafka))
	}
	if strings.Join(got, ", ") != want {
		r.T.Fatalf("erase reports %q, want %q", strings.Join(got, ", "), want)
	}
}

// dumpHas searches a dump of the database, and the unpacked blocks, for a text. A dump has a bytea in hex.
func dumpHas(r *Rig, text string) bool {
	r.T.Helper()
	dump, err := exec.CommandContext(r.T.Context(), r.Postgres.Tool("pg_dump"), r.Postgres.URL(r.DB.Config().ConnConfig.Database)).Output()
	Must(r.T, err)
	for _, data := range Column[[]byte](r, `SELECT block FROM cdcrelay.archive UNION ALL SELECT block FROM cdcrelay.spool`) {
		events, err := new(block.Decoder).Decode(data)
		Must(r.T, err)
		for _, e := range events {
			dump = append(dump, slices.Concat(e.Values...)...)
		}
	}
	return strings.Contains(string(dump), text) || strings.Contains(string(dump), hex.EncodeToString([]byte(text)))
}

// wantNoTraceOf fails if the database has the secret, the key or the key's hash.
func wantNoTraceOf(r *Rig, key string) {
	r.T.Helper()
	for _, text := range []string{secret, key, fmt.Sprint(event.HashKey([]byte(key)))} {
		if dumpHas(r, text) {
			r.T.Fatalf("the database still has %s", text)
		}
	}
}

// insertSecretAndDelete commits an event of alice whose row is gone at once.
func insertSecretAndDelete(r *Rig) string {
	r.T.Helper()
	id := r.Insert("order", alice, secretPayload)
	r.Exec(`DELETE FROM outbox WHERE id::text = $1`, id)
	return id
}
