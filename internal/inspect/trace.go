package inspect

import (
	"context"

	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
)

// Trace says what became of the event with this id, by the SQL function that services can call too.
func Trace(ctx context.Context, cfg config.Config, id string) (fate store.TraceResult, err error) {
	err = WithStore(ctx, cfg, func(ledger *store.Store) (err error) {
		fate, err = ledger.Trace(ctx, id)
		return err
	})
	return fate, err
}

// WithStore gives work the state of a relay that exists, on a connection of its own.
func WithStore(ctx context.Context, cfg config.Config, work func(*store.Store) error) error {
	conn, err := database.Connect(ctx, cfg)
	if err != nil {
		return err
	}
	defer database.Close(conn)
	ledger := store.New(conn, cfg.Slot)
	if _, err = preflight.RequireHead(ctx, ledger, cfg); err == nil {
		err = work(ledger)
	}
	return database.Explain(err)
}
