package kafka

import (
	"slices"
	"time"

	"cdcrelay/event"
)

// beginTransaction moves the ready records into the queues, and begins a transaction once all their topics can be written.
func (p *Publisher) beginTransaction(now time.Time) {
	txn := p.txn
	if txn.state != idle {
		return
	}
	// Refusals must be reported first, because records that entered the queues now could overtake them.
	if len(txn.refused) > 0 {
		return
	}
	if p.currentProducer != txn.producer || p.hasNeedlessTimeout() {
		// A partition has given up the producer id, and with it its sequence, so it needs a producer epoch that it has not
		// used. The timeout too can change only with the producer epoch.
		p.requestEpoch()
		return
	}
	for _, record := range txn.takeReady() {
		p.enqueue(record)
	}
	if len(txn.done) > 0 {
		p.wake()
	}

	var members []*partition
	for t := range txn.active {
		switch {
		case t.empty():
			delete(txn.active, t)
		case p.goesWithout(t, now):
		case !p.canJoin(t, now):
			return
		default:
			for _, part := range t.partitions {
				if !part.queue.empty() {
					members = append(members, part)
				}
			}
		}
	}
	// Kafka's timeout runs from the beginning, so a transaction must not begin by waiting for a throttle to end.
	if now.Before(txn.throttledUntil) || slices.ContainsFunc(members, func(part *partition) bool { return part.throttledPast(now) }) {
		return
	}
	if len(members)+len(txn.tombstones) > 0 {
		request := &beginRequest{partitions: map[string][]int32{}}
		for _, part := range members {
			request.partitions[part.topic.name] = append(request.partitions[part.topic.name], part.id)
		}
		txn.members = members
		txn.send(request)
	}
}

// goesWithout reports whether the other topics should stop waiting for this one. They wait only for a missing topic, and
// only for as long as Kafka may still be creating it.
func (p *Publisher) goesWithout(t *topic, now time.Time) bool {
	return t.halted && t.failure != nil &&
		(t.failure.fault.Cause != event.TopicMissing || p.txn.withdrawn[t.name] || now.Sub(t.failure.since) >= p.timing.creation)
}

// withdraw removes the topic's staged records, and appends them to the records that were taken from its queues.
func (txn *transactor) withdraw(topic string, records []*event.Record) []*event.Record {
	txn.withdrawn[topic] = true
	txn.remove(func(record *event.Record) bool {
		if record.Topic == topic {
			records = append(records, record)
		}
		return record.Topic == topic
	})
	return records
}

// canJoin reports whether all the topic's records can be sent now. If not, a look-up is on its way.
func (p *Publisher) canJoin(t *topic, now time.Time) bool {
	p.resize(t)
	ready := len(t.partitions) > 0 && !t.halted && !t.resizing()
	for _, part := range t.partitions {
		if part.queue.empty() {
			continue
		}
		if part.leader == nil && !part.stalled {
			p.stall(part, errNoLeader, now)
		}
		ready = ready && !part.stalled
	}
	return ready
}

// handleBegin lets the members send. If Kafka refused a topic instead, that topic is halted before the next try.
func (p *Publisher) handleBegin(reply *beginRequest, now time.Time) {
	txn := p.txn
	if len(reply.faults) > 0 {
		txn.state, txn.members = idle, nil
		for name, fault := range reply.faults {
			if t := p.topics[name]; t != nil {
				p.haltTopic(t, fault, false, now)
			}
		}
		return
	}
	txn.state, txn.began = producing, now
	for _, part := range txn.members {
		part.member, part.producer = true, txn.producer
		delete(txn.withdrawn, part.topic.name)
		p.schedule(part)
	}
}

// betweenTransactions reports whether records may leave the queues, or move between them.
func (p *Publisher) betweenTransactions() bool {
	return p.txn == nil || p.txn.state == idle
}

// retryingTransaction reports whether a transaction has failed, and none has committed since.
func (p *Publisher) retryingTransaction() bool { return p.txn != nil && p.txn.retry != nil }
