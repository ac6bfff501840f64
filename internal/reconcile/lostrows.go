package reconcile

import (
	"context"
	"slices"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
)

// noteSuspects records which of the joining tables may have been written to outside the publication.
func (p *pass) noteSuspects(ctx context.Context) (joining store.Joining, err error) {
	for _, relation := range p.scope.Joined {
		if relation.OID == relation.Root {
			joining.Numbers = append(joining.Numbers, p.box.TableWithOID(relation.OID).Record.Number)
		}
	}
	if len(joining.Numbers) > 0 {
		joining.Suspects, err = p.ledger.NoteSuspects(ctx, joining.Numbers)
	}
	return joining, err
}

// noteLostRows reports each table that has joined, and whose rows were deleted before either the stream or this pass saw them.
func (p *pass) noteLostRows(ctx context.Context) error {
	joining, err := p.noteSuspects(ctx)
	if err != nil || len(joining.Numbers) == 0 {
		return err
	}
	if len(joining.Suspects) > 0 {
		if err := p.countWrites(ctx, &joining); err != nil {
			return err
		}
	}
	names, err := p.ledger.NoteLostRows(ctx, joining)
	for _, name := range names {
		lost := preflight.LostRowsProblem(name)
		p.Log.Error("events may be lost", "cause", lost.Cause, "fix", lost.Fix)
	}
	return err
}

// countWrites reads the suspects' sequences, and their counters once the sessions that wrote to them have had time to report.
// It returns when every event that either has counted is listed.
func (p *pass) countWrites(ctx context.Context, joining *store.Joining) (err error) {
	var tables []uint32
	var early store.Counters
	joining.Drawn = map[int64]int64{}
	for _, table := range p.box.Tables {
		number, family := table.Record.Number, table.FamilyOIDs()
		if !slices.Contains(joining.Suspects, number) {
			continue
		}
		if early, err = p.ledger.ReadCounters(ctx, family); err != nil {
			return err
		}
		if tables = append(tables, family...); early.Sequence != nil {
			joining.Drawn[number] = early.Sequence.Drawn
		}
	}
	if err := p.awaitPresentWriters(ctx, tables); err != nil {
		return err
	}
	if joining.Complete, err = p.ledger.AwaitReports(ctx, early.At); err != nil {
		return err
	}
	if joining.Counted, err = p.ledger.ReadCounters(ctx, tables); err != nil {
		return err
	}
	return p.awaitStream(ctx)
}
