package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"cdcrelay/test/stack"
)

var errImitation = errors.New("the imitation of Kafka cannot be stopped: install Java 17 or later, and run `make demo` again")

// kafka is a broker. Its server is nil if it is only imitated.
type kafka struct {
	addr     string
	server   *stack.Broker
	shutDown func()
}

// startKafka falls back on an in-process imitation, so that the demo needs no Java.
func startKafka() (broker, error) {
	cluster, err := stack.StartKafka(stack.KafkaOptions{})
	if err == nil {
		return kafka{cluster.Addr(), cluster.Brokers[0], cluster.Close}, nil
	}
	fmt.Printf("Apache Kafka is not available: %v\nUsing kfake, an in-process imitation of Kafka, instead.\n", err)
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(3))
	if err != nil {
		return nil, err
	}
	return kafka{fake.ListenAddrs()[0], nil, fake.Close}, nil
}

func (k kafka) settings() []string { return []string{"CDCRELAY_BROKERS=" + k.addr} }

func (k kafka) limitInvoices(ctx context.Context, bytes int) error {
	const topic, setting = "outbox.event.invoice", "max.message.bytes"
	limit := new(strconv.Itoa(bytes))
	if err := createTopic(k.addr, topic, map[string]*string{setting: limit}); err != nil {
		return err
	}
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(k.addr))
	if err != nil {
		return err
	}
	defer admin.Close()
	altered, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: setting, Value: limit}}, topic)
	if err != nil {
		return err
	}
	return altered[0].Err
}

func (k kafka) consume(show func(arrival)) (stop func(), err error) {
	if err := createTopic(k.addr, "outbox.event.order", nil); err != nil {
		return nil, fmt.Errorf("creating the topic: %w", err)
	}
	client, err := kgo.NewClient(
		kgo.SeedBrokers(k.addr), kgo.ConsumeRegex(), kgo.ConsumeTopics(`^outbox\.event\.`),
		// An event inserted by hand may go to a new topic, which should show up at once.
		kgo.MetadataMinAge(100*time.Millisecond), kgo.MetadataMaxAge(500*time.Millisecond), kgo.FetchMaxWait(500*time.Millisecond),
	)
	if err != nil {
		return nil, err
	}
	var polling sync.WaitGroup
	polling.Go(func() {
		for {
			fetches := client.PollFetches(context.Background())
			if fetches.IsClientClosed() {
				return
			}
			fetches.EachRecord(func(record *kgo.Record) { show(arrivalOfRecord(record)) })
		}
	})
	return func() {
		client.Close()
		polling.Wait()
	}, nil
}

func arrivalOfRecord(record *kgo.Record) arrival {
	headers := map[string]string{}
	for _, header := range record.Headers {
		headers[header.Key] = string(header.Value)
	}
	return arrival{
		id: headers["id"], place: fmt.Sprintf("%s[%d]", record.Topic, record.Partition), key: string(record.Key),
		eventType: headers["ce_type"], committed: headers["ce_time"], payload: record.Value, replayed: headers["replay"] != "",
	}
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

func (k kafka) kill() error {
	if k.server == nil {
		return errImitation
	}
	k.server.Kill()
	return nil
}

func (k kafka) restart() error {
	if k.server == nil || k.server.Running() {
		return nil
	}
	return k.server.Start()
}

func (k kafka) close() { k.shutDown() }
