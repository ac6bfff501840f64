package kafka

import (
	"maps"
	"slices"

	"cdcrelay/event"
	"cdcrelay/publish"
)

// staging holds what waits on either side of the transactions: records for the next one, and topic entries of past ones.
//
// A topic entry moves from doneEntries to reportedEntries in the same call of Handle that reports its records. The caller
// therefore never takes a topic entry, and later deletes it, without having those records for the ledger.
type staging struct {
	// staged records have not entered the queues. staged[:ready] make up whole database transactions.
	staged []*event.Record
	ready  int
	// done records are committed but not reported yet, and doneEntries are their topic entries.
	done        []*event.Record
	doneEntries publish.TopicEntries
	// reportedEntries wait for TakeTopicEntries, and tombstones for the next transaction.
	reportedEntries, tombstones publish.TopicEntries

	// recovered are the events that an earlier process committed to Kafka, and may not have recorded in the ledger.
	recovered        map[listedEvent]event.Location
	recoveredEntries publish.TopicEntries
	recoveryDone     bool
}

func (s *staging) recoverEntries(found map[string][]byte, cluster string) error {
	s.recovered = map[listedEvent]event.Location{}
	for key, value := range found {
		events, err := decodeEntry(value, cluster)
		if err != nil {
			return err
		}
		maps.Copy(s.recovered, events)
		s.recoveredEntries = append(s.recoveredEntries, key)
	}
	s.recoveryDone = true
	return nil
}

// takeReady returns the ready records that need sending. Those that an earlier process has committed are done at once.
func (s *staging) takeReady() []*event.Record {
	if s.ready == 0 {
		return nil
	}
	records := s.staged[:s.ready]
	s.staged, s.ready = slices.Clone(s.staged[s.ready:]), 0
	if len(s.recovered) == 0 {
		return records
	}
	return slices.DeleteFunc(records, func(record *event.Record) bool {
		listed := listedEventOf(record)
		location, committed := s.recovered[listed]
		if committed {
			record.Location = location
			delete(s.recovered, listed)
			s.done = append(s.done, record)
		}
		return committed
	})
}

// remove takes out the staged records that take returns true for, calling it in their order.
func (s *staging) remove(take func(*event.Record) bool) {
	ready := slices.DeleteFunc(s.staged[:s.ready], take)
	rest := slices.DeleteFunc(s.staged[s.ready:], take)
	s.staged, s.ready = slices.Concat(ready, rest), len(ready)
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

// transactional adds the methods of publish.Transactional, which documents them, to a Publisher whose txn is set.
type transactional struct{ *Publisher }

var _ publish.Transactional = transactional{}

func (p transactional) MarkBoundary() { p.txn.ready = len(p.txn.staged) }

func (p transactional) AwaitingBoundary() int { return len(p.txn.staged) - p.txn.ready }

func (p transactional) TakeTopicEntries() (entries publish.TopicEntries) {
	entries, p.txn.reportedEntries = p.txn.reportedEntries, nil
	return entries
}

func (p transactional) HasRecovered() bool { return len(p.txn.recoveredEntries) > 0 }

func (p transactional) RecoveredIDs() (ids []string) {
	for listed := range p.txn.recovered {
		ids = append(ids, listed.id)
	}
	return ids
}

func (p transactional) DropRecovered() {
	txn := p.txn
	txn.reportedEntries = append(txn.reportedEntries, txn.recoveredEntries...)
	txn.recovered, txn.recoveredEntries = nil, nil
}

func (p transactional) DeleteTopicEntries(entries publish.TopicEntries) {
	p.txn.tombstones = append(p.txn.tombstones, entries...)
}
