package preflight

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// These take the place of an attachment's mark, for a table that is not simply attached.
const (
	// detaching stands for a partition whose concurrent detach has not finished. Statements that began before it
	// can still insert there, unseen by the stream, so it is compared with the ledger only once it has left.
	detaching = "+detaching"
	// leftInGap stands for a table that was detached while the slot was not to be trusted.
	leftInGap = "+left-in-gap"
)

// Changes are the ways in which the outbox's storage and partitions differ from when its rows were last accounted for.
// Each is a way for a row to get past the stream, so each is a reason to compare the rows concerned with the ledger.
type Changes struct {
	// Attached tables have joined the outbox, perhaps with rows in them.
	Attached []replication.Relation
	// Reattached tables have joined it again, after their rows' lines could leave the ledger.
	Reattached []replication.Relation
	// Rewritten tables have new storage. They were truncated or rewritten, and may have been unlogged for a while.
	Rewritten []replication.Relation
	// Joined tables belong to an outbox table that is new to a relay of several, or has been outside the publication.
	Joined []replication.Relation
	// Republished counts the outbox tables that have left the publication since they were last reconciled, and still exist.
	Republished int
	// Departed tables have been detached or dropped, or have left a relay of several.
	Departed map[uint32]Departure
	// Detaching tables are in the middle of a concurrent detach.
	Detaching []replication.Relation

	// now describes the outbox tables whose records have other marks. Its Detached are still those of the record.
	now map[*store.TableRecord]store.Marks
	// waiting are the records of the tables whose rows cannot be compared with the ledger now.
	waiting []*store.TableRecord
}

// Departure is how a table has left.
type Departure struct {
	// Record is that of the outbox table that it belonged to. From is that table, or nil if it has left too.
	Record *store.TableRecord
	From   *Table
	InGap  bool
}

// Changes compares the Tables with their records. It finds none in a table that has replaced a relay's only one, which
// needs a recovery.
func (o *Outbox) Changes() Changes {
	c := Changes{Departed: map[uint32]Departure{}, now: map[*store.TableRecord]store.Marks{}}
	exists := map[*store.TableRecord]bool{}
	for _, table := range o.AllTables() {
		if exists[table.Record] = true; table.Problem == nil {
			c.addTable(table, o.Replaced(), o.Head.Several())
		} else if !table.isNew() {
			c.waiting = append(c.waiting, table.Record)
		}
	}
	for _, record := range o.Head.Tables {
		if !exists[record] && len(record.Reconciled.Tables) > 0 {
			c.addDeparted(Departure{Record: record}, nil)
			c.now[record] = store.Marks{Detached: record.Reconciled.Detached}
		}
	}
	return c
}

// addDeparted adds the tables that a record has marks of, and that are no longer in its family.
func (c *Changes) addDeparted(departure Departure, family map[uint32]replication.Relation) {
	for _, mark := range departure.Record.Reconciled.Tables {
		if oid, isAttachment := attachedOID(mark); isAttachment && family[oid].OID == 0 {
			departure.InGap = strings.HasSuffix(mark, leftInGap)
			c.Departed[oid] = departure
		}
	}
}

