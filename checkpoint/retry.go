package checkpoint

import (
	"slices"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/timescale"
)

// topicGrace is how long a topic may be missing or forbidden before its events are parked.
var topicGrace = timescale.Of(30 * time.Second)

const (
	// shortTopicGrace applies instead when those events fill the budget, and so hold up other topics. It still leaves Kafka
	// the time to create a topic on first use.
	shortTopicGrace = 2 * time.Second
	// probesPerRound bounds the work that a great many broken topics cause.
	probesPerRound = 100
)

// Restore adds a stored parked event, routed under today's settings. Call it oldest first, before reading. A fault that
// concerns a topic marks the record's topic as unavailable, so do not pass one that another topic caused.
func (s *State) Restore(record *event.Record, fault *event.Fault) {
	if fault.Cause.OfTopic() {
		s.parking.markUnavailable(record.Topic, fault)
	}
	s.parking.add(record, fault.Cause)
}

// Apply acts on operators' requests. It is safe to apply one twice.
func (s *State) Apply(requests event.Requests) {
	for _, asked := range s.parking.queues {
		// One pass over the queue: removing events one by one would take quadratic time.
		asked.events = slices.DeleteFunc(asked.events, func(e *parkedEvent) bool {
			switch {
			case requests.Has(event.Retry, e.position):
				e.refused = false
			case requests.Has(event.Discard, e.position):
				e.discard = true
			}
			if !e.discard || s.parking.retrying[e.position] != nil {
				return false
			}
			s.parking.count--
			s.parking.bytes -= int(e.size)
			s.changes.Discarded = append(s.changes.Discarded, e.position)
			return true
		})
		if len(asked.events) == 0 {
			delete(s.parking.queues, asked.id)
		}
		s.parking.schedule(asked)
	}
}

func (s *State) discardIfAsked(e *parkedEvent) {
	if e.discard {
		s.parking.remove(e)
		s.changes.Discarded = append(s.changes.Discarded, e.position)
	}
}

// Stuck notes that a topic has been missing or forbidden for this long, and reports whether
// its records should now be withdrawn from the publisher and given to ParkTopic.
func (s *State) Stuck(topic string, elapsed time.Duration) bool {
	if s.parking.unavailable[topic] != nil || elapsed >= topicGrace {
		return true
	}
	s.stuckTopics[topic] = true
	return elapsed >= shortTopicGrace && s.waitingCost > 0 &&
		s.window.costOf(s.stuckTopics)+s.waitingCost > s.limits.Bytes/2
}

// GraceOver reports whether the events of a subject that has been missing for this long should be parked. crowded says
// that they fill the budget.
func GraceOver(missingFor time.Duration, crowded bool) bool {
	return missingFor >= topicGrace || crowded && missingFor >= shortTopicGrace
}

// ParkTopic parks the records, and all later ones of the topic until it works.
func (s *State) ParkTopic(topic string, fault *event.Fault, withdrawn []*event.Record) {
	delete(s.stuckTopics, topic)
	delete(s.topics.lastUsed, topic)
	s.parking.markUnavailable(topic, fault)
	for _, record := range withdrawn {
		s.reject(record, fault)
	}
}

// Probe schedules one parked event of each unavailable topic for a retry. Only a real write shows that an ACL allows it.
func (s *State) Probe() {
	s.forgetIdleTopics()
	p := &s.parking
	inUse := map[string]bool{}
	for _, e := range p.retrying {
		inUse[e.queue.topic.Value()] = true
	}
	for topic, unavailable := range p.unavailable {
		if len(p.probes) >= probesPerRound {
			return
		}
		if inUse[topic] {
			continue
		}
		for len(unavailable.waiting) > 0 && !unavailable.waiting[0].canRetry() {
			unavailable.waiting[0].scheduled = false
			unavailable.waiting = unavailable.waiting[1:]
		}
		if len(unavailable.waiting) == 0 {
			// No parked event is left to try the topic with, so the next new event will.
			delete(p.unavailable, topic)
			continue
		}
		if unavailable.fault.Cause == event.TooManyTopics {
			if s.topics.use(topic) {
				p.markAvailable(topic)
			}
			continue
		}
		p.probes = append(p.probes, unavailable.waiting[0])
		unavailable.waiting = unavailable.waiting[1:]
	}
}

// due reports whether events are scheduled for a retry, and the budget has room for a worthwhile fetch.
func (p *parking) due() bool {
	return len(p.ready)+len(p.probes) > 0 && p.retryBudget.used <= p.retryBudget.limit/2
}

func (p *parking) busy() bool {
	return p.fetching > 0 || p.due()
}

// Retrying reports whether NextRetries should be called, or the events of its last call are still being fetched.
func (s *State) Retrying() bool {
	return s.parking.busy()
}

// NextRetries lists the parked events to fetch and route, each key's oldest first. Give every one to Resend, in that order,
// before calling it again. Call it only when all changes to the dead-letter table have committed.
func (s *State) NextRetries() []event.Position {
	p := &s.parking
	if !p.due() {
		return nil
	}
	var due []event.Position
	// takeFrom adds up to most events of a queue to the list. It returns false if the budget ran out first.
	takeFrom := func(from *keyQueue, most int) bool {
		for _, e := range from.events[from.sent:] {
			if e.refused || most == 0 {
				break
			}
			if !p.retryBudget.Fits(e.cost()) && len(due) > 0 {
				return false
			}
			p.retryBudget.Add(e.cost())
			p.retrying[e.position] = e
			due = append(due, e.position)
			most--
		}
		return true
	}

	for len(p.probes) > 0 && takeFrom(p.probes[0], 1) {
		p.probes[0].scheduled = false
		p.probes = p.probes[1:]
	}
	for len(p.ready) > 0 {
		next := p.ready[0]
		if unavailable := p.unavailable[next.topic.Value()]; unavailable != nil {
			unavailable.waiting = append(unavailable.waiting, next)
		} else if takeFrom(next, len(next.events)) {
			next.scheduled = false
		} else {
			break
		}
		p.ready[0] = nil
		p.ready = p.ready[1:]
	}
	p.fetching = len(due)
	return due
}

// Resend takes a parked event that has been fetched, and reports whether to send it.
func (s *State) Resend(record *event.Record) bool {
	p := &s.parking
	p.fetching--
	fetched := p.retrying[record.Position]
	from := fetched.queue
	if fetched.discard || from.events[from.sent] != fetched {
		// During the fetch the event was discarded, or the retry of an earlier event of its key failed.
		s.reject(record, heldFault)
		return false
	}
	if fault := s.topicFault(record); fault != nil {
		s.reject(record, fault)
		return false
	}
	fetched.sent = true
	from.sent++
	return true
}
