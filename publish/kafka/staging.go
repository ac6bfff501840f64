package kafka

import (
	"slices"

	"cdcrelay/event"
	"cdcrelay/publish"
)

// staging is what waits on either side of the transactions: records for the next one, and entries of past ones.
type staging struct {
	// staged[:released] make up whole database transactions.
	staged   []*event.Record
	released int
	// done records are committed, and not reported yet. unclaimed are their entries.
	done      []*event.Record
	unclaimed publish.TopicEntries
	// reported entries wait for TakeTopicEntries, and tombstones for the next transaction.
	reported, tombstones publish.TopicEntries

	// inherited are the events that an earlier process committed, and may not have recorded in Postgres.
	inherited        map[line]struct{}
	inheritedEntries publish.TopicEntries
	hasInherited     bool
}

func (s *staging) inherit(found map[string][]byte) error {
	s.inherited = map[line]struct{}{}
	for key, value := range found {
		lines, err := decodeEntry(value)
		if err != nil {
			return err
		}
		for _, listed := range lines {
			s.inherited[listed] = struct{}{}
		}
		s.inheritedEntries = append(s.inheritedEntries, key)
	}
	s.hasInherited = true
	return nil
}

// takeReleased returns the released records that Kafka does not have already.
func (s *staging) takeReleased() []*event.Record {
	if s.released == 0 {
		return nil
	}
	records := s.staged[:s.released]
	s.staged, s.released = slices.Clone(s.staged[s.released:]), 0
	if len(s.inherited) == 0 {
		return records
	}
	return slices.DeleteFunc(records, func(record *event.Record) bool {
		listed := lineOf(record)
		_, committed := s.inherited[listed]
		if committed {
			delete(s.inherited, listed)
			s.done = append(s.done, record)
		}
		return committed
	})
}

// remove takes out the staged records that take returns true for, calling it in their order.
func (s *staging) remove(take func(*event.Record) bool) {
	released := slices.DeleteFunc(s.staged[:s.released], take)
	rest := slices.DeleteFunc(s.staged[s.released:], take)
	s.staged, s.released = slices.Concat(released, rest), len(released)
}

// takeFollowers moves the staged records of refused keys behind their refusals.
func (s *staging) takeFollowers(refusals []publish.Refusal) {
	type topicKey struct{ topic, key string }
	refused := map[topicKey]*publish.Refusal{}
	for i := range refusals {
		if record := refusals[i].Record; record.Key != nil {
			refused[topicKey{record.Topic, string(record.Key)}] = &refusals[i]
		}
	}
	if len(refused) == 0 {
		return
	}
	s.remove(func(record *event.Record) bool {
		ahead := refused[topicKey{record.Topic, string(record.Key)}]
		if ahead == nil || record.Key == nil {
			return false
		}
		ahead.Behind = append(ahead.Behind, record)
		return true
	})
}

// transactional is a Publisher whose txn is set.
type transactional struct{ *Publisher }

var _ publish.Transactional = transactional{}

func (p transactional) MarkBoundary() { p.txn.released = len(p.txn.staged) }

func (p transactional) AwaitingBoundary() int { return len(p.txn.staged) - p.txn.released }

func (p transactional) TakeTopicEntries() (entries publish.TopicEntries) {
	entries, p.txn.reported = p.txn.reported, nil
	return entries
}

func (p transactional) HasRecovered() bool { return len(p.txn.inheritedEntries) > 0 }

// RecoveredIDs lists their events that have not been enqueued again, by the first publish.RecoveredIDLength characters of the ids.
func (p transactional) RecoveredIDs() (ids []string) {
	for listed := range p.txn.inherited {
		ids = append(ids, listed.id)
	}
	return ids
}

// DropRecovered adds the earlier processes' entries to the next TakeTopicEntries. Call it once none of their events can come again.
func (p transactional) DropRecovered() {
	x := p.txn
	x.reported = append(x.reported, x.inheritedEntries...)
	x.inherited, x.inheritedEntries = nil, nil
}

// DeleteTopicEntries removes entries from the ledger topic, now that Postgres holds their events for good.
func (p transactional) DeleteTopicEntries(entries publish.TopicEntries) {
	if len(entries) > 0 {
		p.txn.tombstones = append(p.txn.tombstones, entries...)
	}
}
