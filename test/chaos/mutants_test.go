//go:build servers

package chaos

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cdcrelay/test/chaos/checker"
)

// mutation replaces text in one file of the relay.
type mutation struct {
	file, old, new string
}

// waitForRetry breaks nothing. It keeps the writers going while an event is parked and then published.
var waitForRetry = fault{"wait for a parked event's retry", deliveryLanes, 0, func(s *strike) error {
	oversized := s.writers.single(0)
	oversized.events[0].kind, oversized.events[0].size = typeOversized, int(s.sizeLimit.Load())
	if err := s.writers.execute(s.ctx, oversized); err != nil {
		return err
	}
	var id string
	err := await(s.ctx, "an event is parked", func(ctx context.Context) (bool, error) {
		return true, s.database.pool.QueryRow(ctx, "SELECT event_id FROM cdcrelay.dead_letters WHERE cause = 'too_large'").Scan(&id)
	})
	if err != nil {
		return err
	}
	return s.awaitQuery("it has left", "SELECT count(*) = 0 FROM cdcrelay.dead_letters WHERE event_id = $1", id)
}}

const (
	weighsGap      = "Loss(ctx context.Context) (reason string, err error) {"
	visitsArchived = "if err := visit(l, &rows[0], true)"
)

// mutants are relays with one fault each, with a plan that brings it out and the breach that the checker must then find.
var mutants = []struct {
	name string
	mutation
	plan []fault
	want checker.Breach
}{
	{
		"confirms what it has only read",
		mutation{"checkpoint/state.go", "s.window.progress()", "event.Progress{Next: s.window.next, Confirmable: s.window.reached}"},
		slices.Repeat([]fault{killUnanswered}, 8), checker.Lost,
	},
	{
		"lets a held event pass",
		mutation{"checkpoint/parking.go", "return heldFault", "return nil"},
		slices.Repeat([]fault{waitForRetry}, 3), checker.OutOfOrder,
	},
	{
		"skips the ledger write",
		mutation{"internal/store/ledger.go", "event.Published, changes.Published)", "event.Published, nil)"},
		[]fault{killRelay, stopCleanly, dropSlot, killRelay}, checker.Repeated,
	},
	{
		"resends listed events when it recovers",
		mutation{"internal/store/missed.go", "from := snapshot.tables.UnlistedSQL(snapshot.slot)", `from := snapshot.tables.UnlistedSQL("another")`},
		[]fault{killRelay, killRelay, dropSlot, killRelay}, checker.Repeated,
	},
	{
		"does not wait for the standby",
		mutation{"internal/pipeline/barrier.go", "case standbys.Synchronous() || standbys.ListsSlots:", "case false:"},
		slices.Repeat([]fault{promoteLagging}, 4), checker.Undone,
	},
	{
		"drops a slot that holds the only copy",
		mutation{"internal/repair/release.go", "return r.spool(ctx)", "return nil"},
		[]fault{releaseDeleted}, checker.Lost,
	},
	{
		"does not reconcile",
		mutation{"internal/reconcile/reconcile.go", "p.publishChanged(ctx)", "error(nil)"},
		[]fault{attachFilled}, checker.Lost,
	},
	{
		"recovers without evidence",
		mutation{"internal/evidence/evidence.go", weighsGap, weighsGap + `return "", nil;`},
		[]fault{eraseInGap}, checker.Lost,
	},
	{
		"asks for consent after every gap",
		mutation{"internal/evidence/evidence.go", weighsGap, weighsGap + `return "rows may be gone", nil;`},
		[]fault{dropSlot}, checker.NeedlessDemand,
	},
	{
		"leaves events out of the spool",
		mutation{"checkpoint/spool.go", "if settled(record.Position) {", "if settled(record.Position) || record.Position.Index == 1 {"},
		[]fault{spoolAndKill}, checker.PassedOver,
	},
	{
		"passes over archived rows in a replay",
		mutation{"internal/replay/walk.go", visitsArchived, "if l.Position.Index == 1 { continue }; " + visitsArchived},
		[]fault{replayArchived}, checker.WrongReplay,
	},
}

// Running the mutants takes minutes. This tells at once when a change of the relay has outdated one.
func TestMutantsFitTheSource(t *testing.T) {
	for _, mutant := range mutants {
		t.Run(mutant.name, func(t *testing.T) { mutant.overlay(t) })
	}
}

// overlay returns the file that makes `go build` use the changed source.
func (m mutation) overlay(t *testing.T) string {
	original, err := filepath.Abs(filepath.Join("..", "..", m.file))
	must(t, err)
	source, err := os.ReadFile(original)
	must(t, err)
	if count := strings.Count(string(source), m.old); count != 1 {
		t.Fatalf("%s has %q %d times, not once: adapt this mutant to today's code", m.file, m.old, count)
	}
	dir := t.TempDir()
	changed, overlay := filepath.Join(dir, "changed.go"), filepath.Join(dir, "overlay.json")
	must(t, os.WriteFile(changed, []byte(strings.Replace(string(source), m.old, m.new, 1)), 0o600))
	description, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: changed}})
	must(t, err)
	must(t, os.WriteFile(overlay, description, 0o600))
	return overlay
}
