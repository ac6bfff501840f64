package erase

import (
	"context"
	"maps"
	"math"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/block"
	"cdcrelay/internal/store"
)

// search finds a key in one relay's tables and records, and works out the store.Erasure.
//
// A row or a copy of one is the key's if its own key column says so. A line of the ledger holds no key, so lines.go goes by
// the evidence that there is.
type search struct {
	*relay
	erasure store.Erasure

	// rows has the ids of the key's rows in each of the relay's tables, and hasRow has them all.
	rows   [][]string
	hasRow map[string]bool
	// copies has the ids of the key's events of which a copy was found, by position. otherCopies are those events of other
	// keys that have the id of one of the key's rows.
	copies, otherCopies map[event.Position]string
	// inSlot counts the key's events in the slot, if slotRead is set.
	inSlot   int
	slotRead bool
	// lines are those that become marks, and marks are those from a run that did not get to report.
	lines []line
	marks []store.FoundLine
	// keyedOtherwise are the published lines that have the key's hash, but of another column or member.
	keyedOtherwise []store.FoundLine
	// unsearched says which of the key's records in Kafka the lines cannot show.
	unsearched store.Unsearched

	// These let a second search skip what held nothing of the key: lastSeq is the newest entry when this search began, seqs are
	// the entries in which it found something, and cleanBlocks are the spool's blocks in which it did not.
	lastSeq     int64
	seqs        map[int64]bool
	cleanBlocks map[event.Position]bool
}

func newSearch(r *relay) *search {
	return &search{
		relay: r, erasure: store.Erasure{Key: event.HashKey([]byte(r.key.text)), Spooled: map[event.Position][]event.Position{}},
		hasRow: map[string]bool{}, copies: map[event.Position]string{}, otherCopies: map[event.Position]string{},
		seqs: map[int64]bool{}, cleanBlocks: map[event.Position]bool{},
	}
}

// searchedAlike reports whether this search was of the same relay, tables and key, so that the next can build on it.
func (s *search) searchedAlike(r *relay) bool {
	return s.slot == r.slot && s.key == r.key && s.settings.Equal(r.settings) &&
		slices.EqualFunc(s.tables, r.tables, func(a, b table) bool { return a.Table() == b.Table() && a.label == b.label })
}

// run searches everything, or with an earlier search only what that one found and what is newer. slot may be nil.
func (s *search) run(ctx context.Context, earlier *search, slot slotReader) (err error) {
	if s.lastSeq, err = s.ledger.LastSeq(ctx); err != nil {
		return err
	}
	var entries store.Entries
	if earlier != nil {
		entries = store.Entries{Listed: slices.Collect(maps.Keys(earlier.seqs)), After: earlier.lastSeq}
		s.hasRow, s.cleanBlocks, s.unsearched = earlier.hasRow, earlier.cleanBlocks, earlier.unsearched
	} else {
		if s.unsearched, err = s.ledger.Unsearched(ctx); err != nil {
			return err
		}
		if err := s.findRows(ctx, nil); err != nil {
			return err
		}
	}
	if err := s.findCopies(ctx, entries, slot); err != nil {
		return err
	}
	byHash, err := s.linesByHash(ctx, entries)
	if err != nil {
		return err
	}
	// A row whose event has not been found stays, unless the earlier search saw it. It may be newer than the slot's reading.
	ids := slices.AppendSeq(slices.AppendSeq([]string{}, maps.Keys(s.hasRow)), maps.Values(s.copies))
	for _, found := range byHash {
		ids = append(ids, found.ID)
	}
	if err := s.findRows(ctx, ids); err != nil {
		return err
	}
	if err := s.chooseLines(ctx, entries, byHash); err != nil {
		return err
	}
	s.unsearched.KeyedOtherwise, err = s.leavesUndecided(ctx)
	return err
}

