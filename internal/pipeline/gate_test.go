package pipeline

import (
	"testing"

	"cdcrelay/event"
	"cdcrelay/replication"
)

func TestGateConfirmsOnlyWhatStandbysCanAccountFor(t *testing.T) {
	type step struct{ recorded, flushed, replicated, want event.LSN }
	for name, steps := range map[string][]step{
		"without standbys it passes at once": {
			{100, 150, 150, 100}, {200, 250, 250, 200},
		},
		"it waits for the ledger's write, not for the position that it records": {
			{100, 150, 100, 0}, {100, 150, 149, 0}, {100, 150, 150, 100},
		},
		"a standby that always lags still lets it move": {
			{100, 150, 120, 0}, {200, 250, 220, 100}, {300, 350, 320, 200},
		},
		"a later write does not pass with an earlier one": {
			{100, 150, 0, 0}, {200, 250, 150, 100}, {200, 260, 249, 100}, {200, 270, 250, 200},
		},
		"a standby that catches up lets everything pass": {
			{100, 150, 0, 0}, {200, 250, 0, 0}, {300, 350, 350, 300},
		},
		"a standby that vanishes takes nothing back": {
			{100, 150, 150, 100}, {200, 250, 0, 100},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var gate confirmGate
			for i, step := range steps {
				gate.recorded = step.recorded
				if got := gate.advance(replication.Standbys{Flushed: step.flushed, Replicated: step.replicated}); got != step.want {
					t.Fatalf("step %d confirmed %d, want %d", i+1, got, step.want)
				}
			}
		})
	}
}
