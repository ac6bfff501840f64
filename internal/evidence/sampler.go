package evidence

import (
	"context"

	"cdcrelay/event"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
)

// sequenceSlack is how far the sequence may run ahead of the counted inserts before that is worth a write.
// It is always ahead by the inserts that have yet to be reported.
const sequenceSlack = 1000

// Sampler keeps the head's counters up to date while the relay streams, so that a later gap is judged by its own deletes alone.
// Its zero value is ready. Use a new one for each session.
type Sampler struct {
	// waiting was read at the WAL position at, and is stored once the ledger has passed that.
	waiting *store.Counters
	restart bool
	at      event.LSN
	asked   bool
	// last is the previous reading, whether or not it was stored.
	last *store.Counters
}

// Sample takes an outbox that was opened just now, and found sound and reconciled. It reads only statistics, and
// writes only if they show something that the relay cannot account for, so a database at rest stays at rest.
func (s *Sampler) Sample(ctx context.Context, ledger *store.Store, box *preflight.Outbox) error {
	if s.waiting != nil {
		if box.Head.Progress.Confirmable >= s.at {
			counters := *s.waiting
			s.waiting = nil
			return ledger.SetCounters(ctx, counters, s.restart)
		}
		if s.asked {
			return nil
		}
		s.asked = true
		return ledger.AskForProgress(ctx)
	}
	stored, err := ledger.StoredCounters(ctx)
	if err != nil {
		return err
	}
	now, err := ledger.ReadCounters(ctx, box.FamilyOIDs())
	if err != nil {
		return err
	}
	restart := now.StatsRun != "" && (!now.Continues(stored) || s.last != nil && !now.Continues(s.last))
	if s.last = &now; !restart && !isNews(stored, &now) {
		return nil
	}
	s.waiting, s.restart, s.asked = &now, restart, false
	s.at, err = ledger.WALEnd(ctx)
	return err
}

// Forget drops counters that have not been stored yet. A reconciliation stores its own.
func (s *Sampler) Forget() {
	*s = Sampler{}
}

func isNews(stored, now *store.Counters) bool {
	if stored == nil || stored.StatsRun != now.StatsRun {
		return true
	}
	before, total := stored.Total(), now.Total()
	return now.StatsRun != "" && (total.Inserts > now.Tally.InsertsKnown || total.Deletes > now.Tally.DeletesKnown || total.Updates != before.Updates ||
		now.Uncounted(stored) > sequenceSlack || now.Unpublished != stored.Unpublished ||
		surplusMatches(now) != surplusMatches(stored))
}

// surplusMatches counts the lines that have left the ledger with no DELETE to match, as when two lines had one id.
func surplusMatches(c *store.Counters) int64 {
	return max(0, c.Tally.DeletesMatched-c.Total().Deletes)
}
