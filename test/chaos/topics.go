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
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"cdcrelay/test/chaos/checker"
	"cdcrelay/test/stack"
)

const (
	topicPrefix    = "outbox.event."
	partitionsEach = 3
	firstSizeLimit = 32 << 10
	// sizeLimitStep is more than a record adds to its payload.
	sizeLimitStep = 1 << 10
)

var (
	aggregateTypes = []string{"order", "payment"}
	topicNames     = []string{topicPrefix + aggregateTypes[0], topicPrefix + aggregateTypes[1]}
)

// topics is the test's own way to Kafka, past the relays' links.
type topics struct {
	admin   *kadm.Client
	options []kgo.Opt
	// sizeLimit only rises. A payload of this size is too large until the next step.
	sizeLimit atomic.Int64
	// fences rises when a broker is fenced, and again when it is back. So it is odd in between.
	fences atomic.Int64
}

func newTopics(kafka *stack.Kafka) (*topics, error) {
	t := &topics{options: []kgo.Opt{
		kgo.SeedBrokers(strings.Split(kafka.Addr(), ",")...), kgo.MetadataMinAge(500 * time.Millisecond),
	}}
	t.sizeLimit.Store(firstSizeLimit)
	var err error
	t.admin, err = kadm.NewOptClient(t.options...)
	return t, err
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

func (t *topics) raiseSizeLimit(ctx context.Context) error {
	raised := t.sizeLimit.Load() + sizeLimitStep
	change := []kadm.AlterConfig{{Name: "max.message.bytes", Value: new(strconv.FormatInt(raised, 10))}}
	responses, err := t.admin.AlterTopicConfigs(ctx, change, topicNames...)
	for _, response := range responses {
		err = errors.Join(err, response.Err)
	}
	if err == nil {
		t.sizeLimit.Store(raised)
	}
	return err
}

// ends gives the end offsets of the partitions whose leaders answer at once.
func (t *topics) ends(ctx context.Context) map[checker.Partition]int64 {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	fences := t.fences.Load()
	listed, _ := t.admin.ListEndOffsets(ctx, topicNames...) // An error leaves the other brokers' answers good.
	ends := map[checker.Partition]int64{}
	if fences%2 == 1 || fences != t.fences.Load() {
		return ends
	}
	listed.Each(func(end kadm.ListedOffset) {
		if end.Err == nil {
			ends[checker.Partition{Topic: end.Topic, Index: end.Partition}] = end.Offset
		}
	})
	return ends
}

// distrustEnds makes ends return nothing for a while, because a fenced broker answers with offsets that are out of date.
func (t *topics) distrustEnds() (trustAgain func()) {
	t.fences.Add(1)
	return func() { t.fences.Add(1) }
}

func (t *topics) allEnds(ctx context.Context) (ends map[checker.Partition]int64, err error) {
	err = await(ctx, "every partition has a leader", func(ctx context.Context) (bool, error) {
		ends = t.ends(ctx)
		return len(ends) == len(topicNames)*partitionsEach, nil
	})
	return ends, err
}

// read returns all that a read_committed consumer finds, by the replay that sent it. The relays' records are under "".
func (t *topics) read(ctx context.Context) (map[string][]checker.Copy, error) {
	unread, err := t.allEnds(ctx)
	if err != nil {
		return nil, err
	}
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
		case header.Key == "ce_type":
			found.Type = string(header.Value)
		case header.Key == originHeader || strings.HasPrefix(header.Key, addedPrefix):
			fromRow = append(fromRow, header.Key+"="+string(header.Value))
		}
	}
	found.Headers, found.Digest = joinHeaders(fromRow), hashOf(whole)
	return found, replay
}

func hashOf(payload []byte) string { return fmt.Sprintf("%x", md5.Sum(payload)) }

func joinHeaders(pairs []string) string {
	return strings.Join(slices.Sorted(slices.Values(pairs)), " ")
}
