package preflight

import (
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
	// Departed tables have been detached or dropped. The value is set if that happened during a gap.
	Departed map[uint32]bool
	// Detaching tables are in the middle of a concurrent detach.
	Detaching []replication.Relation

	// marks describe the tables as they are now. differ is set if the head has others.
	marks  []string
	differ bool
}

// Changes compares the table with the head. It finds none in a table that has replaced the head's, which needs a recovery.
func (o *Outbox) Changes() Changes {
	c := Changes{Departed: map[uint32]bool{}}
	known, family := map[string]bool{}, map[uint32]replication.Relation{}
	for _, relation := range o.Table.Family() {
		family[relation.OID] = relation
	}
	if o.Table.OID == o.Head.TableOID {
		for _, mark := range o.Head.Reconciled.Tables {
			known[mark] = true
			text, _, isAttachment := strings.Cut(mark, "+")
			oid, err := strconv.ParseUint(text, 10, 32)
			if _, stays := family[uint32(oid)]; isAttachment && err == nil && !stays {
				c.Departed[uint32(oid)] = strings.HasSuffix(mark, leftInGap)
			}
		}
	}
	// anyAbove reports whether something holds for a table or for one of its parents beneath the outbox.
	anyAbove := func(relation replication.Relation, holds func(replication.Relation) bool) bool {
		for ; relation.OID != o.Table.OID && relation.OID != 0; relation = family[relation.Parent] {
			if holds(relation) {
				return true
			}
		}
		return false
	}
	for _, relation := range o.Table.Family() {
		if anyAbove(relation, func(r replication.Relation) bool { return r.Detaching }) {
			c.Detaching = append(c.Detaching, relation)
			c.marks = append(c.marks, strconv.FormatUint(uint64(relation.OID), 10)+detaching)
			continue
		}
		c.marks = append(c.marks, relation.Attachment, relation.Storage)
		attached := anyAbove(relation, func(r replication.Relation) bool { return !known[r.Attachment] })
		switch {
		case !relation.HoldsRows() || len(known) == 0:
		case attached && slices.Contains(o.Head.Reconciled.Detached, relation.OID):
			c.Reattached = append(c.Reattached, relation)
		case attached:
			c.Attached = append(c.Attached, relation)
		case !known[relation.Storage]:
			c.Rewritten = append(c.Rewritten, relation)
		}
	}
	c.differ = len(c.marks) != len(known) || slices.ContainsFunc(c.marks, func(mark string) bool { return !known[mark] })
	return c
}

// Due reports whether there is anything to reconcile now.
func (c Changes) Due() bool {
	return c.differ
}

// Tables are those of the outbox whose rows have to be compared with the ledger.
func (c Changes) Tables() []replication.Relation {
	return slices.Concat(c.Attached, c.Reattached, c.Rewritten)
}

// DepartedOIDs are the keys of Departed, in order.
func (c Changes) DepartedOIDs() []uint32 {
	return slices.Sorted(maps.Keys(c.Departed))
}

// RemovesRows reports whether rows may have left the outbox without a DELETE.
func (c Changes) RemovesRows() bool {
	return len(c.Rewritten)+len(c.Departed)+len(c.Detaching) > 0
}

// Marks are for the head, once the changes have been reconciled. The former partitions that still exist are given.
// Those in unexamined left during a gap, and have yet to be compared with the ledger.
func (c Changes) Marks(detached, unexamined []uint32) store.Marks {
	marks := store.Marks{Tables: slices.Clone(c.marks)}
	for _, oid := range unexamined {
		marks.Tables = append(marks.Tables, strconv.FormatUint(uint64(oid), 10)+leftInGap)
	}
	for _, oid := range detached {
		if !slices.ContainsFunc(c.Reattached, func(r replication.Relation) bool { return r.OID == oid }) {
			marks.Detached = append(marks.Detached, oid)
		}
	}
	return marks
}
