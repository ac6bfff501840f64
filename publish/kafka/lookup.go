package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/cenkalti/backoff/v4"

	"cdcrelay/event"
	"cdcrelay/publish"
)

// lookupWindow lets topics that are due at nearly the same time share a request.
const lookupWindow = 20 * time.Millisecond

var (
	errNotListed = errors.New("the broker's answer leaves out the topic")
	errOutOfDate = errors.New("the broker lists fewer partitions than the topic has")
)

// lookups is the publisher's side of the goroutine that fetches metadata and producer ids.
type lookups struct {
	lookupRequests chan *lookupRequest
	looking        bool
	// planned has the topics that wait for a look-up. None of them is due before firstDue.
	planned  map[*topic]struct{}
	firstDue time.Time
	// reconnect asks for a fresh connection.
	reconnect bool
	// silent is passed on to the next lookupRequest.
	silent []string
	// lookalikes and notCreated are those of the last answer.
	lookalikes map[string]string
	notCreated map[string]*event.Fault
	// After a failed look-up, the next waits until notBefore.
	lookupRetry *backoff.ExponentialBackOff
	notBefore   time.Time
	// sweepAt is when all the topics in use are next looked up. timer wakes the caller at timerAt.
	sweepAt time.Time
	timer   *time.Timer
	timerAt time.Time
}

// lookupRequest asks for the metadata of some topics and perhaps for a producer id, and then holds the answer.
type lookupRequest struct {
	// The written topics, which have records, are created if they are missing, but not the watched ones. A topic that was deleted
	// while it was idle thus stays deleted.
	written, watched        []string
	wantProducer, reconnect bool
	// rotate asks for another broker than the last, because some topic is failing on what that one said.
	rotate bool
	// silent are the addresses at which a produce request has just got no answer.
	silent []string
	// staysMissing is set if some topic has been missing for longer than its creation takes.
	staysMissing bool

	lookalikes map[string]string
	// notCreated has the faults of the missing topics that Kafka has refused to create by their rules.
	notCreated map[string]*event.Fault
	clusterID  string
	brokers    []*sarama.Broker
	topics     map[string]*sarama.TopicMetadata
	producer   *producerID
	// The errors are separate because the metadata is still good if only the producer id is missing.
	metadataErr, producerErr error
}

func (p *Publisher) startLookups() {
	p.lookups = lookups{
		lookupRequests: startWorker(p, newMetadataClient(p.settings), neverIdle),
		planned:        map[*topic]struct{}{},
		sweepAt:        time.Now().Add(p.timing.refresh),
		timer:          time.AfterFunc(p.timing.refresh, p.wake),
	}
	p.startLookup()
}

func (*lookupRequest) IsReply() {}

func (m *metadataClient) serve(ctx context.Context, request *lookupRequest) {
	if request.reconnect {
		m.disconnect()
	}
	for _, address := range request.silent {
		m.failedAt[address] = time.Now()
	}
	if request.rotate {
		m.rotate()
	}
	request.topics = map[string]*sarama.TopicMetadata{}
	// Merely asking for a topic can make a broker create it, which it must not do with one that has a rule.
	var brokersMayCreate []string
	others := slices.Clone(request.watched)
	for _, name := range request.written {
		if m.CreateTopics.For(name) == nil {
			brokersMayCreate = append(brokersMayCreate, name)
		} else {
			others = append(others, name)
		}
	}
	request.metadataErr = request.fetch(ctx, m, brokersMayCreate, true)
	if request.metadataErr == nil {
		request.metadataErr = request.fetch(ctx, m, others, false)
	}
	if request.metadataErr == nil && request.wantProducer {
		request.producer, request.producerErr = m.newProducerID(ctx)
	}
	if request.metadataErr == nil {
		m.createMissing(ctx, request)
		m.findLookalikes(ctx, request)
	}
	request.clusterID = m.clusterID
	if m.debug {
		m.Log.Debug("metadata refresh ended", "topics", len(request.topics), "brokers", len(request.brokers),
			"new_producer_id", request.producer != nil, "error", errors.Join(request.metadataErr, request.producerErr))
	}
}

