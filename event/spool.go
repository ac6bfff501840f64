package event

// SpoolProgress says how much of the stream the spool has taken. It is zero for a relay that has never spooled.
type SpoolProgress struct {
	// Next is just above the last event that was spooled. Every event below it is settled, or is in the spool.
	Next Position
	// Every event that committed below Reached is settled, or is in the spool.
	Reached LSN
	// Events counts the spooled events that are not settled yet.
	Events int64
}

// SpoolBlock is a run of unsettled events that the spool stores together.
type SpoolBlock struct {
	// From is just above the last event of the block before. It lets a reader tell that no block is missing.
	From    Position
	Records []*Record
}

// Next is the From of the block that follows.
func (b SpoolBlock) Next() Position {
	return b.Records[len(b.Records)-1].Position.Successor()
}

// SpoolSettledBelow is a position below which the spool holds no unsettled event, so that the blocks there can go.
func (p Progress) SpoolSettledBelow() Position {
	if p.Spool.Events == 0 {
		return p.Spool.Next
	}
	return p.FirstUnsettled()
}
