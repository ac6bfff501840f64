package route

import (
	"cmp"
	"slices"

	"cdcrelay/event"
)

// History is what a relay has learned about the columns of one table, and is stored in its head. It lets a router
// find today's columns in a row that was inserted before a migration.
//
// A column's number is its attnum. Postgres keeps that number through renames and changes of type, and never gives
// it to another column of the table. A dump and restore numbers the columns afresh, so a History is true of one
// table in one cluster only.
type History struct {
	Table    uint32 `json:"table"`
	SystemID string `json:"system_id"`
	// FirstEpoch is the epoch in which the relay came to this cluster. Earlier events may have another numbering.
	FirstEpoch uint32 `json:"first_epoch,omitempty"`
	// Columns holds the column with the number n at n-1, and includes dropped ones.
	Columns []ColumnHistory `json:"columns"`
	// Uses are the columns that the relay's settings have named so far.
	Uses []PastUse `json:"uses,omitempty"`
	// Upgraded is set in a History that was written later than the head's settings, by the upgrade from format 1.
	// The settings' names may have passed to other columns in between.
	Upgraded bool `json:"upgraded,omitempty"`
	// Previous is the History of the table that this one has replaced, or was restored from. Spooled, parked and archived
	// rows can still be of that table.
	Previous *History `json:"previous,omitempty"`
}

// ColumnHistory is what has been seen of one column. The relay sees the catalog only from time to time, so a column
// may have had further names.
type ColumnHistory struct {
	// Names ends with the latest. It is empty if the column was dropped before the relay saw it.
	Names []string `json:"names,omitempty"`
	// PresentBy is when the column was first seen as one that the stream always carries, which a generated one is not.
	// Every row from then on has it, until it is dropped.
	PresentBy *event.Position `json:"present_by,omitempty"`
	// DroppedBy is when the column was first seen to be dropped. No row from then on has it.
	DroppedBy *event.Position `json:"dropped_by,omitempty"`
	// WasGenerated is set if the column has been seen as a generated one, which the stream may leave out.
	WasGenerated bool `json:"was_generated,omitempty"`
	// HadDefault is set if a value in the column need not have come from the service.
	HadDefault bool `json:"had_default,omitempty"`
}

// PastUse is a column that the settings once named.
type PastUse struct {
	Role string `json:"role"`
	Name string `json:"name"`
	// Number is 0 if it is not known which column had the name.
	Number int `json:"number"`
}

// Observe returns the History with two things added: the settings that were stored together with it, and the
// table's columns as the catalog had them at a later position.
func (h History) Observe(stored Settings, attributes []event.Attribute, at event.Position) History {
	next := h
	next.Uses, next.Upgraded = slices.Clone(h.Uses), false
	for _, use := range stored.Uses() {
		var numbers []int
		if number := h.Number(use.Name); number > 0 {
			numbers = append(numbers, number)
		}
		if h.Upgraded || len(h.Columns) == 0 {
			numbers = append(numbers, 0)
		}
		for _, number := range numbers {
			if past := (PastUse{use.role(), use.Name, number}); !slices.Contains(next.Uses, past) {
				next.Uses = append(next.Uses, past)
			}
		}
	}
	next.Columns = make([]ColumnHistory, len(attributes))
	copy(next.Columns, h.Columns)
	for i, attribute := range attributes {
		next.Columns[i].observe(attribute, at)
	}
	return next
}

func (c *ColumnHistory) observe(attribute event.Attribute, at event.Position) {
	if attribute.Dropped {
		if c.DroppedBy == nil {
			c.DroppedBy = &at
		}
		return
	}
	others := slices.DeleteFunc(slices.Clone(c.Names), func(name string) bool { return name == attribute.Name })
	c.Names = append(others, attribute.Name)
	c.WasGenerated = c.WasGenerated || attribute.Generated
	c.HadDefault = c.HadDefault || attribute.HasDefault && !attribute.Generated
	if c.PresentBy == nil && !attribute.Generated {
		c.PresentBy = &at
	}
}

// withImpliedNames adds the names that a change of settings implies. If a setting has moved from a name that no column
// is known to have had, that name is gone since before the History began, and was most likely this column's.
func (h History) withImpliedNames(uses []ColumnUse) History {
	implied := h
	implied.Columns = slices.Clone(h.Columns)
	for _, past := range h.Uses {
		if slices.ContainsFunc(h.Columns, func(c ColumnHistory) bool { return slices.Contains(c.Names, past.Name) }) {
			continue
		}
		for _, use := range uses {
			if number := h.Number(use.Name); number > 0 && use.role() == past.Role {
				column := &implied.Columns[number-1]
				column.Names = append([]string{past.Name}, column.Names...)
			}
		}
	}
	return implied
}

// Number returns the number of the column that had this name when the table was last seen, or 0.
func (h History) Number(name string) int {
	for i := range h.Columns {
		if name != "" && h.Name(i+1) == name {
			return i + 1
		}
	}
	return 0
}

// Name returns the latest name of the column with this number, or "" if it is dropped or there is none.
func (h History) Name(number int) string {
	if number < 1 || number > len(h.Columns) {
		return ""
	}
	column := h.Columns[number-1]
	if column.DroppedBy != nil || len(column.Names) == 0 {
		return ""
	}
	return column.Names[len(column.Names)-1]
}

// IsCurrent reports whether the stream would describe the table, as it was last seen, with this layout's names.
func (h History) IsCurrent(layout *event.Layout) bool {
	var names []string
	for i, column := range h.Columns {
		if column.PresentBy != nil && column.DroppedBy == nil {
			names = append(names, h.Name(i+1))
		}
	}
	return slices.EqualFunc(names, layout.Columns, func(name string, column event.Column) bool { return name == column.Name })
}

// namesToday returns the names that a row's columns have today, given their numbers in the Previous table. It takes the
// columns of the two tables to correspond by name: the last that was seen there, and the first that was seen here.
// A column that was dropped there keeps its name, unless another has taken that.
func (h History) namesToday(layout *event.Layout, numbers alignment) []string {
	names := make([]string, len(numbers))
	for i, number := range numbers {
		name := h.Previous.Name(number)
		if then := layout.Columns[i].Name; name == "" && h.Previous.Number(then) == 0 {
			name = then
		}
		here := slices.IndexFunc(h.Columns, func(c ColumnHistory) bool { return len(c.Names) > 0 && c.Names[0] == name })
		names[i] = cmp.Or(h.Name(here+1), name)
	}
	return names
}

// period is a range of positions, which includes from and excludes until.
type period struct{ from, until event.Position }

var always = period{until: event.Position{Epoch: ^uint32(0), LSN: ^event.LSN(0), Index: ^uint32(0)}}

func (p period) contains(at event.Position) bool {
	return !at.Before(p.from) && at.Before(p.until)
}

// within returns the part of a period that another covers too.
func (p period) within(other period) period {
	if p.from.Before(other.from) {
		p.from = other.from
	}
	if other.until.Before(p.until) {
		p.until = other.until
	}
	return p
}

// periodOf returns the period around a position in which the History has no column appear or disappear. All rows of one
// layout in that period align alike, so they can share a plan.
func (h History) periodOf(at event.Position) period {
	first := event.Position{Epoch: h.FirstEpoch}
	if at.Before(first) {
		return period{until: first}
	}
	around := period{from: first, until: always.until}
	for _, column := range h.Columns {
		for _, seen := range []*event.Position{column.PresentBy, column.DroppedBy} {
			switch {
			case seen == nil || !around.contains(*seen):
			case at.Before(*seen):
				around.until = *seen
			default:
				around.from = *seen
			}
		}
	}
	return around
}
