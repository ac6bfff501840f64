package checkpoint

import (
	"fmt"
	"maps"

	"cdcrelay/event"
)

// topicsInUse limits how many topics the publisher has to keep track of, and how fast rows can have Kafka create them.
type topicsInUse struct {
	limit int
	// lastUsed holds, for each topic, the value of probes when it last had an event. That count is the only clock here.
	lastUsed map[string]int
	probes   int
	fault    *event.Fault
}

func newTopicsInUse(limit int) topicsInUse {
	detail := fmt.Sprintf("the relay is writing to %d other topics, which is its limit; the event leaves by itself once one of them is idle. "+
		"If rows are choosing topics by mistake, correct --topic or set --allow-topics", limit)
	return topicsInUse{limit: limit, lastUsed: map[string]int{}, fault: &event.Fault{Cause: event.TooManyTopics, Detail: detail}}
}

// use reports whether the topic has a place, and gives it one if there is room.
func (t *topicsInUse) use(topic string) bool {
	if len(t.lastUsed) >= t.limit {
		if _, known := t.lastUsed[topic]; !known {
			return false
		}
	}
	t.lastUsed[topic] = t.probes
	return true
}

// topicFault says why the record may not go to the publisher because of its topic, or nil.
func (s *State) topicFault(record *event.Record) *event.Fault {
	// A record with any other fault goes through the publisher, which refuses it after the earlier events of its key. An
	// illegal topic has no such events in the publisher, so its records are parked at once.
	if record.Fault != nil && record.Fault.Cause == event.IllegalTopic {
		return record.Fault
	}
	if s.topics.use(record.Topic) {
		return nil
	}
	s.parking.markUnavailable(record.Topic, s.topics.fault)
	return s.topics.fault
}

// forgetIdleTopics frees the places of topics that have had no event for a while. A topic with records in the publisher
// keeps its place. Otherwise a later record could be parked ahead of them.
func (s *State) forgetIdleTopics() {
	t := &s.topics
	t.probes++
	for i := range s.window.events {
		if e := &s.window.events[i]; e.state == unsettled {
			t.use(e.topic)
		}
	}
	for _, e := range s.parking.retrying {
		if e.sent {
			t.use(e.queue.topic.Value())
		}
	}
	maps.DeleteFunc(t.lastUsed, func(_ string, used int) bool { return t.probes-used > s.limits.IdleProbes })
}
