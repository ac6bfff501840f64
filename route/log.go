package route

import (
	"log/slog"
	"regexp"
	"strings"

	"cdcrelay/event"
)

const maxLoggedID = 128

// traceNames are the names under which rows carry a trace or correlation id, best first, in lower
// case and without separators.
var traceNames = []string{
	"traceparent", "cetraceparent", "traceid", "xtraceid", "xb3traceid", "correlationid", "xcorrelationid", "cecorrelationid",
}

var (
	nameSeparators = strings.NewReplacer("-", "", "_", "", ".", "")
	traceparent    = regexp.MustCompile(`^[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-`)
)

// LogAttrs returns the attributes that identify a record in a log. They hold nothing from its key or payload.
func LogAttrs(r *event.Record) []slog.Attr {
	attrs := []slog.Attr{
		slog.String("event_id", clip(r.ID, maxLoggedID)),
		slog.String("topic", clip(r.Topic, maxIllegalTopic)),
		slog.String("lsn", r.Position.LSN.String()),
	}
	if id := traceID(r); id != "" {
		attrs = append(attrs, slog.String("trace_id", id))
	}
	return attrs
}

func traceID(r *event.Record) string {
	var best []byte
	bestRank := len(traceNames)
	consider := func(name string, value []byte) {
		// Some teams key their records by the correlation id, and keys are never logged.
		if len(value) == 0 || string(value) == "null" || string(value) == string(r.Key) {
			return
		}
		name = nameSeparators.Replace(strings.ToLower(name))
		for rank, known := range traceNames[:bestRank] {
			if name == known {
				best, bestRank = value, rank
			}
		}
	}
	for _, header := range r.Headers {
		consider(string(header.Key), header.Value)
	}
	if r.Layout != nil && len(r.Layout.Columns) == len(r.Values) {
		for i, column := range r.Layout.Columns {
			consider(column.Name, r.Values[i])
		}
	}
	// Tracing systems are searched by the trace's id, not by the whole header.
	if match := traceparent.FindSubmatch(best); match != nil {
		best = match[1]
	}
	return clip(string(best), maxLoggedID)
}
