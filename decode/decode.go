// Package decode turns pgoutput messages (protocol 1, text format) into events.
//
// It does not use pglogrepl's parser, which panics on a short message, trusts the lengths in a
// damaged one, and allocates several times per column.
package decode

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"cdcrelay/event"
)

// Kind says what a message meant for the relay.
type Kind int

const (
	// Nothing is a message that needs no action.
	Nothing Kind = iota
	// Insert is a new outbox row.
	Insert
	// Commit ends a transaction, whether or not it wrote to the outbox.
	Commit
)

// Result is the meaning of one message.
type Result struct {
	Kind Kind
	// Event is set for an Insert. Its values point into the message, and their slice holds until the next Decode.
	Event event.Event
	// Partition is the OID of the partition that an Insert went to. It is set only the first time that the stream uses each.
	Partition uint32
	// End is set for a Commit: the LSN just past the transaction.
	End event.LSN
}

// postgresEpoch is 2000-01-01 UTC, from which the protocol counts microseconds.
const postgresEpoch = 946_684_800_000_000

var errDamaged = errors.New("its length does not match its content")

// ErrMessage marks the errors of Decode, which concern one message, apart from those of the stream that brought it.
var ErrMessage = errors.New("pgoutput message")

// ErrUndescribed means that the stream has sent a row without first describing its table. A new stream describes it.
var ErrUndescribed = errors.New("has not been described")

// Decoder follows one replication stream. Use a new one for each connection, from one goroutine.
type Decoder struct {
	relations     relations
	inTransaction bool
	next          event.Position
	commitTime    time.Time
	transaction   uint32
	// values are those of the last event.
	values [][]byte
}

// New returns a decoder for all inserts into the tables with these OIDs, and those of Want. Its positions carry epoch.
func New(epoch uint32, tables ...uint32) *Decoder {
	return &Decoder{relations: newRelations(tables), next: event.Position{Epoch: epoch}}
}

// Epoch returns the epoch that the decoder gives its positions.
func (d *Decoder) Epoch() uint32 {
	return d.next.Epoch
}

// InTransaction reports whether a transaction has begun in the stream and not yet committed.
func (d *Decoder) InTransaction() bool {
	return d.inTransaction
}

// CommitLSN is the LSN at which the latest transaction to have begun commits.
func (d *Decoder) CommitLSN() event.LSN {
	return d.next.LSN
}

// Descriptions counts the times that the stream has described an outbox table. It does so before the first
// insert, and before the next one after any change to the table or the publication.
func (d *Decoder) Descriptions() int {
	return d.relations.descriptions
}

// Description is a layout that the stream has given, with the transaction and position of the row that follows it.
type Description struct {
	Layout      *event.Layout
	Transaction uint32
	Position    event.Position
}

// LastDescription returns the latest description. Call it straight after the message that raised Descriptions.
func (d *Decoder) LastDescription() Description {
	return Description{Layout: d.relations.latest, Transaction: d.transaction, Position: d.next}
}

// Decode reads one message. After an error the stream cannot be trusted: reconnect.
func (d *Decoder) Decode(message []byte) (result Result, err error) {
	if len(message) == 0 {
		return Result{}, errors.New("empty pgoutput message")
	}
	body := reader{rest: message[1:]}
	switch message[0] {
	case 'I':
		result, err = d.insert(&body)
	case 'B':
		err = d.begin(&body)
	case 'C':
		result, err = d.commit(&body)
	case 'R':
		err = d.relations.readRelation(&body)
	case 'Y':
		err = d.relations.readType(&body)
	case 'U', 'D': // An update or a delete carries no event.
		err = d.relations.ancestors.changed(body.uint32())
	case 'T': // A truncate follows the descriptions of all its tables, whether or not they are related.
		d.relations.ancestors = ancestorWatch{}
	case 'O', 'M': // Origins and messages carry no event.
	default:
		err = errors.New("protocol 1 has no such message")
	}
	if err != nil {
		return Result{}, fmt.Errorf("%w %q of %d bytes: %w", ErrMessage, message[0], len(message), err)
	}
	return result, nil
}

func (d *Decoder) begin(body *reader) error {
	lsn, microseconds := event.LSN(body.uint64()), int64(body.uint64())
	transaction := body.uint32()
	if !body.complete() {
		return errDamaged
	}
	if d.inTransaction {
		return errors.New("the previous transaction has not committed")
	}
	d.inTransaction, d.transaction = true, transaction
	d.next.LSN, d.next.Index = lsn, 0
	d.commitTime = time.UnixMicro(postgresEpoch + microseconds).UTC()
	return nil
}

func (d *Decoder) commit(body *reader) (Result, error) {
	body.take(1) // Flags.
	lsn, end := event.LSN(body.uint64()), event.LSN(body.uint64())
	body.take(8) // The commit time again.
	if !body.complete() {
		return Result{}, errDamaged
	}
	if !d.inTransaction || lsn != d.next.LSN {
		return Result{}, fmt.Errorf("no transaction that commits at %s has begun", lsn)
	}
	d.inTransaction = false
	return Result{Kind: Commit, End: end}, nil
}

func (d *Decoder) insert(body *reader) (Result, error) {
	table := body.uint32()
	if body.uint8() != 'N' {
		return Result{}, errDamaged
	}
	partition := d.relations.ancestors.partition
	if err := d.relations.ancestors.changed(table); err != nil {
		return Result{}, err
	}
	known := d.relations.tables[table]
	switch {
	case known == nil:
		return Result{}, nil
	case !d.inTransaction:
		return Result{}, errors.New("no transaction has begun")
	}
	label, isEvent, err := d.relations.labelAt(table, known, d.next)
	switch {
	case !isEvent:
		return Result{}, err
	case known.layout == nil:
		return Result{}, fmt.Errorf("table %d %w", table, ErrUndescribed)
	case known.layout.Label != label:
		labelled := *known.layout
		labelled.Label, known.layout = label, &labelled
	}
	layout := known.layout
	if d.values, err = readValues(d.values, body, len(layout.Columns)); err != nil {
		return Result{}, err
	}
	row := event.Event{Position: d.next, CommitTime: d.commitTime, Layout: layout, Values: d.values}
	d.next = d.next.Successor()
	return Result{Kind: Insert, Event: row, Partition: partition}, nil
}

// readValues cuts every value from the tuple, into a slice that it reuses.
func readValues(values [][]byte, tuple *reader, columns int) ([][]byte, error) {
	count := int(tuple.uint16())
	if tuple.short || count > len(tuple.rest) {
		return nil, errDamaged
	}
	if count != columns {
		return nil, fmt.Errorf("the row has %d values and its table %d columns", count, columns)
	}
	values = slices.Grow(values[:0], count)[:count]
	for i := range values {
		switch format := tuple.uint8(); {
		case format == 't':
			values[i] = tuple.take(tuple.uint32())
		case format == 'n':
			values[i] = nil
		case tuple.short:
			return nil, errDamaged
		default:
			return nil, fmt.Errorf("value %d is neither text nor NULL", i+1)
		}
	}
	if !tuple.complete() {
		return nil, errDamaged
	}
	return values, nil
}
