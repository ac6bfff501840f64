package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/cenkalti/backoff/v4"
)

// lookupWindow lets topics that are due at nearly the same time share a request.
const lookupWindow = 20 * time.Millisecond

var (
	errNotListed = errors.New("the broker's answer leaves out the topic")
	errOutOfDate = errors.New("the broker lists fewer partitions than the topic has")
)

// lookups is the caller's side of the goroutine that fetches metadata and producer ids.
type lookups struct {
	// questions has room for the one look-up that may be running.
	questions chan *lookup
	looking   bool
	// stale topics have a look-up planned; the first is due at firstDue or later.
	stale    map[*topic]struct{}
	firstDue time.Time
	// reconnect asks for a fresh connection.
	reconnect bool
	// After a failed look-up, the next waits until notBefore.
	lookupRetry *backoff.ExponentialBackOff
	notBefore   time.Time
	sweepAt     time.Time
	timer       *time.Timer
	timerAt     time.Time
}

// lookup is one question, and then its answer. It belongs to whichever goroutine received it last.
type lookup struct {
	// Only topics that are being written may be created: one that was deleted while idle stays deleted.
	written, watched        []string
	wantProducer, reconnect bool

	clusterID string
	brokers   []*sarama.Broker
	topics    map[string]*sarama.TopicMetadata
	producer  *producer
	// A failure to get a producer leaves the metadata good.
	metadataErr, producerErr error
}

func (p *Publisher) startLookups() {
	questions := make(chan *lookup, 1)
	p.lookups = lookups{
		questions: questions,
		stale:     map[*topic]struct{}{},
		sweepAt:   time.Now().Add(p.timing.refresh),
		timer:     time.AfterFunc(p.timing.refresh, p.wake),
	}
	p.workers.Go(func() {
		d := newDirectory(p.settings)
		defer d.disconnect()
		for {
			select {
			case question := <-questions:
				question.answer(p.ctx, d)
				p.deliver(question)
			case <-p.ctx.Done():
				return
			}
		}
	})
	p.startLookup()
}

func (l *lookup) answer(ctx context.Context, d *directory) {
	if l.reconnect {
		d.disconnect()
	}
	l.topics = map[string]*sarama.TopicMetadata{}
	l.metadataErr = l.fetch(ctx, d, l.written, true)
	if l.metadataErr == nil {
		l.metadataErr = l.fetch(ctx, d, l.watched, false)
	}
	if l.metadataErr == nil && l.wantProducer {
		l.producer, l.producerErr = d.newProducer(ctx)
	}
	l.clusterID = d.clusterID
}

func (l *lookup) fetch(ctx context.Context, d *directory, names []string, create bool) error {
	if len(names) == 0 {
		return nil
	}
	response, err := d.metadata(ctx, names, create)
	if err != nil {
		return err
	}
	l.brokers = response.Brokers
	for _, found := range response.Topics {
		l.topics[found.Name] = found
	}
	return nil
}

func (p *Publisher) isStale(t *topic) bool {
	_, stale := p.stale[t]
	return stale
}

// lookUpAt plans a look-up of the topic, unless an earlier one is planned.
func (p *Publisher) lookUpAt(t *topic, at time.Time) {
	if p.isStale(t) && t.lookupAt.Before(at) {
		return
	}
	if len(p.stale) == 0 || at.Before(p.firstDue) {
		p.firstDue = at
	}
	t.lookupAt = at
	p.stale[t] = struct{}{}
}

// startLookup starts the look-up that is due, and sets the timer for whatever is due later.
func (p *Publisher) startLookup() {
	wakeAt := p.sweepAt
	if !p.looking && (p.wantsProducer() || len(p.stale) > 0) {
		due := p.notBefore
		if !p.wantsProducer() && p.firstDue.After(due) {
			due = p.firstDue
		}
		if now := time.Now(); !now.Before(due) {
			p.looking = true
			p.questions <- p.dueLookup(now)
		} else if due.Before(wakeAt) {
			wakeAt = due
		}
	}
	if !wakeAt.Equal(p.timerAt) {
		p.timerAt = wakeAt
		p.timer.Reset(time.Until(wakeAt))
	}
}

// wantsProducer is never true with transactions, whose producer comes from their coordinator.
func (p *Publisher) wantsProducer() bool { return p.offered == nil && p.txn == nil }

func (p *Publisher) dueLookup(now time.Time) *lookup {
	question := &lookup{wantProducer: p.wantsProducer(), reconnect: p.reconnect}
	p.reconnect = false
	p.firstDue = time.Time{}
	for t := range p.stale {
		if t.lookupAt.Sub(now) > lookupWindow {
			if p.firstDue.IsZero() || t.lookupAt.Before(p.firstDue) {
				p.firstDue = t.lookupAt
			}
			continue
		}
		delete(p.stale, t)
		if t.empty() {
			question.watched = append(question.watched, t.name)
		} else {
			question.written = append(question.written, t.name)
		}
	}
	return question
}