func (l *lookupRequest) fetch(ctx context.Context, m *metadataClient, names []string, create bool) error {
	if len(names) == 0 {
		return nil
	}
	response, err := m.metadata(ctx, names, create)
	if err != nil {
		return err
	}
	l.brokers = response.Brokers
	for _, found := range response.Topics {
		l.topics[found.Name] = found
	}
	return nil
}

func (p *Publisher) lookupPlanned(t *topic) bool {
	_, planned := p.planned[t]
	return planned
}

// lookUpAt plans a look-up of the topic, unless an earlier one is planned.
func (p *Publisher) lookUpAt(t *topic, at time.Time) {
	if p.lookupPlanned(t) && t.lookupAt.Before(at) {
		return
	}
	if len(p.planned) == 0 || at.Before(p.firstDue) {
		p.firstDue = at
	}
	t.lookupAt = at
	p.planned[t] = struct{}{}
}

// startLookup starts the look-up that is due, and sets the timer for whatever is due later.
func (p *Publisher) startLookup() {
	wakeAt := p.sweepAt
	if !p.looking && (p.wantsProducer() || len(p.planned) > 0) {
		due := p.notBefore
		if !p.wantsProducer() && p.firstDue.After(due) {
			due = p.firstDue
		}
		if now := time.Now(); !now.Before(due) {
			p.looking = true
			p.lookupRequests <- p.dueLookup(now)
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
func (p *Publisher) wantsProducer() bool { return p.currentProducer == nil && p.txn == nil }

// dueLookup takes the topics that are due off the plan, and returns the request for them.
func (p *Publisher) dueLookup(now time.Time) *lookupRequest {
	request := &lookupRequest{wantProducer: p.wantsProducer(), reconnect: p.reconnect, silent: p.silent}
	p.reconnect, p.silent = false, nil
	p.firstDue = time.Time{}
	for t := range p.planned {
		if t.lookupAt.Sub(now) > lookupWindow {
			if p.firstDue.IsZero() || t.lookupAt.Before(p.firstDue) {
				p.firstDue = t.lookupAt
			}
			continue
		}
		delete(p.planned, t)
		request.rotate = request.rotate || t.retry != nil && !t.empty() || !t.staleSince.IsZero()
		request.staysMissing = request.staysMissing || t.failure != nil && now.Sub(t.failure.since) >= p.timing.creation/2
		if t.empty() {
			request.watched = append(request.watched, t.name)
		} else {
			request.written = append(request.written, t.name)
		}
	}
	return request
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

// handleLookup takes in a new producer id and the topics' leaders, or plans a retry.
func (p *Publisher) handleLookup(answer *lookupRequest, now time.Time) {
	p.looking = false
	if answer.producer != nil {
		p.currentProducer = answer.producer
		waiting := p.awaitingProducer
		p.awaitingProducer = nil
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
		p.lookupWarning.resolve(p.Log, "Kafka answers again")
	} else if !p.fail(err) {
		p.blameCluster(err, false)
		if p.lookupRetry == nil {
			p.lookupRetry = p.timing.newBackoff()
		}
		p.notBefore = now.Add(min(p.lookupRetry.NextBackOff(), maxRetryDelay))
		// A broker that has just started says this while it fetches its first block of producer ids.
		if !errors.Is(err, sarama.ErrOffsetsLoadInProgress) || p.lookupRetry.GetElapsedTime() >= p.timing.creation {
			p.lookupWarning.warn(p.Log, "cannot reach Kafka; retrying", "error", err.Error())
		}
	}
	if answer.metadataErr != nil {
		// An outage says nothing about a topic, so the time for which it has been unavailable starts over.
		for t := range p.retrying {
			t.failure = nil
		}
	}
	p.lookalikes, p.notCreated = answer.lookalikes, answer.notCreated
	leaders := p.updateBrokers(answer.brokers)
	for _, name := range slices.Concat(answer.written, answer.watched) {
		switch t := p.topics[name]; {
		case t == nil:
		case answer.metadataErr != nil:
			p.lookUpAt(t, now)
		default:
			p.updateTopic(t, answer.topics[name], leaders, now)
		}
	}
}

// updateBrokers notes the brokers' addresses, starts a worker for each new broker, and returns those that are up.
func (p *Publisher) updateBrokers(brokers []*sarama.Broker) map[int32]*brokerWorker {
	up := make(map[int32]*brokerWorker, len(brokers))
	for _, broker := range brokers {
		worker := p.brokers[broker.ID()]
		if worker == nil {
			worker = &brokerWorker{
				requests: startWorker(p, &sender{settings: p.settings}, p.timing.idle),
				limit:    newSizeLimit(maxRequestBytes), timeout: p.timing.read,
			}
			p.brokers[broker.ID()] = worker
		}
		worker.address, up[broker.ID()] = broker.Addr(), worker
	}
	return up
}

// updateTopic applies a look-up's answer to one topic, and lets its stalled partitions try again.
func (p *Publisher) updateTopic(t *topic, found *sarama.TopicMetadata, brokers map[int32]*brokerWorker, now time.Time) {
	if err := t.unusable(found); err != nil {
		code, _ := errors.AsType[sarama.KError](err)
		if t.empty() {
			p.forget(t)
		} else if fault := topicFault(t.name, code); fault != nil {
			fault = cmp.Or(p.notCreated[t.name], fault)
			if other := p.lookalikes[t.name]; other != "" && fault.Cause == event.TopicMissing {
				fault = LookalikeFault(t.name, other)
			}
			p.haltTopic(t, fault, true, now)
			p.reportTopicFault(t, now)
		} else {
			p.retryTransient(t, err, now)
		}
		return
	}
	if len(t.partitions) == 0 {
		p.auditor.note(t.name)
	}
	t.identify(p.clusterID, found.Uuid)
	p.updateLeaders(t, found, brokers, now)
	// A broker is often behind for a moment after an election, which deserves no warning.
	if !t.staleSince.IsZero() && now.Sub(t.staleSince) >= p.timing.creation {
		p.staleWarning.warn(p.Log, "Kafka's metadata is out of date; asking other brokers", "topic", t.name, "fix", staleMetadata(t.name).Fix)
		p.blame(publish.Possible, staleMetadata(t.name))
	}
	if t.failure != nil && t.failure.fromLookup {
		t.failure = nil
	}
	if t.failure != nil && !t.failure.reported {
		// The topic stays halted until the caller has had its chance to withdraw it.
		p.retryTopic(t, t.failure.fault, now, maxUnavailableDelay)
	}
	// If another look-up is planned, the topic failed after this one was sent, and this answer may be out of date.
	current := !p.lookupPlanned(t)
	t.halted, t.sticky = t.halted && !current, nil
	for id, part := range t.partitions[:min(len(t.partitions), len(t.leaders))] {
		part.leader = t.leaders[id]
		part.stalled = part.stalled && !current
	}
	p.resize(t)
	for _, part := range t.partitions {
		p.schedule(part)
	}
	if t.unknownPartition != nil && !t.resizing() {
		p.schedule(t.unknownPartition)
	}
}

// updateLeaders takes each partition's leader from an answer, unless a later leader epoch is already known.
//
// Leader epochs do start over, as when a cluster is rebuilt, or a topic is made anew on brokers too old to give it an id.
// So once every answer for timing.hold has been behind, the answers are believed.
func (p *Publisher) updateLeaders(t *topic, found *sarama.TopicMetadata, brokers map[int32]*brokerWorker, now time.Time) {
	if found.Uuid != t.id || !t.staleSince.IsZero() && now.Sub(t.staleSince) > p.timing.hold {
		t.leaderEpochs = nil
	}
	leaders, epochs := make([]*brokerWorker, len(found.Partitions)), make([]int32, len(found.Partitions))
	var staleSince time.Time
	for _, part := range found.Partitions {
		switch id := int(part.ID); {
		case id < 0 || id >= len(leaders):
		case id < len(t.leaderEpochs) && part.LeaderEpoch >= 0 && part.LeaderEpoch < t.leaderEpochs[id]:
			leaders[id], epochs[id], staleSince = t.leaders[id], t.leaderEpochs[id], cmp.Or(t.staleSince, now)
		default:
			leaders[id], epochs[id] = brokers[part.Leader], part.LeaderEpoch
		}
	}
	t.id, t.leaders, t.leaderEpochs, t.staleSince = found.Uuid, leaders, epochs, staleSince
}

// unusable returns the reason why an answer does not say where the topic's records go, or nil if it does.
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
