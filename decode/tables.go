package decode

import (
	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// Table is a period in which the inserts into a table are events, whatever the table's name.
type Table struct {
	OID   uint32
	Label event.Label
	// From is the first position that an insert can get. Until is nil, or the first that none can get.
	From  event.Position
	Until *event.Position
}

func (t *Table) covers(at event.Position) bool {
	return !at.Before(t.From) && (t.Until == nil || at.Before(*t.Until))
}

// Joiner finds the outbox tables that the Decoder was not told of, because they were made after its stream began, or have
// been dropped since they took their rows.
type Joiner interface {
	// MayMatch reports whether a table of this name is an outbox at any position.
	MayMatch(name sqltext.TableName) bool
	// Join is called for an insert into such a table that no period covers, with the position that the insert would get.
	// It returns a period that begins there, or nil if the insert is no event.
	Join(oid uint32, name sqltext.TableName, at event.Position) (*Table, error)
}

// Want adds tables to those whose inserts are events. A table that has left and come back is given once for each time.
// The joiner may be nil. Call it before the first Decode.
func (d *Decoder) Want(tables []Table, joiner Joiner) {
	for _, wanted := range tables {
		d.relations.want(wanted)
	}
	d.relations.joiner = joiner
}

// outboxTable is a table that is an outbox, was one, or has the name of one.
type outboxTable struct {
	periods []Table
	// layout is nil until the stream describes the table. name is from that description.
	layout *event.Layout
	name   sqltext.TableName
}

func (r *relations) want(wanted Table) {
	if r.tables[wanted.OID] == nil {
		r.tables[wanted.OID] = new(outboxTable)
	}
	r.tables[wanted.OID].periods = append(r.tables[wanted.OID].periods, wanted)
}

// labelAt returns the label of an insert that would get this position, and whether that is an event at all.
func (r *relations) labelAt(oid uint32, table *outboxTable, at event.Position) (label event.Label, isEvent bool, err error) {
	for i := range table.periods {
		if period := &table.periods[i]; period.covers(at) {
			return period.Label, true, nil
		}
	}
	if r.joiner == nil || table.layout == nil {
		return "", false, nil
	}
	joined, err := r.joiner.Join(oid, table.name, at)
	if joined == nil {
		return "", false, err
	}
	table.periods = append(table.periods, *joined)
	r.descriptions++
	r.latest = table.layout
	return joined.Label, true, nil
}
