package session

import (
	"cmp"
	"context"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// attendToWaiting adds the waiting tables to the publication, where the relay's role may. It reports why any others wait, in
// the log and in their records, from which the metrics and trace read it.
func (w *catalogWatch) attendToWaiting(ctx context.Context, ledger *store.Store, now *preflight.Outbox) error {
	problems, head := now.WaitingProblems(), now.Head
	var unstreamed []int64
	for _, table := range now.Waiting {
		if !table.IsStreamed() {
			unstreamed = append(unstreamed, table.Record.Number)
		}
	}
	if err := ledger.NoteUnstreamedRows(ctx, unstreamed); err != nil {
		return err
	}
	for _, table := range now.Waiting {
		if head.PublicationAdopted || table.Publication == nil || table.Publication.Defect != replication.NotIncluded || table.CheckStreamable() != nil {
			continue
		}
		added, err := replication.TryAddTable(ctx, ledger.Conn(), head.Publication, head.Where, table.Table)
		if err != nil {
			return err
		}
		if added {
			if err := ledger.NoteRowsBeforeJoining(ctx, table.Record.Number); err != nil {
				return err
			}
			w.log.Info("added a table to the publication", "table", table.Name.String())
			delete(problems, table.Record)
			w.checkSoon()
		}
	}
	holds := w.reconciler.Holds()
	for _, record := range head.Tables {
		var hold *problem.Error
		if !record.HasLeft() {
			hold = holds[record.Number]
		}
		found := cmp.Or(problems[record], hold, new(problem.Error))
		if found.Cause == record.Waiting && found.Fix == record.WaitingFix {
			continue
		}
		if err := ledger.SetWaiting(ctx, record, found.Cause, found.Fix); err != nil {
			return err
		}
		if found.Cause != "" {
			w.log.Warn("a table needs attention; the others are relayed", "cause", found.Cause, "fix", found.Fix)
		}
	}
	return nil
}
