package route

import (
	"cmp"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
)

// binding says where a row has each column that the settings name, and how to write it. Rows of one layout share one.
type binding struct {
	id, key, payload                                formatted
	eventType, headers, partition, timestamp, trace field

	// topic, envelopeName and subject have the index of each template part's column.
	topic, envelopeName, subject []int
	contentType                  []byte
	columnHeaders, envelope      []placed
	// These templates have the table's name filled in.
	topicTemplate, envelopeNameTemplate, subjectTemplate []templatePart
	// source is the table's ce_source. tableName is nil unless the relay has several tables.
	source, tableName []byte
	// placements name the headers that a row's own cannot shadow.
	placements []Placement

	// members are read before anything else, and the fields above may refer to them.
	members members
	// hasExtras is false under the usual settings, which give addExtras nothing to do.
	hasExtras bool
	// replaceable are the relay's headers that a column may replace.
	replaceable [][]byte
	// fault is set if no row with this binding can be sent.
	fault *event.Fault
	// unwritable is set if a column has a type that its format cannot write.
	unwritable *problem.Error
	basis      event.Basis
}

// field is one column of a layout, or a member of one. Its index is negative where there is no such column.
type field struct {
	// Column has the name that the settings use, and the type that the row has.
	event.Column
	member Member
	index  int
}

// columnIndex returns the index of the column with this name, or -1.
func columnIndex(layout *event.Layout, name string) int {
	return slices.IndexFunc(layout.Columns, func(c event.Column) bool { return c.Name == name })
}

// fault says what is wrong with the column's value in a row.
func (f field) fault(cause event.Cause, detail string) *event.Fault {
	return &event.Fault{Cause: cause, Detail: "column " + Reference{f.Name, f.member}.quoted() + " " + detail}
}

// text is the value as Postgres prints it, or nil.
func (f field) text(values [][]byte) []byte {
	if f.index < 0 {
		return nil
	}
	return values[f.index]
}

// stored is the value as the service wrote it. That differs from its text only for bytea, which Postgres prints in hex.
func (f field) stored(values [][]byte) ([]byte, *event.Fault) {
	text := f.text(values)
	if text == nil || f.Type != pgtype.ByteaOID {
		return text, nil
	}
	if len(text) >= 2 && string(text[:2]) == `\x` {
		value := make([]byte, hex.DecodedLen(len(text)-2))
		if _, err := hex.Decode(value, text[2:]); err == nil {
			return value, nil
		}
	}
	return text, f.fault(event.Invalid, "was not read with bytea_output = hex")
}

// newBinding makes the binding for rows that have the value for r.uses[i] at indexes[i], which is -1 if they lack it.
func (r *Router) newBinding(layout *event.Layout, indexes []int) *binding {
	s := r.settings
	find := func(flag, name string) field {
		use := slices.IndexFunc(r.uses, func(use ColumnUse) bool { return use.Flag == flag && use.Name == name })
		if use < 0 || indexes[use] < 0 {
			return field{Column: event.Column{Name: name, Type: r.defs.named(name).Type}, index: -1}
		}
		return field{Column: event.Column{Name: name, Type: layout.Columns[indexes[use]].Type}, index: indexes[use]}
	}
	var read members
	findValue := func(flag string, source Reference) field {
		if source.Member == "" {
			return find(flag, source.Column)
		}
		return read.add(find(flag, source.Column), source.Member, len(layout.Columns))
	}
	var unwritable *problem.Error
	withFormat := func(column field, format Format, flag string) formatted {
		bound, refusal := r.defs.format(column, layout.Modifier(column.index), format, s.Modes, flag)
		unwritable = cmp.Or(unwritable, refusal)
		return bound
	}
	place := func(flag string, placements []Placement, format Format, formatFlag string) (fields []placed) {
		for _, placement := range placements {
			fields = append(fields, placed{withFormat(findValue(flag, placement.Reference()), format, formatFlag), []byte(placement.Name)})
		}
		return fields
	}
	templateIndexes := func(flag string, template []templatePart) (columns []int) {
		for _, part := range template {
			columns = append(columns, findValue(flag, part.Reference).index)
		}
		return columns
	}
	key, payload, valueFormat := findValue(keyFlag, s.Key()), find(payloadFlag, s.PayloadColumn), s.ValueFormat
	if len(s.Envelope) == 0 {
		valueFormat = valueFormat.forKeyOrValue(payload.Type, s.Modes)
	}
	columns := &binding{
		id:            withFormat(find(idFlag, s.IDColumn), s.HeaderFormat, "--header-format"),
		key:           withFormat(key, s.KeyFormat.forKeyOrValue(key.Type, s.Modes), "--key-format"),
		payload:       withFormat(payload, valueFormat, "--value-format"),
		eventType:     findValue(typeFlag, s.Type()),
		headers:       findValue(headersFlag, s.RowHeaders()),
		partition:     find(partitionFlag, s.PartitionColumn),
		timestamp:     find(timestampFlag, s.TimestampColumn),
		trace:         find(traceFlag, s.TraceColumn),
		topic:         templateIndexes(topicFlag, r.template),
		envelopeName:  templateIndexes(envelopeNameFlag, r.envelopeName),
		subject:       templateIndexes(subjectFlag, r.subjectTemplate),
		contentType:   contentTypeOf(payload.Type),
		columnHeaders: place(headerFlag, s.Headers, s.HeaderFormat, "--header-format"),
		envelope:      place(envelopeFlag, s.Envelope, valueFormat, "--value-format"),
		hasExtras:     len(s.Headers) > 0 || s.HeaderFormat != Raw || s.PartitionColumn+s.TimestampColumn+s.TraceColumn != "",
	}
	columns.members = read
	columns.topicTemplate, columns.envelopeNameTemplate = withTableName(r.template, r.table.Name), withTableName(r.envelopeName, r.table.Name)
	columns.subjectTemplate = withTableName(r.subjectTemplate, r.table.Name)
	columns.source, columns.placements = r.sourceOf(r.table), s.Headers
	// A header of that name that the settings ask for takes the place of the relay's.
	if r.several && !slices.ContainsFunc(s.Headers, func(p Placement) bool { return strings.EqualFold(p.Name, string(tableHeader)) }) {
		columns.tableName = []byte(r.table.Name.String())
		columns.placements = append(slices.Clip(s.Headers), Placement{Name: string(tableHeader)})
	}
	if valueFormat.isJSON() {
		columns.contentType = contentTypeOf(pgtype.JSONOID)
	}
	if s.ValueFormat == Registry {
		columns.contentType = contentTypeOf(pgtype.ByteaOID)
	}
	if s.CloudEvents {
		columns.replaceable = replaceableHeaders
	}
	if columns.unwritable = unwritable; unwritable != nil {
		columns.fault = &event.Fault{Cause: event.Invalid, Detail: unwritable.Cause + "; change that format and retry the event, or discard it"}
	}
	columns.basis = basisOf(s, columns, r.table.Name)
	return columns
}

func contentTypeOf(columnType uint32) []byte {
	switch columnType {
	case pgtype.JSONOID, pgtype.JSONBOID:
		return []byte("application/json")
	case pgtype.ByteaOID:
		return []byte("application/octet-stream")
	}
	return []byte("text/plain; charset=utf-8")
}