// findRows looks for the key's rows, among these ids unless that is nil. It refuses rows that cannot be deleted.
func (s *search) findRows(ctx context.Context, among []string) (err error) {
	s.rows, s.hasRow = make([][]string, len(s.tables)), map[string]bool{}
	for i, table := range s.tables {
		if s.rows[i], err = table.IDs(ctx, among); err != nil {
			return err
		}
		if len(s.rows[i]) == 0 {
			continue
		}
		if err := table.CheckDeletable(ctx); err != nil {
			return err
		}
		for _, id := range s.rows[i] {
			s.hasRow[id] = true
		}
	}
	delete(s.hasRow, "")
	s.erasure.RowIDs = slices.Sorted(maps.Keys(s.hasRow))
	return nil
}

// findCopies unpacks every copy, and does not go by the hashes. Those can be of another spelling or another column, and the
// archive can have events whose lines are gone.
func (s *search) findCopies(ctx context.Context, entries store.Entries, slot slotReader) (err error) {
	if slot != nil {
		if err := s.findInSlot(ctx, slot); err != nil {
			return err
		}
	}
	if err := s.findSpooled(ctx); err != nil {
		return err
	}
	err = s.ledger.EachParkedFrom(ctx, event.Position{}, math.MaxInt32, func(parked store.ParkedCopy) error {
		if s.isOwn(parked.Event) {
			s.erasure.Parked = append(s.erasure.Parked, parked.Position)
			s.addUnsent(parked.Event)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.ledger.EachArchived(ctx, entries, func(seq int64, e event.Event) error {
		own := s.isOwn(e)
		if own {
			s.erasure.Archived = append(s.erasure.Archived, e.Position)
		}
		if _, other := s.otherCopies[e.Position]; own || other {
			s.seqs[seq] = true
		}
		return nil
	})
}

func (s *search) findInSlot(ctx context.Context, slot slotReader) (err error) {
	erasedBefore := map[store.ErasedEvent]bool{}
	for _, erased := range s.head.ErasedInSlot {
		erasedBefore[erased] = true
	}
	s.slotRead, err = slot(ctx, s.relay, func(e event.Event) error {
		switch {
		case erasedBefore[store.AsErased(&e)]:
			if _, stored, storedType := s.router.Identify(e); stored != nil && s.key.matches(stored, storedType) && s.covers(e.Layout.Label) {
				s.inSlot++
			}
		case s.isOwn(e):
			s.inSlot++
			s.erasure.Unsettled = append(s.erasure.Unsettled, store.AsErased(&e))
			s.addUnsent(e)
		}
		return nil
	})
	return err
}

func (s *search) findSpooled(ctx context.Context) error {
	blocks, err := s.ledger.SpoolBlocks(ctx)
	if err != nil {
		return err
	}
	var decoder block.Decoder
	for _, end := range blocks {
		if s.cleanBlocks[end] {
			continue
		}
		events, err := s.ledger.SpoolBlock(ctx, &decoder, end)
		if err != nil {
			return err
		}
		others := len(s.otherCopies)
		for _, e := range events {
			if !s.isOwn(e) {
				continue
			}
			s.erasure.Spooled[end] = append(s.erasure.Spooled[end], e.Position)
			if s.head.Progress.Spool.Events == 0 || s.head.Progress.Settled(e.Position) {
				continue
			}
			s.erasure.Unsettled = append(s.erasure.Unsettled, store.AsErased(&e))
			s.erasure.SpooledUnsettled++
			s.addUnsent(e)
		}
		s.cleanBlocks[end] = len(s.erasure.Spooled[end]) == 0 && len(s.otherCopies) == others
	}
	return nil
}

// isOwn reports whether a copy is the key's, and takes note of it. A copy without any key is the key's if its row is, as after
// a migration that added the column and filled it in.
func (s *search) isOwn(e event.Event) bool {
	id, stored, storedType := s.router.Identify(e)
	switch {
	case !s.covers(e.Layout.Label):
	case stored == nil && s.hasRow[id], stored != nil && s.key.matches(stored, storedType):
		s.copies[e.Position] = id
		return true
	case s.hasRow[id]:
		s.otherCopies[e.Position] = id
	}
	return false
}

// addUnsent notes an event that has no line in the ledger.
func (s *search) addUnsent(e event.Event) {
	s.erasure.Unsent = append(s.erasure.Unsent, event.Receipt{ID: s.copies[e.Position], Position: e.Position, CommitTime: e.CommitTime})
}
