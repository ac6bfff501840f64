package stack

import (
	"context"
	"fmt"
	"time"

	amqp10 "github.com/Azure/go-amqp"
)

// Message is what a consumer gets from RabbitMQ.
type Message struct {
	ID, Exchange, RoutingKey, Type, ContentType string
	Persistent                                  bool
	Timestamp                                   time.Time
	// ReceivedAt is zero unless the node has message_interceptors.incoming.set_header_timestamp.overwrite set.
	ReceivedAt time.Time
	Headers    map[string]string
	Body       []byte
}

// Consume removes count messages from a queue, and waits for them if need be. It speaks AMQP 1.0, so it shares neither a
// library nor a protocol with the relay.
func (v *VirtualHost) Consume(ctx context.Context, queue string, count int, each func(Message)) error {
	conn, err := amqp10.Dial(ctx, "amqp://"+v.cluster.Addrs()[0],
		&amqp10.ConnOptions{SASLType: amqp10.SASLTypePlain("guest", "guest"), HostName: "vhost:" + v.Name})
	if err != nil {
		return err
	}
	defer conn.Close()
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	// Credit is given by hand, so that no message is removed that the caller does not get.
	const manualCredit, mostCredit = -1, 1000
	receiver, err := session.NewReceiver(ctx, "/queues/"+queue,
		&amqp10.ReceiverOptions{Credit: manualCredit, RequestedSenderSettleMode: amqp10.SenderSettleModeSettled.Ptr()})
	for taken := 0; err == nil && taken < count; taken++ {
		if taken%mostCredit == 0 {
			if err := receiver.IssueCredit(uint32(min(mostCredit, count-taken))); err != nil {
				return err
			}
		}
		var received *amqp10.Message
		if received, err = receiver.Receive(ctx, nil); err == nil {
			each(messageOf(received))
		}
	}
	return err
}

func messageOf(received *amqp10.Message) Message {
	annotation := func(name string) string {
		text, _ := received.Annotations[name].(string)
		return text
	}
	m := Message{
		Exchange: annotation("x-exchange"), RoutingKey: annotation("x-routing-key"), Type: annotation("x-basic-type"),
		Persistent: received.Header != nil && received.Header.Durable, Headers: map[string]string{}, Body: received.GetData(),
	}
	m.ReceivedAt, _ = received.Annotations["x-opt-rabbitmq-received-time"].(time.Time)
	if properties := received.Properties; properties != nil {
		m.ID, _ = properties.MessageID.(string)
		if properties.ContentType != nil {
			m.ContentType = *properties.ContentType
		}
		if properties.CreationTime != nil {
			m.Timestamp = *properties.CreationTime
		}
	}
	for name, value := range received.ApplicationProperties {
		m.Headers[name] = fmt.Sprintf("%s", value)
	}
	return m
}