func (c *Changes) addTable(table *Table, replaced, several bool) {
	then := table.Record.Reconciled
	now := store.Marks{Detached: then.Detached, IDType: table.Rows.IDType}
	if table.Publication != nil {
		now.Membership = table.Publication.Membership()
	}
	joined := several && (table.isNew() || now.Membership != then.Membership)
	if joined && then.Membership != "" {
		c.Republished++
	}
	known, family := map[string]bool{}, map[uint32]replication.Relation{}
	for _, relation := range table.Family() {
		family[relation.OID] = relation
	}
	if !replaced {
		for _, mark := range then.Tables {
			known[mark] = true
		}
		c.addDeparted(Departure{Record: table.Record, From: table}, family)
	}
	// anyAbove reports whether something holds for a table or for one of its parents beneath the outbox.
	anyAbove := func(relation replication.Relation, holds func(replication.Relation) bool) bool {
		for ; relation.OID != table.OID && relation.OID != 0; relation = family[relation.Parent] {
			if holds(relation) {
				return true
			}
		}
		return false
	}
	for _, relation := range table.Family() {
		if anyAbove(relation, func(r replication.Relation) bool { return r.Detaching }) {
			c.Detaching = append(c.Detaching, relation)
			now.Tables = append(now.Tables, strconv.FormatUint(uint64(relation.OID), 10)+detaching)
			continue
		}
		now.Tables = append(now.Tables, relation.Attachment, relation.Storage)
		if joined && (relation.HoldsRows() || relation.OID == table.OID) {
			c.Joined = append(c.Joined, relation)
		}
		attached := anyAbove(relation, func(r replication.Relation) bool { return !known[r.Attachment] })
		switch {
		case !relation.HoldsRows() || len(known) == 0:
		case attached && slices.Contains(then.Detached, relation.OID):
			c.Reattached = append(c.Reattached, relation)
		case attached:
			c.Attached = append(c.Attached, relation)
		case !known[relation.Storage]:
			c.Rewritten = append(c.Rewritten, relation)
		}
	}
	if joined || len(now.Tables) != len(known) || slices.ContainsFunc(now.Tables, func(mark string) bool { return !known[mark] }) {
		c.now[table.Record] = now
	}
}

// Due reports whether there is anything to reconcile now.
func (c Changes) Due() bool {
	return len(c.now) > 0
}

// Tables are those of the outbox whose rows have to be compared with the ledger.
func (c Changes) Tables() []replication.Relation {
	return slices.Concat(c.Attached, c.Reattached, c.Rewritten, c.Joined)
}

// DepartedOIDs are the keys of Departed, in order.
func (c Changes) DepartedOIDs() []uint32 {
	return slices.Sorted(maps.Keys(c.Departed))
}

// RemovesRows reports whether rows may have left the outbox without a DELETE.
func (c Changes) RemovesRows() bool {
	return len(c.Rewritten)+len(c.Departed)+len(c.Detaching) > 0
}

// Marks are for the tables' records, once the changes have been reconciled. It leaves out the former partitions that no
// longer exist. After a gap, the tables that have left have yet to be compared with the ledger, and unexamined says so.
// A table that has waited through the gap loses its Membership, so that it joins again and is compared then.
func (c Changes) Marks(ctx context.Context, ledger *store.Store, afterGap bool) (_ map[int64]store.Marks, unexamined bool, err error) {
	former := c.DepartedOIDs()
	for _, marks := range c.now {
		former = append(former, marks.Detached...)
	}
	existing, err := ledger.Existing(ctx, former)
	if err != nil {
		return nil, false, err
	}
	byNumber := map[int64]store.Marks{}
	for record, marks := range c.now {
		marks.Tables = append([]string{}, marks.Tables...)
		marks.Detached = slices.DeleteFunc(slices.Clone(marks.Detached), func(oid uint32) bool {
			return !slices.Contains(existing, oid) || slices.ContainsFunc(c.Reattached, func(r replication.Relation) bool { return r.OID == oid })
		})
		byNumber[record.Number] = marks
	}
	for _, record := range c.waiting {
		if marks := record.Reconciled; afterGap {
			marks.Membership = ""
			byNumber[record.Number] = marks
		}
	}
	for _, oid := range existing {
		departure, departed := c.Departed[oid]
		if !departed {
			continue
		}
		marks := byNumber[departure.Record.Number]
		if afterGap {
			marks.Tables, unexamined = append(marks.Tables, strconv.FormatUint(uint64(oid), 10)+leftInGap), true
		} else if oid != departure.Record.OID {
			marks.Detached = append(marks.Detached, oid)
		}
		byNumber[departure.Record.Number] = marks
	}
	return byNumber, unexamined, nil
}
