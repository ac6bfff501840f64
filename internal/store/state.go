package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"cdcrelay/event"
)

// State says whether the relay's slot can be trusted. Its text is stored in the head.
//
//	init ─► new ──► adopting
//	         │         │ FinishAdoption
//	  Resume │         ▼      RecordGap
//	         └─────► ready ─────────────► gap
//	                 ▲   │                 │
//	          Resume │   ▼                 │
//	               recovering ◄────────────┘
//	                   ▲      BeginRecovery
//	                   │
//	                released ◄── MarkReleased, from every state but adopting
//
// Only a relay that is ready streams. A new relay stays new while its first rows are published, so that `run` finishes
// that work unasked; only a restore makes it recovering. An adoption can end only in ready, because a recovery would
// take all the rows that the earlier reader sent for missed ones, and send them again.
type State string

const (
	// StateNew means that there is no slot yet, or that rows from before the slot are still to be published.
	StateNew State = "new"
	// StateAdopting means that the relay has another reader's slot, and has not yet recorded which rows that reader sent.
	StateAdopting State = "adopting"
	// StateReady means that the relay may stream.
	StateReady State = "ready"
	// StateGap means that events may have been missed. It is stored so that undoing the cause does not hide the gap.
	StateGap State = "gap"
	// StateRecovering means that `recover` is at work, or was killed before it finished.
	StateRecovering State = "recovering"
	// StateReleased means that the slot was given up on purpose.
	StateReleased State = "released"
)

// transitions lists, for each state, the states from which it can be reached. The SQL that `init` prints runs without
// this program, so it carries its own condition for the two changes that it makes, both from new: see install.go.
var transitions = map[State][]State{
	StateAdopting:   {StateNew},
	StateReady:      {StateNew, StateAdopting, StateRecovering},
	StateGap:        {StateReady},
	StateRecovering: {StateNew, StateReady, StateGap, StateRecovering, StateReleased},
	StateReleased:   {StateNew, StateReady, StateGap, StateRecovering, StateReleased},
}

var errTransition = errors.New("the relay's state does not allow this")

// changeState moves the head to a state, unless the claim is stale or the table of transitions forbids it.
func (s *Store) changeState(ctx context.Context, to State, gap, fix string) error {
	tag, err := s.conn.Exec(ctx, "UPDATE cdcrelay.head SET state = $3, gap = $4, gap_fix = $6 WHERE slot = $1 AND generation = $2 AND state = ANY ($5)",
		s.slot, s.generation, to, gap, transitions[to], fix)
	if err == nil && tag.RowsAffected() > 0 {
		return nil
	}
	var from State
	if err == nil {
		err = s.conn.QueryRow(ctx, "SELECT state FROM cdcrelay.head WHERE slot = $1 AND generation = $2", s.slot, s.generation).Scan(&from)
	}
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return ErrSuperseded
	case err != nil:
		return fmt.Errorf("writing the ledger's head: %w", err)
	}
	return fmt.Errorf("%w: it cannot go from %s to %s", errTransition, from, to)
}

// RecordGap records that the stream may have missed events, why, and what to do about it.
func (s *Store) RecordGap(ctx context.Context, cause, fix string) error {
	return s.changeState(ctx, StateGap, cause, fix)
}

// BeginRecovery records that a recovery has begun. No relay streams until Resume is called, even if the recovery is killed.
func (s *Store) BeginRecovery(ctx context.Context) error {
	return s.changeState(ctx, StateRecovering, "", "")
}

// MarkReleased records that the slot is about to be dropped on purpose, so that no instance streams or makes it again.
func (s *Store) MarkReleased(ctx context.Context) error {
	return s.changeState(ctx, StateReleased, "", "")
}

// Retire is MarkReleased for a teardown, which also accepts an unfinished adoption and leaves it in that state.
func (s *Store) Retire(ctx context.Context) error {
	if err := s.MarkReleased(ctx); !errors.Is(err, errTransition) {
		return err
	}
	return nil
}

// Resume declares that everything that committed below start is listed, and makes the relay ready to stream from there.
// A baseline, if there is one, replaces what the head knew of the table before the gap.
func (s *Store) Resume(ctx context.Context, start event.LSN, catalog Catalog, baseline *Baseline) error {
	return s.atomically(ctx, func() error {
		if err := s.requireEmptySpool(ctx); err != nil {
			return err
		}
		if baseline != nil {
			if err := s.SetBaseline(ctx, *baseline); err != nil {
				return err
			}
		}
		return cmp.Or(s.SetCatalog(ctx, catalog), s.changeState(ctx, StateReady, "", ""),
			s.updateHead(ctx, `confirmable = $3, next_lsn = $3, next_index = 0, unsettled_lsns = '{}', unsettled_indexes = '{}',
				spool_next_lsn = '0/0', spool_next_index = 0, spool_reached = '0/0', spool_asked = false`, start))
	})
}
