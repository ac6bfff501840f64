package kafka

import (
	"time"

	"github.com/IBM/sarama"

	"cdcrelay/event"
)

// identify notes which topic a look-up has found under the name.
func (t *topic) identify(cluster string, id sarama.Uuid) {
	found := event.TopicInstance{Cluster: cluster, ID: event.TopicID(id)}
	if t.instance != nil && *t.instance == found {
		return
	}
	if t.instance != nil && t.instance.Differs(found) {
		for _, part := range t.partitions {
			part.endOffset = 0
		}
	}
	t.instance = &found
}

// locate gives the records of an acknowledged batch their locations.
//
// A produce request names its topic, so it also succeeds in a topic that was made anew since the last look-up. Offsets that
// go back are the sign of that. The topic's id then counts as unknown until the next look-up, which is made at once.
func (p *Publisher) locate(part *partition, records []*event.Record, answer *sarama.ProduceResponseBlock, now time.Time) {
	t := part.topic
	hasOffsets := answer.Err == sarama.ErrNoError && answer.Offset >= 0
	if hasOffsets {
		if answer.Offset < part.endOffset {
			t.identify(p.clusterID, sarama.Uuid{})
			p.lookUpAt(t, now)
		}
		part.endOffset = answer.Offset + int64(len(records))
	}
	for i, record := range records {
		record.Location = event.Location{Instance: t.instance, Partition: part.id, Offset: event.NoOffset}
		if hasOffsets {
			record.Location.Offset = answer.Offset + int64(i)
		}
	}
}
