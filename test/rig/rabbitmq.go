//go:build servers

package rig

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"cdcrelay/test/stack"
)

// RabbitMQSizeLimit is the shared node's max_message_size.
const RabbitMQSizeLimit = 100_000

// startedRabbitMQ is nil until a test has needed the node, which all tests then share.
var (
	startedRabbitMQ *stack.RabbitMQ
	sharedRabbitMQ  = sync.OnceValues(func() (*stack.RabbitMQ, error) {
		authority, err := stack.NewAuthority("rabbitmq")
		if err == nil {
			startedRabbitMQ, err = stack.StartRabbitMQ(stack.RabbitMQOptions{
				Authority: authority, Config: stack.Settings{"max_message_size": strconv.Itoa(RabbitMQSizeLimit)},
			})
		}
		return startedRabbitMQ, err
	})
)

func closeSharedRabbitMQ() {
	if startedRabbitMQ != nil {
		startedRabbitMQ.Close()
	}
}

// Queues is a rig's own virtual host in RabbitMQ.
type Queues struct {
	*stack.VirtualHost
	Cluster *stack.RabbitMQ
	// Link is the relay's way to the nodes, which a test can break.
	Link *stack.Proxy

	rig *Rig
	// taken has the messages that have been consumed, by queue.
	taken map[string][]stack.Message
}

// NewWithRabbitMQ makes a rig whose commands publish to the shared RabbitMQ. It has a queue for the aggregate type order.
func NewWithRabbitMQ(t testing.TB) (*Rig, *Queues) {
	t.Helper()
	cluster, err := sharedRabbitMQ()
	Must(t, err)
	r := New(t, Options{})
	return r, r.UseRabbitMQ(cluster)
}

// UseRabbitMQ makes the rig's commands publish to a new virtual host of this cluster, and no longer to Kafka.
func (r *Rig) UseRabbitMQ(cluster *stack.RabbitMQ) *Queues {
	r.T.Helper()
	host, err := cluster.AddVirtualHost(r.Name)
	Must(r.T, err)
	link, err := stack.StartProxy(cluster.Addrs()...)
	Must(r.T, err)
	r.T.Cleanup(link.Close)
	delete(r.Env, "CDCRELAY_BROKERS")
	r.Env["CDCRELAY_RABBITMQ_URL"], r.Env["CDCRELAY_EXCHANGE"] = host.URL(link.Addr()), stack.Exchange
	q := &Queues{VirtualHost: host, Cluster: cluster, Link: link, rig: r, taken: map[string][]stack.Message{}}
	q.Add("order")
	return q
}

// Add declares and binds a quorum queue for an aggregate type.
func (q *Queues) Add(aggregateType string) {
	q.rig.T.Helper()
	Must(q.rig.T, q.AddQueue(q.rig.Topic(aggregateType)))
	q.taken[q.rig.Topic(aggregateType)] = nil
}

// Messages returns all that the queue of an aggregate type has got so far.
func (q *Queues) Messages(aggregateType string) []stack.Message {
	q.rig.T.Helper()
	return q.messagesIn(q.rig.Topic(aggregateType))
}

func (q *Queues) messagesIn(queue string) []stack.Message {
	q.rig.T.Helper()
	ctx, cancel := context.WithTimeout(q.rig.T.Context(), Patience)
	defer cancel()
	more, err := q.Take(ctx, queue)
	Must(q.rig.T, err)
	q.taken[queue] = append(q.taken[queue], more...)
	return q.taken[queue]
}

// Delivered is Rig.Delivered for the queues. An event's id is its message_id.
func (q *Queues) Delivered(want []Expected) (duplicates int) {
	t := q.rig.T
	t.Helper()
	var a *audit
	Eventually(t, fmt.Sprint("the queues have all of ", len(want), " events"), func() bool {
		a = newAudit(want)
		a.mayRepeat = q.rig.mayRepeat
		for queue := range q.taken {
			for _, m := range q.messagesIn(queue) {
				id := kgo.RecordHeader{Key: "id", Value: []byte(m.ID)}
				Must(t, a.add(&kgo.Record{Topic: queue, Key: []byte(m.Headers["key"]), Value: m.Body, Headers: []kgo.RecordHeader{id}}))
			}
		}
		return a.missing == 0
	})
	return a.duplicates
}

// Complete is Delivered for every row of the default table.
func (q *Queues) Complete() (duplicates int) {
	q.rig.T.Helper()
	return q.Delivered(q.rig.Outbox())
}

// SetUser makes a user, or changes its password. It may write to the exchanges that match the pattern, and do nothing else.
func (q *Queues) SetUser(name, password, writePattern string) {
	q.rig.T.Helper()
	Must(q.rig.T, q.Cluster.Nodes[0].Eval(fmt.Sprintf(`catch rabbit_auth_backend_internal:add_user(<<%q>>, <<"unset">>, <<"test">>),
		ok = rabbit_auth_backend_internal:change_password(<<%[1]q>>, <<%q>>, <<"test">>),
		ok = rabbit_auth_backend_internal:set_permissions(<<%[1]q>>, <<%[3]q>>, <<"^$">>, <<%q>>, <<"^$">>, <<"test">>)`,
		name, password, q.Name, writePattern)))
}
