package rabbitmq

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"

	"cdcrelay/internal/credentials"
	"cdcrelay/publish"
)

// DefaultExchange is how users name the exchange whose real name is empty. It routes to the queue that has the routing
// key as its name.
const DefaultExchange = "amq.default"

// Destination says how to reach RabbitMQ. It implements publish.Destination, which documents its methods.
type Destination struct {
	// URL has the login, the hosts and the virtual host. URLFile takes its place, and is read at each connection.
	URL                   string
	URLFile, PasswordFile credentials.File
	TLS                   credentials.TLSFiles
	Exchange              string
	// Admitted, if given, is set once a node has let the relay in. From then on a refused login is retried and no longer
	// stops the relay, because a credential may be in rotation. All of a relay's Destinations should share it.
	Admitted *atomic.Bool
}

func (Destination) Traits() publish.Traits {
	return publish.Traits{Name: "RabbitMQ", Setting: "--rabbitmq-url"}
}

func (d Destination) Open(access publish.Access) (publish.Publisher, error) {
	return newPublisher(d.dialer(access), defaultTiming), nil
}

func (d Destination) Dial(ctx context.Context, access publish.Access) (publish.Cluster, error) {
	dialer := d.dialer(access)
	conn, err := dialer.dial(ctx)
	if err != nil {
		return nil, err
	}
	return &cluster{dialer: dialer, conn: conn}, nil
}

func (d Destination) dialer(access publish.Access) *dialer {
	if access.StrictLogin || d.Admitted == nil {
		d.Admitted = new(atomic.Bool)
	}
	return &dialer{Destination: d, clusterID: access.ClusterID, log: cmp.Or(access.Log, slog.Default())}
}

// UsesDefaultExchange reports whether each message goes straight to the queue that is named like its routing key.
func (d Destination) UsesDefaultExchange() bool { return d.Exchange == DefaultExchange }

// exchangeName is the exchange as the protocol names it.
func (d Destination) exchangeName() string {
	if d.UsesDefaultExchange() {
		return ""
	}
	return d.Exchange
}
