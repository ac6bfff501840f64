package cleanup

import (
	"context"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/store"
)

const (
	// sampleSize rows of an entry are looked up, and all of them only if one of those is gone.
	sampleSize = 64
	// Each new entry pays for a look at looksPerEntry old ones, and each round with any for looksPerRound more.
	looksPerEntry = 2
	looksPerRound = 8
	maxLooks      = 1000
)

// search finds the rows that somebody else has deleted. It looks at each new entry once, and goes round
// the old ones at a pace that new entries set, so that it is no poll, and costs little beside delivery.
type search struct {
	// unseen counts the entries written since the last round.
	unseen int64
	// newest is the last new entry looked at, once started. following is set while there may be more.
	newest             int64
	started, following bool
	// oldest is how far the round of the old entries has come, and looks is how many more it may look at.
	oldest int64
	looks  int64
	// wrapped keeps the same looks from going round a short ledger again and again.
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
		var gone int
		if gone, err = pruner.Sample(ctx, *entry, sampleSize); gone > 0 && err == nil {
			err = pruner.NoteDeletes(ctx, *entry, gone)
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
	// With a retention, only what expiry has passed over is left to find.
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
	// An entry goes only once, so that look is free, and a mass deletion is followed to its end.
	if !emptied {
		s.looks--
	}
	return false, nil
}

func forget(ctx context.Context, pruner *store.Pruner, entry store.EntryInfo) (emptied bool, err error) {
	if gone, err := pruner.Sample(ctx, entry, sampleSize); gone == 0 || err != nil {
		return false, err
	}
	result, err := pruner.Forget(ctx, entry)
	return result.Kept == 0, err
}
