//go:build servers

package rig

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// DLQListing is the JSON of dlq list.
type DLQListing struct {
	Total  int
	Groups []struct {
		Cause, Topic string
		Events, Held int
	}
	Events []struct{ ID, Position, Cause string }
	Next   string
}

// DLQAnswer is the JSON of dlq retry and dlq discard.
type DLQAnswer struct {
	RelayRunning                                  bool `json:"relay_running"`
	Selected, Published, Discarded, Held, Pending int
	Failed                                        []struct{ Cause, ID string }
}

// DLQJSON runs a dlq command that has to exit with code, and decodes its JSON.
func DLQJSON[T any](r *Rig, code int, args ...string) (result T) {
	r.T.Helper()
	Must(r.T, json.Unmarshal([]byte(r.MustExit(code, nil, slices.Concat([]string{"dlq"}, args, []string{"--json"})...).Stdout), &result))
	return result
}

// AskDLQ runs retry or discard, and compares the nonzero parts of its answer with want.
func (r *Rig) AskDLQ(code int, want string, args ...string) {
	r.T.Helper()
	answer := DLQJSON[DLQAnswer](r, code, append(args, "--wait", Patience.String())...)
	var parts []string
	for name, count := range map[string]int{
		"published": answer.Published, "discarded": answer.Discarded, "held": answer.Held, "pending": answer.Pending,
	} {
		if count > 0 {
			parts = append(parts, fmt.Sprint(name, " ", count))
		}
	}
	for _, failure := range answer.Failed {
		parts = append(parts, "failed "+failure.Cause)
	}
	if !answer.RelayRunning {
		parts = append(parts, "no relay")
	}
	slices.Sort(parts)
	if got := strings.Join(parts, ", "); got != want {
		r.T.Fatalf("dlq %q answered %q, want %q", args, got, want)
	}
}

// WantParkedGroups compares what dlq list prints with want. Each group is given as "cause topic events+held",
// without the rig's prefix, in any order.
func (r *Rig) WantParkedGroups(want ...string) {
	r.T.Helper()
	var got []string
	for _, g := range DLQJSON[DLQListing](r, 0, "list").Groups {
		got = append(got, fmt.Sprintf("%s %s %d+%d", g.Cause, strings.TrimPrefix(g.Topic, r.Topic("")), g.Events, g.Held))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		r.T.Fatalf("dlq list has the groups %q, want %q", got, want)
	}
}

// Parked counts the parked events, the held ones included.
func (r *Rig) Parked() int {
	r.T.Helper()
	return Value[int](r, `SELECT count(*) FROM cdcrelay.dead_letters`)
}

// WaitParked waits until exactly that many events are parked.
func (r *Rig) WaitParked(want int) {
	r.T.Helper()
	Eventually(r.T, fmt.Sprint(want, " events are parked"), func() bool { return r.Parked() == want })
}

// Incompressible is a JSON payload that takes at least size bytes under any codec.
func Incompressible(size int) string {
	noise := make([]byte, size)
	rand.Read(noise)
	return `"` + base64.StdEncoding.EncodeToString(noise) + `"`
}

// InsertBadHeaders commits a row that the relay will park, and returns its id.
func (r *Rig) InsertBadHeaders(aggregateType, key string) string {
	r.T.Helper()
	return Value[string](r, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload, headers)
		VALUES ($1, $2, 'Tested', '{}', '[1]') RETURNING id::text`, aggregateType, key)
}

// OutboxWithout is Outbox less the events with these ids.
func (r *Rig) OutboxWithout(ids ...string) []Expected {
	r.T.Helper()
	return slices.DeleteFunc(r.Outbox(), func(e Expected) bool { return slices.Contains(ids, e.ID) })
}
