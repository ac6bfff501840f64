package setup

import (
	"context"
	"errors"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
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
	if head != nil {
		_, err := preflight.Open(ctx, i.ledger, i.cfg)
		return err
	}
	table, err := replication.InspectTable(ctx, i.ledger.Conn(), i.cfg.Table)
	if err != nil || table == nil && i.createsTable() {
		return err
	}
	return i.checkTable(ctx, i.ledger.Conn(), table)
}
