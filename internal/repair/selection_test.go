package repair

import (
	"math/rand/v2"
	"testing"

	"cdcrelay/event"
)

func TestSelectionAnswersAsItWasToldFromAnyStart(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var s selection
	positions, selected := make([]event.Position, 500), make([]bool, 500)
	at := event.Position{Epoch: 3, LSN: 1 << 40}
	for i := range positions {
		if at = at.Successor(); random.IntN(3) == 0 {
			at.LSN, at.Index = at.LSN+event.LSN(8+random.IntN(1<<20)), 0
		}
		positions[i], selected[i] = at, random.IntN(3) == 0
		s.add(at, selected[i])
	}
	for start := range positions {
		isSelected := s.scan()
		for i := start; i < len(positions); i++ {
			if got := isSelected(positions[i]); got != selected[i] {
				t.Fatalf("starting at event %d, event %d at %s is selected: %t", start, i, positions[i], got)
			}
		}
	}
}

func TestSelectionDoesNotGrowWithARun(t *testing.T) {
	var s selection
	for i := range 100_000 {
		s.add(event.Position{LSN: event.LSN(8 * i)}, i >= 50_000)
	}
	if len(s.edges) > 16 {
		t.Errorf("one run takes %d bytes", len(s.edges))
	}
}
