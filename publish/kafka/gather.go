package kafka

import (
	"context"
	"time"

	"cdcrelay/event"
)

// beginTransaction takes in the staged records, and begins once all their topics can be written.
func (p *Publisher) beginTransaction(now time.Time) {
	x := p.txn
	if x.state != gathering {
		return
	}
	// Results that are final go out first: records that enter the queues now could overtake a refusal.
	if len(x.refused) > 0 {
		return
	}
	if p.offered != x.producer {
		// A partition has forgotten its sequence, and needs an epoch that it has not used.
		p.openEpoch()
		return
	}
	for _, record := range x.takeReleased() {
		p.enqueue(record)
	}
	if len(x.done) > 0 {
		p.wake()
	}

	var members []*partition
	for t := range x.active {
		switch {
		case t.empty():
			delete(x.active, t)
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
	if len(members)+len(x.tombstones) > 0 {
		p.addMembers(members)
	}
}

// goesWithout reports whether a topic is missing or forbidden for so long that the others should not wait for it.
func (p *Publisher) goesWithout(t *topic, now time.Time) bool {
	return t.halted && t.stuck != nil &&
		(t.stuck.fault.Cause != event.TopicMissing || p.txn.withdrawn[t.name] || now.Sub(t.stuck.since) >= p.timing.creation)
}

// withdraw adds the topic's staged records to its queued ones.
func (x *transactor) withdraw(topic string, records []*event.Record) []*event.Record {
	x.withdrawn[topic] = true
	x.remove(func(record *event.Record) bool {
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

func (p *Publisher) addMembers(members []*partition) {
	x := p.txn
	partitions := map[string][]int32{}
	for _, part := range members {
		partitions[part.topic.name] = append(partitions[part.topic.name], part.id)
	}
	var faults map[string]*event.Fault
	p.sendErrand(func(ctx context.Context, c *coordinator) (err error) {
		faults, err = c.add(ctx, partitions)
		return err
	}, func(now time.Time) {
		if len(faults) > 0 {
			x.state = gathering
			for name, fault := range faults {
				if t := p.topics[name]; t != nil {
					p.blameTopic(t, fault, false, now)
				}
			}
			return
		}
		x.state, x.members, x.began = producing, members, now
		for _, part := range members {
			part.member, part.producer = true, x.producer
			delete(x.withdrawn, part.topic.name)
			p.schedule(part)
		}
	})
}

// betweenTransactions reports whether records may leave the queues, or move between them.
func (p *Publisher) betweenTransactions() bool {
	return p.txn == nil || p.txn.state == gathering
}
