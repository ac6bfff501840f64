package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"cdcrelay/test/stack"
)

// readMessages builds a message for each row, with the properties and headers of the relay's, and values of the same sizes.
func (o *outbox) readMessages(ctx context.Context, keyColumn string) ([]amqp.Publishing, error) {
	rows, _ := o.pool.Query(ctx, "SELECT id::text, "+keyColumn+", type, payload::text FROM outbox ORDER BY seq")
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (m amqp.Publishing, err error) {
		var key string
		err = row.Scan(&m.MessageId, &key, &m.Type, &m.Body)
		m.DeliveryMode, m.ContentType, m.Timestamp = amqp.Persistent, "application/json", time.Now()
		m.Headers = amqp.Table{
			"id": m.MessageId, "key": key, "lsn": o.endLSN, "cloudEvents_specversion": "1.0", "cloudEvents_id": m.MessageId,
			"cloudEvents_source": "urn:uuid:" + m.MessageId, "cloudEvents_type": m.Type,
			"cloudEvents_time": m.Timestamp.UTC().Format("2006-01-02T15:04:05.000000Z"), "cloudEvents_sequence": strings.Repeat("0", 32),
		}
		return m, err
	})
}

// startBarePublisher sends the messages on one channel, with up to inFlight of them unconfirmed.
func startBarePublisher(host *stack.VirtualHost, routingKey string, messages []amqp.Publishing, inFlight int) (*running, error) {
	ended := make(chan error, 1)
	go func() {
		ended <- host.OnChannel(func(ch *amqp.Channel) (err error) {
			if err := ch.Confirm(false); err != nil {
				return err
			}
			confirms := make([]*amqp.DeferredConfirmation, len(messages))
			for i := 0; i < len(messages)+inFlight && err == nil; i++ {
				if i >= inFlight && !confirms[i-inFlight].Wait() {
					return errors.New("RabbitMQ has not confirmed a message")
				}
				if i < len(messages) {
					const mandatory, immediate = true, false
					confirms[i], err = ch.PublishWithDeferredConfirm(stack.Exchange, routingKey, mandatory, immediate, messages[i])
				}
			}
			return err
		})
	}()
	return &running{stop: func() error { return <-ended }}, nil
}
