package relay

import (
	"context"
	"errors"
	"reflect"
	"time"

	"cdcrelay/internal/database"
	"cdcrelay/internal/outbox"
	"cdcrelay/internal/store"
)

const (
	catalogInterval = 5 * time.Second
	// catalogLimit leaves time to look through a newly attached partition.
	catalogLimit = 5 * time.Minute
)

// errRedeclared passes: it only makes the relay start a session whose routers know the new definitions.
var errRedeclared = errors.New("the definitions of the outbox's columns have changed")

// catalogChecks asks for a check out of turn. The channel that is sent is closed if the check passes.
type catalogChecks chan chan struct{}

// await keeps an event from overtaking those that a change of the catalog left out just before it.
// After a failed check it waits for ctx, since that failure ends the session.
func (c catalogChecks) await(ctx context.Context) error {
	passed := make(chan struct{})
	select {
	case c <- passed:
	case <-ctx.Done():
	}
	select {
	case <-passed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// watchCatalog repeats the checks of the start, on a connection of its own, until one fails or ctx ends.
// They read only the catalog, never the outbox, except once for each table that is attached or rewritten.
func (s *session) watchCatalog(ctx context.Context, asked catalogChecks) error {
	conn, err := database.Connect(ctx, s.Config)
	if err != nil {
		return err
	}
	defer database.Close(conn)
	for ledger := s.ledger.On(conn); ; {
		passed := make(chan struct{})
		select {
		case passed = <-asked:
		case <-time.After(catalogInterval):
		case <-ctx.Done():
			return nil
		}
		if err := s.checkCatalog(ctx, ledger); err != nil {
			return err
		}
		close(passed)
	}
}

func (s *session) checkCatalog(ctx context.Context, ledger *store.Store) error {
	ctx, cancel := context.WithTimeout(ctx, catalogLimit)
	defer cancel()
	now, err := outbox.Open(ctx, ledger, s.Config)
	if err != nil {
		return err
	}
	if now.ColumnsDiffer(s.outbox) {
		return errRedeclared
	}
	catalog, err := now.CheckCatalog(ctx, ledger.Conn())
	if err != nil || reflect.DeepEqual(catalog, now.Head.Catalog) {
		return err
	}
	return ledger.SetCatalog(ctx, catalog)
}
