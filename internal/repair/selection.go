package repair

import (
	"encoding/binary"

	"cdcrelay/event"
)

// selection remembers which of a slot's events were selected, for a second reading of the same slot.
//
// A slot can hold any number of events, so it keeps only the positions at which a run of selected events begins or
// ends. That is nothing for a service that deletes all its rows or none, and a few bytes for each change otherwise.
// All the positions must be of one epoch.
type selection struct {
	// edges has two varints for each such position: how far its LSN is above the previous one's, and its index.
	edges []byte
	// lastLSN is that of the last edge, and selected is set if that began a run.
	lastLSN  event.LSN
	selected bool
}

// add takes every event, in the slot's order.
func (s *selection) add(position event.Position, selected bool) {
	if selected != s.selected {
		s.edges = binary.AppendUvarint(binary.AppendUvarint(s.edges, uint64(position.LSN-s.lastLSN)), uint64(position.Index))
		s.lastLSN, s.selected = position.LSN, selected
	}
}

func (s *selection) isEmpty() bool {
	return len(s.edges) == 0
}

// scan returns a function that reports whether an event was selected. Ask it in the slot's order, beginning anywhere.
func (s *selection) scan() func(event.Position) bool {
	edges, lsn, selected := s.edges, event.LSN(0), false
	return func(position event.Position) bool {
		for len(edges) > 0 {
			rise, n := binary.Uvarint(edges)
			index, m := binary.Uvarint(edges[n:])
			edge := event.Position{Epoch: position.Epoch, LSN: lsn + event.LSN(rise), Index: uint32(index)}
			if position.Before(edge) {
				break
			}
			edges, lsn, selected = edges[n+m:], edge.LSN, !selected
		}
		return selected
	}
}
