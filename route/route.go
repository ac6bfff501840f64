// Package route turns an outbox row into a Kafka record. It does no I/O, and the same row under the
// same settings always gives the same record.
package route

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"cdcrelay/event"
	"cdcrelay/internal/sqltext"
)

// maxScratch keeps one outsized row from pinning its size in the router.
const maxScratch = 64 << 10

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Router routes rows under one set of settings. It keeps caches, so only one goroutine may use it.
type Router struct {
	settings Settings
	template []templatePart
	allowed  Patterns
	source   []byte
	eras     event.Eras
	uses     []ColumnUse
	history  History
	plans    map[*event.Layout]*plan
	topics   map[string]string
	scratch  []byte

	declared     declarations
	rewrite      *rewrite
	envelopeName []templatePart
}

// New returns a router. The relay's UUID is the default CloudEvents source. For declared, see Settings.NeedsDeclarations.
func New(settings Settings, relayID string, declared ...event.ColumnDef) (*Router, error) {
	template, err := parseTemplate(settings.Topic)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(CheckSource(settings.Source), settings.Check()); err != nil {
		return nil, err
	}
	// Check has vouched for both.
	rewrite, _ := newRewrite(settings)
	envelopeName, _ := parseTemplate(settings.EnvelopeName)
	return &Router{
		settings: settings,
		template: template,
		source:   []byte(cmp.Or(settings.Source, "urn:uuid:"+relayID)),
		uses:     settings.Uses(),
		plans:    map[*event.Layout]*plan{},
		topics:   map[string]string{},

		declared: declared, rewrite: rewrite, envelopeName: envelopeName,
	}, nil
}

// Route makes the event's record. Whatever keeps the row from being sent is the record's Fault, also where its
// layout lacks a column. The only error is for an event whose values do not match its own layout.
func (r *Router) Route(e event.Event) (*event.Record, error) {
	if len(e.Values) != len(e.Layout.Columns) {
		return nil, fmt.Errorf("event %s has %d values for %d columns", e.Position, len(e.Values), len(e.Layout.Columns))
	}
	columns := r.bind(&e)
	// One allocation holds the record and all that the usual one points to.
	block := &struct {
		record  event.Record
		headers [maxOwnHeaders]event.Header
		text    [maxOwnText]byte
	}{}
	record := &block.record
	record.Event = e
	record.ID = string(columns.id.text(e.Values))

	var topicFault, idFault, keyFault, valueFault, headersFault *event.Fault
	if record.ID == "" {
		detail := "column " + sqltext.Identifier(columns.id.Name) + " is NULL or empty; insert the event again with an id, and discard this one"
		idFault = &event.Fault{Cause: event.NoID, Detail: detail}
	}
	record.Topic, topicFault = r.topic(columns, e.Values)
	record.Key, keyFault = columns.key.write(e.Values)
	record.Value, valueFault = r.value(columns, e.Values)
	own := r.appendOwnHeaders(block.headers[:0], block.text[:0], columns, record)
	var placedFault *event.Fault
	if columns.places {
		own, placedFault = columns.placeColumns(record, own)
	}
	record.Headers, headersFault = appendRowHeaders(own, r.settings.Headers, columns.headers, e.Values)
	if r.settings.CloudEvents && headersFault == nil && (columns.places || columns.headers.text(e.Values) != nil) {
		record.Headers, headersFault = checkAttributes(record.Headers, columns.contentType)
	}
	record.Fault = cmp.Or(topicFault, columns.fault, idFault, keyFault, valueFault, placedFault, headersFault)
	record.Checksum = r.checksum(record)
	record.PayloadChecksum, record.Basis = crc32.Checksum(columns.payload.text(e.Values), castagnoli), columns.basis
	return record, nil
}

// checksum is stored in the ledger, so its layout must never change. Every field follows its length.
// The small ones are gathered first, because CRC-32C is fast only on long runs.
func (r *Router) checksum(record *event.Record) uint32 {
	framed := binary.AppendUvarint(r.scratch[:0], uint64(len(record.Topic)))
	framed = append(framed, record.Topic...)
	framed = append(appendLength(framed, record.Key), record.Key...)
	framed = binary.AppendUvarint(framed, uint64(len(record.Headers)))
	for _, header := range record.Headers {
		framed = append(appendLength(framed, header.Key), header.Key...)
		framed = append(appendLength(framed, header.Value), header.Value...)
	}
	framed = appendLength(framed, record.Value)
	if cap(framed) <= maxScratch {
		r.scratch = framed
	}
	return crc32.Update(crc32.Checksum(framed, castagnoli), castagnoli, record.Value)
}

// appendLength writes 0 for null, and otherwise one more than the length.
func appendLength(framed, value []byte) []byte {
	if value == nil {
		return append(framed, 0)
	}
	return binary.AppendUvarint(framed, uint64(len(value))+1)
}
