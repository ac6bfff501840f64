// Package route turns an outbox row into a Kafka record. It does no I/O, and the same row under the
// same settings always gives the same record.
package route

import (
	"cmp"
	"fmt"
	"hash/crc32"

	"cdcrelay/event"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Router routes rows under one set of settings. It keeps caches, so only one goroutine may use it.
type Router struct {
	settings  Settings
	template  []templatePart
	allowed   Patterns
	source    []byte
	eras      event.Eras
	uses      []ColumnUse
	history   History
	plans     map[*event.Layout]*plan
	topics    map[string]string
	scratch   []byte
	checksums event.Checksummer

	defs         columnDefs
	rewrite      *rewrite
	envelopeName []templatePart
}

// New returns a router. The relay's UUID is the default CloudEvents source. The table's column definitions are needed only
// if Settings.NeedsColumnDefs says so.
func New(settings Settings, relayID string, defs ...event.ColumnDef) (*Router, error) {
	template, err := parseTemplate(settings.Topic)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(CheckSource(settings.Source), settings.Check()); err != nil {
		return nil, err
	}
	// Check has already parsed both of these without an error.
	rewrite, _ := newRewrite(settings)
	envelopeName, _ := parseTemplate(settings.EnvelopeName)
	return &Router{
		settings: settings,
		template: template,
		source:   []byte(cmp.Or(settings.Source, "urn:uuid:"+relayID)),
		uses:     settings.Uses(),
		plans:    map[*event.Layout]*plan{},
		topics:   map[string]string{},

		defs: defs, rewrite: rewrite, envelopeName: envelopeName,
	}, nil
}

// Route makes the event's record. A row that cannot be sent, even one that lacks a column, still gives a record, whose
// Fault says why. The only error is for an event whose values do not match its own layout.
func (r *Router) Route(e event.Event) (*event.Record, error) {
	if len(e.Values) != len(e.Layout.Columns) {
		return nil, fmt.Errorf("event %s has %d values for %d columns", e.Position, len(e.Values), len(e.Layout.Columns))
	}
	columns := r.bind(&e)
	// A single allocation holds the record, its own headers and their text.
	block := &struct {
		record  event.Record
		headers [maxOwnHeaders]event.Header
		text    [maxOwnText]byte
	}{}
	record := &block.record
	record.Event = e
	record.ID = string(columns.id.text(e.Values))

	var topicFault, idFault, keyFault, valueFault, extrasFault, headersFault *event.Fault
	if record.ID == "" {
		idFault = columns.id.fault(event.NoID, "is NULL or empty; insert the event again with an id, and discard this one")
	}
	record.Topic, topicFault = r.topic(columns, e.Values)
	record.Key, keyFault = columns.key.write(e.Values)
	record.Value, valueFault = r.value(columns, e.Values)
	own := r.appendOwnHeaders(block.headers[:0], block.text[:0], columns, record)
	if columns.hasExtras {
		own, extrasFault = columns.addExtras(record, own)
	}
	record.Headers, headersFault = appendRowHeaders(own, r.settings.Headers, columns.headers, e.Values)
	if r.settings.CloudEvents && headersFault == nil && (columns.hasExtras || columns.headers.text(e.Values) != nil) {
		record.Headers, headersFault = checkAttributes(record.Headers, columns.contentType)
	}
	record.Fault = cmp.Or(topicFault, columns.fault, idFault, keyFault, valueFault, extrasFault, headersFault)
	key := columns.key.text(e.Values)
	record.Checksum, record.KeyHash = r.checksums.Sum(record), event.HashKey(key)
	record.PayloadChecksum, record.Basis = event.PayloadChecksum(key, columns.payload.text(e.Values)), columns.basis
	record.Derived = derivedBytes(record, columns)
	return record, nil
}
