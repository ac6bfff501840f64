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

// scope is the range that was asked for, as resolved in the first snapshot of the database.
type scope struct {
	// snapshot is the present one. If outboxErr is set, it cannot read the outbox, and the error says why.
	snapshot  *store.Snapshot
	outboxErr error

	head     *store.Head
	now      store.ServerNow
	spans    []store.Span
	selected store.Range
}

func (s *scope) resolve(ctx context.Context, from, to Bound) (err error) {
	selected := &s.selected
	selected.Since, selected.Until = from.moment(s.now.Time, false), to.moment(s.now.Time, true)
	if selected.Since != nil && selected.Since.After(s.now.Time) {
		return s.refuse("--from %s is in the future: the database's clock says %s", formatTime(*selected.Since), formatTime(s.now.Time))
	}
	if selected.From, err = s.locate(ctx, "--from", from, event.Position{}); err != nil {
		return err
	}
	if selected.To, err = s.locate(ctx, "--to", to, endOfTime); err != nil {
		return err
	}
	if !to.hasIndex {
		selected.To.Index = endOfTime.Index
	}
	backwards := selected.To.Before(selected.From) || selected.Since != nil && selected.Until != nil && selected.Until.Before(*selected.Since)
	switch {
	case backwards && from.kind != earliest:
		return problem.New(problem.Usage, "--to %s is before --from %s", s.formatTo(), s.formatFrom()).WithFix("give the older end as --from")
	case backwards, from.kind == earliest && s.endsWithinPruned():
		return s.refuse("--to %s is before the earliest event", s.formatTo())
	}
	return nil
}

// locate turns a Bound into a position. For one that is a time, or was not given, it returns open.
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
		return position, s.refuse("%s %s is in the future: the WAL ends at %s", flag, formatPosition(position, max(position.Epoch, end.Epoch)), s.format(end))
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
	epochs, err := s.snapshot.EpochsWithCommit(ctx, lsn)
	if err != nil {
		return 0, err
	}
	if len(epochs) == 1 {
		return epochs[0], nil
	}
	var choices []string
	for _, span := range s.spans {
		if span.Epoch != current {
			choices = append(choices, fmt.Sprintf("%d:%s for the history whose last event was at %s", span.Epoch, lsn, formatTime(span.LastCommit)))
		}
	}
	return 0, s.refuse("%s %s is ambiguous, because a restore or an upgrade began the LSNs anew", flag, lsn).
		WithFix("give a time, or write %s, or %d:%s for today's", strings.Join(choices, ", "), current, lsn)
}

// startsWithinPruned reports whether cleanup may have taken events of the range.
func (s *scope) startsWithinPruned() bool {
	pruned := s.head.Pruned
	if since := s.selected.Since; since != nil {
		return pruned.CommitTime != nil && !since.After(*pruned.CommitTime)
	}
	return s.selected.From.Before(pruned.Above())
}

func (s *scope) endsWithinPruned() bool {
	until, cut := s.selected.Until, s.head.Pruned.CommitTime
	return until != nil && cut != nil && !until.After(*cut)
}

// undelivered counts the rows that the relay has yet to deliver, unless they must all lie beyond the range's end. The head
// alone cannot tell, because it stays behind the WAL for as long as the outbox is quiet.
func (s *scope) undelivered(ctx context.Context) (int64, error) {
	if s.openEnded() {
		return 0, nil
	}
	if s.head.State == store.StateReady {
		settled := event.Position{Epoch: s.head.Epoch(), LSN: s.head.Progress.Confirmable}
		passed := s.selected.To.Before(settled)
		if until := s.selected.Until; until != nil {
			var err error
			if passed, err = s.snapshot.SettledAfter(ctx, *until, settled); err != nil {
				return 0, err
			}
		}
		if passed {
			return 0, nil
		}
	}
	if s.outboxErr != nil {
		return 0, s.outboxErr
	}
	return s.snapshot.CountUnlisted(ctx)
}

// openEnded reports whether the range ends where the ledger does. That includes an end in the future, such as today's date.
func (s *scope) openEnded() bool {
	until := s.selected.Until
	return s.selected.To == endOfTime && (until == nil || until.After(s.now.Time))
}

func (s *scope) format(position event.Position) string {
	return formatPosition(position, s.head.Epoch())
}

func (s *scope) formatFrom() string {
	if since := s.selected.Since; since != nil {
		return formatTime(*since)
	}
	return s.format(s.selected.From)
}

// formatTo writes the range's end as --to takes it. It is empty if no end was given.
func (s *scope) formatTo() string {
	switch to := s.selected.To; {
	case s.selected.Until != nil:
		return formatTime(*s.selected.Until)
	case to == endOfTime:
		return ""
	case to.Index == 0:
		return s.format(to) + "#0"
	default:
		return s.format(to)
	}
}

// refuse returns a problem that also says what can be replayed instead.
func (s *scope) refuse(format string, args ...any) *problem.Error {
	return problem.New(problem.Setup, format+". The ledger can replay %s", append(slices.Clip(args), store.ReplayableOf(s.spans, s.head))...).
		WithFix("choose --from and --to within that range")
}
