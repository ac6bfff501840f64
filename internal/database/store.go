package database

import (
	"context"

	"cdcrelay/internal/config"
	"cdcrelay/internal/store"
)

// WithStore connects, runs work on the relay's store, and disconnects. It passes work's error through Explain.
func WithStore(ctx context.Context, cfg config.Config, work func(*store.Store) error) error {
	conn, err := Connect(ctx, cfg)
	if err != nil {
		return err
	}
	defer Close(conn)
	return Explain(work(store.New(conn, cfg.Slot)))
}
