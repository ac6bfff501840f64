package route

import (
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

// boundMember is a member whose column has been found in one layout.
//
// Routing reads a row's members first, and puts them after its columns' values. From then on a member is one more column
// of text, so the formats, the topic and the checksums have no case for it.
type boundMember struct {
	document field
	member   Member
	path     Path
}

// members are those that a binding reads, once each.
type members []boundMember

// add returns the field for a member of a column, in a layout with this many columns.
func (all *members) add(document field, member Member, columns int) field {
	added := field{Column: event.Column{Name: document.Name, Type: pgtype.TextOID}, member: member, index: -1}
	if document.index < 0 {
		return added
	}
	at := slices.IndexFunc(*all, func(m boundMember) bool { return m.document == document && m.member == member })
	if at < 0 {
		at, *all = len(*all), append(*all, boundMember{document, member, member.Path()})
	}
	added.index = columns + at
	return added
}

// appendTo returns a row's values followed by its members. One that cannot be read is NULL, and gives a fault.
func (all members) appendTo(row [][]byte) (values [][]byte, fault *event.Fault) {
	if len(all) == 0 {
		return row, nil
	}
	values = append(make([][]byte, 0, len(row)+len(all)), row...)
	for _, m := range all {
		value, err := m.path.Read(m.document.text(row), m.document.Type)
		if err != nil && fault == nil {
			fault = m.document.fault(event.BadJSON, "cannot give "+string(m.member)+", because it "+err.Error()+
				"; insert a corrected event and discard this one, or change the setting that names the member and retry")
		}
		values = append(values, value)
	}
	return values, fault
}
