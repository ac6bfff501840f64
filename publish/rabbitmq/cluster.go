package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"cdcrelay/event"
	"cdcrelay/internal/display"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

// cluster implements publish.Cluster, which documents its methods.
type cluster struct {
	*dialer
	conn *connection
}

func (c *cluster) ID() string { return c.conn.endpoint.clusterID() }

func (c *cluster) Close() { c.conn.close() }

// CheckReplay finds no risks, because a queue does not compact.
func (c *cluster) CheckReplay(ctx context.Context, topics []string, _ bool) ([]string, error) {
	for _, topic := range topics {
		if err := c.rehearse(ctx, topic, 0); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// onChannel runs work on a new channel. It turns a closure of that into the *event.Fault which a message of this routing key
// and size would get. It cuts the connection if ctx ends or RabbitMQ blocks it, since the library would wait for ever.
func (c *cluster) onChannel(ctx context.Context, routingKey string, size int, work func(*amqp.Channel) error) error {
	finished := make(chan error, 1)
	var working sync.WaitGroup
	working.Go(func() {
		ch, err := c.conn.Channel()
		if err == nil {
			closes := ch.NotifyClose(make(chan *amqp.Error, 1))
			if err = work(ch); err == nil {
				err = ch.Close()
			} else if ch.IsClosed() {
				if closure := <-closes; closure != nil {
					err = closure
				}
			}
		}
		finished <- err
	})
	var err error
	select {
	case err = <-finished:
		if closure, ok := errors.AsType[*amqp.Error](err); ok {
			if fault := c.faultOf(closure, c.conn.endpoint, routingKey, size); fault != nil && closure.Server {
				return fault
			}
			return errors.New("the connection to RabbitMQ has ended: " + describeEnd(closure))
		}
		return err
	case alarm, open := <-c.conn.alarms:
		if err = errors.New("the connection to RabbitMQ has ended"); open {
			obstacle := alarmObstacle(alarm.Reason)
			err = problem.New(problem.Setup, "%s", obstacle.Detail).WithFix("%s", obstacle.Fix)
		}
	case <-ctx.Done():
		err = fmt.Errorf("RabbitMQ does not answer: %w", ctx.Err())
	}
	c.conn.cut()
	working.Wait()
	return err
}

// rehearse publishes a message in a transaction, and rolls that back. RabbitMQ checks the exchange, the permissions and the size
// at once, and no queue gets the message. It does not tell whether one would have.
func (c *cluster) rehearse(ctx context.Context, routingKey string, size int) error {
	return c.onChannel(ctx, routingKey, size, func(ch *amqp.Channel) error {
		if err := ch.Tx(); err != nil {
			return err
		}
		if err := ch.PublishWithContext(ctx, c.exchangeName(), routingKey, false, false, amqp.Publishing{Body: make([]byte, size)}); err != nil {
			return err
		}
		return ch.TxRollback()
	})
}

// Examine checks all that AMQP shows. Queues and bindings can be listed only with rights that the relay should not have.
func (c *cluster) Examine(ctx context.Context, workload publish.Workload, examiner publish.Examiner) {
	e := examination{c, workload, examiner}
	examiner.Run(ctx, "nodes", e.checkNodes)
	if examiner.Run(ctx, "exchange", e.checkExchange) && examiner.Run(ctx, "publishing", e.checkPublishing) && len(workload.Needs) > 0 {
		examiner.Run(ctx, "message-size", e.checkMessageSize)
	}
	examiner.Run(ctx, "queues", func(context.Context) (string, error) {
		examiner.Note(publish.Skipped, "AMQP does not show bindings, or whether a queue is a quorum queue that rejects messages when it is full",
			"see them with: rabbitmqctl list_bindings; rabbitmqctl list_queues name type arguments effective_policy_definition")
		return "", nil
	})
}

type examination struct {
	*cluster
	publish.Workload
	publish.Examiner
}

func (e examination) checkNodes(ctx context.Context) (string, error) {
	endpoint := e.conn.endpoint
	for _, address := range endpoint.Hosts {
		if address == e.conn.address {
			continue
		}
		switch conn, err := e.connect(ctx, endpoint, address); {
		case err == nil:
			conn.close()
		case problem.KindOf(err) != 0:
			e.Fail(err)
		default:
			e.Note(publish.Warning, fmt.Sprintf("the RabbitMQ node at %s does not answer (%v)", address, err), "start it, open the way to it, or take it out of --rabbitmq-url")
		}
	}
	return fmt.Sprintf("RabbitMQ %v answers at %s", e.conn.Properties["version"], display.List(endpoint.Hosts)), nil
}

func (e examination) checkExchange(ctx context.Context) (string, error) {
	if e.UsesDefaultExchange() {
		return "the default exchange routes each event to the queue that is named like its topic", nil
	}
	err := e.onChannel(ctx, "", 0, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(e.Exchange, amqp.ExchangeTopic, true, false, false, false, nil)
	})
	return fmt.Sprintf("the exchange %q exists", e.Exchange), asProblem(err, "RabbitMQ refuses the exchange")
}

func (e examination) checkPublishing(ctx context.Context) (string, error) {
	topics := slices.Sorted(maps.Keys(e.Needs))
	if len(topics) == 0 {
		e.Note(publish.Skipped, "the right to publish was not tried, because no event shows a routing key yet", "")
	}
	for _, topic := range topics {
		if err := e.rehearse(ctx, topic, 0); err != nil {
			return "", asProblem(err, "RabbitMQ refuses the routing key "+topic)
		}
	}
	return "no alarm is set, and the relay may publish " + display.List(topics), nil
}

func (e examination) checkMessageSize(ctx context.Context) (string, error) {
	var topic string
	var largest int
	for name, need := range e.Needs {
		if need.Largest >= largest {
			topic, largest = name, need.Largest
		}
	}
	err := e.rehearse(ctx, topic, largest)
	if fault, ok := errors.AsType[*event.Fault](err); ok && fault.Cause == event.TooLarge {
		e.Note(publish.Warning, "a recent event of about "+display.FormatBytes(int64(largest))+" is too large for RabbitMQ, and is parked",
			fmt.Sprintf("set max_message_size = %d in rabbitmq.conf", 2*largest))
		return "", nil
	}
	return "every sampled event fits max_message_size", err
}

// asProblem words a fault as a finding. It leaves any other error as it is.
func asProblem(err error, what string) error {
	if fault, ok := errors.AsType[*event.Fault](err); ok {
		return problem.New(problem.Setup, "%s (%s)", what, fault.Cause).WithFix("%s", fault.Detail)
	}
	return err
}
