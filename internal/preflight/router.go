package preflight

import (
	"context"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// NewRouter returns a router for the rows of this outbox, however its columns have changed since they were inserted.
// It routes the rows of any other table by their columns' names alone. Only one goroutine may use it.
func (o *Outbox) NewRouter(cfg config.Config) (*route.Router, error) {
	router, err := cfg.NewRouter(o.Head.RelayID)
	if err == nil {
		router.SetTables(o.Head.Several(), append(slices.Clone(o.former), o.RouteTables()...)...)
		router.SetEras(o.Head.Eras)
	}
	return router, err
}

// RouteTables describes AllTables for a router.
func (o *Outbox) RouteTables() (tables []route.Table) {
	for _, table := range o.AllTables() {
		tables = append(tables, route.Table{
			Label: table.Record.Label, Name: table.Name, History: table.Columns.History, Declared: table.Declared, Waiting: table.Problem != nil,
		})
	}
	return tables
}

// Routings returns what a replay must know of the tables whose events a router from NewRouter can be given.
func (o *Outbox) Routings() []route.Table {
	present := o.RouteTables()
	labels := map[event.Label]bool{}
	for _, table := range present {
		labels[table.Label] = true
	}
	for _, table := range slices.Backward(o.former) {
		if !labels[table.Label] {
			labels[table.Label], present = true, append(present, table)
		}
	}
	return present
}

// RoutingChanged reports whether these settings differ from those that the relay last ran with, other than by
// following columns that were renamed.
func (o *Outbox) RoutingChanged(cfg config.Config) bool {
	unchanged := func(column string) string { return column }
	today := cfg.Routing.Renamed(unchanged)
	return !today.Equal(o.Head.Routing.Renamed(unchanged)) && !today.Equal(o.Head.Routing.Renamed(o.Columns().Follow))
}

// Declarations reads the column definitions that a router needs for a table under these settings, which are usually none.
// It refuses a column whose type the chosen formats cannot write.
func Declarations(ctx context.Context, db replication.Querier, cfg config.Config, table *replication.Table) ([]event.ColumnDef, error) {
	read := &Table{Table: table}
	if err := readDeclarations(ctx, db, cfg, []*Table{read}); err != nil || !cfg.Routing.NeedsColumnDefs() {
		return nil, err
	}
	return read.Declared, route.CheckTypes(cfg.Routing, read.Declared)
}

func readDeclarations(ctx context.Context, db replication.Querier, cfg config.Config, tables []*Table) error {
	if !cfg.Routing.NeedsColumnDefs() {
		return nil
	}
	declarations, err := replication.Declarations(ctx, db, oidsOf(tables)...)
	for _, table := range tables {
		table.Declared = declarations[table.OID]
	}
	return err
}
