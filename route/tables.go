package route

import (
	"net/url"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// The placeholders of a template that stand for the name of a row's table.
const (
	schemaPlaceholder = "{@schema}"
	tablePlaceholder  = "{@table}"
)

var tableHeader = []byte("table")

// Table is what a router needs to know of one outbox table.
type Table struct {
	Label event.Label
	Name  sqltext.TableName
	// History lets the router find the settings' columns in rows from before a migration. It must end with the table as
	// the settings name it. Without one, rows are routed by their columns' names.
	History History
	// Declared is needed only if Settings.NeedsColumnDefs says so.
	Declared []event.ColumnDef
	// Waiting is set for a table that may not fit the settings yet. A column that it lacks does not count as NULL.
	Waiting bool
}

// SetTables tells the router of the relay's tables. Of two with one label, the later counts for the rows that were read
// from the outbox. With several, each record names its table in a header. Call it before Route.
func (r *Router) SetTables(several bool, tables ...Table) {
	r.several, r.tables = several, make(map[event.Label][]*Table, len(tables))
	for i := range tables {
		r.tables[tables[i].Label] = append(r.tables[tables[i].Label], &tables[i])
	}
	r.maxPlans = maxCachedLayouts + 2*len(tables)
	clear(r.plans)
}

// tableOf returns the table of a layout's rows. One that is not known is named after its label, and is taken to have the
// column definitions of any other.
func (r *Router) tableOf(layout *event.Layout) *Table {
	candidates := r.tables[layout.Label]
	if at := slices.IndexFunc(candidates, func(t *Table) bool { return t.History.Table == layout.Table }); at >= 0 && layout.Table != 0 {
		return candidates[at]
	}
	if len(candidates) > 0 {
		return candidates[len(candidates)-1]
	}
	unknown := &Table{Label: layout.Label, Name: nameInLabel(layout.Label)}
	for _, others := range r.tables {
		unknown.Declared = others[0].Declared
		break
	}
	return unknown
}

// nameInLabel leaves out the ~2 that tells a table from an earlier one of the same name.
func nameInLabel(label event.Label) sqltext.TableName {
	for end := len(label); end > 0; end-- {
		if name, err := sqltext.ParseTableName(string(label[:end])); err == nil {
			return name
		}
	}
	return sqltext.TableName{}
}

// use makes a layout's table the one that plans and bindings are made for.
func (r *Router) use(layout *event.Layout) {
	r.table = r.tableOf(layout)
	r.history, r.defs = r.table.History.withImpliedNames(r.uses), r.table.Declared
}

// sourceOf returns a table's ce_source. Consumers take events with the same source and id for duplicates, so each table
// has its own.
func (r *Router) sourceOf(table *Table) []byte {
	if table.Label == "" {
		return r.source
	}
	return []byte(string(r.source) + "/" + url.PathEscape(string(table.Label)))
}

func namesTable(part templatePart) bool {
	return part.Column == "" && (part.text == schemaPlaceholder || part.text == tablePlaceholder)
}

// withTableName returns a template in which the placeholders for a table's name have become constant text.
func withTableName(template []templatePart, name sqltext.TableName) []templatePart {
	if !slices.ContainsFunc(template, namesTable) {
		return template
	}
	filled := slices.Clone(template)
	for i, part := range filled {
		if namesTable(part) && part.text == schemaPlaceholder {
			filled[i].text = name.Schema
		} else if namesTable(part) {
			filled[i].text = name.Name
		}
	}
	return filled
}
