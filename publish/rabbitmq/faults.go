package rabbitmq

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"cdcrelay/event"
)

// sizeRefusal finds the limit in RabbitMQ's reason for closing a channel. The handshake does not carry it.
var sizeRefusal = regexp.MustCompile(`message size \d+ is larger than (?:configured )?max size (\d+)`)

// sizeLimitIn returns the max_message_size that a closure names, or 0.
func sizeLimitIn(closure *amqp.Error) (limit int) {
	if match := sizeRefusal.FindStringSubmatch(closure.Reason); match != nil && closure.Code == amqp.PreconditionFailed {
		limit, _ = strconv.Atoi(match[1])
	}
	return limit
}

// faultOf says what is wrong with a message that has closed its channel while it was alone on it. It returns nil if the
// closure has no known cause. RabbitMQ's reason is not repeated, because it can quote a header.
func (d Destination) faultOf(closure *amqp.Error, endpoint Endpoint, routingKey string, size int) *event.Fault {
	switch limit := sizeLimitIn(closure); {
	case closure.Code == amqp.NotFound:
		return &event.Fault{Cause: event.TopicMissing, Detail: fmt.Sprintf(
			"the exchange %q does not exist in the virtual host %q; declare it, or correct --exchange", d.Exchange, endpoint.VirtualHost)}
	case closure.Code == amqp.AccessRefused && strings.Contains(closure.Reason, "internal exchange"):
		return &event.Fault{Cause: event.TopicDenied, Detail: fmt.Sprintf("the exchange %q is internal, so no client may publish to it; correct --exchange", d.Exchange)}
	case closure.Code == amqp.AccessRefused && strings.Contains(closure.Reason, "access to topic"):
		return &event.Fault{Cause: event.TopicDenied, Detail: fmt.Sprintf(
			"the relay's user may not use the routing key %s on the exchange %q; widen its write pattern with rabbitmqctl set_topic_permissions", routingKey, d.Exchange)}
	case closure.Code == amqp.AccessRefused:
		return &event.Fault{Cause: event.TopicDenied, Detail: fmt.Sprintf(
			"the relay's user may not write to the exchange %q; if nothing else has that user, run: %s", d.Exchange, d.grantCommand(endpoint))}
	case limit > 0:
		return &event.Fault{Cause: event.TooLarge, Detail: fmt.Sprintf(
			"the payload has %d bytes, and RabbitMQ's max_message_size is %d; raise that and retry the event, or discard it", size, limit)}
	case closure.Code == amqp.PreconditionFailed:
		return &event.Fault{Cause: event.Invalid, Detail: "RabbitMQ refuses the message (406), and its log says why; retry the event once that is mended, or discard it"}
	}
	return nil
}

// unroutable is the fault of a routing key whose messages RabbitMQ returns.
func (d Destination) unroutable(routingKey string) *event.Fault {
	detail := fmt.Sprintf("the exchange %q routes %s to no queue; bind one to it with that routing key, or correct --topic", d.Exchange, routingKey)
	if d.UsesDefaultExchange() {
		detail = fmt.Sprintf("no queue is named %s; declare it, or correct --topic", routingKey)
	}
	return &event.Fault{Cause: event.TopicMissing, Detail: detail}
}

// grantCommand gives the relay's user all that it needs, and takes away its other rights in the virtual host.
func (d Destination) grantCommand(endpoint Endpoint) string {
	quote := func(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
	return fmt.Sprintf("rabbitmqctl set_permissions -p %s %s '^$' %s '^$'",
		quote(endpoint.VirtualHost), quote(cmp.Or(endpoint.User, "USER")), quote("^"+regexp.QuoteMeta(d.Exchange)+"$"))
}

// dialObstacle says why there is no connection.
func dialObstacle(err error) event.Obstacle {
	if login, ok := errors.AsType[retriedLogin](err); ok {
		return event.Obstacle{Cause: event.LoginRefused, Detail: login.cause, Fix: login.fix}
	}
	// The error is left out, because its changing port numbers would make each try look like a new obstacle.
	return event.Obstacle{Cause: event.Unreachable, Detail: "no RabbitMQ node answers", Fix: "start RabbitMQ, open the way to it, or correct --rabbitmq-url"}
}

func alarmObstacle(reason string) event.Obstacle {
	return event.Obstacle{
		Cause: event.Alarm, Detail: "RabbitMQ blocks publishers, because a node is " + reason,
		Fix: "free memory or disk there, usually by consuming; this names the node: rabbitmq-diagnostics alarms",
	}
}

func nackObstacle(routingKey string) event.Obstacle {
	return event.Obstacle{
		Cause: event.QueueFull, Detail: "a queue that gets " + routingKey + " rejects messages, because it is full or its node is down",
		Fix: "start its consumers or raise its limit; this lists the queues: rabbitmqctl list_queues name state messages",
	}
}

var (
	overdueObstacle = event.Obstacle{
		Cause: event.NoAnswer, Detail: "RabbitMQ takes messages and does not confirm them",
		Fix: "look for a quorum queue that has lost its majority, or a slow link: rabbitmqctl list_queues name state",
	}
	lostObstacle = event.Obstacle{
		Cause: event.HangUps, Detail: "the connection to RabbitMQ ends before it has confirmed the messages", Fix: "see the relay's log and RabbitMQ's",
	}
)

func closureObstacle(closure *amqp.Error) event.Obstacle {
	return event.Obstacle{Cause: event.BrokerError, Detail: fmt.Sprintf("RabbitMQ closes the channel with the code %d", closure.Code), Fix: "see RabbitMQ's log"}
}

// describeEnd says why a connection has ended. Only a forced close keeps RabbitMQ's reason, which is then an operator's.
func describeEnd(end *amqp.Error) string {
	switch {
	case end == nil:
		return "the relay closed it"
	case end.Server && end.Code != amqp.ConnectionForced:
		return fmt.Sprintf("RabbitMQ closed it with the code %d; see its log", end.Code)
	}
	return end.Reason
}
