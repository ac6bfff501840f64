package pipeline

import "cdcrelay/event"

const (
	// maxCountedTopics bounds the series in the metrics. Rows choose their topics, so there could be any number.
	maxCountedTopics = 200
	// OtherTopics stands for the topics that are not counted by themselves. No topic can have this name.
	OtherTopics = "(other)"
)

// TopicCount is one topic's share of the Counts.
type TopicCount struct {
	Topic             string
	Published, Parked uint64
}

// topicCounts counts the first topics that come by themselves, and the rest together. A topic never moves from one kind to
// the other, so no counter goes back.
type topicCounts map[string]*TopicCount

func (c *topicCounts) of(topic string) *TopicCount {
	if count := (*c)[topic]; count != nil {
		return count
	}
	if *c == nil {
		*c = topicCounts{}
	}
	if len(*c) >= maxCountedTopics && topic != OtherTopics {
		return c.of(OtherTopics)
	}
	count := &TopicCount{Topic: topic}
	(*c)[topic] = count
	return count
}

// addPublished looks a topic up once for each run of its records. A report lists them batch by batch.
func (c *topicCounts) addPublished(records []*event.Record) {
	var count *TopicCount
	for i, record := range records {
		if i == 0 || record.Topic != records[i-1].Topic {
			count = c.of(record.Topic)
		}
		count.Published++
	}
}

// addParked keeps illegal names out of the metrics, because a column that was never meant for a topic may have filled them.
// A held event may have such a name too.
func (c *topicCounts) addParked(records []*event.Record) {
	for _, record := range records {
		topic, cause := record.Topic, record.Fault.Cause
		if (*c)[topic] == nil && (cause == event.IllegalTopic || cause == event.Held || cause == event.MissingColumn) {
			topic = OtherTopics
		}
		c.of(topic).Parked++
	}
}

// TopicCounts returns the counts of each topic, in no order.
func (m *Monitor) TopicCounts() []TopicCount {
	m.mu.Lock()
	defer m.mu.Unlock()
	counts := make([]TopicCount, 0, len(m.topics))
	for _, count := range m.topics {
		counts = append(counts, *count)
	}
	return counts
}
