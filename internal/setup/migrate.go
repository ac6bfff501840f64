package setup

import (
	"context"
	"errors"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

// migrate updates a schema of an earlier format. It has its own transaction, because running relays wait
// for it, and making a new relay can take as long as reading the whole outbox.
func (i *initializer) migrate(ctx context.Context) (err error) {
	i.result.MigratedFrom, err = i.ledger.Migrate(ctx, func() error { return i.checkSettings(ctx) })
	if errors.Is(err, store.ErrSchemaBusy) {
		return problem.New(problem.Setup, "%s", err).
			WithFix("let those transactions finish (pg_stat_activity shows them; a replay, a verify or a pg_dump can be one), then run this again")
	}
	return err
}

// checkSettings refuses settings that fit neither an existing relay nor a new one.
func (i *initializer) checkSettings(ctx context.Context) error {
	head, err := i.ledger.Head(ctx)
	if err != nil {
		return err
	}
	if head != nil && !preflight.SelectsOtherTables(i.cfg, head) {
		_, err := preflight.Open(ctx, i.ledger, i.cfg)
		return err
	}
	tables, err := preflight.FindNewTables(ctx, i.ledger.Conn(), i.cfg)
	if problem.KindOf(err) != 0 && i.createsTable() {
		return nil
	}
	if err != nil || head != nil {
		return err
	}
	return i.checkTables(ctx, i.ledger, tables)
}
