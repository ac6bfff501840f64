package decode

import (
	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

// relations is what the stream has said about the outbox's columns.
type relations struct {
	// layouts has a key for each outbox table. Its value is nil until the stream describes the table.
	layouts map[uint32]*event.Layout
	// baseTypes maps domains to built-in types. Postgres describes a table's types just before the
	// table, every time, so they are kept only until then.
	baseTypes map[uint32]uint32
	builtIn   *pgtype.Map
	// descriptions counts the messages about an outbox table.
	descriptions int
	// latest is the layout that the last of them gave.
	latest    *event.Layout
	ancestors ancestorWatch
}

func newRelations(tables []uint32) relations {
	layouts := make(map[uint32]*event.Layout, len(tables))
	for _, table := range tables {
		layouts[table] = nil
	}
	return relations{layouts: layouts, baseTypes: map[uint32]uint32{}, builtIn: pgtype.NewMap()}
}

// readType notes a domain. Its message has the domain's OID, but the schema and name of its base type.
func (r *relations) readType(body *reader) error {
	oid, schema, name := body.uint32(), body.name(), body.name()
	if !body.complete() {
		return errDamaged
	}
	const pgCatalog = ""
	if base, known := r.builtIn.TypeForName(name); known && schema == pgCatalog {
		r.baseTypes[oid] = base.OID
	}
	return nil
}

func (r *relations) readRelation(body *reader) error {
	defer clear(r.baseTypes)
	table := body.uint32()
	if body.short {
		return errDamaged
	}
	known, wanted := r.layouts[table]
	r.ancestors.described(table, wanted)
	if !wanted {
		return nil
	}
	body.name()  // Schema.
	body.name()  // Table.
	body.take(1) // Replica identity.
	const smallestColumn = 10
	count := int(body.uint16())
	if count*smallestColumn > len(body.rest) {
		return errDamaged
	}
	columns, modifiers := make([]event.Column, count), make([]int32, count)
	for i := range columns {
		body.take(1) // Flags.
		columns[i] = event.Column{Name: body.name(), Type: body.uint32()}
		modifiers[i] = int32(body.uint32())
		if columns[i].Type >= event.FirstUserOID {
			modifiers[i] = event.UnknownModifier
		}
		if base, isDomain := r.baseTypes[columns[i].Type]; isDomain {
			columns[i].Type = base
		}
	}
	if !body.complete() {
		return errDamaged
	}
	r.descriptions++
	// A vacuum is enough to have the table described again. An unchanged layout keeps its address, which routers cache by.
	if layout := (&event.Layout{Columns: columns, Table: table, Modifiers: modifiers}); known == nil || !known.Equal(layout) {
		r.layouts[table] = layout
	}
	r.latest = r.layouts[table]
	return nil
}
