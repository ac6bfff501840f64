package relay

import (
	"context"
	"errors"
	"log/slog"

	"cdcrelay/decode"
	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/reconcile"
	"cdcrelay/internal/store"
)

// Request is a command's request to reconcile, which no running relay is there to answer.
type Request struct {
	// Number is what Store.AskToReconcile returned.
	Number int64
	// OnCommit is told of each ledger transaction. It must not block.
	OnCommit func(event.Changes)
	// AwaitSlot returns once nobody streams from the slot.
	AwaitSlot func(context.Context) error
}

// Answer streams as `run` does, but without cleanup, until the request is done. The caller holds the ledger's lock.
func (request Request) Answer(ctx context.Context, cfg config.Config, log *slog.Logger, ledger *store.Store) error {
	relay := &Relay{Config: cfg, Log: log}
	for {
		s := &session{Relay: relay, ledger: ledger, request: &request}
		if err := request.AwaitSlot(ctx); err != nil {
			return err
		}
		if err := s.open(ctx); err != nil {
			return err
		}
		if err := s.streamUntilGap(ctx); !needsNewSession(err) {
			return err
		}
	}
}

// needsNewSession reports whether a session ended only so that the next can start from the catalog as it is now.
func needsNewSession(err error) bool {
	return errors.Is(err, errRedeclared) || errors.Is(err, reconcile.ErrNewStream) || errors.Is(err, decode.ErrUndescribed)
}
