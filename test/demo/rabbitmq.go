package main

import (
	"context"
	"errors"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"cdcrelay/test/stack"
)

// queue gets every event of the outbox.
const queue = "shipping"

// rabbitMQ is a broker of one node, with the exchange and the quorum queue that docs/rabbitmq.md advises.
type rabbitMQ struct {
	cluster *stack.RabbitMQ
	host    *stack.VirtualHost
}

func startRabbitMQ() (broker, error) {
	cluster, err := stack.StartRabbitMQ(stack.RabbitMQOptions{})
	if err != nil {
		return nil, err
	}
	host, err := cluster.AddVirtualHost(database)
	if err == nil {
		err = errors.Join(host.AddQueue(queue), host.Bind(queue, "outbox.event.#"))
	}
	if err != nil {
		cluster.Close()
		return nil, err
	}
	return rabbitMQ{cluster, host}, nil
}

func (r rabbitMQ) settings() []string {
	return []string{"CDCRELAY_RABBITMQ_URL=" + r.host.URL(r.cluster.Addrs()[0]), "CDCRELAY_EXCHANGE=" + stack.Exchange}
}

func (r rabbitMQ) limitInvoices(_ context.Context, bytes int) error {
	return r.cluster.SetMaxMessageSize(bytes)
}

func (r rabbitMQ) consume(show func(arrival)) (stop func(), err error) {
	ctx, cancel := context.WithCancel(context.Background())
	var consuming sync.WaitGroup
	consuming.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			// An error means an outage. If that lasts, the demo reports the events that have not arrived.
			_ = r.host.OnChannel(func(ch *amqp.Channel) error { return consumeOn(ctx, ch, show) })
		}
	})
	return func() {
		cancel()
		consuming.Wait()
	}, nil
}

// consumeOn acknowledges each message once it has been shown, until ctx or the channel ends.
func consumeOn(ctx context.Context, ch *amqp.Channel, show func(arrival)) error {
	deliveries, err := ch.ConsumeWithContext(ctx, queue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for message := range deliveries {
		header := func(name string) string {
			text, _ := message.Headers[name].(string)
			return text
		}
		show(arrival{
			id: message.MessageId, place: message.RoutingKey, key: header("key"), eventType: message.Type,
			committed: header("cloudEvents_time"), payload: message.Body, replayed: header("replay") != "",
		})
		if err := message.Ack(false); err != nil {
			return err
		}
	}
	return nil
}

func (r rabbitMQ) kill() error {
	r.cluster.Nodes[0].Kill()
	return nil
}

func (r rabbitMQ) restart() error {
	if node := r.cluster.Nodes[0]; !node.Running() {
		return node.Start()
	}
	return nil
}

func (r rabbitMQ) close() { r.cluster.Close() }
