//go:build servers

package e2e

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	. "cdcrelay/test/rig"
)

// dlqListing is the JSON of dlq list.
type dlqListing struct {
	Total  int
	Groups []struct {
		Cause, Topic string
		Events, Held int
	}
	Events []struct{ ID, Position, Cause string }
	Next   string
}

// dlqAnswer is the JSON of dlq retry and dlq discard.
type dlqAnswer struct {
	RelayRunning                                  bool `json:"relay_running"`
	Selected, Published, Discarded, Held, Pending int
	Failed                                        []struct{ Cause, ID string }
}

func dlqJSON[T any](r *Rig, code int, args ...string) (result T) {
	r.T.Helper()
	Must(r.T, json.Unmarshal([]byte(r.MustExit(code, nil, slices.Concat([]string{"dlq"}, args, []string{"--json"})...).Stdout), &result))
	return result
}

// dlqAsk runs retry or discard, and compares the nonzero parts of its answer with want.
func dlqAsk(r *Rig, code int, want string, args ...string) {
	r.T.Helper()
	answer := dlqJSON[dlqAnswer](r, code, append(args, "--wait", Patience.String())...)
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

// dlqWantGroups takes each group as "cause topic events+held", without the rig's prefix, in any order.
func dlqWantGroups(r *Rig, want ...string) {
	r.T.Helper()
	var got []string
	for _, g := range dlqJSON[dlqListing](r, 0, "list").Groups {
		got = append(got, fmt.Sprintf("%s %s %d+%d", g.Cause, strings.TrimPrefix(g.Topic, r.Topic("")), g.Events, g.Held))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		r.T.Fatalf("dlq list has the groups %q, want %q", got, want)
	}
}

func dlqCount(r *Rig) int {
	r.T.Helper()
	return Value[int](r, `SELECT count(*) FROM cdcrelay.dead_letters`)
}

func dlqWaitCount(r *Rig, want int) {
	r.T.Helper()
	Eventually(r.T, fmt.Sprint(want, " events are parked"), func() bool { return dlqCount(r) == want })
}

// dlqIncompressible is a JSON payload that takes at least size bytes under any codec.
func dlqIncompressible(size int) string {
	noise := make([]byte, size)
	rand.Read(noise)
	return `"` + base64.StdEncoding.EncodeToString(noise) + `"`
}

func dlqInsertBadHeaders(r *Rig, aggregateType, key string) string {
	r.T.Helper()
	return Value[string](r, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload, headers)
		VALUES ($1, $2, 'Tested', '{}', '[1]') RETURNING id::text`, aggregateType, key)
}

func dlqOutboxWithout(r *Rig, ids ...string) []Expected {
	r.T.Helper()
	return slices.DeleteFunc(r.Outbox(), func(e Expected) bool { return slices.Contains(ids, e.ID) })
}

// steadyWriter commits small transactions, one after another, until it is stopped. It shrugs off a database that is down.
type steadyWriter struct {
	// commits counts those that Postgres has confirmed.
	commits atomic.Int64
	stop    func()
}

func startSteadyWriter(r *Rig, aggregateType string, keys int) *steadyWriter {
	ctx, cancel := context.WithCancel(r.T.Context())
	var running sync.WaitGroup
	writer := &steadyWriter{stop: func() { cancel(); running.Wait() }}
	r.T.Cleanup(writer.stop)
	db := r.DB
	running.Go(func() {
		for n := 0; ctx.Err() == nil; n += 5 {
			// Not ctx: a cancelled insert could still commit after the test has read the table.
			_, err := db.Exec(r.T.Context(), `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
				SELECT $1, 'key-' || n % $2::int, 'Tested', to_jsonb(n) FROM generate_series($3::int, $3::int + 4) n`, aggregateType, keys, n)
			if err == nil {
				writer.commits.Add(1)
			}
			time.Sleep(25 * time.Millisecond)
		}
	})
	return writer
}

// waitFlowing waits until the slot has passed an event that the writer commits from now on.
func (w *steadyWriter) waitFlowing(r *Rig) {
	r.T.Helper()
	before := w.commits.Load()
	Eventually(r.T, "the writer commits", func() bool { return w.commits.Load() > before+1 })
	r.WaitConfirmed(r.CurrentLSN())
}
