package route

import (
	"bytes"
	"cmp"

	"cdcrelay/event"
	"cdcrelay/route/connectfmt"
)

// envelopePayload is the payload's name in an envelope, whatever its column's.
const envelopePayload = "payload"

func (r *Router) value(columns *binding, values [][]byte) ([]byte, *event.Fault) {
	if fault := columns.payload.tooLarge(values); fault != nil {
		return nil, fault
	}
	if r.settings.TombstoneEmpty && columns.payload.isBlank(values) {
		return nil, nil
	}
	if len(columns.envelope) == 0 && (!r.settings.ExpandJSON || columns.payload.conversion == nil) {
		return columns.payload.write(values)
	}
	document, schema, fault := r.payloadJSON(columns.payload, values)
	if len(columns.envelope) > 0 {
		fields := []connectfmt.Field{{Name: envelopePayload, Schema: schema}}
		document = append([]byte(`{"`+envelopePayload+`":`), document...)
		for _, member := range columns.envelope {
			value, memberFault := member.convert(values)
			fault = cmp.Or(fault, memberFault)
			document = connectfmt.AppendQuoted(append(document, ','), member.name)
			document = value.AppendJSON(append(document, ':'))
			fields = append(fields, connectfmt.Field{Name: string(member.name), Schema: member.schemaOf(value)})
		}
		document = append(document, '}')
		schema = &connectfmt.Schema{Type: "struct", Name: fill(columns.envelopeNameTemplate, columns.envelopeName, values), Fields: fields}
	}
	if r.settings.ValueFormat.HasSchema() {
		document = schema.Wrap(document)
	}
	return document, fault
}

// isBlank reports whether Java's String.trim would leave nothing of the value. An empty bytea is not blank, since its
// text is \x, unless --binary-mode makes it a string.
func (f formatted) isBlank(values [][]byte) bool {
	text := f.text(values)
	if f.conversion != nil && (text == nil || string(text) == `\x` && f.conversion.Schema.Type == "string") {
		converted, _ := f.convert(values)
		text = converted.Text
	}
	return !bytes.ContainsFunc(text, func(r rune) bool { return r > ' ' })
}

func (r *Router) payloadJSON(payload formatted, values [][]byte) ([]byte, *connectfmt.Schema, *event.Fault) {
	value, fault := payload.convert(values)
	if r.settings.ExpandJSON {
		var schemaName string
		if payload.format.HasSchema() {
			schemaName = payload.Name
		}
		expansion := connectfmt.Expansion{KeepNulls: r.settings.KeepJSONNulls, KeepEmptyArrays: r.settings.KeepEmptyArrays}
		expanded, schema, err := expansion.Expand(value.Text, schemaName)
		if expanded != nil {
			return expanded, schema, fault
		} else if err != nil {
			fault = &event.Fault{Cause: event.TooLarge, Detail: "--expand-json would make the payload many times its size; " +
				"insert the event again with fewer distinct members in its arrays' objects, and discard this one"}
		}
	}
	return value.AppendJSON(nil), payload.schemaOf(value), fault
}
