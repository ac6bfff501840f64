package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/IBM/sarama"
)

// directory asks whichever broker answers. It blocks, and belongs to one goroutine.
type directory struct {
	*settings
	clusterID string
	// addresses are the seeds, then the other brokers that the cluster last listed.
	addresses []string
	next      int
	current   *connection
}

func newDirectory(s *settings) *directory {
	return &directory{settings: s, clusterID: s.ClusterID, addresses: s.Brokers}
}

// ask puts a question to one broker after another until one answers or each has failed.
func (d *directory) ask(ctx context.Context, question func(*connection) error) error {
	if d.current != nil {
		// A connection that has merely gone stale says nothing about its broker, which gets its turn below.
		if question(d.current) == nil {
			return nil
		}
		d.moveOn()
	}
	var failures []string
	var refusal error
	for range len(d.addresses) {
		address := d.addresses[d.next%len(d.addresses)]
		err := d.open(ctx, address)
		if err == nil {
			err = question(d.current)
		}
		if err == nil {
			return nil
		}
		d.moveOn()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if found := d.setupProblem(err); found != nil {
			return found
		}
		if _, ok := errors.AsType[credentialError](err); ok {
			refusal = err
		}
		failures = append(failures, address+": "+err.Error())
	}
	if refusal != nil {
		return refusal
	}
	return fmt.Errorf("no Kafka broker answers; check --brokers and that Kafka is up (%s)", strings.Join(failures, "; "))
}

// open checks the cluster first, as a question may create topics.
func (d *directory) open(ctx context.Context, address string) (err error) {
	if d.current, err = connect(context.WithoutCancel(ctx), d.settings, address); err != nil {
		return err
	}
	response, err := d.current.metadata(ctx, d.clusterID, noTopics, false)
	if err == nil {
		d.learn(response)
	}
	return err
}

func (d *directory) learn(response *sarama.MetadataResponse) {
	d.clusterID = clusterOf(response)
	d.addresses = slices.Clone(d.Brokers)
	for _, broker := range response.Brokers {
		if !slices.Contains(d.addresses, broker.Addr()) {
			d.addresses = append(d.addresses, broker.Addr())
		}
	}
	// The cluster lists its brokers in any order.
	slices.Sort(d.addresses[len(d.Brokers):])
}

func (d *directory) moveOn() {
	d.disconnect()
	d.next++
}

func (d *directory) disconnect() {
	if d.current != nil {
		d.current.close()
		d.current = nil
	}
}

func (d *directory) metadata(
	ctx context.Context, topics []string, create bool,
) (response *sarama.MetadataResponse, err error) {
	err = d.ask(ctx, func(c *connection) (err error) {
		if response, err = c.metadata(ctx, d.clusterID, topics, create); err == nil {
			d.learn(response)
		}
		return err
	})
	return response, err
}

func (d *directory) newProducer(ctx context.Context) (*producer, error) {
	var response *sarama.InitProducerIDResponse
	err := d.ask(ctx, func(c *connection) (err error) {
		request := &sarama.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1}
		if c.version().IsAtLeast(sarama.V2_7_0_0) {
			request.Version = 4
		}
		response, err = call(ctx, c, c.broker.InitProducerID, request)
		return err
	})
	if err != nil {
		return nil, err
	}
	if response.Err != sarama.ErrNoError {
		d.moveOn()
		return nil, fmt.Errorf("asking for a producer id: %w", response.Err)
	}
	return &producer{id: response.ProducerID, epoch: response.ProducerEpoch}, nil
}
