package stack

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Exchange is the topic exchange that each VirtualHost has.
const Exchange = "events"

// VirtualHost is one user's own part of a RabbitMQ cluster. Each of its queues is bound by its own name.
type VirtualHost struct {
	Name    string
	cluster *RabbitMQ
}

// AddVirtualHost makes one, with its Exchange.
func (r *RabbitMQ) AddVirtualHost(name string) (*VirtualHost, error) {
	v := &VirtualHost{Name: name, cluster: r}
	err := r.Nodes[0].Eval(fmt.Sprintf(`ok = rabbit_vhost:add(<<%q>>, <<"test">>),
		ok = rabbit_auth_backend_internal:set_permissions(<<"guest">>, <<%[1]q>>, <<".*">>, <<".*">>, <<".*">>, <<"test">>)`, name))
	if err != nil {
		return nil, err
	}
	return v, v.OnChannel(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(Exchange, amqp.ExchangeTopic, true, false, false, false, nil)
	})
}

// URL logs guest in, at one address or at several with commas between them.
func (v *VirtualHost) URL(addrs string) string {
	return "amqp://guest:guest@" + addrs + "/" + url.PathEscape(v.Name)
}

// Dial connects to the first node that answers.
func (v *VirtualHost) Dial() (conn *amqp.Connection, err error) {
	for _, addr := range v.cluster.Addrs() {
		if conn, err = amqp.DialConfig(v.URL(addr), amqp.Config{Dial: amqp.DefaultDial(20 * time.Second)}); err == nil {
			break
		}
	}
	return conn, err
}

// OnChannel runs work on a connection of its own.
func (v *VirtualHost) OnChannel(work func(*amqp.Channel) error) error {
	conn, err := v.Dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return work(ch)
}

// AddQueue declares and binds a queue of the kind that the manual advises.
func (v *VirtualHost) AddQueue(name string) error {
	return v.AddQueueWith(name, amqp.Table{"x-queue-type": "quorum", "x-overflow": "reject-publish", "x-single-active-consumer": true})
}

// AddQueueWith declares and binds a durable queue with these arguments.
func (v *VirtualHost) AddQueueWith(name string, arguments amqp.Table) error {
	return v.OnChannel(func(ch *amqp.Channel) error {
		if _, err := ch.QueueDeclare(name, true, false, false, false, arguments); err != nil {
			return err
		}
		return ch.QueueBind(name, name, Exchange, false, nil)
	})
}

// Bind routes a routing key, or a pattern, to a queue.
func (v *VirtualHost) Bind(queue, key string) error {
	return v.OnChannel(func(ch *amqp.Channel) error { return ch.QueueBind(queue, key, Exchange, false, nil) })
}

// Unbind undoes Bind.
func (v *VirtualHost) Unbind(queue, key string) error {
	return v.OnChannel(func(ch *amqp.Channel) error { return ch.QueueUnbind(queue, key, Exchange, nil) })
}

// SetMaxLength limits a queue by a policy, which takes effect soon after.
func (v *VirtualHost) SetMaxLength(queue string, messages int) error {
	return v.cluster.Nodes[0].Eval(fmt.Sprintf(`ok = rabbit_policy:set(<<%q>>, <<%q>>, <<%q>>, [{<<"max-length">>, %d}], 0, <<"queues">>, <<"test">>)`,
		v.Name, queue, "^"+regexp.QuoteMeta(queue)+"$", messages))
}

// Length counts the messages that wait in a queue.
func (v *VirtualHost) Length(queue string) (length int, err error) {
	err = v.OnChannel(func(ch *amqp.Channel) error {
		found, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		length = found.Messages
		return err
	})
	return length, err
}

// Take removes and returns the messages that a queue has now.
func (v *VirtualHost) Take(ctx context.Context, queue string) (messages []Message, err error) {
	length, err := v.Length(queue)
	if err != nil || length == 0 {
		return nil, err
	}
	err = v.Consume(ctx, queue, length, func(m Message) { messages = append(messages, m) })
	if err != nil {
		err = errors.Join(fmt.Errorf("got %d of the %d messages in %s", len(messages), length, queue), err)
	}
	return messages, err
}
