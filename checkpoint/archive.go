package checkpoint

import "cdcrelay/event"

// DefaultArchiveBytes is Limits.ArchiveBytes for a relay that keeps an archive.
const DefaultArchiveBytes = 4 << 20

// A held row takes rowOverhead for its Event, and valueOverhead for each value's slice and framing.
const rowOverhead, valueOverhead = 96, 32

// heldRows counts the memory of the published rows that wait for the ledger transaction which archives them.
//
// An acknowledgement cannot be refused, so a row is held even when the limit has been reached. From then on nothing more
// is admitted. The rows therefore exceed the limit by no more than what the other budgets held at that moment.
type heldRows struct {
	// limit is 0 if there is no archive.
	limit int
	// waiting rows are in the State's changes, and committing ones in the changes last taken.
	waiting, committing int
}

// receiptOf returns the ledger's line for a published record. With an archive, the line keeps the row and lets go of the
// rest of the record.
func (h *heldRows) receiptOf(record *event.Record) event.Receipt {
	receipt := record.Receipt()
	if h.limit > 0 {
		receipt.Row = new(record.Event)
		h.waiting += record.Size() + rowOverhead + valueOverhead*len(record.Values)
	}
	return receipt
}

func (h *heldRows) full() bool {
	return h.limit > 0 && h.waiting+h.committing >= h.limit
}

// ArchiveDue reports whether so many rows wait for the archive that they should be written now. That is at half the limit,
// so that the next rows can gather during the write.
func (s *State) ArchiveDue() bool {
	return s.rows.limit > 0 && s.rows.waiting >= s.rows.limit/2
}
