package cleanup

import (
	"context"
	"math/rand/v2"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/store"
)

const (
	// sampleSize is how many of an entry's rows are looked up. The others are looked up only if one of those is gone.
	sampleSize = 64
	// looksPerRound is how many new entries, and how many old ones, a round samples without finding a deleted row. Where more
	// have been written, it passes over some between its looks, so that it keeps pace and takes little from a drain.
	looksPerRound = 4
)

// search finds the rows that somebody else has deleted. It follows the new entries, and cycles through the old ones.
// New entries set the pace of that, so an idle relay runs no queries, and a busy one spends little beside delivery.
type search struct {
	// unseen counts the entries written since the last round, and ahead those that the search has yet to pass.
	unseen, ahead int64
	// newest is the last new entry passed, once started. following is set while there may be more.
	newest             int64
	started, following bool
	// oldest is how far the cycle through the old entries has come, and looks is how many more it may look at.
	oldest int64
	looks  int64
	// stride is how many entries were written for each look of this round.
	stride int64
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
		s.looks, s.stride, s.ahead = looksPerRound, s.unseen/looksPerRound, s.ahead+s.unseen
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
	var deleted int
	switch {
	case err != nil:
		return false, err
	case entry == nil:
		s.following, s.ahead = false, 0
		return false, nil
	case !entry.Visible:
		return true, nil
	case expiry.retention == nil:
		deleted, err = forget(ctx, pruner, *entry)
	case entry.Outcome == event.Published:
		// The lines stay until they expire, but a recovery must know now that rows can be missing.
		if _, deleted, err = pruner.Sample(ctx, *entry, sampleSize); deleted > 0 && err == nil {
			err = pruner.NoteDeletes(ctx, *entry, deleted)
		}
	}
	if err != nil {
		return false, err
	}
	s.newest, s.ahead = entry.Seq, s.ahead-1
	if deleted == 0 {
		// The latest entry is never passed over.
		passed := max(0, min(s.stride, s.ahead)-1)
		s.newest, s.ahead = s.newest+passed, s.ahead-passed
	}
	return false, nil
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
	deleted, err := forget(ctx, pruner, *entry)
	if err != nil {
		return false, err
	}
	s.oldest = entry.Seq
	// A look that finds deleted rows does not count against the allowance, so a mass deletion is followed to its end.
	// After any other, the cycle goes on twice as fast as the ledger grows. Chance lets a later cycle see what this one passes over.
	if deleted == 0 {
		s.looks--
		s.oldest += rand.N(4*s.stride + 1)
	}
	return false, nil
}

// forget removes the lines of an entry's deleted rows, if a sample shows that there are any. It returns the sample's count of those.
func forget(ctx context.Context, pruner *store.Pruner, entry store.EntryInfo) (gone int, err error) {
	if gone, _, err = pruner.Sample(ctx, entry, sampleSize); gone > 0 && err == nil {
		_, err = pruner.Forget(ctx, entry)
	}
	return gone, err
}
