//go:build servers

package chaos

import (
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"cdcrelay/test/chaos/checker"
	"cdcrelay/test/stack"
)

const (
	topicPrefix    = "outbox.event."
	partitionsEach = 3
)

var (
	aggregateTypes = []string{"order", "payment"}
	topicNames     = []string{topicPrefix + aggregateTypes[0], topicPrefix + aggregateTypes[1]}
)

// topics is the broker for Kafka.
type topics struct {
	distrust
	kafka   *stack.Kafka
	admin   *kadm.Client
	options []kgo.Opt
}

func (w *world) startKafka(t *testing.T) error {
	kafka, err := stack.StartKafka(stack.KafkaOptions{
		Brokers: w.brokers, Links: len(w.relays) + 1, ControllerLinks: w.brokers > 1,
		Properties: stack.Settings{
			// A dead broker's partitions get new leaders sooner than after the usual 9 s.
			"broker.session.timeout.ms": "3000", "leader.imbalance.check.interval.seconds": "20",
			// A quota applies to the last 2 s and not the usual 11 s, so that a brief one throttles.
			"quota.window.num": "2",
		},
	})
	if err != nil {
		return err
	}
	t.Cleanup(kafka.Close)
	w.topics = &topics{kafka: kafka, options: []kgo.Opt{
		kgo.SeedBrokers(strings.Split(kafka.Addr(), ",")...), kgo.MetadataMinAge(500 * time.Millisecond),
	}}
	if w.topics.admin, err = kadm.NewOptClient(w.topics.options...); err != nil {
		return err
	}
	t.Cleanup(w.topics.admin.Close)
	w.broker = w.topics
	return w.topics.create(w.ctx)
}

func (t *topics) newLink(ctx context.Context) (*stack.Proxy, error) {
	link, _, err := t.kafka.LeaseLink(ctx)
	return link, err
}

func (t *topics) environment(link *stack.Proxy) []string {
	return []string{"CDCRELAY_BROKERS=" + link.Addr()}
}

func (t *topics) create(ctx context.Context) error {
	configs := map[string]*string{"max.message.bytes": new(strconv.Itoa(firstSizeLimit))}
	created, err := t.admin.CreateTopics(ctx, partitionsEach, -1, configs, topicNames...)
	if err := errors.Join(err, created.Error()); err != nil {
		return err
	}
	return t.awaitReplicas(ctx)
}

// awaitReplicas waits until any one broker may fail.
func (t *topics) awaitReplicas(ctx context.Context) error {
	return await(ctx, "every replica is in sync", func(ctx context.Context) (bool, error) {
		details, err := t.admin.ListTopics(ctx, topicNames...)
		inSync := 0
		details.EachPartition(func(p kadm.PartitionDetail) {
			if p.Err == nil && len(p.ISR) == len(p.Replicas) {
				inSync++
			}
		})
		return inSync == len(topicNames)*partitionsEach, err
	})
}

func (t *topics) setSizeLimit(ctx context.Context, bytes int64) error {
	change := []kadm.AlterConfig{{Name: "max.message.bytes", Value: new(strconv.FormatInt(bytes, 10))}}
	responses, err := t.admin.AlterTopicConfigs(ctx, change, topicNames...)
	for _, response := range responses {
		err = errors.Join(err, response.Err)
	}
	return err
}

func (t *topics) ends(ctx context.Context) (map[checker.Partition]int64, bool) {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	ends := t.trusted(func() map[checker.Partition]int64 {
		listed, _ := t.admin.ListEndOffsets(ctx, topicNames...) // An error leaves the other brokers' answers good.
		ends := map[checker.Partition]int64{}
		listed.Each(func(end kadm.ListedOffset) {
			if end.Err == nil {
				ends[checker.Partition{Topic: end.Topic, Index: end.Partition}] = end.Offset
			}
		})
		return ends
	})
	return ends, len(ends) == len(topicNames)*partitionsEach
}

// read is a read_committed consumer.
func (t *topics) read(ctx context.Context, unread map[checker.Partition]int64) (map[string][]checker.Copy, error) {
	maps.DeleteFunc(unread, func(_ checker.Partition, end int64) bool { return end == 0 })
	// Transaction markers take up offsets, so an end is only reached by seeing them.
	client, err := kgo.NewClient(append(t.options,
		kgo.ConsumeTopics(topicNames...), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())...)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	copies := map[string][]checker.Copy{}
	for len(unread) > 0 {
		pollCtx, cancel := context.WithTimeout(ctx, patience)
		fetches := client.PollFetches(pollCtx)
		cancel()
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("reading the topics up to %v: %w", unread, err)
		}
		fetches.EachRecord(func(record *kgo.Record) {
			found, replay := copyOf(record)
			if record.Offset+1 >= unread[found.Partition] {
				delete(unread, found.Partition)
			}
			if !record.Attrs.IsControl() {
				copies[replay] = append(copies[replay], found)
			}
		})
	}
	return copies, nil
}

func copyOf(record *kgo.Record) (found checker.Copy, replay string) {
	found = checker.Copy{
		Content:   checker.Content{Topic: record.Topic, Key: string(record.Key), PayloadHash: hashOf(record.Value)},
		Partition: checker.Partition{Topic: record.Topic, Index: record.Partition},
		Offset:    record.Offset, SentAt: record.Timestamp,
	}
	var fromRow []string
	var label string
	whole := fmt.Appendf(nil, "%q %q", record.Key, record.Value)
	for _, header := range record.Headers {
		if header.Key == "replay" {
			replay = string(header.Value)
			continue
		}
		whole = fmt.Appendf(whole, " %q=%q", header.Key, header.Value)
		switch {
		case header.Key == "id":
			found.ID = string(header.Value)
		case header.Key == "table" && strings.HasPrefix(string(header.Value), tenantPrefix):
			label = string(header.Value) + ":"
		case header.Key == "ce_type":
			found.Type = string(header.Value)
		case header.Key == originHeader || strings.HasPrefix(header.Key, addedPrefix):
			fromRow = append(fromRow, header.Key+"="+string(header.Value))
		}
	}
	found.ID, found.Headers, found.Digest = label+found.ID, joinHeaders(fromRow), hashOf(whole)
	return found, replay
}

func hashOf(payload []byte) string { return fmt.Sprintf("%x", md5.Sum(payload)) }

func joinHeaders(pairs []string) string {
	return strings.Join(slices.Sorted(slices.Values(pairs)), " ")
}
