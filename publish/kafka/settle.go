package kafka

import (
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"cdcrelay/event"
	"cdcrelay/publish"
)

var errNoBlock = errors.New("the broker's answer leaves out a partition")

// handleProduce takes in a broker's answer to each batch of a request, and schedules those partitions again.
func (p *Publisher) handleProduce(request *produceRequest, now time.Time) {
	worker := request.broker
	worker.busy = false
	p.inFlight--
	p.adapt(request, now)
	if request.err != nil {
		request.err = fmt.Errorf("broker %s: %w", request.address, request.err)
		p.fail(request.err)
		p.blameRequest(request)
		// Whatever broke this connection may also have broken the one for look-ups, and moved the broker's other partitions.
		p.reconnect, p.silent = true, append(p.silent, request.address)
		for _, part := range worker.ready {
			if !part.queue.empty() {
				p.stall(part, request.err, now)
			}
		}
	}
	// The acknowledged records reuse the request's slice, which saves an allocation.
	acknowledged, rest := request.records[:0], request.records
	for _, out := range request.batches {
		part := out.owner
		part.inFlight = false
		part.topic.inFlight--
		if request.err != nil {
			p.stall(part, request.err, now)
		} else if block := request.response.GetBlock(out.topic, out.partition); block == nil {
			p.stall(part, errNoBlock, now)
		} else if !part.wasWritten(block.Err) {
			if block.Err == sarama.ErrRequestTimedOut {
				worker.limit.shrinkIfLarge(request.bytes) // The replicas could not copy this much in time.
			}
			p.handleBatchError(part, block.Err, now)
		} else {
			p.locate(part, rest[:out.count], block, now)
			acknowledged = append(acknowledged, rest[:out.count]...)
			part.topic.batchLimit.grow(out.bytes, now)
			part.advance()
			p.succeed(part)
		}
		rest = rest[out.count:]
	}
	p.report.Acknowledged = acknowledged
	for _, out := range request.batches {
		p.reportTopicFault(out.owner.topic, now)
		p.resize(out.owner.topic)
		p.schedule(out.owner)
	}
	p.markReady(worker)
}

// wasWritten reports whether the broker's answer means that it has the sealed batch. Some brokers call a resent batch a
// duplicate. On a first try, that answer means that other records have its sequence numbers, and is no acknowledgement.
func (part *partition) wasWritten(code sarama.KError) bool {
	return code == sarama.ErrNoError || code == sarama.ErrDuplicateSequenceNumber && part.tries > 1
}

// handleBatchError acts on the broker's reason for not taking a batch.
func (p *Publisher) handleBatchError(part *partition, code sarama.KError, now time.Time) {
	if fault := topicFault(part.topic.name, code); fault != nil {
		p.haltTopic(part.topic, fault, false, now)
		return
	}
	if code == sarama.ErrInvalidTimestamp && part.sealed.ownTimestamps {
		p.bisect(part, event.BadTimestamp, now)
		return
	}
	switch code {
	case sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge:
		p.bisect(part, event.TooLarge, now)
	case sarama.ErrInvalidRecord:
		p.bisect(part, event.Invalid, now)
	case sarama.ErrOutOfOrderSequenceNumber:
		p.sequenceWarning.warn(p.Log, "Kafka misses a batch that it acknowledged, and may have lost events",
			"topic", part.topic.name, "partition", part.id,
			"fix", "look for an unclean election or a recreated topic, and run `cdcrelay verify --kafka`")
		fallthrough
	case sarama.ErrDuplicateSequenceNumber, sarama.ErrUnknownProducerID,
		sarama.ErrInvalidProducerEpoch, sarama.ErrInvalidProducerIDMapping, sarama.ErrProducerFenced,
		// This timestamp is the batch's own, so no event is at fault: it aged during an outage, or a clock is wrong.
		sarama.ErrInvalidTimestamp:
		p.unseal(part)
		p.stall(part, code, now)
	default:
		p.fail(code)
		p.stall(part, code, now)
	}
}

// bisect halves the partition's next batch after Kafka has refused some record in this one, without saying which. A record
// is reported as refused only once it has failed in a batch of its own.
func (p *Publisher) bisect(part *partition, cause event.Cause, now time.Time) {
	refused := part.sealed
	if p.txn == nil {
		p.unseal(part)
	} else {
		// A transaction never resends a batch under the same producer epoch. This was therefore the batch's only try, and its
		// sequence numbers are still unused.
		part.sealed = batch{}
	}
	p.succeed(part)
	part.recordLimit = max(1, refused.count/2)
	switch {
	case refused.count == 1:
		p.report.Refused = append(p.report.Refused, part.queue.refuseFront(recordFault(part.queue.front(), cause)))
	case cause == event.TooLarge:
		part.topic.batchLimit.shrink(refused.bytes)
		part.topic.batchLimit.heldUntil = now.Add(p.timing.hold)
	}
}

// haltTopic stops sending to a topic that Kafka finds missing, forbidden or illegal, and plans another look-up.
func (p *Publisher) haltTopic(t *topic, fault *event.Fault, fromLookup bool, now time.Time) {
	since := now
	if t.failure != nil {
		since = t.failure.since
	}
	t.failure = &topicFailure{fault: fault, since: since, fromLookup: fromLookup}
	t.halted = true
	p.retryTopic(t, fault, now, maxUnavailableDelay)
	if now.Sub(since) >= p.timing.creation {
		p.unavailableWarning.warn(p.Log, "topic takes no events; retrying", "topic", t.name, "error", fault.Error())
	}
}

// reportTopicFault tells the caller of a topic's latest fault, once none of its batches is in flight. An illegal topic can
// never work, so its records are refused. Any other is reported as unavailable, and keeps its records.
func (p *Publisher) reportTopicFault(t *topic, now time.Time) {
	failure := t.failure
	if failure == nil || failure.reported || t.inFlight > 0 || !p.betweenTransactions() {
		return
	}
	failure.reported = true
	if !failure.fault.Cause.OfTopic() {
		for q := range t.queues() {
			for !q.empty() {
				p.report.Refused = append(p.report.Refused, q.refuseFront(failure.fault))
			}
		}
		p.forget(t)
		return
	}
	unavailable := publish.UnavailableTopic{Topic: t.name, Fault: failure.fault, For: now.Sub(failure.since)}
	for q := range t.queues() {
		for record := range q.all() {
			unavailable.Records++
			unavailable.Bytes += record.WireSize()
		}
	}
	p.report.Unavailable = append(p.report.Unavailable, unavailable)
}
