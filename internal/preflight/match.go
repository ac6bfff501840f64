package preflight

import (
	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/store"
	"cdcrelay/route"
)

// Matcher tells whether an outbox row still holds an event that the ledger lists. Only one goroutine may use it.
type Matcher struct {
	router *route.Router
	// earlierPayloadType is that of the entries from format 1, or 0 if they were routed with other settings than today's.
	earlierPayloadType uint32
}

// NewMatcher returns a Matcher for the rows of this outbox.
func (o *Outbox) NewMatcher(cfg config.Config) (*Matcher, error) {
	router, err := o.NewRouter(cfg)
	m := &Matcher{router: router}
	if earlier := o.Head.EarlierRouting; earlier != nil && earlier.Equal(cfg.Routing) {
		m.earlierPayloadType = o.Head.EarlierPayloadType
	}
	return m, err
}

// Match routes the row as each line's event was routed, and returns the best agreement of their checksums.
func (m *Matcher) Match(row event.Event, lines ...store.Line) (event.Match, error) {
	best := event.Changed
	for _, line := range lines {
		if line.Outcome != event.Published {
			best = max(best, event.Unknown)
			continue
		}
		row.Position, row.CommitTime = line.Position, line.CommitTime
		record, err := m.router.Route(row)
		if err != nil {
			return event.Unknown, err
		}
		// Format 1 did not store the basis of a checksum. It is taken to be today's if nothing has changed since the migration.
		if line.Basis.Routing == 0 && m.earlierPayloadType == record.Basis.PayloadType {
			line.Basis = record.Basis
		}
		best = max(best, line.Compare(record))
	}
	return best, nil
}
