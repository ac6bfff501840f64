package pipeline

import "cdcrelay/event"

// Batcher gathers records until there are MaxRecords of them, or their sizes add up to MaxBytes.
type Batcher struct {
	MaxRecords, MaxBytes int

	records []*event.Record
	bytes   int
}

// Add appends a record, and reports whether the batch is now full.
func (b *Batcher) Add(record *event.Record, size int) (full bool) {
	b.records, b.bytes = append(b.records, record), b.bytes+size
	return len(b.records) >= b.MaxRecords || b.bytes >= b.MaxBytes
}

// Empty reports whether nothing has been added since the last Take.
func (b *Batcher) Empty() bool { return len(b.records) == 0 }

// Take returns the batch, which the caller may keep, and starts the next.
func (b *Batcher) Take() []*event.Record {
	taken := b.records
	b.records, b.bytes = make([]*event.Record, 0, len(taken)), 0
	return taken
}
