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

func (p *Publisher) settleProduce(request *produce, now time.Time) {
	l := request.link
	l.busy = false
	p.inFlight--
	if request.err != nil {
		request.err = fmt.Errorf("broker %s: %w", request.address, request.err)
		p.fail(request.err)
		// Whatever broke this connection may have broken the one for look-ups, and moved the link's other partitions.
		p.reconnect = true
		for _, part := range l.ready {
			if !part.queue.empty() {
				p.stall(part, request.err, now)
			}
		}
	}
	// The acknowledged records are gathered in place.
	acknowledged, rest := request.records[:0], request.records
	for _, out := range request.batches {
		part := out.owner
		part.inFlight = false
		part.topic.inFlight--
		if request.err != nil {
			p.stall(part, request.err, now)
		} else if block := request.response.GetBlock(out.topic, out.partition); block == nil {
			p.stall(part, errNoBlock, now)
		} else if block.Err != sarama.ErrNoError {
			p.settleError(part, block.Err, now)
		} else {
			acknowledged = append(acknowledged, rest[:out.count]...)
			part.advance()
			p.succeed(part, now)
		}
		rest = rest[out.count:]
	}
	p.report.Acknowledged = acknowledged
	for _, out := range request.batches {
		p.reportTopicFault(out.owner.topic, now)
		p.resize(out.owner.topic)
		p.schedule(out.owner)
	}
	p.markReady(l)
}

// settleError acts on the broker's reason for not taking a batch.
func (p *Publisher) settleError(part *partition, code sarama.KError, now time.Time) {
	if fault := topicFault(part.topic.name, code); fault != nil {
		p.blameTopic(part.topic, fault, false, now)
		return
	}
	if code == sarama.ErrInvalidTimestamp && part.sealed.ownTimestamps {
		p.narrow(part, event.BadTimestamp, now)
		return
	}
	switch code {
	case sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge:
		p.narrow(part, event.TooLarge, now)
	case sarama.ErrInvalidRecord:
		p.narrow(part, event.Invalid, now)
	case sarama.ErrOutOfOrderSequenceNumber:
		p.sequenceNotice.warn(p.Log, now, "Kafka misses a batch that it acknowledged, and may have lost events",
			"topic", part.topic.name, "partition", part.id,
			"fix", "look for an unclean election or a recreated topic; `cdcrelay replay` sends events again")
		fallthrough
	case sarama.ErrDuplicateSequenceNumber, sarama.ErrUnknownProducerID,
		sarama.ErrInvalidProducerEpoch, sarama.ErrInvalidProducerIDMapping, sarama.ErrProducerFenced,
		// The timestamp is the batch's, and no event's fault: it aged during an outage, or a clock is wrong.
		sarama.ErrInvalidTimestamp:
		p.unseal(part)
		p.stall(part, code, now)
	default:
		p.fail(code)
		p.stall(part, code, now)
	}
}

// narrow follows a refusal of some record in the batch. A record is blamed only once it has failed alone.
func (p *Publisher) narrow(part *partition, cause event.Cause, now time.Time) {
	refused := part.sealed
	if p.txn == nil {
		p.unseal(part)
	} else {
		// Any doubt ends an epoch, so this batch had only this one try, and its sequence numbers are still unused.
		part.sealed = batch{}
	}
	p.succeed(part, now)
	part.recordLimit = max(1, refused.count/2)
	switch {
	case refused.count == 1:
		p.report.Refused = append(p.report.Refused, part.queue.refuseFront(recordFault(part.queue.front(), cause)))
	case cause == event.TooLarge:
		// Half of the batch, not of the limit, which many partitions that fail together would halve again and again.
		part.topic.byteLimit = min(part.topic.byteLimit, refused.bytes/2)
	}
}

// blameTopic halts a topic that Kafka finds missing, forbidden or illegal.
func (p *Publisher) blameTopic(t *topic, fault *event.Fault, fromLookup bool, now time.Time) {
	since := now
	if t.stuck != nil {
		since = t.stuck.since
	}
	t.stuck = &stuckRun{fault: fault, since: since, fromLookup: fromLookup}
	t.halted = true
	p.retryTopic(t, now, maxStuckDelay)
	if now.Sub(since) >= p.timing.creation {
		p.stuckNotice.warn(p.Log, now, "topic takes no events; retrying", "topic", t.name, "error", fault.Error())
	}
}

// reportTopicFault tells the caller of a topic's latest fault, once none of its batches is in flight.
func (p *Publisher) reportTopicFault(t *topic, now time.Time) {
	run := t.stuck
	if run == nil || run.reported || t.inFlight > 0 || !p.betweenTransactions() {
		return
	}
	run.reported = true
	if !run.fault.Cause.OfTopic() {
		for q := range t.queues() {
			for !q.empty() {
				p.report.Refused = append(p.report.Refused, q.refuseFront(run.fault))
			}
		}
		p.forget(t)
		return
	}
	stuck := publish.UnavailableTopic{Topic: t.name, Fault: run.fault, For: now.Sub(run.since)}
	for q := range t.queues() {
		for record := range q.all() {
			stuck.Records++
			stuck.Bytes += record.WireSize()
		}
	}
	p.report.Unavailable = append(p.report.Unavailable, stuck)
}
