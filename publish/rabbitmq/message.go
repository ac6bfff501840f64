package rabbitmq

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"cdcrelay/event"
)

// keyHeader carries a record's key, for which AMQP has no place of its own.
const keyHeader = "key"

const (
	// A record spells CloudEvents attributes as Kafka's binding does. AMQP's binding has two spellings, and prefers the first.
	recordPrefix, attributePrefix, otherAttributePrefix = "ce_", "cloudEvents_", "cloudEvents:"

	specVersionHeader, typeHeader, contentTypeHeader = "ce_specversion", "ce_type", "content-type"
)

// amqp10Mark is how RabbitMQ marks the parts of a message that hold encoded AMQP 1.0: as the type for the body, and after "x-" in
// the names of headers. It decodes them for a stream or an AMQP 1.0 consumer, and ends the connection if it cannot.
const amqp10Mark = "amqp-1.0"

// ownAttributes are those that the relay sets, and that a row must not forge under their AMQP names.
var ownAttributes = []string{"specversion", "id", "source", "type", "time", "sequence"}

// HeaderName returns the name that a record's header has in a message, or "" if it is left out.
func (Destination) HeaderName(name string, isCloudEvent bool) string {
	switch {
	// RabbitMQ takes the first two for more routing keys.
	case name == "CC" || name == "BCC" || name == keyHeader || strings.HasPrefix(name, "x-"+amqp10Mark+"-"):
		return ""
	case !isCloudEvent:
		return name
	case name == contentTypeHeader: // It is a property.
		return ""
	case hasPrefixFold(name, recordPrefix):
		return attributeName(name[len(recordPrefix):])
	case hasPrefixFold(name, attributePrefix) || hasPrefixFold(name, otherAttributePrefix):
		if slices.Contains(ownAttributes, strings.ToLower(name[len(attributePrefix):])) {
			return ""
		}
	}
	return name
}

func hasPrefixFold(text, prefix string) bool {
	return len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix)
}

func attributeName(attribute string) string { return attributePrefix + strings.ToLower(attribute) }

// encoder turns records into messages. It reuses its memory, so a message holds only until the next.
type encoder struct {
	headers amqp.Table
	// names caches HeaderName, first for plain records and then for CloudEvents.
	names [2]map[string]string
}

// maxCachedNames bounds the cache, because rows choose header names.
const maxCachedNames = 256

func newEncoder() *encoder {
	return &encoder{headers: amqp.Table{}, names: [2]map[string]string{{}, {}}}
}

// encode builds a record's message. Of several headers with one name, the last counts.
func (e *encoder) encode(record *event.Record) amqp.Publishing {
	clear(e.headers)
	message := amqp.Publishing{
		DeliveryMode: amqp.Persistent, MessageId: record.ID, Timestamp: record.CommitTime, Headers: e.headers, Body: record.Value,
	}
	if record.Timestamp != nil {
		message.Timestamp = *record.Timestamp
	}
	isCloudEvent := slices.ContainsFunc(record.Headers, func(h event.Header) bool { return bytes.Equal(h.Key, []byte(specVersionHeader)) })
	for _, header := range record.Headers {
		switch string(header.Key) {
		case typeHeader:
			message.Type = string(header.Value)
		case contentTypeHeader:
			message.ContentType = string(header.Value)
		}
		if name := e.name(header.Key, isCloudEvent); name != "" {
			e.headers[name] = fieldValue(header.Value)
		}
	}
	if record.Key != nil {
		e.headers[keyHeader] = fieldValue(record.Key)
	}
	return message
}

func (e *encoder) name(key []byte, isCloudEvent bool) string {
	cache := e.names[0]
	if isCloudEvent {
		cache = e.names[1]
	}
	name, cached := cache[string(key)]
	if !cached {
		if name = (Destination{}).HeaderName(string(key), isCloudEvent); len(cache) < maxCachedNames && len(key) <= maxName {
			cache[string(key)] = name
		}
	}
	return name
}

// fieldValue makes a header's value a string, unless it is null or is not text.
func fieldValue(value []byte) any {
	switch {
	case value == nil:
		return nil
	case utf8.Valid(value):
		return string(value)
	}
	return value
}

// flawOf says why a message cannot go to RabbitMQ in frames of this size, or returns nil. RabbitMQ and the library answer such a
// message by ending the whole connection, so it must never be written.
func flawOf(routingKey string, message amqp.Publishing, frameSize int) *event.Fault {
	const reinsert = "; insert a corrected event and discard this one"
	tooLong := func(cause event.Cause, what string) *event.Fault {
		return &event.Fault{Cause: cause, Detail: fmt.Sprintf("%s is longer than the %d bytes that AMQP allows%s", what, maxName, reinsert)}
	}
	switch {
	case len(routingKey) > maxName:
		return tooLong(event.IllegalTopic, "the routing key")
	case len(message.MessageId) > maxName:
		return tooLong(event.Invalid, "the id, counting any table's label before it,")
	case len(message.Type) > maxName:
		return tooLong(event.Invalid, "the type")
	case message.Type == amqp10Mark:
		return &event.Fault{Cause: event.Invalid, Detail: "the type is " + amqp10Mark + ", which makes RabbitMQ decode the payload as AMQP 1.0" + reinsert}
	case len(message.ContentType) > maxName:
		return tooLong(event.BadHeaders, "the content type")
	}
	// The frame's own 8 bytes, the content header's 14, the table's length, the delivery mode, the timestamp and three lengths.
	const framing, fieldFraming = 8 + 14 + 4 + 1 + 8 + 3, 1 + 1 + 4
	size := framing + len(message.MessageId) + len(message.Type) + len(message.ContentType)
	for name, value := range message.Headers {
		if len(name) > maxName {
			return tooLong(event.BadHeaders, "a header's name")
		}
		size += fieldFraming + len(name)
		switch value := value.(type) {
		case string:
			size += len(value)
		case []byte:
			size += len(value)
		}
	}
	if frameSize > 0 && size > frameSize {
		return &event.Fault{Cause: event.BadHeaders, Detail: fmt.Sprintf(
			"the key and the headers take %d bytes, and RabbitMQ's frame_max is %d%s, or raise that and retry it", size, frameSize, reinsert)}
	}
	return nil
}
