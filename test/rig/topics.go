//go:build servers

package rig

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Topic is where the rig's events of an aggregate type go.
func (r *Rig) Topic(aggregateType string) string { return r.Name + "." + aggregateType }

// CreateTopic makes the topic of an aggregate type, waits for its leaders and returns its name.
// Otherwise the broker makes it on first use, with three partitions.
func (r *Rig) CreateTopic(aggregateType string, partitions int32, configs map[string]string) string {
	r.T.Helper()
	topic := r.Topic(aggregateType)
	values := map[string]*string{}
	for name, value := range configs {
		values[name] = &value
	}
	_, err := r.Admin.CreateTopic(r.T.Context(), partitions, -1, values, topic)
	Must(r.T, err)
	Eventually(r.T, "every partition of "+topic+" has a leader", func() bool {
		ends, err := r.Admin.ListEndOffsets(r.T.Context(), topic)
		return err == nil && ends.Error() == nil && len(ends[topic]) == int(partitions)
	})
	return topic
}

// SetTopicConfig changes one setting of an aggregate type's topic, and waits until a broker reports it.
func (r *Rig) SetTopicConfig(aggregateType, name, value string) {
	r.T.Helper()
	topic := r.Topic(aggregateType)
	responses, err := r.Admin.AlterTopicConfigs(r.T.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}, topic)
	Must(r.T, err)
	Must(r.T, responses[0].Err)
	Eventually(r.T, topic+" has the new "+name, func() bool {
		described, err := r.Admin.DescribeTopicConfigs(r.T.Context(), topic)
		return err == nil && slices.ContainsFunc(described[0].Configs, func(config kadm.Config) bool {
			return config.Key == name && config.MaybeValue() == value
		})
	})
}

// Header returns the value of a record's first header of that name, or "".
func Header(record *kgo.Record, name string) string {
	for _, header := range record.Headers {
		if header.Key == name {
			return string(header.Value)
		}
	}
	return ""
}

// Records returns what a read_committed consumer finds in the rig's topics now, each partition in order.
func (r *Rig) Records() []*kgo.Record {
	r.T.Helper()
	return r.WaitRecords(0)
}

// WaitRecords waits until the rig's topics hold at least n records, and returns them all.
func (r *Rig) WaitRecords(n int) []*kgo.Record {
	r.T.Helper()
	var records []*kgo.Record
	if !r.consume(func(record *kgo.Record) { records = append(records, record) }, func() int { return n - len(records) }) {
		r.T.Fatalf("Kafka has %d records, want at least %d", len(records), n)
	}
	return records
}

// ReadTopic returns what a read_committed consumer finds now in a topic, which need not be one of the rig's.
func (r *Rig) ReadTopic(topic string) (records []*kgo.Record) {
	r.T.Helper()
	ends, err := r.committedOffsets(r.T.Context(), topic)
	Must(r.T, err)
	Must(r.T, r.readTo(ends, map[partition]int64{}, func(record *kgo.Record) { records = append(records, record) }))
	return records
}

// consume reads the rig's topics from their start until nothing is missing and it has reached their
// ends. It gives up, and returns false, once the number missing has not fallen for Patience.
func (r *Rig) consume(each func(*kgo.Record), missing func() int) bool {
	r.T.Helper()
	next := map[partition]int64{}
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); time.Sleep(PollInterval) {
		before := missing()
		ends, err := r.endOffsets()
		if err == nil {
			err = r.readTo(ends, next, each)
		}
		switch {
		case err == nil && missing() <= 0:
			return true
		case missing() < before:
			deadline = time.Now().Add(Patience)
		case err != nil && time.Until(deadline) < time.Second:
			r.T.Fatalf("reading Kafka: %v", err) // earlier errors are leaders being elected
		}
	}
	return false
}

type partition struct {
	topic string
	index int32
}

func (r *Rig) endOffsets() (map[partition]int64, error) {
	ctx, cancel := context.WithTimeout(r.T.Context(), 15*time.Second)
	defer cancel()
	all, err := r.Admin.ListTopics(ctx)
	if err != nil {
		return nil, err
	}
	topics := slices.DeleteFunc(all.Names(), func(topic string) bool { return !strings.HasPrefix(topic, r.Topic("")) })
	if len(topics) == 0 {
		return nil, nil
	}
	return r.committedOffsets(ctx, topics...)
}

func (r *Rig) committedOffsets(ctx context.Context, topics ...string) (map[partition]int64, error) {
	listed, err := r.Admin.ListCommittedOffsets(ctx, topics...)
	ends := map[partition]int64{}
	listed.Each(func(end kadm.ListedOffset) { ends[partition{end.Topic, end.Partition}] = end.Offset })
	return ends, errors.Join(err, listed.Error())
}

// readTo reads each partition from next to at least its end, and moves next along.
func (r *Rig) readTo(ends, next map[partition]int64, each func(*kgo.Record)) error {
	r.T.Helper()
	reached := func(p partition, end int64) bool { return next[p] >= end }
	if maps.DeleteFunc(ends, reached); len(ends) == 0 {
		return nil
	}
	var from kadm.Offsets
	for p := range ends {
		from.AddOffset(p.topic, p.index, next[p], -1)
	}
	// Transaction markers take up offsets, so the end is only reached by seeing them.
	client := r.KafkaClient(kgo.ConsumePartitions(from.KOffsets()), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), kgo.FetchMaxWait(200*time.Millisecond))
	defer client.Close()
	for len(ends) > 0 {
		ctx, cancel := context.WithTimeout(r.T.Context(), 15*time.Second)
		fetches := client.PollFetches(ctx)
		cancel()
		fetches.EachRecord(func(record *kgo.Record) {
			next[partition{record.Topic, record.Partition}] = record.Offset + 1
			if !record.Attrs.IsControl() {
				each(record)
			}
		})
		if err := fetches.Err(); err != nil {
			return err
		}
		maps.DeleteFunc(ends, reached)
	}
	return nil
}

// KafkaClient connects to the rig's Kafka directly, past any link. The caller closes the client.
func (r *Rig) KafkaClient(options ...kgo.Opt) *kgo.Client {
	r.T.Helper()
	client, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(strings.Split(r.Kafka.Addr(), ",")...),
		kgo.MetadataMinAge(10*time.Millisecond), // the default hides a new topic for seconds
	)...)
	Must(r.T, err)
	return client
}
