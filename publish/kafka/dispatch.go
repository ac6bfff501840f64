package kafka

import (
	"errors"
	"time"

	"cdcrelay/event"
)

const (
	// maxRequestBytes is small because sarama makes two copies of each request, and both count towards the relay's memory.
	maxRequestBytes = 1 << 20
	// batchFraming bounds what a batch adds to a request, beside its records and its topic's name.
	batchFraming = 80
)

var errNoLeader = errors.New("a partition has no leader")

// schedule puts a partition on the list for its next step. It must be called after every change that may let the partition
// go on, because nothing else looks at a partition that is on no list.
func (p *Publisher) schedule(part *partition) {
	if part.listed || part.inFlight || part.queue.empty() {
		return
	}
	switch {
	case part.frontIsFaulty():
		if len(p.faulty) == 0 {
			p.wake()
		}
		p.faulty = append(p.faulty, part)
	case part.paused():
		return
	case part.leader == nil:
		p.stall(part, errNoLeader, time.Now())
		return
	case part.producer == nil && p.currentProducer == nil:
		p.awaitingProducer = append(p.awaitingProducer, part)
	default:
		part.leader.ready = append(part.leader.ready, part)
		p.markReady(part.leader)
	}
	part.listed = true
}

func (part *partition) frontIsFaulty() bool {
	return !part.queue.empty() && !part.isSealed() && part.frontFault() != nil
}

func (part *partition) frontFault() *event.Fault {
	fault := knownFault(part.queue.front())
	if fault == nil && part == part.topic.unknownPartition {
		return recordFault(part.queue.front(), event.BadPartition)
	}
	return fault
}

func (part *partition) paused() bool {
	return part.stalled || part.topic.halted || part.topic.resizing() && !part.isSealed() ||
		int(part.id) >= len(part.topic.leaders) || part.topic.transactional && !part.member
}

// reschedule schedules a partition again after the caller has taken it off a list.
func (p *Publisher) reschedule(part *partition) {
	part.listed = false
	p.schedule(part)
}

func (p *Publisher) markReady(worker *brokerWorker) {
	if !worker.listed && !worker.busy && worker.throttledUntil.IsZero() && len(worker.ready) > 0 {
		worker.listed = true
		p.readyBrokers = append(p.readyBrokers, worker)
	}
}

// dispatch sends one request with a batch from each of the broker's ready partitions, as far as they fit. Those that have
// waited longest go first.
func (p *Publisher) dispatch(worker *brokerWorker) {
	var (
		batches      []outgoingBatch
		count, bytes int
		taken        int
		now          = time.Now()
		limit        = worker.requestBytes()
	)
	for ; taken < len(worker.ready); taken++ {
		part := worker.ready[taken]
		if !p.canSend(part, worker) {
			p.reschedule(part)
			continue
		}
		if part.producer == nil {
			part.producer = p.currentProducer
		}
		framing := batchFraming + len(part.topic.name)
		// A batch that has never been sent may still be cut down to a limit that has shrunk since it was sealed.
		if room := limit - framing; !part.isSealed() || part.tries == 0 && part.sealed.bytes > room {
			part.seal(min(room, part.topic.batchLimit.bytes), now)
		}
		if len(batches) > 0 && bytes+framing+part.sealed.bytes > limit {
			break
		}
		bytes += framing + part.sealed.bytes
		part.tries++
		part.listed, part.inFlight = false, true
		part.topic.inFlight++
		count += part.sealed.count
		batches = append(batches, outgoingBatch{
			owner: part, topic: part.topic.name, partition: part.id,
			producer: *part.producer, sequence: part.sequence, batch: part.sealed,
		})
	}
	rest := copy(worker.ready, worker.ready[taken:])
	clear(worker.ready[rest:])
	worker.ready, worker.listed = worker.ready[:rest], false
	if len(batches) == 0 {
		return
	}
	records := make([]*event.Record, 0, count)
	for _, out := range batches {
		records = out.owner.queue.appendFront(records, out.count)
	}
	worker.busy = true
	p.inFlight++
	worker.requests <- &produceRequest{
		broker: worker, address: worker.address, clusterID: p.clusterID,
		batches: batches, records: records, bytes: bytes, timeout: worker.timeout,
		withControl: batches[0].owner.suspect.is(records),
	}
}

// canSend checks again what schedule found, as things may have changed while the partition waited.
func (p *Publisher) canSend(part *partition, worker *brokerWorker) bool {
	return part.leader == worker && !part.queue.empty() && !part.paused() && !part.frontIsFaulty() &&
		(part.producer != nil || p.currentProducer != nil)
}

// refuseFaulty reports the records that were known to be bad, now that nothing is ahead of them.
func (p *Publisher) refuseFaulty() {
	for i := 0; i < len(p.faulty); i++ {
		part := p.faulty[i]
		for part.frontIsFaulty() {
			p.report.Refused = append(p.report.Refused, part.queue.refuseFront(part.frontFault()))
		}
		p.reschedule(part)
	}
	p.faulty = nil
}
