package preflight

import (
	"context"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// NewRouter returns a router for the rows of this outbox, however its columns have changed since they were inserted.
// It routes the rows of any other table by their columns' names alone. Only one goroutine may use it.
func (o *Outbox) NewRouter(cfg config.Config) (*route.Router, error) {
	router, err := cfg.NewRouter(o.Head.RelayID, o.Declared...)
	if err == nil {
		router.Follow(o.Columns.History)
		router.SetEras(o.Head.Eras)
	}
	return router, err
}

// RoutingChanged reports whether these settings differ from those that the relay last ran with, other than by
// following columns that were renamed.
func (o *Outbox) RoutingChanged(cfg config.Config) bool {
	unchanged := func(column string) string { return column }
	today := cfg.Routing.Renamed(unchanged)
	return !today.Equal(o.Head.Routing.Renamed(unchanged)) && !today.Equal(o.Head.Routing.Renamed(o.Columns.Follow))
}

// Declarations reads the column definitions that route.New needs under these settings, which are usually none. It refuses
// a column whose type the chosen formats cannot write.
func Declarations(ctx context.Context, db replication.Querier, cfg config.Config) ([]event.ColumnDef, error) {
	if !cfg.Routing.NeedsColumnDefs() {
		return nil, nil
	}
	declarations, err := replication.Declarations(ctx, db, cfg.Table)
	if err != nil {
		return nil, err
	}
	return declarations, route.CheckTypes(cfg.Routing, declarations)
}
