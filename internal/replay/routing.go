package replay

import (
	"fmt"
	"slices"
	"strings"

	"cdcrelay/event"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
	"cdcrelay/route"
)

// Reason says why a published event cannot be sent as it was.
type Reason string

const (
	// Deleted events have no row any more, in the outbox or in the archive.
	Deleted Reason = "deleted"
	// Changed events give another record than they did, by their row or by the routing settings.
	Changed Reason = "changed"
	// Unroutable events give no valid record any more, or go to a topic that is no longer allowed.
	Unroutable Reason = "unroutable"
)

// routers turn a line's row into its record, as that was published or as it would be today.
type routers struct {
	// routings are all that the relay has recorded, the latest first.
	routings []store.PastRouting
	// then has, for each table, the router of its last line. Lines come in the order of their publishing, so it rarely changes.
	then map[event.Label]*pastRouter
	// today follows the command's own settings. It is nil if those do not fit the outbox.
	today *route.Router
}

// pastRouter is a router that the relay once had.
type pastRouter struct {
	*route.Router
	routing *store.PastRouting
	// seq is the entry for which it was last chosen. today is the history of its table as that is now.
	seq   int64
	today route.History
	// forThen and forToday adapt the rows that this router and today's cannot take as they are.
	forThen, forToday layoutChange
}

// layoutChange remembers one layout and its replacement, so that the rows of a chunk go on sharing one.
type layoutChange struct{ from, to *event.Layout }

func (c *layoutChange) apply(row event.Event, change func(event.Layout) event.Layout) event.Event {
	if c.from != row.Layout {
		c.from, c.to = row.Layout, new(change(*row.Layout))
	}
	row.Layout = c.to
	return row
}

// rebuild returns the record for a line, or nil if there is none, and why it is not the one that was published.
//
// The row goes through the router that published it. Today's router is tried if that gives another record, and is the
// only one if the user has asked for today's settings. Either way it is the line's checksum that decides.
func (r *replay) rebuild(l line, row *event.Event, archived bool) (*event.Record, Reason, error) {
	if row == nil {
		return nil, Deleted, nil
	}
	then, err := r.routerOf(row.Layout.Label, l.seq)
	if err != nil {
		return nil, "", err
	}
	if then.routing != nil && !r.onlyToday {
		asThen := *row
		if !archived {
			asThen = then.forThen.apply(asThen, func(layout event.Layout) event.Layout {
				return withPastNames(layout, then.routing.History, then.today)
			})
		}
		switch record, err := then.Route(asThen); {
		case err != nil:
			return nil, "", err
		case !isAsPublished(record, l.Receipt):
		case record.Fault != nil: // Its topic is no longer among those of --allow-topics.
			return nil, Unroutable, nil
		default:
			return record, "", nil
		}
	}

	if r.outboxErr != nil {
		return nil, "", r.outboxErr
	}
	asToday := *row
	if archived && row.Layout.Table == 0 && then.routing != nil {
		// This row was read from the table, under the names of that time. Knowing the table lets the router follow later renames.
		asToday = then.forToday.apply(asToday, func(layout event.Layout) event.Layout {
			layout.Table = then.routing.History.Table
			return layout
		})
	}
	record, err := r.routers.today.Route(asToday)
	switch {
	case err != nil:
		return nil, "", err
	case record.Fault != nil:
		return nil, Unroutable, nil
	case !isAsPublished(record, l.Receipt), l.Placement == event.PlacementUnknown && !r.placesAs(then.routing):
		return record, Changed, nil
	}
	return record, "", nil
}

func isAsPublished(record *event.Record, receipt *event.Receipt) bool {
	return receipt.Lists(record) && record.Topic == receipt.Topic &&
		(receipt.Placement == event.PlacementUnknown || record.Placement() == receipt.Placement)
}

// placesAs reports whether today's settings take the partition and the timestamp from the same columns as a routing did.
// That has to do for the lines of format 1, which say nothing of either.
func (r *replay) placesAs(routing *store.PastRouting) bool {
	now, then := &r.cfg.Routing, &r.head.Routing
	if routing != nil {
		then = &routing.Settings
	}
	return now.PartitionColumn == then.PartitionColumn && now.TimestampColumn == then.TimestampColumn
}

// routerOf returns the router that published a table's events in an entry. Its routing is nil if none was recorded.
func (r *replay) routerOf(label event.Label, seq int64) (*pastRouter, error) {
	then := r.routers.then[label]
	if then != nil && then.seq == seq {
		return then, nil
	}
	var routing *store.PastRouting
	for i := range r.routers.routings {
		if past := &r.routers.routings[i]; past.AfterSeq < seq && past.Label == label {
			routing = past
			break
		}
	}
	if then != nil && routing == then.routing {
		then.seq = seq
		return then, nil
	}
	then = &pastRouter{seq: seq, routing: routing}
	if r.routers.then[label] = then; routing == nil {
		return then, nil
	}
	if r.box != nil {
		if at := slices.IndexFunc(r.box.Tables, func(table *preflight.Table) bool { return table.Record.Label == label }); at >= 0 {
			then.today = r.box.Tables[at].Columns.History
		}
	}
	router, err := route.New(routing.Settings, r.head.RelayID)
	if err != nil {
		return nil, fmt.Errorf("reading the routing settings that the relay once had: %w", err)
	}
	router.SetTables(routing.Several, routing.Table)
	router.SetEras(r.head.Eras)
	router.AllowOnly(r.cfg.AllowTopics)
	then.Router = router
	return then, nil
}

// withPastNames gives the columns of a row that has just been read the names that they had at an earlier time. A column
// that did not exist then gets no name, unless it has taken over the name of one that was dropped.
func withPastNames(layout event.Layout, then, now route.History) event.Layout {
	if then.Table != now.Table || then.SystemID != now.SystemID {
		return layout // The columns' numbers cannot be compared.
	}
	layout.Columns = slices.Clone(layout.Columns)
	for i, column := range layout.Columns {
		name := then.Name(now.Number(column.Name))
		if predecessor := then.Number(column.Name); name == "" && predecessor > 0 && now.Name(predecessor) == "" {
			name = column.Name
		}
		layout.Columns[i].Name = name
	}
	return layout
}

// mistakesTopic reports whether --topic names one topic that the relay has never been set to. The user then most likely
// meant --only-topic or --into, and would not expect every event to go to its old topic.
func (r *replay) mistakesTopic() bool {
	topic := r.cfg.Routing.Topic
	return !strings.Contains(topic, "{") && topic != r.head.Routing.Topic &&
		!slices.ContainsFunc(r.routers.routings, func(past store.PastRouting) bool { return past.Settings.Topic == topic })
}
