package route

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/tidwall/gjson"

	"cdcrelay/event"
)

const (
	// These limit a row's headers column, because each header costs the relay and every consumer more than its bytes.
	maxRowHeaders     = 1024
	maxRowHeaderBytes = 512 << 10
)

// Every record shares these bytes.
var (
	idHeader          = []byte("id")
	lsnHeader         = []byte("lsn")
	specVersionHeader = []byte("ce_specversion")
	eventIDHeader     = []byte("ce_id")
	sourceHeader      = []byte("ce_source")
	typeHeader        = []byte("ce_type")
	timeHeader        = []byte("ce_time")
	sequenceHeader    = []byte("ce_sequence")
	contentTypeHeader = []byte("content-type")
	specVersion       = []byte("1.0")
)

var (
	// reservedHeaders give an event's identity and position, which a row must not forge.
	reservedHeaders = [][]byte{
		idHeader, lsnHeader, []byte("replay"), eventIDHeader, sourceHeader, specVersionHeader, timeHeader, sequenceHeader,
	}
	replaceableHeaders = [][]byte{typeHeader, contentTypeHeader}
)

// arena is the unused end of a buffer from which many small values are taken, to save an allocation for each.
type arena []byte

// take is given the result of appending to the arena. It returns that as a value of its own, and moves the arena past it.
func (a *arena) take(appended []byte) []byte {
	*a = appended[len(appended):]
	return slices.Clip(appended)
}

// appendOwnHeaders adds the headers that the relay sets itself. The id header comes first.
func (r *Router) appendOwnHeaders(headers []event.Header, text arena, columns *binding, record *event.Record, values [][]byte) []event.Header {
	id := columns.id.text(values)
	headers = append(headers,
		event.Header{Key: idHeader, Value: id},
		event.Header{Key: lsnHeader, Value: text.take(record.Position.LSN.Append(text))})
	if columns.tableName != nil {
		headers = append(headers, event.Header{Key: tableHeader, Value: columns.tableName})
	}
	if !r.settings.CloudEvents {
		return headers
	}
	eventType := columns.eventType.text(values)
	if len(bytes.TrimSpace(eventType)) == 0 {
		eventType = []byte(record.Topic)
	}
	headers = append(headers,
		event.Header{Key: specVersionHeader, Value: specVersion},
		event.Header{Key: eventIDHeader, Value: id},
		event.Header{Key: sourceHeader, Value: columns.source},
		event.Header{Key: typeHeader, Value: eventType})
	if !record.CommitTime.IsZero() {
		// The ledger keeps microseconds, and a replay must give the same text.
		committed := record.CommitTime.UTC().Truncate(time.Microsecond)
		headers = append(headers, event.Header{Key: timeHeader, Value: text.take(committed.AppendFormat(text, time.RFC3339Nano))})
	}
	headers = append(headers, event.Header{Key: sequenceHeader, Value: text.take(r.appendSequence(text, record.Position))})
	if record.Value != nil {
		headers = append(headers, event.Header{Key: contentTypeHeader, Value: columns.contentType})
	}
	return headers
}

// SetEras gives the router the relay's eras, with which ce_sequence begins.
func (r *Router) SetEras(eras event.Eras) {
	r.eras = eras
}

// appendSequence writes a position at a fixed width, so that its text sorts as positions do.
func (r *Router) appendSequence(text []byte, position event.Position) []byte {
	var packed [16]byte
	binary.BigEndian.PutUint32(packed[0:], r.eras.NumberAt(position))
	binary.BigEndian.PutUint64(packed[4:], uint64(position.LSN))
	binary.BigEndian.PutUint32(packed[12:], position.Index)
	return hex.AppendEncode(text, packed[:])
}

// appendRowHeaders adds the members of the row's headers column, except those that would shadow a placed column.
func appendRowHeaders(headers []event.Header, placed []Placement, column field, values [][]byte) ([]event.Header, *event.Fault) {
	document, fault := column.stored(values)
	document = bytes.TrimSpace(document)
	if fault != nil || meansNoHeaders(document) {
		return headers, fault
	}
	if len(document) > maxRowHeaderBytes {
		return headers, badHeaders(column, fmt.Sprintf("is larger than %d KiB", maxRowHeaderBytes>>10))
	}
	// gjson's validator recurses without limit, and a text column can nest deeply enough to end the process.
	// Postgres has checked a jsonb value itself.
	if document[0] != '{' || column.Type != pgtype.JSONBOID && !json.Valid(document) {
		return headers, badHeaders(column, "does not hold a JSON object")
	}
	text := make(arena, 0, len(document))
	own, members := len(headers), 0
	gjson.ParseBytes(document).ForEach(func(name, member gjson.Result) bool {
		if members++; members > maxRowHeaders {
			return false
		}
		value := member.Raw
		if member.Type == gjson.String {
			value = member.Str
		}
		header := event.Header{Key: text.take(append(text, name.Str...))}
		header.Value = text.take(append(text, value...))
		switch replaceable := indexFold(replaceableHeaders, header.Key); {
		case indexFold(reservedHeaders, header.Key) >= 0:
		case slices.ContainsFunc(placed, func(p Placement) bool { return strings.EqualFold(p.Name, name.Str) }):
		case member.Type == gjson.Null && isAttribute(header.Key): // To CloudEvents, null is not set.
		case replaceable < 0:
			headers = append(headers, header)
		case member.Type != gjson.Null && strings.TrimSpace(value) != "": // CloudEvents allows neither to be empty.
			headers = setHeader(headers, replaceableHeaders[replaceable], header.Value)
		}
		return true
	})
	if members > maxRowHeaders {
		return slices.Clone(headers[:own]), badHeaders(column, fmt.Sprintf("has more than %d members", maxRowHeaders))
	}
	return headers, nil
}

func badHeaders(column field, flaw string) *event.Fault {
	return column.fault(event.BadHeaders, flaw+"; insert a corrected event and discard this one, or set --headers-column '' and retry")
}

// meansNoHeaders reports whether the column is empty. An empty array counts, because PHP and Lua encode an empty map so.
func meansNoHeaders(document []byte) bool {
	if len(document) == 0 || string(document) == "null" || string(document) == "{}" {
		return true
	}
	return document[0] == '[' && string(bytes.TrimSpace(document[1:])) == "]"
}

func setHeader(headers []event.Header, key, value []byte) []event.Header {
	for i := range headers {
		if bytes.Equal(headers[i].Key, key) {
			headers[i].Value = value
			return headers
		}
	}
	return append(headers, event.Header{Key: key, Value: value})
}
