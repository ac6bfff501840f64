package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

func (i *initializer) makeRelay(ctx context.Context, tx pgx.Tx) error {
	tables, err := i.makeTables(ctx, tx)
	if err != nil {
		return err
	}
	if err := i.checkTables(ctx, i.ledger, tables); err != nil {
		return err
	}
	for _, table := range tables {
		if err := i.checkUnsent(ctx, tx, table.Name); err != nil {
			return err
		}
	}
	if slot, err := replication.InspectSlot(ctx, tx, i.cfg.Slot); err != nil {
		return err
	} else if err := preflight.CheckSlotNameFree(slot); err != nil && !i.cfg.AdoptSlot {
		return err
	}
	existed, err := preflight.CheckNewPublication(ctx, tx, i.cfg, tables)
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, store.SchemaSQL()); err != nil {
		return fmt.Errorf("creating the cdcrelay schema: %w", err)
	}
	if _, err := tx.Exec(ctx, i.relay()); err != nil {
		return explainPublishing(i.cfg.Where, err)
	}
	if !existed && i.cfg.Where == nil {
		if _, err := preflight.CheckNewPublication(ctx, tx, i.cfg, tables); err != nil {
			return err
		}
	}
	if i.Unsent != nil {
		i.result.SkippedAsSent, err = i.ledger.CountSkipped(ctx)
	}
	return err
}

// makeTables creates the tables that are missing, if it may, and returns all that the settings name.
func (i *initializer) makeTables(ctx context.Context, tx pgx.Tx) ([]*replication.Table, error) {
	_, missing := preflight.FindNewTables(ctx, tx, i.cfg)
	if missing != nil && problem.KindOf(missing) == 0 {
		return nil, missing
	}
	if _, err := tx.Exec(ctx, i.table()); err != nil {
		return nil, i.explainTableCreation(err)
	}
	i.result.CreatedTable = missing != nil
	return preflight.FindNewTables(ctx, tx, i.cfg)
}

// explainPublishing blames --where for an expression that Postgres takes in a query, and not as a row filter.
func explainPublishing(where *sqltext.Condition, err error) error {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	if ok && where != nil && (answer.Code == pgerrcode.FeatureNotSupported || pgerrcode.IsSyntaxErrororAccessRuleViolation(answer.Code) && answer.Code != pgerrcode.InsufficientPrivilege) {
		return preflight.WhereProblem(strings.TrimSuffix(cmp.Or(answer.Detail, answer.Message), "."))
	}
	return fmt.Errorf("creating the publication: %w", err)
}

func (i *initializer) explainTableCreation(err error) error {
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok && answer.Code == pgerrcode.InvalidSchemaName {
		return problem.New(problem.Setup, "the table %s cannot be created: %s", i.cfg.Tables, answer.Message).
			WithFix("name an existing schema in --table, or make it first with CREATE SCHEMA")
	}
	return fmt.Errorf("creating the table %s: %w", i.cfg.Tables, err)
}

// checkTables refuses tables that cannot become the outbox of a new relay.
func (i *initializer) checkTables(ctx context.Context, ledger *store.Store, tables []*replication.Table) error {
	for _, table := range tables {
		if err := i.checkTable(ctx, ledger, table, i.cfg.AdoptSlot); err != nil {
			return err
		}
	}
	if i.cfg.AdoptSlot {
		return i.checkAdoptable(ctx, ledger.Conn(), tables)
	}
	return nil
}

// checkTable refuses a table that does not fit the settings, or whose rows the flags do not say what to do with.
func (i *initializer) checkTable(ctx context.Context, ledger *store.Store, table *replication.Table, anyRows bool) error {
	db := ledger.Conn()
	rows, err := preflight.CheckNewTable(ctx, db, i.cfg, nil, table)
	if err != nil {
		return err
	}
	id, err := replication.InspectIDType(ctx, db, table.Name, rows.IDColumn)
	if err == nil {
		err = cmp.Or(id.CheckSearchable(rows.IDColumn), preflight.CheckWhere(ctx, db, i.cfg, table))
	}
	if err != nil {
		return err
	}
	if _, err := preflight.Declarations(ctx, db, i.cfg, table); err != nil || anyRows {
		return err
	}
	if hasRows, err := ledger.HasEvents(ctx, rows); err != nil || !hasRows {
		return err
	}
	switch {
	case i.Existing == Refuse:
		return problem.New(problem.Setup, "the table %s has rows already", table.Name).
			WithFix("add --existing publish to send them, or --existing skip to send only later ones")
	case i.Existing == Publish && rows.OrderColumn == "" && !i.Unordered:
		return problem.New(problem.Setup, "the table %s has no order column, so a key's existing rows may be published in the wrong order", table.Name).
			WithFix("name one with --order-column, or accept that with --unordered")
	case i.Existing == Publish && !i.NoSlot && !i.result.ChangedTables:
		return i.cfg.RequireBrokers()
	}
	return nil
}
