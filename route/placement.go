package route

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"unicode"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
)

// Placement copies a column, or a member of one, into a part of the record, under a name.
type Placement struct {
	Name   string `json:"name"`
	Column string `json:"column"`
	Member Member `json:"member,omitempty"`
}

// Reference names the value that is copied.
func (p Placement) Reference() Reference { return Reference{p.Column, p.Member} }

// placed is a Placement whose column has been found in one layout.
type placed struct {
	formatted
	name []byte
}

// ParsePlacements reads NAME=COLUMN pairs, comma-separated.
func ParsePlacements(text string) ([]Placement, error) {
	var placements []Placement
	for pair := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		name, column, paired := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		if !paired || name == "" || strings.ContainsFunc(name, unicode.IsControl) {
			return nil, problem.New(problem.Usage, "entry %d is not NAME=COLUMN", len(placements)+1).
				WithFix("write the name that consumers see, then the column, such as tenant=tenant_id")
		}
		source, err := ParseReference(column)
		if err != nil {
			return nil, err
		}
		placements = append(placements, Placement{Name: name, Column: source.Column, Member: source.Member})
	}
	return placements, nil
}

// checkHeaders refuses a header that would forge an event's identity or position. The id may be repeated, also in
// capitals, since Kafka tells ID from id.
func (s Settings) checkHeaders() error {
	for _, header := range s.Headers {
		namesID := strings.EqualFold(header.Name, string(idHeader))
		repeatsID := namesID && header.Reference() == Reference{Column: s.IDColumn}
		isFree := !s.CloudEvents && strings.HasPrefix(strings.ToLower(header.Name), "ce_")
		if !repeatsID && !isFree && indexFold(reservedHeaders, []byte(header.Name)) >= 0 {
			refusal := problem.New(problem.Usage, "--header: the relay sets the header %s itself", header.Name)
			if namesID {
				return refusal.WithFix("choose another name, or repeat the id column with %s=%s", header.Name, s.IDColumn)
			}
			return refusal.WithFix("choose another name")
		}
	}
	return nil
}

func (s Settings) checkEnvelope() error {
	names := []string{envelopePayload}
	for _, member := range s.Envelope {
		if slices.Contains(names, member.Name) {
			return problem.New(problem.Usage, "--envelope: the envelope already has a member %s", member.Name).WithFix("choose another name")
		}
		names = append(names, member.Name)
	}
	return nil
}

func indexFold(names [][]byte, name []byte) int {
	return slices.IndexFunc(names, func(other []byte) bool { return bytes.EqualFold(other, name) })
}

// addExtras applies the settings that most relays leave alone. It sets the record's partition and timestamp, formats the
// id header, and adds the headers that come from other columns.
func (b *binding) addExtras(record *event.Record, values [][]byte, headers []event.Header) (_ []event.Header, fault *event.Fault) {
	var partitionFault, timestampFault *event.Fault
	record.Partition, partitionFault = b.partitionOf(values)
	record.Timestamp, timestampFault = b.timestampOf(values)
	if b.id.conversion != nil {
		headers[0].Value, fault = b.id.write(values)
	}
	for _, column := range b.columnHeaders {
		value, columnFault := column.write(values)
		fault = cmp.Or(fault, columnFault)
		switch replaceable := indexFold(b.replaceable, column.name); {
		case value == nil && column.format == Raw:
		case replaceable < 0:
			headers = append(headers, event.Header{Key: column.name, Value: value})
		case len(bytes.TrimSpace(value)) > 0:
			headers = setHeader(headers, b.replaceable[replaceable], value)
		}
	}
	return appendTraceHeaders(headers, b.trace.text(values)), cmp.Or(fault, partitionFault, timestampFault)
}
