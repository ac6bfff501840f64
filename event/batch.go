package event

// Batch is a run of records, in the order of their positions. It may be empty.
type Batch struct {
	Records []*Record
	// With these records, the reader has had every transaction that committed below Reached.
	Reached LSN
}
