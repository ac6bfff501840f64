package route

import (
	"github.com/magiconair/properties"

	"cdcrelay/event"
)

// maxTraceContext is well above what W3C allows traceparent, tracestate and baggage together.
const maxTraceContext = 16 << 10

// appendTraceHeaders adds a header for each entry of a trace context, which is in the format of Java properties. It
// ignores a context that it cannot read, because a broken trace is no reason to park an event.
func appendTraceHeaders(headers []event.Header, context []byte) []event.Header {
	if len(context) == 0 || len(context) > maxTraceContext {
		return headers
	}
	entries, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes(context)
	if err != nil {
		return headers
	}
	for _, name := range entries.Keys() {
		key := []byte(name)
		if value, _ := entries.Get(name); value != "" && indexFold(reservedHeaders, key) < 0 && indexFold(replaceableHeaders, key) < 0 {
			headers = append(headers, event.Header{Key: key, Value: []byte(value)})
		}
	}
	return headers
}
