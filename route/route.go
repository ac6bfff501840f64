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
	plans     map[*event.Layout]*plan
	topics    map[string]string
	scratch   []byte
	mask      []byte
	checksums event.Checksummer

	tables   map[event.Label][]*Table
	several  bool
	maxPlans int
	// table is the one that a plan or a binding is being made for. history and defs are its own.
	table   *Table
	history History
	defs    columnDefs

	rewrite      *rewrite
	envelopeName []templatePart

	subjectTemplate []templatePart
	lastSubject     string
}

// New returns a router. The relay's UUID is the default CloudEvents source. It is for one table with these column
// definitions, until SetTables is called.
func New(settings Settings, relayID string, defs ...event.ColumnDef) (*Router, error) {
	template, err := parseTemplate(settings.Topic)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(CheckSource(settings.Source), settings.Check()); err != nil {
		return nil, err
	}
	// Check has already parsed all of these without an error.
	rewrite, _ := newRewrite(settings)
	envelopeName, _ := parseTemplate(settings.EnvelopeName)
	subject, _ := subjectGrammar.split(settings.Subject)
	router := &Router{
		settings: settings,
		template: template,
		source:   []byte(cmp.Or(settings.Source, "urn:uuid:"+relayID)),
		uses:     settings.Uses(),
		plans:    map[*event.Layout]*plan{},
		topics:   map[string]string{},

		rewrite: rewrite, envelopeName: envelopeName, subjectTemplate: subject,
	}
	router.SetTables(false, Table{Declared: defs})
	return router, nil
}

// Route makes the event's record. A row that cannot be sent, even one that lacks a column, still gives a record, whose
// Fault says why. The only error is for an event whose values do not match its own layout.
func (r *Router) Route(e event.Event) (*event.Record, error) {
	return r.RouteInto(new(event.Storage), e)
}

// RouteInto is Route, and makes the record in that storage.
func (r *Router) RouteInto(storage *event.Storage, e event.Event) (*event.Record, error) {
	if len(e.Values) != len(e.Layout.Columns) {
		return nil, fmt.Errorf("event %s has %d values for %d columns", e.Position, len(e.Values), len(e.Layout.Columns))
	}
	columns := r.bind(&e)
	values, memberFault := columns.members.appendTo(e.Values)
	if r.mask != nil {
		values = columns.masked(values, r.mask)
	}
	record := &storage.Record
	record.Event = e
	record.ID = e.Layout.Label.Qualify(columns.id.text(values))

	var topicFault, idFault, keyFault, valueFault, subjectFault, extrasFault, headersFault *event.Fault
	if record.ID == "" {
		idFault = columns.id.fault(event.NoID, "is NULL or empty; insert the event again with an id, and discard this one")
	}
	record.Topic, topicFault = r.topic(columns, values, memberFault)
	record.Key, keyFault = columns.key.write(values)
	record.Value, valueFault = r.value(columns, values)
	own := r.appendOwnHeaders(storage.Headers(), storage.Text[:0], columns, record, values)
	if columns.hasExtras {
		own, extrasFault = columns.addExtras(record, values, own)
	}
	record.Headers, headersFault = appendRowHeaders(own, columns.placements, columns.headers, values)
	if r.settings.CloudEvents && headersFault == nil && (columns.hasExtras || columns.headers.text(values) != nil) {
		record.Headers, headersFault = checkAttributes(record.Headers, columns.contentType)
	}
	if r.subjectTemplate != nil && record.Value != nil {
		record.Subject, subjectFault = r.subject(columns, values, record.Topic)
		record.Headers = dropSchemaHeaders(record.Headers)
	}
	// The topic's fault comes first, because its cause is what keeps a bad name from reaching Kafka.
	record.Fault = cmp.Or(topicFault, columns.fault, memberFault, idFault, keyFault, valueFault, subjectFault, extrasFault, headersFault)
	key := columns.key.text(values)
	record.Checksum, record.KeyHash = r.checksums.Sum(record), event.HashKey(key)
	record.PayloadChecksum, record.Basis = event.PayloadChecksum(key, columns.payload.text(values)), columns.basis
	record.Derived = derivedBytes(record, columns, values)
	return record, nil
}
