package setup

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"cdcrelay/internal/database"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

// This file is what `init` does for a relay that has several tables, or is to get them.

// reselect gives an existing relay another --table. A running instance lets go of the lock meanwhile.
func (i *initializer) reselect(ctx context.Context) error {
	head, err := i.ledger.Head(ctx)
	if head == nil || !preflight.SelectsOtherTables(i.cfg, head) {
		return err
	}
	if head.State != store.StateReady && head.State != store.StateNew {
		return problem.New(problem.Setup, "the tables of a relay cannot change while it is in the state %s", head.State).
			WithFix("finish its recovery first, with `cdcrelay recover` and its present --table")
	}
	i.install.Publication = head.Publication
	i.cfg.Where, i.install.Where, i.install.Tables, i.result.ChangedTables = head.Where, head.Where, i.cfg.Tables.Qualified(), true
	// The first try finds any reason to refuse, before a running relay is disturbed.
	for _, lock := range []bool{false, true} {
		err := database.ReadOutbox(ctx, i.cfg, i.ledger, func(ctx context.Context, reader *store.Store) error { return i.tryReselect(ctx, reader, lock) })
		if err != nil {
			return err
		}
	}
	return nil
}

func (i *initializer) tryReselect(ctx context.Context, ledger *store.Store, locked bool) error {
	if locked {
		if err := ledger.ForceLock(ctx); err != nil {
			return err
		}
	}
	box, err := preflight.Read(ctx, ledger, i.cfg)
	if err == nil && locked {
		_, err = ledger.SyncTables(ctx, box.Head)
	}
	if err == nil {
		err = box.ReadTables(ctx, ledger)
	}
	if err != nil {
		return err
	}
	if box.Moved {
		return problem.New(problem.Setup, "the tables of a relay cannot change between a restore and its recovery").WithFix("run `cdcrelay recover` with its present --table first")
	}
	if !box.Head.Several() && (len(box.Tables) == 0 || box.Replaced()) {
		return problem.New(problem.Setup, "the relay's table %s is gone, or has been replaced", box.Head.Table).WithFix("run `cdcrelay recover` with its present --table first")
	}
	tx, err := ledger.Conn().Begin(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }() // After the commit this does nothing.
	if err := i.checkAddedTables(ctx, tx, ledger, box); err != nil || !locked {
		return err
	}
	if _, err := tx.Exec(ctx, i.install.ReselectSQL(i.existingRows())+i.newTables(true)); err != nil {
		return explainPublishing(i.cfg.Where, err)
	}
	return tx.Commit(ctx)
}

// checkAddedTables checks the tables that the new --table adds, as those of a new relay are checked.
func (i *initializer) checkAddedTables(ctx context.Context, tx pgx.Tx, ledger *store.Store, box *preflight.Outbox) error {
	tables, err := i.makeTables(ctx, tx)
	if err != nil {
		return err
	}
	for _, table := range tables {
		known := slices.ContainsFunc(box.Head.Tables, func(record *store.TableRecord) bool { return record.OID == table.OID })
		if known || box.TableWithOID(table.OID) != nil {
			continue
		}
		if err := i.checkTable(ctx, ledger, table, false); err != nil {
			return err
		}
		if err := i.checkUnsent(ctx, tx, table.Name); err != nil {
			return err
		}
	}
	return nil
}

// publishNewTables takes the head as it was before this run, or nil.
func (i *initializer) publishNewTables(ctx context.Context, tx pgx.Tx, head *store.Head) error {
	if head == nil && !i.several() || head != nil && !head.Several() {
		return nil
	}
	if _, err := tx.Exec(ctx, i.newTables(i.GrantTo != "")); err != nil {
		return explainPublishing(i.install.Where, err)
	}
	return nil
}

// describeTables adds the tables of a relay of several to the result. One that is merely new needs no mention.
func (i *initializer) describeTables(ctx context.Context, box *preflight.Outbox) (err error) {
	if !box.Head.Several() {
		return nil
	}
	i.result.Tables, i.result.Waiting = len(box.AllTables()), nil
	for _, table := range box.Waiting {
		if !table.IsMerelyNew() {
			i.result.Waiting = append(i.result.Waiting, table.Problem.Cause+"; "+table.Problem.Fix)
		}
	}
	i.result.Pattern = box.Head.TableSet().HasWildcard() && !box.Head.PublicationAdopted
	i.result.Trigger, err = i.ledger.HasTrigger(ctx)
	return err
}
