package replay

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

// scope is the range that was asked for, held against one snapshot of the database.
type scope struct {
	view    *store.Snapshot
	head    *store.Head
	now     store.ServerNow
	spans   []store.Span
	excerpt store.Range
}

func (s *scope) resolve(ctx context.Context, from, to Bound) (err error) {
	excerpt := &s.excerpt
	excerpt.Since, excerpt.Until = from.moment(s.now.Time, false), to.moment(s.now.Time, true)
	if excerpt.Since != nil && excerpt.Since.After(s.now.Time) {
		return s.refuse("--from %s is in the future: the database's clock says %s", spellTime(*excerpt.Since), spellTime(s.now.Time))
	}
	if excerpt.From, err = s.locate(ctx, "--from", from, event.Position{}); err != nil {
		return err
	}
	if excerpt.To, err = s.locate(ctx, "--to", to, endOfTime); err != nil {
		return err
	}
	if !to.hasIndex {
		excerpt.To.Index = endOfTime.Index
	}
	backwards := excerpt.To.Before(excerpt.From) || excerpt.Since != nil && excerpt.Until != nil && excerpt.Until.Before(*excerpt.Since)
	switch {
	case backwards && from.kind != earliest:
		return problem.New(problem.Usage, "--to %s is before --from %s", s.spellTo(), s.spellFrom()).WithFix("give the older end as --from")
	case backwards, from.kind == earliest && s.endsWithinPruned():
		return s.refuse("--to %s is before the earliest event", s.spellTo())
	}
	return nil
}

// locate returns open for a Bound that is no position.
func (s *scope) locate(ctx context.Context, flag string, bound Bound, open event.Position) (position event.Position, err error) {
	if bound.kind == earliest {
		return s.head.Pruned.Earliest(s.spans), nil
	}
	if bound.kind != atPosition {
		return open, nil
	}
	position = bound.position
	if !bound.hasEpoch {
		if position.Epoch, err = s.epochOf(ctx, flag, position.LSN); err != nil {
			return position, err
		}
	}
	// Between a restore and its recovery, the ledger is ahead of the server.
	end := event.Position{Epoch: s.head.Epoch(), LSN: max(s.now.LSN, s.head.Progress.Confirmable), Index: endOfTime.Index}
	if end.Before(position) {
		return position, s.refuse("%s %s is in the future: the WAL ends at %s", flag, spellPosition(position, max(position.Epoch, end.Epoch)), s.spell(end))
	}
	return position, nil
}

// epochOf finds the history that an LSN belongs to. Its size proves nothing: an old history may have
// gone on beyond the backup, through the same LSNs that the new one uses.
func (s *scope) epochOf(ctx context.Context, flag string, lsn event.LSN) (uint32, error) {
	current := s.head.Epoch()
	if len(s.spans) == 0 || s.spans[0].Epoch == current {
		return current, nil
	}
	epochs, err := s.view.EpochsWithCommit(ctx, lsn)
	if err != nil {
		return 0, err
	}
	if len(epochs) == 1 {
		return epochs[0], nil
	}
	var choices []string
	for _, span := range s.spans {
		if span.Epoch != current {
			choices = append(choices, fmt.Sprintf("%d:%s for the history whose last event was at %s", span.Epoch, lsn, spellTime(span.LastCommit)))
		}
	}
	return 0, s.refuse("%s %s is ambiguous, because a restore or an upgrade began the LSNs anew", flag, lsn).
		WithFix("give a time, or write %s, or %d:%s for today's", strings.Join(choices, ", "), current, lsn)
}

// startsWithinPruned reports whether cleanup may have taken events of the range.
func (s *scope) startsWithinPruned() bool {
	pruned := s.head.Pruned
	if since := s.excerpt.Since; since != nil {
		return pruned.CommitTime != nil && !since.After(*pruned.CommitTime)
	}
	return s.excerpt.From.Before(pruned.Above())
}

func (s *scope) endsWithinPruned() bool {
	until, cut := s.excerpt.Until, s.head.Pruned.CommitTime
	return until != nil && cut != nil && !until.After(*cut)
}

// undelivered counts the rows that the relay still owes, unless they must all lie beyond the range's end.
// The head alone cannot tell: it stays behind the WAL for as long as the outbox is quiet.
func (s *scope) undelivered(ctx context.Context) (int64, error) {
	if s.openEnded() {
		return 0, nil
	}
	if s.head.State == store.StateReady {
		settled := event.Position{Epoch: s.head.Epoch(), LSN: s.head.Progress.Confirmable}
		passed := s.excerpt.To.Before(settled)
		if until := s.excerpt.Until; until != nil {
			var err error
			if passed, err = s.view.SettledAfter(ctx, *until, settled); err != nil {
				return 0, err
			}
		}
		if passed {
			return 0, nil
		}
	}
	return s.view.CountUnlisted(ctx)
}

// openEnded ranges end where the ledger does. So does one that ends in the future, such as today.
func (s *scope) openEnded() bool {
	until := s.excerpt.Until
	return s.excerpt.To == endOfTime && (until == nil || until.After(s.now.Time))
}

func (s *scope) spell(position event.Position) string {
	return spellPosition(position, s.head.Epoch())
}

func (s *scope) spellFrom() string {
	if since := s.excerpt.Since; since != nil {
		return spellTime(*since)
	}
	return s.spell(s.excerpt.From)
}

// spellTo is empty if no end was given.
func (s *scope) spellTo() string {
	switch to := s.excerpt.To; {
	case s.excerpt.Until != nil:
		return spellTime(*s.excerpt.Until)
	case to == endOfTime:
		return ""
	case to.Index == 0:
		return s.spell(to) + "#0"
	default:
		return s.spell(to)
	}
}

// refuse says what can be replayed instead.
func (s *scope) refuse(format string, args ...any) *problem.Error {
	return problem.New(problem.Setup, format+". The ledger can replay %s", append(slices.Clip(args), store.ReplayableOf(s.spans, s.head))...).
		WithFix("choose --from and --to within that range")
}
