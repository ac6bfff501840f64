package reconcile

import (
	"context"
	"log/slog"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// NamedDoubts is the most ids of rows in doubt that a result lists.
const NamedDoubts = 1000

// DoubtProblem tells an operator about rows in doubt.
func DoubtProblem(rows int64) *problem.Error {
	return problem.New(problem.Setup, "%d rows are in doubt, and are neither sent nor deleted: each differs from the event that was "+
		"published under its id (the id was reused, or the row was changed), or may have been published before its partition was detached or its table was copied", rows).
		WithFix("to send them, run `cdcrelay recover --resend-changed`; to leave them unsent, run `cdcrelay recover --skip-changed`")
}

// LogDoubts warns of rows in doubt, if there are any.
func LogDoubts(log *slog.Logger, rows int64) {
	if rows > 0 {
		doubt := DoubtProblem(rows)
		log.Warn("rows are in doubt", "cause", doubt.Cause, "fix", doubt.Fix)
	}
}

// Scope says which rows are compared with the ledger.
type Scope struct {
	preflight.Changes
	// All takes in every row, and not only those of the tables that have changed.
	All bool
	// Before are the counters from before the changes, or nil. Gap is set if the stream has missed inserts since then.
	Before *store.Counters
	Gap    bool
}

// FindDoubts records, within the snapshot, the rows that may or may not have been published.
// A row that is neither listed nor in doubt after that has certainly not been published.
func FindDoubts(ctx context.Context, snapshot *store.Snapshot, box *preflight.Outbox, cfg config.Config, scope Scope) error {
	matcher, err := box.NewMatcher(cfg)
	if err != nil {
		return err
	}
	// A row that cannot be compared counts only if the stream did not see it written, and its id is not a UUID.
	// Other ids, such as a sequence's, can be given out twice.
	rows := box.Rows()
	find := rows.Finder()
	doubtChanged := func(snapshot *store.Snapshot, filter store.ListedFilter) error {
		return snapshot.FindChanged(ctx, filter, func(row store.ListedRow) (bool, error) {
			match, err := matcher.Match(row.Row, row.Lines...)
			return match == event.Changed || match == event.Unknown && (filter.All || row.Recent) && rows[find(row.ID)].IDType != "uuid", err
		}, func(ids []string) error { return snapshot.Doubt(ctx, store.RowChanged, ids) })
	}

	// An attached table can bring ids that the ledger lists for other rows, and be older than those lines.
	err = within(ctx, snapshot, scope.Attached, func(attached *store.Snapshot) error { return doubtChanged(attached, store.ListedFilter{All: true}) })
	if err != nil {
		return err
	}
	err = within(ctx, snapshot, scope.Reattached, func(reattached *store.Snapshot) error { return reattached.DoubtUnlisted(ctx, store.Reattached) })
	if err != nil {
		return err
	}
	for _, table := range box.Tables {
		if then := table.Record.Reconciled.IDType; then == "" || then == table.Rows.IDType {
			continue
		}
		rewritten := slices.DeleteFunc(slices.Clone(scope.Rewritten), func(r replication.Relation) bool { return r.Root != table.OID })
		if err := within(ctx, snapshot, rewritten, func(rewritten *store.Snapshot) error { return doubtNewIDs(ctx, rewritten) }); err != nil {
			return err
		}
	}
	for _, predecessors := range box.Predecessors() {
		if err := doubtCopies(ctx, snapshot, box, matcher, predecessors); err != nil {
			return err
		}
	}
	if !scope.All {
		return nil
	}
	var filter store.ListedFilter
	if scope.Gap && scope.Before != nil {
		filter.Since = scope.Before.XID
	}
	return doubtChanged(snapshot, filter)
}

// doubtCopies is for a new table that has taken the place of another. A migration may have copied that one's rows into it, or
// a new tenant may have written the same again. So a row that equals the other table's event is neither sent nor skipped.
func doubtCopies(ctx context.Context, snapshot *store.Snapshot, box *preflight.Outbox, matcher *preflight.Matcher, predecessors map[event.Label]event.Label) error {
	successors := map[event.Label]event.Label{}
	for successor, predecessor := range predecessors {
		successors[predecessor] = successor
	}
	labelOf := box.Head.Labeller()
	err := snapshot.Relabelled(predecessors).FindChanged(ctx, store.ListedFilter{All: true}, func(row store.ListedRow) (bool, error) {
		match, err := matcher.Match(row.Row, row.Lines...)
		return match != event.Changed, err
	}, func(ids []string) error {
		for i, id := range ids {
			label := labelOf(id)
			ids[i] = successors[label].Prefix() + id[len(label.Prefix()):]
		}
		return snapshot.Doubt(ctx, store.Copied, ids)
	})
	if err != nil {
		return err
	}
	return snapshot.DropListedDoubts(ctx, store.Copied)
}

// doubtNewIDs follows a change of the id's type. If that gave the rows new ids, sending the unlisted ones
// would repeat every event, with ids by which no consumer could recognise them.
func doubtNewIDs(ctx context.Context, snapshot *store.Snapshot) error {
	if lost, err := snapshot.IDsLost(ctx); !lost || err != nil {
		return err
	}
	return snapshot.DoubtUnlisted(ctx, store.IDRetyped)
}

// within does work on the rows of some tables, unless they have none. That spares a pass over the ledger for each new partition.
func within(ctx context.Context, snapshot *store.Snapshot, tables []replication.Relation, work func(*store.Snapshot) error) error {
	if len(tables) == 0 {
		return nil
	}
	narrowed, err := snapshot.Within(ctx, tables)
	if err != nil {
		return err
	}
	if empty, err := narrowed.IsEmpty(ctx); empty || err != nil {
		return err
	}
	return work(narrowed)
}
