package checkpoint

import (
	"slices"

	"cdcrelay/event"
)

// spool is the queue in front of the window, while events are being stored in Postgres so that the slot can move.
//
// Each ledger transaction stores every event that has been read and is not settled, whether or not the publisher has it.
// After that, the stream need never send those events again. Events still enter the window in the order of their
// positions, and settle as any others do:
//
//	stream ─▶ unstored ─▶ blocks in Postgres ─▶ fetched ─▶ window
//	              └───── if no block is waiting to be read ───┘
type spool struct {
	on bool
	// acknowledged is set once the broker has taken an event since spooling began.
	acknowledged bool
	// shrank is set if a spooled event has settled since the last ledger transaction.
	shrank bool
	// stored is what the head will hold after the next ledger transaction, apart from the events in unstored.
	stored event.SpoolProgress

	// unstored has been read since the last ledger transaction, and costs unstoredCost. The stream has come to reached.
	unstored     []*event.Record
	unstoredCost int
	reached      event.LSN

	// NextBatch has given out every unsettled event below passed, which includes the first given of unstored.
	// It has also told of the stream's progress up to givenReached.
	passed       event.Position
	given        int
	givenReached event.LSN
	// fetched is a block that has been read back, and not given out yet.
	fetched *event.Batch
}

func newSpool(progress event.Progress) spool {
	return spool{on: progress.Spool.Events > 0, stored: progress.Spool, reached: progress.Resume(), passed: progress.FirstUnsettled()}
}

// hasUnread reports whether Postgres holds blocks that have yet to be read back.
func (p *spool) hasUnread() bool {
	return p.stored.Events > 0 && p.passed.Before(p.stored.Next)
}

// noteSettled keeps the count of spooled events.
func (p *spool) noteSettled(position event.Position) {
	if p.stored.Events > 0 && position.Before(p.stored.Next) {
		p.stored.Events--
		p.shrank = true
	}
}

func (p *spool) add(record *event.Record) {
	if !record.Position.Before(p.stored.Next) {
		p.unstored, p.unstoredCost = append(p.unstored, record), p.unstoredCost+Cost(record)
	}
}

// Spooling reports whether the stream's batches must go to Spool, and be admitted only as NextBatch gives them out.
// It lasts until the broker has taken an event again, and every spooled event is settled.
func (s *State) Spooling() bool {
	return s.spool.on
}

// StartSpooling has the next ledger transaction store the unsettled events, and all that follow. Pass the part of the
// latest batch that has not been admitted, and go on admitting that.
func (s *State) StartSpooling(waiting event.Batch) {
	p := &s.spool
	if p.on {
		return
	}
	for _, record := range slices.Concat(s.window.unsettledRecords(), waiting.Records) {
		p.add(record)
	}
	p.on, p.acknowledged, p.given = true, false, len(p.unstored)
	p.reached = max(s.window.reached, waiting.Reached)
	p.givenReached = p.reached
}

// SpoolFull reports whether a ledger transaction has to store what was read before Spool may be called again.
func (s *State) SpoolFull() bool {
	return s.spool.unstoredCost >= s.limits.BlockBytes
}

// Unspooled reports whether events have been read for the spool that no ledger transaction has taken yet.
func (s *State) Unspooled() bool {
	return len(s.spool.unstored) > 0
}

// SpoolReached is how far the slot may move, by virtue of the spool, once the present changes have committed.
func (s *State) SpoolReached() event.LSN {
	if !s.spool.on {
		return s.spool.stored.Reached
	}
	return s.spool.reached
}

// Spooled is the number of events in the spool that are not settled.
func (s *State) Spooled() int64 {
	return s.spool.stored.Events
}

// Spool takes the stream's next batch. It leaves out the events that are in the spool already.
func (s *State) Spool(batch event.Batch) {
	for _, record := range batch.Records {
		s.spool.add(record)
	}
	s.spool.reached = max(s.spool.reached, batch.Reached)
}

// NextBlock reports whether to read a block back now, and the position that the block must reach past.
// Ask only while no ledger transaction is under way, and give the block to Fetched.
func (s *State) NextBlock() (from event.Position, wanted bool) {
	return s.spool.passed, s.spool.fetched == nil && s.spool.hasUnread()
}

// Fetched takes the block that NextBlock asked for, routed under today's settings, and the position that follows it.
func (s *State) Fetched(records []*event.Record, next event.Position) {
	p := &s.spool
	batch := event.Batch{Records: slices.DeleteFunc(records, func(r *event.Record) bool { return r.Position.Before(p.passed) })}
	if last := len(batch.Records) - 1; last >= 0 {
		// The last event's transaction may go on in the next block, but all before it are complete.
		batch.Reached = batch.Records[last].Position.LSN
	}
	p.fetched, p.passed = &batch, next
}

// Queued reports whether NextBatch has more to give, now or after a block has been read back.
func (s *State) Queued() bool {
	p := &s.spool
	return p.on && (p.fetched != nil || p.hasUnread() || p.given < len(p.unstored) || p.givenReached < p.reached)
}

// NextBatch gives out the oldest events that have not been admitted, if they are in memory. Admit all of a batch before
// asking for the next.
func (s *State) NextBatch() (batch event.Batch, ok bool) {
	p := &s.spool
	switch {
	case !s.Queued():
		return batch, false
	case p.fetched != nil:
		batch, p.fetched = *p.fetched, nil
		return batch, true
	case p.hasUnread():
		return batch, false
	}
	batch = event.Batch{Records: slices.Clone(p.unstored[p.given:]), Reached: p.reached}
	p.given, p.givenReached = len(p.unstored), p.reached
	return batch, true
}

// takeSpooled adds the spool's part to the changes of a ledger transaction, or ends the spooling if it has done its job.
func (s *State) takeSpooled(changes *event.Changes) {
	p := &s.spool
	changes.SpoolShrank, p.shrank = p.shrank, false
	if p.on && p.acknowledged && p.stored.Events == 0 && !s.Queued() {
		*p, changes.SpoolEnded = spool{stored: p.stored}, true
	}
	if p.on {
		// The transaction deletes the blocks whose events are all settled, so those must not be asked for.
		p.passTo(changes.Progress.FirstUnsettled())
		if p.stored.Events == 0 {
			p.passTo(p.stored.Next)
		}
		if p.given > 0 {
			p.passTo(p.unstored[p.given-1].Position.Successor())
		}
		changes.Spooled = p.takeBlocks(s.limits.BlockBytes, s.Settled)
	}
	changes.Progress.Spool = p.stored
}

func (p *spool) passTo(position event.Position) {
	if p.passed.Before(position) {
		p.passed = position
	}
}

// takeBlocks cuts the unstored events that are not settled into blocks of about this cost.
func (p *spool) takeBlocks(blockCost int, settled func(event.Position) bool) (blocks []event.SpoolBlock) {
	cost := blockCost
	for _, record := range p.unstored {
		if settled(record.Position) {
			continue
		}
		if cost >= blockCost {
			blocks, cost = append(blocks, event.SpoolBlock{From: p.stored.Next}), 0
		}
		last := &blocks[len(blocks)-1]
		last.Records, cost = append(last.Records, record), cost+Cost(record)
		p.stored.Next = record.Position.Successor()
		p.stored.Events++
	}
	p.stored.Reached = p.reached
	p.unstored, p.unstoredCost, p.given = nil, 0, 0
	return blocks
}
