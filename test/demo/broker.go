package main

import (
	"context"
	"fmt"
	"strings"
)

// invoiceSizeLimit is less than the invoice that parkInvoice writes, and usualSizeLimit is more.
const invoiceSizeLimit, usualSizeLimit = 2 << 10, 1 << 20

// broker is the demo's Kafka or RabbitMQ.
type broker interface {
	// settings lead cdcrelay to it, as NAME=VALUE.
	settings() []string
	// limitInvoices sets the size above which it refuses an invoice.
	limitInvoices(ctx context.Context, bytes int) error
	// consume passes every event to show, one at a time, until stop is called.
	consume(show func(arrival)) (stop func(), err error)
	// kill and restart make an outage.
	kill() error
	restart() error
	close()
}

// product is a kind of broker.
type product struct {
	name  string
	start func() (broker, error)
}

func productNamed(name string) (product, error) {
	for _, p := range []product{{"Kafka", startKafka}, {"RabbitMQ", startRabbitMQ}} {
		if strings.EqualFold(p.name, name) {
			return p, nil
		}
	}
	return product{}, fmt.Errorf("the broker is %q: give kafka or rabbitmq", name)
}
