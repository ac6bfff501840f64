package erase

import (
	"cmp"
	"slices"

	"cdcrelay/event"
	"cdcrelay/internal/store"
)

// Result is what was erased, or in a dry run what would be. It never holds the key.
type Result struct {
	DryRun bool `json:"dry_run"`
	// KeyColumn is the column, or the member of one, in which the key was looked for.
	KeyColumn string `json:"key_column"`
	// NotOfType is that column's type, if the key is no value of it. Copies from before a change of type are searched all the same.
	NotOfType string `json:"not_of_type,omitempty"`
	// Tables has the outbox, and any former partition with rows of the key.
	Tables []TableResult `json:"tables"`
	// Relays has each relay that reads the outbox, beginning with that of --slot.
	Relays []RelayResult `json:"relays"`
}

// TableResult counts the key's rows in one table.
type TableResult struct {
	Table string `json:"table"`
	Rows  int    `json:"rows"`
}

// RelayResult is the part of a Result that concerns one relay.
type RelayResult struct {
	Slot string `json:"slot"`
	// Marked counts the events that the ledger now lists as erased. Unsent is how many of them it had no record of sending.
	Marked int `json:"marked"`
	Unsent int `json:"unsent"`
	// Parked, Spooled and Archived count the copies that were removed.
	Parked   int `json:"parked"`
	Spooled  int `json:"spooled"`
	Archived int `json:"archived"`
	// InSlot counts the key's events that the slot's WAL still holds, and that are never sent once they are erased.
	// It is nil in a dry run beside a running relay, because a slot has one reader at a time.
	InSlot *int `json:"in_slot"`
	// Kafka lists the records that remain for the operator, by topic, partition and offset.
	Kafka []Record `json:"kafka"`
	// Unsearched says which events of the key Kafka may have beyond those.
	Unsearched store.Unsearched `json:"unsearched"`
}

// Record is where Kafka has one of the key's events.
type Record struct {
	ID    string `json:"id"`
	Topic string `json:"topic"`
	// Partition and Offset are nil where the ledger lacks them, as for events from before the upgrade.
	Partition *int32 `json:"partition"`
	Offset    *int64 `json:"offset"`
	// Rekeyed is set if the event's row had the key, but the event was published with another key or another spelling of it.
	Rekeyed bool `json:"rekeyed,omitempty"`
	// Stale is set if the topic has lost events since, so that another key's record may be at the offset.
	Stale bool `json:"stale,omitempty"`
}

// Found reports whether there was any trace of the key.
func (r Result) Found() bool {
	return slices.ContainsFunc(r.Tables, func(t TableResult) bool { return t.Rows > 0 }) ||
		slices.ContainsFunc(r.Relays, func(relay RelayResult) bool {
			return relay.Marked+relay.Spooled+relay.Archived+len(relay.Kafka) > 0 || relay.InSlot != nil && *relay.InSlot > 0
		})
}

func resultOf(searches []*search, dryRun bool) Result {
	result := Result{DryRun: dryRun, KeyColumn: searches[0].settings.Key().String(), Tables: []TableResult{}}
	if own := searches[0]; len(own.tables) > 0 && !own.tables[0].Fits() {
		result.NotOfType = own.key.baseType
	}
	for _, s := range searches {
		for i, table := range s.tables {
			name := table.Table().String()
			if (i == 0 && !s.head.Several() || len(s.rows[i]) > 0) && !slices.ContainsFunc(result.Tables, func(t TableResult) bool { return t.Table == name }) {
				result.Tables = append(result.Tables, TableResult{name, len(s.rows[i])})
			}
		}
		result.Relays = append(result.Relays, s.result())
	}
	return result
}

func (s *search) result() RelayResult {
	e := &s.erasure
	unsent := len(e.Unsent) + len(e.Unlisted)
	result := RelayResult{Slot: s.slot, Marked: len(e.Lines) + unsent, Unsent: unsent, Parked: len(e.Parked), Archived: len(e.Archived), Kafka: []Record{}}
	for _, positions := range e.Spooled {
		result.Spooled += len(positions)
	}
	result.Unsearched = s.unsearched
	result.Unsearched.InSlot = s.unsearched.InSlot && !s.slotRead
	if s.slotRead {
		result.InSlot = &s.inSlot
	}
	add := func(l store.FoundLine, rekeyed bool) {
		result.Kafka = append(result.Kafka, Record{l.ID, l.Topic, l.Partition, l.Offset, rekeyed, l.Stale})
	}
	for _, l := range s.lines {
		if l.Outcome == event.Published {
			add(l.FoundLine, l.rekeyed)
		}
	}
	for _, mark := range s.marks {
		if mark.Topic != "" {
			add(mark, false)
		}
	}
	slices.SortFunc(result.Kafka, func(a, b Record) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(orNone(a.Partition), orNone(b.Partition)),
			cmp.Compare(orNone(a.Offset), orNone(b.Offset)), cmp.Compare(a.ID, b.ID))
	})
	return result
}

func orNone[T int32 | int64](number *T) T {
	if number == nil {
		return -1
	}
	return *number
}
