package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// consumer prints every outbox event in Kafka as it arrives.
type consumer struct {
	client   *kgo.Client
	polling  sync.WaitGroup
	received sync.Map // by event id
}

func startConsumer(brokers string) (*consumer, error) {
	if err := createTopic(brokers, "outbox.event.order", nil); err != nil {
		return nil, fmt.Errorf("creating the topic: %w", err)
	}
	client, err := kgo.NewClient(
		kgo.SeedBrokers(brokers), kgo.ConsumeRegex(), kgo.ConsumeTopics(`^outbox\.event\.`),
		// An event inserted by hand may go to a new topic, which should show up at once.
		kgo.MetadataMinAge(100*time.Millisecond), kgo.MetadataMaxAge(500*time.Millisecond), kgo.FetchMaxWait(500*time.Millisecond),
	)
	if err != nil {
		return nil, err
	}
	c := &consumer{client: client}
	c.polling.Go(func() {
		for {
			fetches := client.PollFetches(context.Background())
			if fetches.IsClientClosed() {
				return
			}
			fetches.EachRecord(c.show)
		}
	})
	return c, nil
}

// createTopic waits for the partitions' leaders: a consumer that comes too early backs off for a second.
func createTopic(brokers, topic string, configs map[string]*string) error {
	const partitions = 3
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(brokers), kgo.MetadataMinAge(10*time.Millisecond))
	if err != nil {
		return err
	}
	defer admin.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if _, err := admin.CreateTopic(ctx, partitions, 1, configs, topic); err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return err
	}
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if ends, err := admin.ListEndOffsets(ctx, topic); err == nil && ends.Error() == nil && len(ends[topic]) == partitions {
			return nil
		}
	}
	return ctx.Err()
}

func (c *consumer) show(record *kgo.Record) {
	headers := map[string]string{}
	for _, header := range record.Headers {
		headers[header.Key] = string(header.Value)
	}
	delay := "?"
	if committed, err := time.Parse(time.RFC3339Nano, headers["ce_time"]); err == nil {
		delay = fmt.Sprintf("%.1f", time.Since(committed).Seconds()*1000)
	}
	line := fmt.Sprintf("%7s ms  %s[%d]  key=%-4s %s  %.100s",
		delay, record.Topic, record.Partition, record.Key, headers["ce_type"], record.Value)
	if headers["replay"] != "" {
		line += "  (replay)"
	}
	fmt.Println(printable(line))
	c.received.Store(headers["id"], true)
}

// printable keeps a row that was inserted by hand from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// await waits for the given events, and returns how many had not come within limit.
func (c *consumer) await(ids []string, limit time.Duration) (missing int) {
	ids = slices.Clone(ids)
	for deadline := time.Now().Add(limit); len(ids) > 0 && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		ids = slices.DeleteFunc(ids, func(id string) bool {
			_, received := c.received.Load(id)
			return received
		})
	}
	return len(ids)
}

func (c *consumer) close() {
	c.client.Close()
	c.polling.Wait()
}
