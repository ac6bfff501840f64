package erase

import (
	"context"
	"maps"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/store"
)

// line is one that becomes a mark.
type line struct {
	store.FoundLine
	// rekeyed is set if the event's row has the key, and the event was published under another hash.
	rekeyed bool
}

// linesByHash returns the lines that have the key's hash, and sets aside the marks and those that were keyed otherwise.
func (s *search) linesByHash(ctx context.Context, entries store.Entries) (lines []store.FoundLine, err error) {
	found, err := s.ledger.LinesWithKeys(ctx, entries, s.key.hashes())
	for _, l := range found {
		s.seqs[l.Seq] = true
		switch {
		case !s.covers(s.labelOf(l.ID)):
		case l.Outcome == event.Erased:
			s.marks = append(s.marks, l)
		case s.hashedKeyColumn(l):
			lines = append(lines, l)
		case l.Outcome == event.Published:
			s.keyedOtherwise = append(s.keyedOtherwise, l)
		}
	}
	return lines, err
}

// leavesUndecided reports whether a line that was keyed otherwise has neither a row that says whose it is, nor a copy with the
// key. It may well be the key's: a setting often moves from a column to the member that the column was filled from.
func (s *search) leavesUndecided(ctx context.Context) (bool, error) {
	var ids []string
	for _, l := range s.keyedOtherwise {
		if _, copied := s.copies[l.Position]; !copied && !s.hasRow[l.ID] {
			ids = append(ids, l.ID)
		}
	}
	if len(ids) == 0 {
		return false, nil
	}
	otherRows, err := s.rowsOfOtherKeys(ctx, ids)
	return slices.ContainsFunc(ids, func(id string) bool { _, other := otherRows[id]; return !other }), err
}

// chooseLines decides which lines become marks. A line is the key's if one of these holds:
//
//   - A copy of its event has the key.
//   - It has the key's hash, unless its row has another key and still holds what was published.
//   - It is the newest for the id of one of the key's rows, and that row has no other event. This finds the lines from before
//     the upgrade, and those of skipped rows. The line stays if a copy of its event or a second row with its id has another key.
func (s *search) chooseLines(ctx context.Context, entries store.Entries, byHash []store.FoundLine) error {
	// explained has the ids whose events have been found, and located the positions that have a line or cannot have one.
	explained, located := map[string]bool{}, map[event.Position]bool{}
	for _, unsent := range s.erasure.Unsent {
		explained[unsent.ID], located[unsent.Position] = true, true
	}
	for _, l := range byHash {
		explained[l.ID], located[l.Position] = true, true
	}
	wanted := slices.DeleteFunc(slices.Clone(s.erasure.RowIDs), func(id string) bool { return explained[id] })
	for position, id := range s.copies {
		if explained[id] = true; !located[position] {
			wanted = append(wanted, id)
		}
	}
	byID, err := s.ledger.LinesWithIDs(ctx, entries, wanted)
	if err != nil {
		return err
	}
	otherRows, err := s.rowsOfOtherKeys(ctx, slices.AppendSeq(wanted, maps.Keys(explained)))
	if err != nil {
		return err
	}

	for _, l := range byHash {
		_, copied := s.copies[l.Position]
		if checksum, other := otherRows[l.ID]; copied || !other || checksum != l.PayloadChecksum {
			s.lines = append(s.lines, line{FoundLine: l})
		}
	}
	// staying has the ids of the key's rows whose events are another key's.
	staying := map[string]bool{}
	for _, id := range s.otherCopies {
		staying[id] = !explained[id]
	}
	for _, l := range slices.Backward(byID) {
		s.seqs[l.Seq] = true
		_, copied := s.copies[l.Position]
		_, twin := otherRows[l.ID]
		switch {
		case l.Outcome == event.Erased || located[l.Position]:
		case copied:
			s.lines = append(s.lines, line{FoundLine: l})
		case explained[l.ID] || staying[l.ID] || l.Part > 0:
		case twin:
			staying[l.ID] = true
		default:
			explained[l.ID] = true
			s.lines = append(s.lines, line{l, l.KeyHash != event.NoKeyHash && s.hashedKeyColumn(l)})
		}
	}

	for _, l := range s.lines {
		s.erasure.Lines = append(s.erasure.Lines, l.LinePlace)
		if _, other := otherRows[l.ID]; other && l.Part == 0 {
			s.erasure.OtherRows = append(s.erasure.OtherRows, l.ID)
		}
	}
	s.erasure.Unlisted = slices.DeleteFunc(slices.Clone(s.erasure.RowIDs), func(id string) bool { return explained[id] || staying[id] })
	return s.tally(ctx, staying, otherRows)
}

// rowsOfOtherKeys gives the payload checksum of each outbox row that has one of the ids and another key.
func (s *search) rowsOfOtherKeys(ctx context.Context, ids []string) (map[string]uint32, error) {
	byLabel, checksums := map[event.Label][]string{}, map[string]uint32{}
	for _, id := range ids {
		byLabel[s.labelOf(id)] = append(byLabel[s.labelOf(id)], id)
	}
	for _, table := range s.tables {
		if table.outbox == nil || len(byLabel[table.label]) == 0 {
			continue
		}
		payload := s.settings.PayloadColumn
		if table.outbox.Column(payload) == nil {
			payload = ""
		}
		found, err := table.OtherKeys(ctx, byLabel[table.label], payload)
		if err != nil {
			return nil, err
		}
		maps.Copy(checksums, found)
	}
	return checksums, nil
}

// tally accounts for the erasure in the evidence about deleted rows (package evidence), so that it does not look like a loss.
// Each event that is listed for the first time explains an insert, and each deleted row a delete. So does each event whose
// row others have deleted, since its line or its copy will no longer show that.
func (s *search) tally(ctx context.Context, staying map[string]bool, otherRows map[string]uint32) error {
	tally, tallied := &s.erasure.Tally, map[string]bool{}
	for i, table := range s.tables {
		if !table.tallied {
			continue
		}
		for _, id := range s.rows[i] {
			tallied[id] = true
			tally.DeletesKnown++
			if !staying[id] { // A line that stays is matched when cleanup finds its row gone.
				tally.DeletesMatched++
			}
		}
	}
	deletedByOthers := func(id string) bool {
		_, other := otherRows[id]
		return id != "" && !s.hasRow[id] && !other && !s.rowsLeft && s.isRead(id)
	}
	// An unfinished recovery has listed events from the table that the slot still holds.
	recovered := map[string]bool{}
	for _, l := range s.lines {
		if l.Position.FromTable() {
			recovered[l.ID] = true
		}
		if !l.Tallied && deletedByOthers(l.ID) {
			tally.DeletesMatched++
		}
	}
	tally.InsertsKnown = -int64(len(s.erasure.Parked)) // Those were counted when they were parked.
	for _, unsent := range s.erasure.Unsent {
		if recovered[unsent.ID] {
			continue
		}
		if tally.InsertsKnown++; deletedByOthers(unsent.ID) {
			tally.DeletesMatched++
		}
	}
	tally.InsertsKnown = max(0, tally.InsertsKnown)
	// A row in doubt may have been listed once.
	inDoubt, err := s.ledger.InDoubt(ctx, s.erasure.Unlisted)
	for _, id := range s.erasure.Unlisted {
		if tallied[id] && !inDoubt[id] {
			tally.InsertsKnown++
		}
	}
	return err
}