// sweep plans the regular look-up of the topics in use, and forgets the others.
func (p *Publisher) sweep(now time.Time) {
	if now.Before(p.sweepAt) {
		return
	}
	p.sweepAt = now.Add(p.timing.refresh)
	for _, t := range p.topics {
		if t.used || !t.empty() {
			t.used, t.lastUsed = false, now
		}
		if now.Sub(t.lastUsed) > p.timing.idle {
			p.forget(t)
		} else {
			p.lookUpAt(t, now)
		}
	}
}

func (p *Publisher) settleLookup(answer *lookup, now time.Time) {
	p.looking = false
	if answer.producer != nil {
		p.offered = answer.producer
		waiting := p.anonymous
		p.anonymous = nil
		for _, part := range waiting {
			p.reschedule(part)
		}
	}
	if answer.producer != nil || answer.metadataErr == nil && answer.brokers != nil {
		p.clusterID = answer.clusterID
		p.startAudit()
	}
	if err := errors.Join(answer.metadataErr, answer.producerErr); err == nil {
		p.lookupRetry = nil
		p.lookupNotice.resolve(p.Log, now, "Kafka answers again")
	} else if !p.fail(err) {
		if p.lookupRetry == nil {
			p.lookupRetry = newBackoff()
		}
		p.notBefore = now.Add(min(p.lookupRetry.NextBackOff(), maxRetryDelay))
		// A broker that has just started says this while it fetches its first block of producer ids.
		if !errors.Is(err, sarama.ErrOffsetsLoadInProgress) || p.lookupRetry.GetElapsedTime() >= p.timing.creation {
			p.lookupNotice.warn(p.Log, now, "cannot reach Kafka; retrying", "error", err.Error())
		}
	}
	if answer.metadataErr != nil {
		// An outage is nobody's fault.
		for t := range p.troubled {
			t.stuck = nil
		}
	}
	leaders := p.updateLinks(answer.brokers)
	for _, names := range [][]string{answer.written, answer.watched} {
		for _, name := range names {
			switch t := p.topics[name]; {
			case t == nil:
			case answer.metadataErr != nil:
				p.lookUpAt(t, now)
			default:
				p.updateTopic(t, answer.topics[name], leaders, now)
			}
		}
	}
}

// updateLinks notes the brokers' addresses, and returns the links of those that are up.
func (p *Publisher) updateLinks(brokers []*sarama.Broker) map[int32]*link {
	up := make(map[int32]*link, len(brokers))
	for _, broker := range brokers {
		l := p.links[broker.ID()]
		if l == nil {
			l = p.newLink()
			p.links[broker.ID()] = l
		}
		l.address = broker.Addr()
		up[broker.ID()] = l
	}
	return up
}

func (p *Publisher) updateTopic(t *topic, found *sarama.TopicMetadata, links map[int32]*link, now time.Time) {
	if err := t.unusable(found); err != nil {
		code, _ := errors.AsType[sarama.KError](err)
		if t.empty() {
			p.forget(t)
		} else if fault := topicFault(t.name, code); fault != nil {
			p.blameTopic(t, fault, true, now)
			p.reportTopicFault(t, now)
		} else {
			p.retryPassing(t, err, now)
		}
		return
	}
	if len(t.partitions) == 0 {
		p.auditor.note(t.name)
	}
	t.id = found.Uuid
	t.leaders = make([]*link, len(found.Partitions))
	for _, part := range found.Partitions {
		if part.ID >= 0 && int(part.ID) < len(t.leaders) {
			t.leaders[part.ID] = links[part.Leader]
		}
	}
	if t.stuck != nil && t.stuck.fromLookup {
		t.stuck = nil
	}
	if t.stuck != nil && !t.stuck.reported {
		// The topic stays halted until the caller has had its chance to withdraw it.
		p.retryTopic(t, now, maxStuckDelay)
	}
	// A topic that is stale again failed after this question was put, so the answer may be from before the failure.
	current := !p.isStale(t)
	t.halted, t.sticky = t.halted && !current, nil
	for id, part := range t.partitions[:min(len(t.partitions), len(t.leaders))] {
		part.leader = t.leaders[id]
		part.stalled = part.stalled && !current
	}
	p.resize(t)
	for _, part := range t.partitions {
		p.schedule(part)
	}
	if t.stray != nil && !t.resizing() {
		p.schedule(t.stray)
	}
}

// unusable is why an answer does not say where the topic's records go, or nil.
func (t *topic) unusable(found *sarama.TopicMetadata) error {
	switch {
	case found == nil:
		return errNotListed
	case found.Err == sarama.ErrLeaderNotAvailable, found.Err == sarama.ErrNoError && len(found.Partitions) == 0:
		return errNoLeader
	case found.Err != sarama.ErrNoError:
		return fmt.Errorf("looking up the topic: %w", found.Err)
	case len(found.Partitions) < len(t.leaders) && found.Uuid == t.id && t.id != sarama.Uuid{}:
		// A topic never shrinks, and believing a broker that lags would move keys back.
		return errOutOfDate
	default:
		return nil
	}
}
