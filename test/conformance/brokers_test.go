//go:build servers

// Package conformance holds every destination to the contract in package publish, against real servers.
// contract_test.go has the tests that all must pass, and this file what a destination has to supply for them.
package conformance

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"cdcrelay/publish"
	"cdcrelay/publish/kafka"
	"cdcrelay/publish/rabbitmq"
	"cdcrelay/test/stack"
)

// sizeLimit is about the largest value that the brokers take.
const sizeLimit = 200_000

// broker is one test's share of a server.
type broker interface {
	// destination leads through link.
	destination() publish.Destination
	link() *stack.Proxy
	// create makes the broker take and keep the records of a topic.
	create(topic string)
	// read returns all that a topic has got, through a client that the relay does not use. Call it once.
	read(topic string) []stored
}

type stored struct{ id, topic, key, value string }

var (
	closers     sync.Map
	kafkaServer = startOnce(func() (*stack.Kafka, error) {
		return stack.StartKafka(stack.KafkaOptions{Links: 8, Properties: stack.Settings{
			"auto.create.topics.enable": "false", "message.max.bytes": strconv.Itoa(sizeLimit),
		}})
	})
	rabbitServer = startOnce(func() (*stack.RabbitMQ, error) {
		return stack.StartRabbitMQ(stack.RabbitMQOptions{Config: stack.Settings{"max_message_size": strconv.Itoa(sizeLimit)}})
	})
	names atomic.Int64
)

func startOnce[S interface{ Close() }](start func() (S, error)) func() (S, error) {
	return sync.OnceValues(func() (S, error) {
		server, err := start()
		if err == nil {
			closers.Store(server, server.Close)
		}
		return server, err
	})
}

func TestMain(m *testing.M) {
	code := m.Run()
	for _, stop := range closers.Range {
		stop.(func())()
	}
	os.Exit(code)
}

// newName is for a topic or a virtual host that no other test has.
func newName() string { return fmt.Sprint("n", names.Add(1)) }

// forEachBroker runs a test against each destination, with a topic that exists.
func forEachBroker(t *testing.T, test func(t *testing.T, b broker, topic string)) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) broker{
		"Kafka":    func(t *testing.T) broker { return newKafka(t) },
		"RabbitMQ": func(t *testing.T) broker { return newRabbit(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, topic := open(t), newName()
			b.create(topic)
			test(t, b, topic)
		})
	}
}

type kafkaBroker struct {
	t      *testing.T
	server *stack.Kafka
	proxy  *stack.Proxy
	admin  *kadm.Client
}

func newKafka(t *testing.T) *kafkaBroker {
	server, err := kafkaServer()
	must(t, err)
	proxy, release, err := server.LeaseLink(t.Context())
	must(t, err)
	t.Cleanup(release)
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(server.Addr()))
	must(t, err)
	t.Cleanup(admin.Close)
	return &kafkaBroker{t, server, proxy, admin}
}

func (k *kafkaBroker) link() *stack.Proxy { return k.proxy }

func (k *kafkaBroker) destination() publish.Destination {
	return kafka.Destination{Options: kafka.Options{Brokers: []string{k.proxy.Addr()}}}
}

func (k *kafkaBroker) create(topic string) {
	_, err := k.admin.CreateTopic(k.t.Context(), 3, 1, nil, topic)
	must(k.t, err)
}

func (k *kafkaBroker) read(topic string) (copies []stored) {
	ctx, cancel := context.WithTimeout(k.t.Context(), patience)
	defer cancel()
	ends, err := k.admin.ListEndOffsets(ctx, topic)
	for ; err != nil || ends.Error() != nil; ends, err = k.admin.ListEndOffsets(ctx, topic) {
		must(k.t, ctx.Err()) // A new topic's partitions take a moment to get their leader.
	}
	var total int
	ends.Each(func(end kadm.ListedOffset) { total += int(end.Offset) })
	client, err := kgo.NewClient(kgo.SeedBrokers(k.server.Addr()), kgo.ConsumeTopics(topic))
	must(k.t, err)
	defer client.Close()
	for len(copies) < total {
		for _, record := range client.PollFetches(ctx).Records() {
			copies = append(copies, stored{string(record.Headers[0].Value), record.Topic, string(record.Key), string(record.Value)})
		}
		must(k.t, ctx.Err())
	}
	return copies
}

type rabbitBroker struct {
	*stack.VirtualHost
	t     *testing.T
	node  *stack.RabbitMQNode
	proxy *stack.Proxy
}

func newRabbit(t *testing.T) *rabbitBroker {
	server, err := rabbitServer()
	must(t, err)
	host, err := server.AddVirtualHost(newName())
	must(t, err)
	proxy, err := stack.StartProxy(server.Addrs()...)
	must(t, err)
	t.Cleanup(proxy.Close)
	return &rabbitBroker{host, t, server.Nodes[0], proxy}
}

func (r *rabbitBroker) link() *stack.Proxy { return r.proxy }

func (r *rabbitBroker) destination() publish.Destination {
	return rabbitmq.Destination{URL: r.URL(r.proxy.Addr()), Exchange: stack.Exchange}
}

func (r *rabbitBroker) create(topic string) { must(r.t, r.AddQueue(topic)) }

func (r *rabbitBroker) read(queue string) (copies []stored) {
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	messages, err := r.Take(ctx, queue)
	must(r.t, err)
	for _, m := range messages {
		copies = append(copies, stored{m.ID, m.RoutingKey, m.Headers["key"], string(m.Body)})
	}
	return copies
}
