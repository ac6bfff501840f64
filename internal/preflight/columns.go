package preflight

import (
	"reflect"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/sqltext"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
	"cdcrelay/route"
)

// Columns relates the columns that the head's settings named to the table as it is now.
type Columns struct {
	// History ends with the table as it is now.
	History route.History
	// stored is the head's history, or one without columns if that is of another table or cluster.
	stored     route.History
	attributes []event.Attribute
}

// observeColumns adds a table's present columns to its stored history.
func observeColumns(head *store.Head, stored route.History, oid uint32, seen replication.Attributes) Columns {
	if stored.Table != oid || stored.SystemID != seen.SystemID {
		fresh := route.History{Table: oid, SystemID: seen.SystemID, FirstEpoch: stored.FirstEpoch}
		if stored.SystemID != seen.SystemID {
			fresh.FirstEpoch = head.Epoch()
		}
		// Until a recovery has followed the database to another cluster, the head's epoch is still that of the old one.
		if head.SystemID != "" && head.SystemID != seen.SystemID {
			fresh.FirstEpoch++
		}
		if len(stored.Columns) > 0 {
			fresh.Previous = new(stored)
			fresh.Previous.Previous, fresh.Previous.Uses = nil, nil
		}
		stored = fresh
	}
	history := stored.Observe(head.Routing, seen.ByTable[oid], event.Position{Epoch: max(head.Epoch(), stored.FirstEpoch), LSN: seen.LSN})
	if reflect.DeepEqual(stored.Columns, history.Columns) {
		stored = history // With many tables, a second copy of each would count.
	}
	return Columns{History: history, stored: stored, attributes: seen.ByTable[oid]}
}

// Follow returns today's name of the column that the head's settings call by this name.
// It returns the name unchanged if that column was dropped or is not known.
func (c Columns) Follow(name string) string {
	if today := c.History.Name(c.stored.Number(name)); today != "" {
		return today
	}
	return name
}

// Today returns the head's settings with today's names of their columns. A name stays as it is if a new column has taken it
// to replace the old one.
func (c Columns) Today(routing route.Settings) route.Settings {
	return routing.Renamed(func(name string) string {
		if today := c.Follow(name); today != name && (c.History.Number(name) == 0 || c.wasSwapped(name, routing)) {
			return today
		}
		return name
	})
}

// Differs reports whether the tables or their columns have changed since an earlier Outbox, whose routers are then out of date.
func (o *Outbox) Differs(earlier *Outbox) bool {
	same := func(a, b *Table) bool {
		return a.Record.Number == b.Record.Number && a.Name == b.Name &&
			slices.Equal(a.Columns.attributes, b.Columns.attributes) && reflect.DeepEqual(a.Declared, b.Declared)
	}
	return o.Unsynced || len(o.Head.Tables) != len(earlier.Head.Tables) ||
		!slices.EqualFunc(o.Tables, earlier.Tables, same) || !slices.EqualFunc(o.Waiting, earlier.Waiting, same)
}

// ShareColumns saves memory, by taking over the columns of an earlier Outbox from which this one does not differ.
func (o *Outbox) ShareColumns(earlier *Outbox) {
	for i, table := range o.Tables {
		table.Columns = earlier.Tables[i].Columns
	}
}

// Columns are those of a table that stands for all. They are empty if there is no table.
func (o *Outbox) Columns() Columns {
	if len(o.Tables) == 0 {
		return Columns{}
	}
	return o.Tables[0].Columns
}

// ColumnsByRecord is what Store.RecordStartup keeps of the tables.
func (o *Outbox) ColumnsByRecord() map[int64]store.TableColumns {
	columns := map[int64]store.TableColumns{}
	for _, table := range o.AllTables() {
		columns[table.Record.Number] = store.TableColumns{History: table.Columns.History, Declared: table.Declared}
	}
	return columns
}

// TableWithOID returns one of AllTables, or nil.
func (o *Outbox) TableWithOID(oid uint32) *Table {
	for _, tables := range [][]*Table{o.Tables, o.Waiting} {
		if at := slices.IndexFunc(tables, func(table *Table) bool { return table.OID == oid }); at >= 0 {
			return tables[at]
		}
	}
	return nil
}

// checkRenames refuses settings that still use the old name of a renamed column, and says what the new one is.
// For an optional column that matters only if the relay has been using it.
func (c Columns) checkRenames(cfg config.Config, head *store.Head, table *replication.Table) error {
	stored := head.Routing.Uses()
	for _, use := range cfg.Routing.Uses() {
		today, unchanged := c.Follow(use.Name), slices.Contains(stored, use)
		switch {
		case today == use.Name:
		case table.Column(use.Name) == nil && (unchanged || !use.Optional):
			return renamedColumn(table, use, today)
		case unchanged && c.wasSwapped(use.Name, head.Routing):
			return problem.New(problem.Setup, "the column %q of %s, which %s names, has been renamed to %q, and another column has taken its name",
				use.Name, table.Name, use.Flag, today).
				WithFix("change %q to %q in %s; if you mean to move to the other column, change it back once the relay has started", use.Name, today, use.Flag)
		}
	}
	return nil
}

// wasSwapped reports whether the column that has taken this name has a purpose of its own. If not, it is taken to
// replace the renamed one, as in the last step of a migration that adds a column and then gives it the old name.
func (c Columns) wasSwapped(name string, routing route.Settings) bool {
	renamed, taker := c.stored.Number(name), c.History.Number(name)
	formerName := c.stored.Name(taker)
	if formerName == "" {
		return false
	}
	if slices.ContainsFunc(routing.Uses(), func(use route.ColumnUse) bool { return use.Name == formerName }) {
		return true
	}
	first, second := c.stored.Columns[renamed-1].PresentBy, c.stored.Columns[taker-1].PresentBy
	addedLater := first == nil || second == nil || first.Before(*second)
	return c.History.Name(renamed) == formerName && !addedLater
}

// checkIDColumn refuses to move to another id column while the one that the ledger lists still exists. A column that
// has taken over the name, as at the end of a migration that copies the ids into it, counts as the same.
func (c Columns) checkIDColumn(cfg config.Config, head *store.Head, table *replication.Table) error {
	listed, wanted := c.Follow(head.Routing.IDColumn), cfg.Routing.IDColumn
	if wanted == listed || wanted == head.Routing.IDColumn || table.Column(listed) == nil {
		return nil
	}
	return problem.New(problem.Usage, "the ledger lists events by the column %q, not %q", listed, wanted).
		WithFix("pass --id-column %s", sqltext.Literal(listed))
}

// CheckLayout refuses settings that have missed the rename of an optional column, where only a row from before the
// rename shows it. That is so if it happened before the relay began to keep a history of the columns.
func (o *Outbox) CheckLayout(cfg config.Config, table *Table, layout *event.Layout, at event.Position) error {
	router, err := o.NewRouter(cfg)
	if err != nil {
		return err
	}
	if use, today := router.RenamedOptional(layout, at); today != "" {
		return renamedColumn(table.Table, use, today)
	}
	return nil
}

func renamedColumn(table *replication.Table, use route.ColumnUse, today string) error {
	refusal := problem.New(problem.Setup, "the column %q of %s, which %s names, has been renamed to %q", use.Name, table.Name, use.Flag, today)
	if use.Optional {
		return refusal.WithFix("pass %[1]s %[2]s, or %[1]s '' to do without the column", use.Flag,
			sqltext.Literal(route.Reference{Column: today, Member: use.Member}.String()))
	}
	return refusal.WithFix("change %q to %q in %s; the events that are waiting will then be delivered", use.Name, today, use.Flag)
}
