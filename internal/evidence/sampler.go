package evidence

import (
	"context"

	"cdcrelay/event"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
)

// Sampler keeps the head's counters up to date while the relay streams, so that a later gap is judged by its own deletes alone.
// Its zero value is ready. Use a new one for each session.
type Sampler struct {
	// waiting was read at the WAL position at, and is stored once the ledger has passed that.
	waiting *store.Counters
	restart bool
	at      event.LSN
	asked   bool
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
	now, err := ledger.ReadCounters(ctx, box.Rows, box.Table.FamilyOIDs())
	if err != nil || !isNews(stored, &now) {
		return err
	}
	*s = Sampler{waiting: &now, restart: !now.Continues(stored)}
	s.at, err = ledger.WALEnd(ctx)
	return err
}

// Forget drops counters that have not been stored yet. A reconciliation stores its own.
func (s *Sampler) Forget() {
	*s = Sampler{}
}

func isNews(stored, now *store.Counters) bool {
	if stored == nil || stored.Era != now.Era {
		return true
	}
	before, total := stored.Total(), now.Total()
	return now.Era != "" && (total.Inserts > now.Tally.InsertsKnown || total.Deletes > now.Tally.DeletesKnown || total.Updates != before.Updates ||
		surplusMatches(now) != surplusMatches(stored))
}

// surplusMatches counts the lines that have left the ledger with no DELETE to match, as a dropped partition's do.
func surplusMatches(c *store.Counters) int64 {
	return max(0, c.Tally.DeletesMatched-c.Total().Deletes)
}
