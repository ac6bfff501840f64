package kafkacheck

import (
	"cdcrelay/event"
	"cdcrelay/internal/store"
	"cdcrelay/publish/kafka"
)

// ends knows how far the relay has written each topic, and finds the losses that show in that. It does no I/O.
//
// A loss shows in one of two ways. While events flow, the ledger records a new topic id, or an offset that is not above the
// partition's last. While none do, Kafka reports another id, or an end below the relay's. After either, the topic's ends
// start over, so that each loss is found once.
type ends struct {
	topics map[string]*topicEnds
	// seq is the last entry that has been taken in, and parts counts the calls of add.
	seq, parts int64
	// losses have been found, and not saved yet.
	losses map[string]Finding
	// unnoted are the topics of events without a location, until Kafka has told their ids.
	unnoted map[string]bool
}

type topicEnds struct {
	// instance is zero while the topic is deleted.
	instance event.TopicInstance
	// replaced had the name before. The ledger can still bring events with its id, whose loss has been found already.
	replaced   event.TopicInstance
	partitions []partitionEnd
	// seq is the last entry that lists the topic. Those up to known had been accounted for when the ends were read.
	seq, known int64
	changed    bool
}

type partitionEnd struct {
	end int64
	// The parts of one entry interleave. So each must begin at or above floor, which was the end before the entry seq, and
	// rise within itself: next follows the last offset of the part with this number.
	floor, seq int64
	next, part int64
}

func newEnds(saved []store.TopicEnds, seq int64) *ends {
	e := &ends{topics: map[string]*topicEnds{}, seq: seq, losses: map[string]Finding{}, unnoted: map[string]bool{}}
	for _, topic := range saved {
		t := &topicEnds{instance: topic.Instance, seq: topic.Seq, known: topic.Seq}
		for _, end := range topic.Offsets {
			t.partitions = append(t.partitions, partitionEnd{end: end})
		}
		e.topics[topic.Topic] = t
	}
	return e
}

// expect adds topics whose ids the ledger does not have, each with its last entry. Those that were saved are left as they are.
func (e *ends) expect(topics map[string]int64) {
	for name, seq := range topics {
		if e.topics[name] == nil {
			e.topics[name], e.unnoted[name] = &topicEnds{seq: seq}, true
		}
	}
}

// note takes an expected topic's id from Kafka, unless a later event has brought one. It reports whether there is an id to save.
func (e *ends) note(name string, log *kafka.TopicLog) bool {
	if log.Err != nil {
		return false
	}
	delete(e.unnoted, name)
	t := e.topics[name]
	if t.instance == (event.TopicInstance{}) {
		if log.Missing {
			return false
		}
		t.instance = log.Instance
	}
	t.changed = true
	return true
}

// beginPart starts on the events of an entry, or of another part of the same entry.
func (e *ends) beginPart(seq int64) {
	e.seq, e.parts = seq, e.parts+1
}

// add takes in the part's next event.
func (e *ends) add(name string, at event.Location) {
	if !at.HasOffset() {
		return
	}
	t := e.topics[name]
	if t == nil {
		t = &topicEnds{}
		e.topics[name] = t
	}
	if e.seq <= t.known {
		return
	}
	t.seq, t.changed = e.seq, true
	if *at.Instance != t.instance {
		if t.wasReplaced(*at.Instance) {
			return
		}
		if gone := topicGone(t.instance, &kafka.TopicLog{Instance: *at.Instance}); gone != "" {
			e.startOver(name, gone, *at.Instance)
		} else if t.instance.ID == (event.TopicID{}) {
			t.instance = *at.Instance
		}
	}
	for int(at.Partition) >= len(t.partitions) {
		t.partitions = append(t.partitions, partitionEnd{})
	}
	p := &t.partitions[at.Partition]
	if p.seq != e.seq {
		p.seq, p.floor = e.seq, p.end
	}
	if p.part != e.parts {
		p.part, p.next = e.parts, p.floor
	}
	if at.Offset < p.next {
		e.noteTruncated(name)
		p.floor, p.end = 0, 0
	}
	p.next = at.Offset + 1
	p.end = max(p.end, p.next)
}

func (t *topicEnds) wasReplaced(instance event.TopicInstance) bool {
	return instance.ID != event.TopicID{} && instance == t.replaced
}

func (e *ends) startOver(name string, why Finding, instance event.TopicInstance) {
	t := e.topics[name]
	e.losses[name] = why
	t.replaced, t.instance, t.partitions, t.changed = t.instance, instance, nil, true
}

// noteTruncated leaves a finding about the whole topic in place, since that also makes its offsets go back.
func (e *ends) noteTruncated(name string) {
	if e.losses[name] == "" {
		e.losses[name] = Truncated
	}
}

// existing lists the topics that Kafka should have.
func (e *ends) existing() (names []string) {
	for name, t := range e.topics {
		if t.instance != (event.TopicInstance{}) {
			names = append(names, name)
		}
	}
	return names
}

// judge compares a topic with what Kafka has said of it since its last event was taken in, and returns "" if nothing is amiss.
func (e *ends) judge(name string, log *kafka.TopicLog) Finding {
	t := e.topics[name]
	if log.Err != nil || t.wasReplaced(log.Instance) {
		return ""
	}
	if gone := topicGone(t.instance, log); gone != "" {
		return gone
	}
	for id := range t.partitions {
		if t.isCutShort(id, log) {
			return Truncated
		}
	}
	return ""
}

func (t *topicEnds) isCutShort(id int, log *kafka.TopicLog) bool {
	if id >= len(log.Partitions) {
		return t.partitions[id].end > 0
	}
	return log.Partitions[id].Err == nil && log.Partitions[id].End < t.partitions[id].end
}

// accept records the loss that judge finds, if there is one.
func (e *ends) accept(name string, log *kafka.TopicLog) {
	switch finding, t := e.judge(name, log), e.topics[name]; {
	case finding == "":
	case finding == Truncated:
		e.noteTruncated(name)
		for id := range t.partitions {
			if t.isCutShort(id, log) {
				t.partitions[id], t.changed = partitionEnd{}, true
			}
		}
	case log.Missing:
		e.startOver(name, finding, event.TopicInstance{})
	default:
		e.startOver(name, finding, log.Instance)
	}
}

// unsaved returns what has changed since the last call of saved.
func (e *ends) unsaved() (changed []store.TopicEnds, losses []store.TopicLoss) {
	for name, t := range e.topics {
		if !t.changed {
			continue
		}
		offsets := make([]int64, len(t.partitions))
		for id, p := range t.partitions {
			offsets[id] = p.end
		}
		changed = append(changed, store.TopicEnds{Topic: name, Instance: t.instance, Offsets: offsets, Seq: t.seq})
		if finding := e.losses[name]; finding != "" {
			losses = append(losses, store.TopicLoss{Topic: name, Finding: string(finding), Seq: t.seq})
		}
	}
	return changed, losses
}

// saved also forgets the topics whose last entry is below oldest.
func (e *ends) saved(oldest int64) {
	clear(e.losses)
	for name, t := range e.topics {
		if t.changed = false; t.seq < oldest {
			delete(e.topics, name)
			delete(e.unnoted, name)
		}
	}
}
