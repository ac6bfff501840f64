package reconcile

import (
	"context"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
)

// noteLostRows reports each table that has joined, and whose rows were deleted before either the stream or this pass saw them.
func (p *pass) noteLostRows(ctx context.Context) (err error) {
	var joining store.Joining
	families := map[int64][]uint32{}
	for _, relation := range p.scope.Joined {
		if relation.OID == relation.Root {
			table := p.box.TableWithOID(relation.OID)
			joining.Numbers, families[table.Record.Number] = append(joining.Numbers, table.Record.Number), table.FamilyOIDs()
		}
	}
	if len(joining.Numbers) == 0 {
		return nil
	}
	if joining.Suspects, err = p.ledger.MayHaveLostRows(ctx, joining.Numbers); err != nil {
		return err
	}
	if len(joining.Suspects) > 0 {
		if err := p.countWrites(ctx, &joining, families); err != nil {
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
func (p *pass) countWrites(ctx context.Context, joining *store.Joining, families map[int64][]uint32) (err error) {
	var tables []uint32
	var early store.Counters
	joining.Drawn = map[int64]int64{}
	for _, number := range joining.Suspects {
		if early, err = p.ledger.ReadCounters(ctx, families[number]); err != nil {
			return err
		}
		if tables = append(tables, families[number]...); early.Sequence != nil {
			joining.Drawn[number] = early.Sequence.Drawn
		}
	}
	if err := p.awaitWriters(ctx, tables); err != nil {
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
