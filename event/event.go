// Package event holds the types that the relay's stages share, so that no stage imports another.
package event

import (
	"slices"
	"time"
)

// Column describes one value of a row.
type Column struct {
	Name string
	// Type is the OID of the column's type, or of the base type for a domain over a built-in one.
	Type uint32
}

// Layout is the shape of a row. Rows of one shape share one Layout, which never changes,
// so its address can key a cache.
type Layout struct {
	Columns []Column
	// Table is the OID of the table that the row was inserted into, with the columns that it had then.
	// It is 0 for a row that has just been read from the outbox, whose columns have today's names.
	Table uint32
	// Label is that of the row's table.
	Label Label
	// Modifiers has each column's type modifier, such as a numeric's scale. It is nil if they are not known.
	Modifiers []int32
}

// FirstUserOID is the lowest OID that Postgres gives to anything that is not built in.
const FirstUserOID = 16384

// UnknownModifier stands for the modifier of a domain, which the stream does not give.
const UnknownModifier = -2

// Modifier returns the type modifier of the column at this index, or UnknownModifier.
func (l *Layout) Modifier(index int) int32 {
	if index < 0 || index >= len(l.Modifiers) {
		return UnknownModifier
	}
	return l.Modifiers[index]
}

// Equal reports whether rows of both layouts are read alike.
func (l *Layout) Equal(other *Layout) bool {
	return l.Table == other.Table && l.Label == other.Label && slices.Equal(l.Columns, other.Columns) && slices.Equal(l.Modifiers, other.Modifiers)
}

// Event is one row inserted into the outbox.
type Event struct {
	Position   Position
	CommitTime time.Time
	Layout     *Layout
	// Values are in Postgres's text format, in the layout's order. NULL is nil; an empty value is not.
	Values [][]byte
}

// Size is the number of bytes in the row's values.
func (e *Event) Size() int {
	size := 0
	for _, value := range e.Values {
		size += len(value)
	}
	return size
}
