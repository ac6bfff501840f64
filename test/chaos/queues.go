//go:build servers

package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"cdcrelay/test/chaos/checker"
	"cdcrelay/test/stack"
)

// queues is the broker for RabbitMQ. Each topic has a quorum queue, with a member on every node. Nothing is consumed until
// the end, so a queue is like one partition: its length is its end offset, and a message's place in it is its offset.
type queues struct {
	distrust
	*stack.VirtualHost
	world   *world
	t       *testing.T
	cluster *stack.RabbitMQ
}

func (w *world) startRabbitMQ(t *testing.T) error {
	cluster, err := stack.StartRabbitMQ(stack.RabbitMQOptions{Nodes: w.brokers, Config: stack.Settings{
		"message_interceptors.incoming.set_header_timestamp.overwrite": "false", "log.connection.level": "error", "queue_leader_locator": "balanced",
	}})
	if err != nil {
		return err
	}
	t.Cleanup(func() {
		for i, node := range cluster.Nodes {
			fmt.Fprint(w.logFile(t, "rabbitmq-"+strconv.Itoa(i+1)), node.Log())
		}
		cluster.Close()
	})
	q := &queues{world: w, t: t, cluster: cluster}
	if q.VirtualHost, err = cluster.AddVirtualHost("chaos"); err != nil {
		return err
	}
	for _, name := range topicNames {
		err = errors.Join(err, q.AddQueue(name))
	}
	w.broker, w.queues = q, q
	return errors.Join(err, cluster.SetMaxMessageSize(firstSizeLimit), q.awaitMembers(w.ctx))
}

// awaitMembers waits until every node has a running member of each queue, and knows its leader.
func (q *queues) awaitMembers(ctx context.Context) error {
	return await(ctx, "every queue has all its members", func(context.Context) (_ bool, err error) {
		for _, node := range q.cluster.Nodes {
			err = errors.Join(err, node.Eval(fmt.Sprintf(`lists:foreach(fun(Queue) ->
				{Name, _} = Leader = amqqueue:get_pid(Queue), {ok, Members, Leader} = ra:members({Name, node()}), %d = length(Members)
			end, rabbit_amqqueue:list())`, len(q.cluster.Nodes))))
		}
		return true, err
	})
}

func (q *queues) newLink(context.Context) (*stack.Proxy, error) {
	link, err := stack.StartProxy(q.cluster.Addrs()...)
	if err == nil {
		q.t.Cleanup(link.Close)
	}
	return link, err
}

func (q *queues) environment(link *stack.Proxy) []string {
	return []string{"CDCRELAY_RABBITMQ_URL=" + q.URL(link.Addr()), "CDCRELAY_EXCHANGE=" + stack.Exchange}
}

func (q *queues) setSizeLimit(_ context.Context, bytes int64) error {
	return q.cluster.SetMaxMessageSize(int(bytes))
}

func (q *queues) ends(context.Context) (map[checker.Partition]int64, bool) {
	ends := q.trusted(func() map[checker.Partition]int64 {
		ends := map[checker.Partition]int64{}
		_ = q.OnChannel(func(ch *amqp.Channel) error { // An error leaves the earlier answers good.
			for _, name := range topicNames {
				queue, err := ch.QueueDeclarePassive(name, true, false, false, false, nil)
				if err != nil {
					return err
				}
				if queue.Messages > 0 { // RabbitMQ also says 0 if the leader is slow to answer.
					ends[checker.Partition{Topic: name}] = int64(queue.Messages)
				}
			}
			return nil
		})
		return ends
	})
	return ends, len(ends) == len(topicNames)
}

func (q *queues) read(ctx context.Context, ends map[checker.Partition]int64) (map[string][]checker.Copy, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*patience)
	defer cancel()
	copies, seen := map[string][]checker.Copy{}, map[string]bool{}
	for queue, end := range ends {
		var offset int64
		err := q.Consume(ctx, queue.Topic, int(end), func(m stack.Message) {
			found, replay := copyOf(asRecord(m, offset))
			if offset++; replay == "" && seen[found.ID] {
				found.SentAt = q.earliestSending(m.ReceivedAt)
			}
			seen[found.ID] = true
			copies[replay] = append(copies[replay], found)
		})
		if err != nil {
			return nil, fmt.Errorf("reading message %d of %d in %s: %w", offset, end, queue.Topic, err)
		}
	}
	return copies, nil
}

// earliestSending is when a message may have been sent that a node received at this time. A message does not carry that, and
// a stalled link, a frozen node or an alarm can hold it back from the start of that fault.
func (q *queues) earliestSending(received time.Time) time.Time {
	const transit = time.Second
	sent := received.Add(-transit)
	for _, delay := range q.world.witness.delays {
		if delay.From.Before(sent) && received.Before(delay.To.Add(transit)) {
			sent = delay.From
		}
	}
	return sent
}

// asRecord gives a message the form that the same event has in Kafka. Its id is the message_id.
func asRecord(m stack.Message, offset int64) *kgo.Record {
	record := &kgo.Record{Topic: m.RoutingKey, Key: []byte(m.Headers["key"]), Value: m.Body, Offset: offset, Timestamp: m.ReceivedAt}
	delete(m.Headers, "timestamp_in_ms") // The node has added it.
	m.Headers["id"] = m.ID
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: strings.Replace(name, "cloudEvents_", "ce_", 1), Value: []byte(m.Headers[name])})
	}
	return record
}
