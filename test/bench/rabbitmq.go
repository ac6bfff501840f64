package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os/exec"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"cdcrelay/test/stack"
)

// These workloads drain to a quorum queue. A bare publisher shows how fast RabbitMQ confirms the same messages.
var (
	rabbitMQManyKeys = &workload{
		name: "rabbitmq", title: "Drain to RabbitMQ, 1,000 keys, one row per transaction",
		field: []*contender{cdcrelay, barePublisher}, run: queueDrain{keyColumn: "aggregateid", inFlight: 2048, backlogDivisor: 4}.run,
	}
	// Every row has the same aggregatetype. One message at a time is the only way to keep one key's order.
	rabbitMQHotKey = &workload{
		name: "rabbitmq-hot-key", title: "Drain to RabbitMQ, one key, one row per transaction",
		field: []*contender{cdcrelay, barePublisher}, run: queueDrain{keyColumn: "aggregatetype", inFlight: 1, backlogDivisor: 60}.run,
	}

	barePublisher = &contender{name: "bare-publisher", title: "A bare publisher with confirms, from memory", kind: reference}
)

// queueDrain is the shape of such a workload. inFlight is how many messages the bare publisher leaves unconfirmed.
type queueDrain struct {
	keyColumn                string
	inFlight, backlogDivisor int
}

func (d queueDrain) run(ctx context.Context, b *bench, w *workload, entrants []*contender) (runs standings, err error) {
	log.Print("starting RabbitMQ")
	cluster, err := stack.StartRabbitMQ(stack.RabbitMQOptions{})
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	host, err := cluster.AddVirtualHost("bench")
	if err != nil {
		return nil, err
	}
	o, err := b.newOutbox(ctx, backlog{events: b.backlogSize / d.backlogDivisor, perTransaction: 1})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, o.remove(ctx)) }()
	command := func(verb string, round int) *exec.Cmd {
		return exec.CommandContext(ctx, b.relay, verb, "--database-url", o.url(), "--slot", cdcrelay.slot(o, round),
			"--rabbitmq-url", host.URL(cluster.Addrs()[0]), "--exchange", stack.Exchange, "--key-column", d.keyColumn)
	}
	for round := range b.rounds {
		if out, err := command("init", round).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("cdcrelay init: %w\n%s", err, out)
		}
	}
	if err := o.load(ctx); err != nil {
		return nil, err
	}
	messages, err := o.readMessages(ctx, d.keyColumn)
	if err != nil {
		return nil, err
	}
	return b.interleave(w, entrants, func(c *contender, round int) (figures, error) {
		return o.drainToQueue(ctx, host, func() (*running, error) {
			if c == barePublisher {
				return startBarePublisher(host, o.topicNames[0], messages, d.inFlight)
			}
			return o.startRelay(command("run", round), false)
		})
	})
}

// drainToQueue times a new queue's growth, from its first message until a fiftieth of the backlog remains.
func (o *outbox) drainToQueue(ctx context.Context, host *stack.VirtualHost, start func() (*running, error)) (result figures, err error) {
	queue := o.topicNames[0]
	if err := host.AddQueue(queue); err != nil {
		return nil, err
	}
	err = host.OnChannel(func(ch *amqp.Channel) (err error) {
		r, err := start()
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, r.stop()) }()
		var lengths [3]int
		var readings [3]meters
		for i, length := range []int{1, o.events - o.events/50, o.events} {
			if lengths[i], err = awaitLength(ctx, ch, queue, length); err != nil {
				return err
			}
			if readings[i], err = o.readMeters(ctx, r.pid); err != nil {
				return err
			}
		}
		if lengths[0] > o.events/2 {
			return fmt.Errorf("%d of %d events had arrived at the first look: the backlog is too small to time", lengths[0], o.events)
		}
		readings[1].peakMemory = readings[2].peakMemory
		result = perEvent(readings[0], readings[1], lengths[1]-lengths[0])
		result[backlogEvents] = float64(o.events)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return result, errors.Join(o.tallyQueue(ctx, host, queue), host.OnChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(queue, false, false, false)
		return err
	}))
}

// awaitLength waits until a queue has at least that many messages, and returns how many it has.
func awaitLength(ctx context.Context, ch *amqp.Channel, queue string, least int) (length int, err error) {
	for grew := time.Now(); time.Since(grew) < patience; {
		found, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		if err != nil || found.Messages >= least {
			return found.Messages, err
		}
		if found.Messages > length {
			length, grew = found.Messages, time.Now()
		}
		if err := sleep(ctx, 25*time.Millisecond); err != nil {
			return 0, err
		}
	}
	return 0, fmt.Errorf("LOST events: the queue got %d messages, and no more for %s", length, patience)
}

// tallyQueue fails unless the queue's first messages are the events, each once. So no duplicate has counted for the rate.
func (o *outbox) tallyQueue(ctx context.Context, host *stack.VirtualHost, queue string) (damage error) {
	ctx, cancel := context.WithTimeout(ctx, 5*patience)
	defer cancel()
	count := newTally(o.events)
	err := host.Consume(ctx, queue, o.events, func(m stack.Message) {
		if _, _, err := count.add(m.Body); damage == nil {
			damage = err
		}
	})
	return errors.Join(err, damage, count.lost())
}
