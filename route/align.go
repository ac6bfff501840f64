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
	search := newAlignmentSearch(layout.Columns, h.Columns, at)
	lowest := search.cost[0][0]
	if lowest == impossible {
		return nil
	}
	found := search.within(lowest)
	// Names are poor evidence once they have passed from column to column unseen, so the next best count too.
	if slices.ContainsFunc(found, search.movesAName) {
		found = search.within(lowest + unseenName)
	}
	return found
}

// alignmentSearch finds a row's fields among a table's columns.
type alignmentSearch struct {
	fields  []event.Column
	columns []ColumnHistory
	at      event.Position
	// cost[f][c] is the lowest cost of finding fields[f:] in columns[c:].
	cost [][]int
}

func newAlignmentSearch(fields []event.Column, columns []ColumnHistory, at event.Position) alignmentSearch {
	cost := make([][]int, len(fields)+1)
	for f := len(fields); f >= 0; f-- {
		hasMore := f < len(fields)
		cost[f] = make([]int, len(columns)+1)
		if hasMore {
			cost[f][len(columns)] = impossible
		}
		for c := len(columns) - 1; c >= 0; c-- {
			cost[f][c] = min(impossible, columns[c].costOfAbsence(at, hasMore)+cost[f][c+1])
			if hasMore {
				cost[f][c] = min(cost[f][c], columns[c].costOfMatch(fields[f].Name, at)+cost[f+1][c+1])
			}
		}
	}
	return alignmentSearch{fields: fields, columns: columns, at: at, cost: cost}
}

// within returns the alignments that cost no more than limit, or none if there are too many.
func (s alignmentSearch) within(limit int) (found []alignment) {
	var extend func(numbers alignment, c, spent int)
	extend = func(numbers alignment, c, spent int) {
		switch f := len(numbers); {
		case spent+s.cost[f][c] > limit || len(found) > maxAlignments:
		case f == len(s.fields):
			found = append(found, slices.Clone(numbers))
		default:
			extend(append(numbers, c+1), c+1, spent+s.columns[c].costOfMatch(s.fields[f].Name, s.at))
			extend(numbers, c+1, spent+s.columns[c].costOfAbsence(s.at, true))
		}
	}
	if extend(nil, 0, 0); len(found) > maxAlignments {
		return nil
	}
	return found
}

// movesAName reports whether an alignment gives a known column a name that only another one is known to have had.
func (s alignmentSearch) movesAName(numbers alignment) bool {
	for f, number := range numbers {
		hadName := func(c ColumnHistory) bool { return slices.Contains(c.Names, s.fields[f].Name) }
		if column := s.columns[number-1]; len(column.Names) > 0 && !hadName(column) && slices.ContainsFunc(s.columns, hadName) {
			return true
		}
	}
	return false
}

// costOfMatch is the cost of taking a row's column of this name to be c.
func (c ColumnHistory) costOfMatch(name string, at event.Position) int {
	switch {
	case reached(c.DroppedBy, at):
		return impossible
	case slices.Contains(c.Names, name):
		return 0
	case c.isGenerated():
		// Few publications send generated columns, so only a name that was seen counts as one.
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
