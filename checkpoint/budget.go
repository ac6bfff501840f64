package checkpoint

import "cdcrelay/event"

// recordOverhead is the memory that a record takes beyond its Footprint: the structs, headers and queue slots.
const recordOverhead = 1024

// Cost is what a record takes from a Budget.
func Cost(record *event.Record) int {
	return record.Footprint() + recordOverhead
}

// Budget bounds the bytes in memory. Ask Fits, then Add, and later Free the same amount.
type Budget struct {
	limit, used int
}

// NewBudget returns an empty Budget.
func NewBudget(limit int) Budget {
	return Budget{limit: limit}
}

// Fits reports whether there is room for cost. An empty Budget fits anything, so that no event is too large to move.
func (b *Budget) Fits(cost int) bool {
	return b.used == 0 || b.used+cost <= b.limit
}

// Add takes from the Budget.
func (b *Budget) Add(cost int) {
	b.used += cost
}

// Free gives back what Add took.
func (b *Budget) Free(cost int) {
	b.used -= cost
}
