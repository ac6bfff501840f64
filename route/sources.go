package route

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// maxCachedLayouts bounds the caches for callers that make a layout for each row. The stream makes one for each migration.
const maxCachedLayouts = 64

// sources lists, for each of the settings' uses, the indexes in a layout at which a row may hold the value.
// The first that is not NULL counts. A use has several only in the middle of a migration that replaces its column.
type sources [][]int

// plan is how to route the rows of one layout within a period.
type plan struct {
	period
	// fixed is set if every row has its values at the same indexes, which is the usual case.
	fixed *binding
	// candidates holds the distinct sources that the layout's alignments give.
	candidates []sources
	// byName is set if the layout could not be related to the table's columns. A column that it lacks is then
	// not known to be younger than the row, and does not count as NULL.
	byName bool
	// variants caches the bindings that rows have needed so far, by their indexes.
	variants map[string]*binding
}

// bind says where this event keeps the columns that the settings name.
func (r *Router) bind(e *event.Event) *binding {
	p := r.plans[e.Layout]
	if p == nil || !p.contains(e.Position) {
		if len(r.plans) >= r.maxPlans {
			clear(r.plans)
		}
		r.use(e.Layout)
		p = r.newPlan(e.Layout, e.Position)
		r.plans[e.Layout] = p
	}
	if p.fixed != nil {
		return p.fixed
	}
	return r.bindRow(p, e)
}

func (r *Router) newPlan(layout *event.Layout, at event.Position) *plan {
	p := &plan{period: always, variants: map[string]*binding{}}
	if layout.Table != 0 && layout.Table == r.history.Table {
		p.period = r.history.periodOf(at)
		for _, numbers := range r.history.align(layout, at) {
			var found sources
			for _, use := range r.uses {
				found = append(found, r.sourcesOf(use, layout, numbers))
			}
			p.add(found)
		}
	}
	if p.byName = len(p.candidates) == 0; p.byName {
		r.planByName(p, layout, at)
	}
	if len(p.candidates) == 1 && !slices.ContainsFunc(p.candidates[0], func(indexes []int) bool { return len(indexes) > 1 }) {
		p.fixed = r.bindRow(p, &event.Event{Layout: layout, Values: make([][]byte, len(layout.Columns))})
		p.candidates, p.variants = nil, nil
	}
	return p
}

func (p *plan) add(found sources) {
	if !slices.ContainsFunc(p.candidates, func(other sources) bool { return slices.EqualFunc(other, found, slices.Equal) }) {
		p.candidates = append(p.candidates, found)
	}
}

// planByName is for a row of another table than today's. If that is the previous one, its renames are followed.
func (r *Router) planByName(p *plan, layout *event.Layout, at event.Position) {
	if previous := r.history.Previous; previous != nil && layout.Table == previous.Table {
		p.period = p.within(previous.periodOf(at))
		for _, numbers := range previous.align(layout, at) {
			p.add(r.sourcesByName(r.history.namesToday(layout, numbers)))
		}
	}
	if len(p.candidates) == 0 {
		names := make([]string, len(layout.Columns))
		for i, column := range layout.Columns {
			names[i] = column.Name
		}
		p.add(r.sourcesByName(names))
	}
}

func (r *Router) sourcesByName(names []string) sources {
	found := make(sources, len(r.uses))
	for i, use := range r.uses {
		if index := slices.Index(names, use.Name); index >= 0 && use.Name != "" {
			found[i] = []int{index}
		}
	}
	return found
}

// sourcesOf returns the indexes at which a row with this alignment may hold the value for a use, best first.
//
// That is the column which the setting names today, under whatever name it had then. But a migration may also
// replace a column: it adds a new one, drops or renames the old one, and gives the new one the old name or changes
// the setting. A row from before or during that migration may have its value in the old column.
func (r *Router) sourcesOf(use ColumnUse, layout *event.Layout, numbers alignment) []int {
	h := r.history
	number := h.Number(use.Name)
	own := slices.Index(numbers, number)
	if own >= 0 && layout.Columns[own].Name == use.Name {
		return []int{own}
	}
	nameWasAnothers := slices.ContainsFunc(h.Uses, func(past PastUse) bool { return past.Name == use.Name && past.Number != number })
	var replaced []int
	for index, old := range slices.Backward(numbers) {
		then, now := layout.Columns[index].Name, h.Name(old)
		if old == number || then == now || slices.ContainsFunc(r.uses, func(other ColumnUse) bool { return other.Name == now }) {
			continue // It is still in use, or was neither dropped nor renamed.
		}
		hadName := then == use.Name && (own < 0 || nameWasAnothers)
		hadRole := (number == 0 || old < number) &&
			(slices.Contains(h.Uses, PastUse{use.role(), then, old}) || slices.Contains(h.Uses, PastUse{use.role(), then, 0}))
		if hadName || hadRole {
			replaced = append(replaced, index)
		}
	}
	if own < 0 {
		return replaced
	}
	// While the relay still read the old column, the new one may have held no more than its default.
	if h.Columns[number-1].HadDefault && !slices.Contains(h.Uses, PastUse{use.role(), layout.Columns[own].Name, number}) {
		return append(replaced, own)
	}
	return append([]int{own}, replaced...)
}

