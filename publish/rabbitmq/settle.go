package rabbitmq

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

const (
	maxRetryDelay = 2 * time.Second
	// maxUnavailableDelay keeps the reports of an unavailable topic under a second apart. Its records fill the caller's
	// budget, and only a report lets the caller withdraw them.
	maxUnavailableDelay = 750 * time.Millisecond
)

// settle acts on the outcome of one flight.
func (p *publisher) settle(f *flight, now time.Time) {
	alone, q, t := p.land(f), f.queue, f.queue.topic
	switch t.usedAt = now; f.outcome {
	case confirmed:
		p.acknowledge(f)
	case flawed:
		p.refuse(q, f.flaw)
	case returned:
		p.failTopic(f, p.destination.unroutable(t.name), now)
	case nacked:
		// The queue is at fault and not the event, so nothing is ever parked for this.
		obstacle := nackObstacle(t.name)
		p.blame(obstacle, publish.Likely)
		p.report.Slowdown = &publish.Slowdown{Obstacle: obstacle, Lasts: 2 * maxRetryDelay}
		if q.faultSince = (time.Time{}); p.retry(f, now, maxRetryDelay) {
			t.fault, t.faultSince = nil, time.Time{}
		}
	case interrupted:
		p.settleClosure(f, alone, now)
	}
	p.offer(t)
}

func (p *publisher) acknowledge(f *flight) {
	p.report.Acknowledged = f.queue.take(1, p.report.Acknowledged)
	if t := f.queue.topic; f.round == t.round {
		t.proven, t.window, t.failures = true, min(t.window+1, maxShared), 0
		t.fault, t.faultSince = nil, time.Time{}
	}
	if len(f.record.Value) > p.sizeLimit {
		p.sizeLimit = 0 // It has been raised.
	}
	p.giveTurn(f.queue)
}

// refuse gives up a queue's oldest record, and hands back those behind it.
func (p *publisher) refuse(q *keyQueue, fault *event.Fault) {
	records := q.take(len(q.records), nil)
	p.report.Refused = append(p.report.Refused, publish.Refusal{Record: records[0], Fault: fault, Behind: records[1:]})
}

// settleClosure acts on a flight whose channel RabbitMQ has closed.
func (p *publisher) settleClosure(f *flight, alone bool, now time.Time) {
	q := f.queue
	p.sizeLimit = cmp.Or(sizeLimitIn(f.closure), p.sizeLimit)
	fault := p.destination.faultOf(f.closure, p.link.endpoint, q.topic.name, len(f.record.Value))
	q.suspect = true
	switch {
	case !alone || f.confirm == nil:
		// Any message on the channel can have been the cause. So can any topic, which has to prove itself again.
		if t := q.topic; f.round == t.round && (fault == nil || fault.Cause.OfTopic()) {
			t.round, t.window, t.proven = t.round+1, 1, false
		}
		p.giveTurn(q)
	case fault == nil:
		p.blame(closureObstacle(f.closure), publish.Possible)
		p.retry(f, now, maxRetryDelay)
	case fault.Cause.OfTopic():
		p.failTopic(f, fault, now)
	default:
		p.refuse(q, fault)
	}
}

// failTopic notes that a flight has found its topic missing or forbidden.
func (p *publisher) failTopic(f *flight, fault *event.Fault, now time.Time) {
	q, t := f.queue, f.queue.topic
	q.faultSince = cmp.Or(q.faultSince, now)
	if !p.retry(f, now, maxUnavailableDelay) {
		return
	}
	if t.faultSince.IsZero() || q.faultSince.Before(t.faultSince) {
		t.faultSince = q.faultSince
	}
	t.fault, t.proven = fault, false
	p.unavailable[t] = struct{}{}
}

// retry has a flight's record sent again after a pause. The first failure of a round also sets the topic back, and retry
// reports whether this was that one.
func (p *publisher) retry(f *flight, now time.Time, longest time.Duration) bool {
	q, t := f.queue, f.queue.topic
	q.begin(now, p.timing.retry, longest)
	p.resting = append(p.resting, q)
	p.wakeBy(q.until)
	if f.round != t.round {
		return false
	}
	t.round, t.window = t.round+1, 1
	t.begin(now, p.timing.retry, longest)
	p.paused[t] = struct{}{}
	p.wakeBy(t.until)
	return true
}

// reportUnavailable names the topics that have failed and have nothing in flight any more, so that they can be withdrawn.
func (p *publisher) reportUnavailable(now time.Time) {
	for t := range p.unavailable {
		if t.inFlight > 0 {
			continue
		}
		if delete(p.unavailable, t); t.fault == nil {
			continue
		}
		report := publish.UnavailableTopic{Topic: t.name, Fault: t.fault, For: now.Sub(t.faultSince)}
		for q := range t.all {
			for _, record := range q.records {
				report.Records, report.Bytes = report.Records+1, report.Bytes+record.WireSize()
			}
		}
		p.report.Unavailable = append(p.report.Unavailable, report)
	}
}

// loseLink takes back every flight of a connection that has ended. Each may or may not have reached its queues.
func (p *publisher) loseLink(reason string, now time.Time) {
	obstacle := lostObstacle
	if p.givenUp {
		obstacle, reason = overdueObstacle, "a confirm was overdue"
	}
	p.outage.warn(p.log, "the connection to RabbitMQ has ended; reconnecting", "node", p.link.address, "error", reason)
	oldestFirst := func(a, b *flight) int { return a.record.Position.Compare(b.record.Position) }
	for _, f := range slices.SortedFunc(maps.Keys(p.flights), oldestFirst) {
		if p.land(f); p.givenUp {
			f.queue.timeouts++
		}
		p.blame(obstacle, publish.Possible)
		p.retry(f, now, maxRetryDelay)
	}
	p.channels, p.alarm = channels{}, nil
}

func (p *publisher) noteDialFailure(err error) {
	if problem.KindOf(err) != 0 {
		p.failure = err
		return
	}
	p.blame(dialObstacle(err), publish.Certain)
	p.outage.warn(p.log, "cannot connect to RabbitMQ; retrying", "error", err.Error())
}

// noteAlarm stops or resumes sending. What is in flight stays so: RabbitMQ reads and confirms it once the alarm is over.
func (p *publisher) noteAlarm(alarm alarmChanged, now time.Time) {
	if alarm.Active {
		p.alarm = new(alarmObstacle(alarm.Reason))
		p.blame(*p.alarm, publish.Certain)
		return
	}
	p.alarm = nil
	for f := range p.flights {
		f.sentAt = now
	}
}

func (p *publisher) blame(obstacle event.Obstacle, certainty publish.Certainty) {
	if p.report.Blockage == nil || certainty > p.report.Blockage.Certainty {
		p.report.Blockage = &publish.Blockage{Obstacle: obstacle, Certainty: certainty}
	}
}
