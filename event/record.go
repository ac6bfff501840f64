package event

import "time"

// LedgerTopicPrefix begins the names of relays' own topics, to which no event may be routed.
const LedgerTopicPrefix = "cdcrelay.ledger."

// MaxRecordBytes is the size of the largest record that is ever sent. It leaves room in a Kafka request of 100 MiB for
// framing, and for a codec that makes data grow.
const MaxRecordBytes = 99 << 20

// Header is a Kafka record header.
type Header struct {
	Key   []byte
	Value []byte
}

// Record is an event as Kafka will get it. It may share bytes with its event, and with other records.
type Record struct {
	Event
	// ID is the row's id as Postgres prints it, after its table's Label if that has one. It is empty only in a record with the fault NoID.
	ID    string
	Topic string
	// Key and Value are nil for Kafka's null, which differs from empty.
	Key     []byte
	Value   []byte
	Headers []Header
	// Subject is set if the value is to be encoded under a schema registry's subject. Value is then the payload's JSON at first,
	// and is replaced by its encoding on the way to the publisher.
	Subject string
	// Partition and Timestamp are nil unless the row sets them. The timestamp is in whole milliseconds.
	Partition *int32
	Timestamp *time.Time
	// Checksum covers the topic, key, value and headers, so that a replay can tell that it sends the same. With a Subject it
	// leaves out the value, whose bytes change with the schema's version, and PayloadChecksum has to be compared too.
	Checksum uint32
	// PayloadChecksum covers the row's key and payload alone, so formats, topics and headers do not change it.
	PayloadChecksum uint32
	Basis           Basis
	KeyHash         KeyHash
	// Derived is the memory that routing has added to the row's own. A format can make it many times as much.
	Derived int
	// Location is set by the publisher, and holds once it has reported the record as acknowledged.
	Location Location
	// Fault is set when routing already knows that the record cannot be sent.
	Fault *Fault

	// storage is set if the record can be recycled.
	storage *Storage
}

// Footprint is the memory that the record and its row hold, beyond what every record does.
func (r *Record) Footprint() int {
	// Each column and each header takes some memory, however short its text. The usual ones are not counted here.
	const usualColumns, columnOverhead, usualHeaders, headerOverhead = 8, 32, 9, 64
	return r.Size() + r.Derived + max(0, len(r.Values)-usualColumns)*columnOverhead + max(0, len(r.Headers)-usualHeaders)*headerOverhead
}

// WireSize is a bound on the bytes that the record takes in an uncompressed Kafka batch.
func (r *Record) WireSize() int {
	const recordFraming, headerFraming = 32, 8
	size := recordFraming + len(r.Key) + len(r.Value)
	for _, header := range r.Headers {
		size += headerFraming + len(header.Key) + len(header.Value)
	}
	return size
}
