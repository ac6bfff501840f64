package store

import (
	"context"
	"fmt"
	"time"

	"cdcrelay/event"
)

// Replayable is the part of the ledger from which cleanup has taken nothing. From and To are written as the flags of `replay` take them.
type Replayable struct {
	From     string    `json:"from"`
	To       string    `json:"to"`
	FromTime time.Time `json:"from_time"`
	ToTime   time.Time `json:"to_time"`
}

// Replayable returns the range that can be replayed, or nil if there is none. It does not read the outbox's rows.
func (s *Store) Replayable(ctx context.Context, head *Head) (*Replayable, error) {
	spans, err := s.Spans(ctx, head.Pruned)
	return ReplayableOf(spans, head), err
}

// ReplayableOf is Store.Replayable for spans that the caller has read already.
func ReplayableOf(spans []Span, head *Head) *Replayable {
	if len(spans) == 0 {
		return nil
	}
	first, last, parts := spans[0], spans[len(spans)-1], event.PositionParts{Epoch: head.Epoch() > 0}
	available := &Replayable{
		From: head.Pruned.Earliest(spans).Text(parts), To: event.Position{Epoch: last.Epoch, LSN: last.LastLSN}.Text(parts),
		FromTime: first.FirstCommit.UTC(), ToTime: last.LastCommit.UTC(),
	}
	if cut := head.Pruned.CommitTime; cut != nil && !available.FromTime.After(*cut) {
		available.FromTime = cut.Add(time.Microsecond).UTC()
	}
	return available
}

func (r *Replayable) String() string {
	if r == nil {
		return "nothing"
	}
	return fmt.Sprintf("%s to %s (%s to %s)", r.From, r.To, r.FromTime.Format(time.RFC3339Nano), r.ToTime.Format(time.RFC3339Nano))
}

// Above returns the lowest position from which no published event has been taken off the ledger.
func (p Pruned) Above() event.Position {
	if p.CommitTime == nil {
		return event.Position{}
	}
	return event.Position{Epoch: p.Epoch, LSN: p.LSN + 1}
}

// Earliest returns the position that `--from earliest` means: the first listed event above all that was pruned.
func (p Pruned) Earliest(spans []Span) event.Position {
	if len(spans) > 0 {
		if listed := (event.Position{Epoch: spans[0].Epoch, LSN: spans[0].FirstLSN}); p.Above().Before(listed) {
			return listed
		}
	}
	return p.Above()
}
