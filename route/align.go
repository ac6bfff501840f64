package route

import (
	"math"
	"slices"

	"cdcrelay/event"
)

// The cost of an alignment counts the migrations that it assumes and that the relay has not seen.
const (
	// unseenName is a column under a name that it is not known to have had.
	unseenName = 2
	// unseenGeneration is a column that the row lacks although it has a later one. It must have been generated then,
	// which is rarer than a rename.
	unseenGeneration = 3
	impossible       = math.MaxInt32 / 4096
)

// maxAlignments bounds the work for a table with very many dropped columns that the relay never saw.
const maxAlignments = 4096

// alignment gives the number of the table's column for each column of a layout.
type alignment []int

// align works out which of the table's columns a row has, from its layout and its position.
//
// The stream gives names but no numbers. It does list the columns in the order of their numbers, and a new column
// always gets the highest. So a layout is the table's first n columns, less those that were dropped or generated
// at the time, and the only open question is which of the columns that are dropped today were still there. The
// positions in the History rule some answers out, and the names decide among the rest.
//
// align returns every alignment of the lowest cost. It returns none if the row cannot be of this table, or if there
// are too many to compare.
func (h History) align(layout *event.Layout, at event.Position) []alignment {
	if at.Epoch < h.FirstEpoch {
		return nil
	}
	fields, columns := layout.Columns, h.Columns
	// cost[f][c] is the lowest cost of finding fields[f:] in columns[c:].
	cost := make([][]int, len(fields)+1)
	for f := len(fields); f >= 0; f-- {
		cost[f] = make([]int, len(columns)+1)
		if f < len(fields) {
			cost[f][len(columns)] = impossible
		}
		for c := len(columns) - 1; c >= 0; c-- {
			if f == len(fields) {
				cost[f][c] = min(impossible, columns[c].costOfAbsence(at, false)+cost[f][c+1])
				continue
			}
			cost[f][c] = min(impossible,
				columns[c].costOfMatch(fields[f].Name, at)+cost[f+1][c+1],
				columns[c].costOfAbsence(at, true)+cost[f][c+1])
		}
	}
	if cost[0][0] == impossible {
		return nil
	}

	var found []alignment
	var extend func(numbers alignment, c int)
	extend = func(numbers alignment, c int) {
		f := len(numbers)
		switch {
		case len(found) > maxAlignments:
		case f == len(fields):
			found = append(found, slices.Clone(numbers))
		default:
			if columns[c].costOfMatch(fields[f].Name, at)+cost[f+1][c+1] == cost[f][c] {
				extend(append(numbers, c+1), c+1)
			}
			if columns[c].costOfAbsence(at, true)+cost[f][c+1] == cost[f][c] {
				extend(numbers, c+1)
			}
		}
	}
	if extend(nil, 0); len(found) > maxAlignments {
		return nil
	}
	return found
}

// costOfMatch is the cost of taking a row's column of this name to be c.
func (c ColumnHistory) costOfMatch(name string, at event.Position) int {
	switch {
	case reached(c.DroppedBy, at):
		return impossible
	case slices.Contains(c.Names, name):
		return 0
	case c.isGenerated():
		// Only a row that was read from the table has generated columns, and then under a name that was seen.
		return impossible
	}
	return unseenName
}

// costOfAbsence is the cost of a row that lacks c. hasLater says whether the row has a column with a higher number.
func (c ColumnHistory) costOfAbsence(at event.Position, hasLater bool) int {
	switch {
	case c.DroppedBy != nil || c.isGenerated():
		return 0
	case reached(c.PresentBy, at):
		return impossible
	case hasLater && !c.WasGenerated:
		return unseenGeneration
	}
	return 0
}

func (c ColumnHistory) isGenerated() bool {
	return c.PresentBy == nil && len(c.Names) > 0
}

func reached(seen *event.Position, at event.Position) bool {
	return seen != nil && !at.Before(*seen)
}
