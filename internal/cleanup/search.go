package cleanup

import (
	"context"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/store"
)

const (
	// sampleSize is how many of an entry's rows are looked up. The others are looked up only if one of those is gone.
	sampleSize = 64
	// Each new entry allows a look at looksPerEntry old ones, and each round with new entries allows looksPerRound more.
	looksPerEntry = 2
	looksPerRound = 8
	maxLooks      = 1000
)

// search finds the rows that somebody else has deleted. It looks at each new entry once, and cycles through the old ones.
// New entries set the pace of that, so an idle relay runs no queries, and a busy one spends little beside delivery.
type search struct {
	// unseen counts the entries written since the last round.
	unseen int64
	// newest is the last new entry looked at, once started. following is set while there may be more.
	newest             int64
	started, following bool
	// oldest is how far the round of the old entries has come, and looks is how many more it may look at.
	oldest int64
	looks  int64
	// wrapped is set once the cycle has begun again, so that one allowance does not go round a short ledger many times.
	wrapped bool
}

func (s *search) due() bool {
	return s.unseen > 0 || s.following || s.looks > 0
}

func (s *search) run(ctx context.Context, pruner *store.Pruner, expiry *expiry) (err error) {
	if s.unseen > 0 {
		if !s.started {
			// One more, in case another was written since they were counted.
			if s.newest, err = pruner.SeqBeforeNewest(ctx, s.unseen+1); err != nil {
				return err
			}
		}
		s.looks = min(s.looks+looksPerRound+looksPerEntry*s.unseen, maxLooks)
		s.unseen, s.started, s.following, s.wrapped = 0, true, true, false
	}
	for began := time.Now(); s.following && time.Since(began) < turn; {
		if wait, err := s.lookAtNew(ctx, pruner, expiry); err != nil {
			return err
		} else if wait {
			break
		}
	}
	for began := time.Now(); s.looks > 0 && time.Since(began) < turn; {
		if wait, err := s.lookAtOld(ctx, pruner, expiry); err != nil || wait {
			return err
		}
	}
	return nil
}

func (s *search) lookAtNew(ctx context.Context, pruner *store.Pruner, expiry *expiry) (wait bool, err error) {
	entry, err := pruner.EntryAfter(ctx, s.newest)
	switch {
	case err != nil:
		return false, err
	case entry == nil:
		s.following = false
		return false, nil
	case !entry.Visible:
		return true, nil
	case expiry.retention == nil:
		_, err = forget(ctx, pruner, *entry)
	case entry.Outcome == event.Published:
		// The lines stay until they expire, but a recovery must know now that rows can be missing.
		var deleted int
		if _, deleted, err = pruner.Sample(ctx, *entry, sampleSize); deleted > 0 && err == nil {
			err = pruner.NoteDeletes(ctx, *entry, deleted)
		}
	}
	if err == nil {
		s.newest = entry.Seq
	}
	return false, err
}

func (s *search) lookAtOld(ctx context.Context, pruner *store.Pruner, expiry *expiry) (wait bool, err error) {
	entry, err := pruner.EntryAfter(ctx, s.oldest)
	if err != nil {
		return false, err
	}
	// With a retention, expiry deals with the entries beyond its front, so only those that it has left behind are searched.
	if entry == nil || expiry.retention != nil && entry.Seq > expiry.front {
		if s.wrapped {
			s.looks = 0
		}
		s.oldest, s.wrapped = 0, true
		return false, nil
	}
	if !entry.Visible {
		return true, nil
	}
	emptied, err := forget(ctx, pruner, *entry)
	if err != nil {
		return false, err
	}
	s.oldest = entry.Seq
	// A look that removes its entry does not count against the allowance, so a mass deletion is followed to its end.
	if !emptied {
		s.looks--
	}
	return false, nil
}

// forget removes the lines of an entry's deleted rows, if a sample shows that there are any.
func forget(ctx context.Context, pruner *store.Pruner, entry store.EntryInfo) (emptied bool, err error) {
	if gone, _, err := pruner.Sample(ctx, entry, sampleSize); gone == 0 || err != nil {
		return false, err
	}
	result, err := pruner.Forget(ctx, entry)
	return result.Kept == 0, err
}
