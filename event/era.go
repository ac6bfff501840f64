package event

import "slices"

// Era gives the first part of ce_sequence to the events from one position on.
//
// After a promotion or a restore, Postgres can use LSNs again that published events already have. A new era begins
// where the two histories part, so that ce_sequence still rises. Events from before that point keep their era, and so
// their ce_sequence, when they are sent again or replayed.
type Era struct {
	// Epoch and From are the first position of the era.
	Epoch  uint32 `json:"epoch"`
	From   LSN    `json:"from"`
	Number uint32 `json:"number"`
}

// Eras are in the order in which they were recorded, which is that of their numbers.
type Eras []Era

// NumberAt returns the number of the era that a position lies in. Before the first era, that is the position's epoch.
func (eras Eras) NumberAt(position Position) uint32 {
	for _, era := range slices.Backward(eras) {
		if !position.Before(Position{Epoch: era.Epoch, LSN: era.From}) {
			return era.Number
		}
	}
	return position.Epoch
}
