package decode

import (
	"cmp"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// relations is what the stream has said about the outbox's columns.
type relations struct {
	// tables has the outbox tables by OID, and the others that the joiner takes for outboxes by their names.
	tables map[uint32]*outboxTable
	joiner Joiner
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
	r := relations{tables: map[uint32]*outboxTable{}, baseTypes: map[uint32]uint32{}, builtIn: pgtype.NewMap()}
	for _, oid := range tables {
		r.want(Table{OID: oid})
	}
	return r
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
	known := r.tables[table]
	wanted := known != nil && len(known.periods) > 0
	r.ancestors.described(table, wanted)
	if known == nil && r.joiner == nil {
		return nil
	}
	name := sqltext.TableName{Schema: cmp.Or(body.name(), "pg_catalog"), Name: body.name()}
	if known == nil && !r.joiner.MayMatch(name) {
		return nil
	}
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
	if known == nil {
		known = new(outboxTable)
		r.tables[table] = known
	}
	layout := &event.Layout{Columns: columns, Table: table, Modifiers: modifiers}
	if wanted {
		layout.Label = known.periods[len(known.periods)-1].Label
	}
	// A vacuum is enough to have the table described again. An unchanged layout keeps its address, which routers cache by.
	if known.name = name; known.layout == nil || !known.layout.Equal(layout) {
		known.layout = layout
	}
	if wanted {
		r.descriptions++
		r.latest = known.layout
	}
	return nil
}