// bindRow chooses among the plan's sources by the row's values. Alignments that differ do no harm while they give
// the same values. If they do not, the binding has a fault.
func (r *Router) bindRow(p *plan, e *event.Event) *binding {
	indexes, ambiguous := make([]int, len(r.uses)), -1
	var key []byte
	for i := range r.uses {
		chosen := choose(p.candidates[0][i], e)
		for _, other := range p.candidates[1:] {
			rival := choose(other[i], e)
			chosenText, rivalText := chosen.text(e.Values), rival.text(e.Values)
			if ambiguous < 0 && (!bytes.Equal(chosenText, rivalText) || (chosenText == nil) != (rivalText == nil)) {
				ambiguous = i
			}
			if chosenText == nil && rivalText != nil || chosen.index < 0 {
				chosen = rival
			}
		}
		indexes[i] = chosen.index
		key = binary.AppendVarint(key, int64(chosen.index))
	}
	key = binary.AppendVarint(key, int64(ambiguous))
	if columns := p.variants[string(key)]; columns != nil {
		return columns
	}
	r.use(e.Layout)
	columns := r.newBinding(e.Layout, indexes)
	if fault := r.layoutFault(p, indexes, ambiguous); fault != nil {
		columns.fault = fault
	}
	if len(p.variants) >= maxCachedLayouts {
		clear(p.variants)
	}
	p.variants[string(key)] = columns
	return columns
}

// choose returns the first of these columns that is not NULL, or else the first.
func choose(indexes []int, e *event.Event) field {
	if len(indexes) == 0 {
		return field{index: -1}
	}
	index := indexes[max(0, slices.IndexFunc(indexes, func(index int) bool { return e.Values[index] != nil }))]
	return field{Column: e.Layout.Columns[index], index: index}
}

// layoutFault says why a row with its values at these indexes cannot be sent, or returns nil. ambiguous is the first use
// on which the alignments disagree, or -1.
func (r *Router) layoutFault(p *plan, indexes []int, ambiguous int) *event.Fault {
	const insertAgain = "insert the event again from what `cdcrelay dlq show --payload` prints, and discard this one"
	fault := func(format string, use ColumnUse) *event.Fault {
		return &event.Fault{Cause: event.MissingColumn, Detail: fmt.Sprintf(format, sqltext.Identifier(use.Name), use.Flag) + insertAgain}
	}
	if ambiguous >= 0 {
		return fault("columns were dropped and renamed since the row was inserted, "+
			"and it is not certain which of its values is that of column %s, which %s names; ", r.uses[ambiguous])
	}
	for i, use := range r.uses {
		switch number := r.history.Number(use.Name); {
		case indexes[i] >= 0:
		case number > 0 && r.history.Columns[number-1].isGenerated():
			// The row may well have had a value there, which the publication of that time did not send.
			return fault("the stream did not have the generated column %s, which %s names, for this row; "+
				"discard this copy if `cdcrelay recover` has published the row from the table; "+
				"otherwise run the relay without that column in its settings and retry the event, or ", use)
		case use.Optional:
		case number == 0 && r.table.Waiting:
			return fault("its table has no column %s, which %s names; migrate the table and retry the event, or ", use)
		case p.byName:
			return fault("the row has no column %s, which %s names; ", use)
		case use.Flag == payloadFlag:
			return fault("the row is older than column %s, which %s names; "+
				"run the relay with the column that held its payload and retry the event, or ", use)
		case use.Flag == idFlag:
			return fault("the row is older than column %s, which %s names; ", use)
		}
	}
	return nil
}

// RenamedOptional looks in an older layout of the table for an optional column that the settings name and that has
// another name today. It returns that use and today's name, or "" if there is none.
func (r *Router) RenamedOptional(layout *event.Layout, at event.Position) (ColumnUse, string) {
	r.use(layout)
	alignments := r.history.align(layout, at)
	for _, use := range r.uses {
		index := columnIndex(layout, use.Name)
		if !use.Optional || index < 0 || r.history.Number(use.Name) > 0 || len(alignments) == 0 {
			continue
		}
		number := alignments[0][index]
		certain := !slices.ContainsFunc(alignments, func(other alignment) bool { return other[index] != number })
		if name := r.history.Name(number); certain && name != "" {
			return use, name
		}
	}
	return ColumnUse{}, ""
}
