package kafka

import (
	"errors"
	"time"

	"cdcrelay/event"
)

const (
	maxRequestBytes = 2 << 20
	// batchFraming bounds what a batch adds to a request, beside its records and its topic's name.
	batchFraming = 80
)

var errNoLeader = errors.New("a partition has no leader")

// schedule lists a partition for its next step. It is called after every change that may have given it one.
func (p *Publisher) schedule(part *partition) {
	if part.listed || part.inFlight || part.queue.empty() {
		return
	}
	switch {
	case part.startsFaulty():
		if len(p.faulty) == 0 {
			p.wake()
		}
		p.faulty = append(p.faulty, part)
	case part.paused():
		return
	case part.leader == nil:
		p.stall(part, errNoLeader, time.Now())
		return
	case part.producer == nil && p.offered == nil:
		p.anonymous = append(p.anonymous, part)
	default:
		part.leader.ready = append(part.leader.ready, part)
		p.markReady(part.leader)
	}
	part.listed = true
}

func (part *partition) startsFaulty() bool {
	return !part.queue.empty() && !part.isSealed() && part.frontFault() != nil
}

func (part *partition) frontFault() *event.Fault {
	fault := knownFault(part.queue.front())
	if fault == nil && part == part.topic.stray {
		return recordFault(part.queue.front(), event.BadPartition)
	}
	return fault
}

func (part *partition) paused() bool {
	return part.stalled || part.topic.halted || part.topic.resizing() && !part.isSealed() ||
		int(part.id) >= len(part.topic.leaders) || part.topic.transactional && !part.member
}

// reschedule takes a partition off the list that it was on.
func (p *Publisher) reschedule(part *partition) {
	part.listed = false
	p.schedule(part)
}

func (p *Publisher) markReady(l *link) {
	if !l.listed && !l.busy && len(l.ready) > 0 {
		l.listed = true
		p.readyLinks = append(p.readyLinks, l)
	}
}

// dispatch sends one request with the link's ready partitions, those that have waited longest first.
func (p *Publisher) dispatch(l *link) {
	var (
		batches      []outgoing
		count, bytes int
		taken        int
		now          = time.Now()
	)
	for ; taken < len(l.ready); taken++ {
		part := l.ready[taken]
		if !p.canSend(part, l) {
			p.reschedule(part)
			continue
		}
		if part.producer == nil {
			part.producer = p.offered
		}
		if !part.isSealed() {
			part.seal(now)
		}
		bytes += batchFraming + len(part.topic.name) + part.sealed.bytes
		if len(batches) > 0 && bytes > maxRequestBytes {
			break
		}
		part.listed, part.inFlight = false, true
		part.topic.inFlight++
		count += part.sealed.count
		batches = append(batches, outgoing{
			owner: part, topic: part.topic.name, partition: part.id,
			producer: *part.producer, sequence: part.sequence, batch: part.sealed,
		})
	}
	rest := copy(l.ready, l.ready[taken:])
	clear(l.ready[rest:])
	l.ready, l.listed = l.ready[:rest], false
	if len(batches) == 0 {
		return
	}
	records := make([]*event.Record, 0, count)
	for _, out := range batches {
		records = out.owner.queue.appendFront(records, out.count)
	}
	l.busy = true
	p.inFlight++
	l.requests <- &produce{link: l, address: l.address, clusterID: p.clusterID, batches: batches, records: records}
}

// canSend checks again what schedule found, as things may have changed while the partition waited.
func (p *Publisher) canSend(part *partition, l *link) bool {
	return part.leader == l && !part.queue.empty() && !part.paused() && !part.startsFaulty() &&
		(part.producer != nil || p.offered != nil)
}

// refuseFaulty reports the records that were known to be bad, now that nothing is ahead of them.
func (p *Publisher) refuseFaulty() {
	for i := 0; i < len(p.faulty); i++ {
		part := p.faulty[i]
		for part.startsFaulty() {
			p.report.Refused = append(p.report.Refused, part.queue.refuseFront(part.frontFault()))
		}
		p.reschedule(part)
	}
	p.faulty = nil
}
