package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/IBM/sarama"
)

// connection is one socket to one broker. After any error it must be closed: sarama would fail every later call.
type connection struct {
	*settings
	client sarama.Client
	broker *sarama.Broker
	dialer *dialer
	// answered is set once a request has succeeded.
	answered bool
	// mutedUntil is when the broker reads from the connection again, after a throttle.
	mutedUntil time.Time
	// cut ends whatever call is running. Broker.Close alone would wait for it.
	cut context.CancelFunc
}

// connect starts connecting; a failure shows in the first call. The connection is cut when ctx ends.
func connect(ctx context.Context, s *settings, address string) (*connection, error) {
	ctx, cut := context.WithCancel(ctx)
	sockets := &dialer{settings: s, ctx: ctx}
	config := s.saramaConfig(sockets)
	if err := s.configureLogin(ctx, config, hostOf(address)); err != nil {
		cut()
		return nil, s.refused(err)
	}
	client, err := sarama.NewClient([]string{address}, config)
	if err != nil {
		cut()
		return nil, err
	}
	broker := client.LeastLoadedBroker()
	// sarama sleeps when a quota throttles it, and only closing the broker ends that sleep.
	context.AfterFunc(ctx, func() { _ = broker.Close() })
	return &connection{settings: s, client: client, broker: broker, dialer: sockets, cut: cut}, nil
}

// close ends the connection. It does nothing on nil.
func (c *connection) close() {
	if c == nil {
		return
	}
	c.cut()
	_ = c.broker.Close() // fails only when already closed
	_ = c.client.Close()
	if reached := c.dialer.reached.Load(); reached != nil && !c.answered {
		c.silentAddresses.note(*reached)
	}
}

// version is the highest that requests may use. sarama lowers it for hosts that it knows to be limited.
func (c *connection) version() sarama.KafkaVersion {
	return c.client.Config().Version
}

// setTimeout applies to the requests that follow. sarama reads it anew for each, so none may be running.
func (c *connection) setTimeout(timeout time.Duration) {
	network := &c.client.Config().Net
	network.ReadTimeout, network.WriteTimeout = timeout, timeout
}

// produce sends a produce request, and notes the throttle that its answer names.
func (c *connection) produce(request *sarama.ProduceRequest) (*sarama.ProduceResponse, error) {
	response, err := c.broker.Produce(request)
	if err == nil && response.ThrottleTime > 0 {
		c.mutedUntil = time.Now().Add(response.ThrottleTime)
	}
	return response, err
}

// call makes one request within the look-up timeout, connecting included.
func call[Request, Response any](
	ctx context.Context, c *connection, send func(Request) (Response, error), request Request,
) (Response, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.timing.lookup, fmt.Errorf("no answer within %s", c.timing.lookup))
	defer cancel()
	stop := context.AfterFunc(ctx, c.cut)
	response, err := send(request)
	if !stop() {
		return response, context.Cause(ctx)
	}
	if err != nil {
		return response, c.explain(ctx, err)
	}
	c.answered = true
	if c.Admitted != nil {
		c.Admitted.Store(true)
	}
	return response, nil
}

// Values of metadata's topics that are not lists of names.
var (
	allTopics []string
	noTopics  = []string{}
)

// metadata asks about topics. If a cluster id is given, a broker of any other cluster is an error.
func (c *connection) metadata(
	ctx context.Context, clusterID string, topics []string, create bool,
) (*sarama.MetadataResponse, error) {
	request := sarama.NewMetadataRequest(c.version(), nil)
	request.Topics = topics
	request.AllowAutoTopicCreation = create
	response, err := call(ctx, c, c.broker.GetMetadata, request)
	if err != nil {
		return nil, err
	}
	if found := clusterOf(response); clusterID != "" && found != clusterID {
		return nil, otherCluster(c.broker.Addr(), found, clusterID)
	}
	c.unreachable.noteListed(response.Brokers, time.Now())
	return response, nil
}

func clusterOf(response *sarama.MetadataResponse) string {
	if response.ClusterID == nil {
		return ""
	}
	return *response.ClusterID
}
