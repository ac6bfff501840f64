package reconcile

import (
	"context"
	"errors"

	"cdcrelay/event"
	"cdcrelay/internal/database"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

const (
	// Two batches can be in memory at once, outside the pipeline's budget.
	batchRows  = 1024
	batchBytes = 512 << 10
)

// publishChanged covers the tables that have changed, or the whole outbox on request.
func (p *pass) publishChanged(ctx context.Context) error {
	// Only the tables that are read get locked, so that one tenant's migration does not hold up another's rows.
	tables, action := p.scope.Tables(), store.KeepDoubts
	read := p.box.Only(tables)
	if p.scope.All {
		read, action = p.box, p.box.Head.Reconcile.Doubts
	} else if len(tables) == 0 {
		return nil
	}
	var missed *store.MissedRows
	var lastSeq int64
	err := p.reader.Try(ctx, func(ctx context.Context, _ *store.Store) error {
		snapshot, err := read.OpenSnapshot(ctx, p.ledger)
		if err != nil {
			return err
		}
		defer snapshot.Discard(ctx)
		if err := FindDoubts(ctx, snapshot, p.box, p.Config, p.scope); err != nil {
			return err
		}
		if lastSeq, err = snapshot.LastSeq(ctx); err != nil {
			return err
		}
		if action == store.ResendDoubts {
			doubts, err := snapshot.Doubts(ctx, 0)
			if err != nil {
				return err
			}
			p.result.Resent = doubts.Count
		}
		copyMissed := func(snapshot *store.Snapshot) (err error) {
			missed, err = p.ledger.CopyMissed(ctx, snapshot, action)
			return err
		}
		if p.scope.All {
			return copyMissed(snapshot)
		}
		if err := within(ctx, snapshot, tables, copyMissed); err != nil || missed != nil {
			return err
		}
		return snapshot.Close(ctx)
	})
	if err == nil && missed != nil {
		err = p.publish(ctx, missed)
	}
	if err != nil {
		return err
	}
	return p.resolveDoubts(ctx, lastSeq, action)
}

// resolveDoubts waits for the stream first, because a row that reuses an id looks changed until its own event is listed.
func (p *pass) resolveDoubts(ctx context.Context, lastSeq int64, action store.DoubtAction) error {
	if count, err := p.ledger.CountDoubts(ctx); count == 0 {
		return err
	}
	if err := p.awaitStream(ctx); err != nil {
		return err
	}
	return p.reader.Try(ctx, func(ctx context.Context, _ *store.Store) (err error) {
		if p.result.Skipped, err = p.ledger.ResolveDoubts(ctx, p.box.Rows(), lastSeq, action); err != nil {
			return err
		}
		p.result.InDoubt, err = p.ledger.Doubts(ctx, NamedDoubts)
		return err
	})
}

// publishDeparted covers the former partitions that still exist. Nothing is left to look at in one that was dropped.
func (p *pass) publishDeparted(ctx context.Context) error {
	tables, err := p.ledger.DetachedTables(ctx, p.scope.DepartedOIDs())
	if err != nil {
		return err
	}
	for _, table := range tables {
		departure := p.scope.Departed[table.OID]
		outbox := departure.From
		if outbox == nil {
			if outbox, err = p.formerTable(ctx, table, departure.Record); err != nil {
				return err
			} else if outbox == nil {
				continue
			}
		}
		rows, hasID := table.Rows(outbox.Table, outbox.Rows, !departure.InGap)
		if !hasID {
			return problem.New(problem.Setup, "%s was detached from the outbox and has lost its id column, so its rows cannot be compared with the ledger", table.Name).
				WithFix("give that column the name %s again; or, if the table's rows are not needed, drop it", sqltext.Identifier(outbox.Rows.IDColumn))
		}
		if !table.Readable {
			if err := p.checkUnreadable(ctx, table, rows); err != nil {
				return err
			}
			continue
		}
		var missed *store.MissedRows
		err := p.reader.Try(ctx, func(ctx context.Context, _ *store.Store) error {
			snapshot, err := p.ledger.OpenSnapshot(ctx, store.OutboxTables{rows}, nil)
			if err != nil {
				return err
			}
			defer snapshot.Discard(ctx)
			missed, err = p.ledger.CopyMissed(ctx, snapshot, store.KeepDoubts)
			return err
		})
		if err == nil {
			err = p.publish(ctx, missed)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// formerTable describes a table that has left a relay of several and still exists. It returns nil if that can no longer be
// read as an outbox, which must not hold the other tables up.
func (p *pass) formerTable(ctx context.Context, left store.DetachedTable, record *store.TableRecord) (*preflight.Table, error) {
	table, err := replication.InspectTable(ctx, p.ledger.Conn(), left.Name)
	if table == nil {
		return nil, err
	}
	rows, unfit := preflight.MapColumns(p.Config, table)
	if unfit != nil || !left.Readable || table.RowSecurity {
		p.Log.Warn("a table has left the relay, and its last rows cannot be compared with the ledger", "table", left.Name.String())
		return nil, nil //nolint:nilerr // The warning stands for it.
	}
	rows.Label, rows.Filter = record.Label, p.box.Head.Where
	return &preflight.Table{Table: table, Rows: rows}, nil
}

// checkUnreadable refuses to go on past a detached table that holds unlisted rows, and that the relay's role may not read.
func (p *pass) checkUnreadable(ctx context.Context, table store.DetachedTable, rows store.OutboxTable) error {
	var unlisted int64
	err := p.reader.Try(ctx, func(ctx context.Context, _ *store.Store) (err error) {
		unlisted, err = p.ledger.CountUnlistedIn(ctx, table, rows.IDColumn)
		return err
	})
	var refusal *problem.Error
	switch {
	case problem.KindOf(database.Explain(err)) != 0:
		refusal = problem.New(problem.Setup, "%s was detached from the outbox and may hold rows that the stream did not show, and the relay's role may not read it", table.Name)
	case err != nil || unlisted == 0:
		return err
	default:
		refusal = problem.New(problem.Setup, "%s was detached from the outbox with %d rows that the stream did not show, and the relay's role may not read it", table.Name, unlisted)
	}
	role := sqltext.Identifier(p.ledger.Conn().Config().User)
	return refusal.WithFix("as its owner: GRANT USAGE ON SCHEMA %s TO %s; GRANT SELECT ON %s TO %[2]s; the relay then publishes them",
		sqltext.Identifier(table.Name.Schema), role, table.Name)
}

// publish gives the pipeline those of the rows that the stream turns out not to show, and waits until they are listed.
func (p *pass) publish(ctx context.Context, missed *store.MissedRows) error {
	if missed.IsEmpty() {
		return missed.Close(ctx)
	}
	if err := p.awaitStream(ctx); err != nil {
		return err
	}
	var batch []event.Event
	var bytes int
	var count int64
	err := missed.EachUnstreamed(ctx, func(row event.Event) (err error) {
		batch, bytes, count = append(batch, row), bytes+row.Size(), count+1
		if len(batch) >= batchRows || bytes >= batchBytes {
			err = p.send(ctx, batch)
			batch, bytes = nil, 0
		}
		return err
	})
	if err != nil || count == 0 {
		return errors.Join(err, missed.Close(ctx))
	}
	// The channel holds one batch, so the empty one goes in only once the last has been taken.
	if err := errors.Join(p.send(ctx, batch), p.send(ctx, nil)); err != nil {
		return err
	}
	if err := p.awaitStream(ctx); err != nil {
		return err
	}
	parked, err := missed.CountParked(ctx)
	p.result.Published, p.result.Parked = p.result.Published+count-parked, p.result.Parked+parked
	return errors.Join(err, missed.Close(ctx))
}

func (p *pass) send(ctx context.Context, batch []event.Event) error {
	select {
	case p.batches <- batch:
		p.Wake()
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
