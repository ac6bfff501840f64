package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

var errNoBroker = errors.New("no Kafka broker answers")

// metadataClient sends requests that any broker can answer. It blocks, and belongs to one goroutine.
type metadataClient struct {
	*settings
	clusterID string
	// addresses are those of Options.Brokers, followed by the other brokers that the cluster last listed.
	addresses []string
	next      int
	current   *connection
	// failedAt is when each address last failed to answer.
	failedAt map[string]time.Time
	// lookalikes were found at listedAt. The map is shared with answers, so it is replaced and never changed.
	lookalikes map[string]string
	listedAt   time.Time
}

func newMetadataClient(s *settings) *metadataClient {
	return &metadataClient{settings: s, clusterID: s.ClusterID, addresses: s.Brokers, failedAt: map[string]time.Time{}}
}

// ask tries a request on one broker after another, until one answers or each has failed.
func (m *metadataClient) ask(ctx context.Context, request func(*connection) error) error {
	if m.current != nil {
		// A connection that has merely gone stale says nothing about its broker, which gets its turn below.
		if request(m.current) == nil {
			return nil
		}
		m.nextBroker()
	}
	var failures []string
	var refusal error
	for range len(m.addresses) {
		address := m.addresses[m.next%len(m.addresses)]
		err := m.open(ctx, address)
		if err == nil {
			err = request(m.current)
		}
		if err == nil {
			return nil
		}
		m.failedAt[address] = time.Now()
		m.nextBroker()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if found := m.setupProblem(err); found != nil {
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
	return fmt.Errorf("%w; check --brokers and that Kafka is up (%s)", errNoBroker, strings.Join(failures, "; "))
}

// open connects to a broker and checks its cluster id. That comes first because a later request may create topics.
func (m *metadataClient) open(ctx context.Context, address string) (err error) {
	if m.current, err = connect(context.WithoutCancel(ctx), m.settings, address); err != nil {
		return err
	}
	response, err := m.current.metadata(ctx, m.clusterID, noTopics, false)
	if err == nil {
		m.remember(response)
	}
	return err
}

func (m *metadataClient) remember(response *sarama.MetadataResponse) {
	m.clusterID = clusterOf(response)
	m.addresses = slices.Clone(m.Brokers)
	for _, broker := range response.Brokers {
		if !slices.Contains(m.addresses, broker.Addr()) {
			m.addresses = append(m.addresses, broker.Addr())
		}
	}
	// The cluster lists its brokers in any order.
	slices.Sort(m.addresses[len(m.Brokers):])
}

func (m *metadataClient) nextBroker() {
	m.disconnect()
	m.next++
}

// rotate moves on to another broker although this one answers. A broker that is cut off from the controller goes on
// answering with what it last knew, so the metadata for a retry must come from elsewhere. Addresses that have just failed
// are passed over, because waiting for them would delay every retry.
func (m *metadataClient) rotate() {
	maps.DeleteFunc(m.failedAt, func(_ string, at time.Time) bool { return time.Since(at) > m.timing.read })
	for step := 1; step < len(m.addresses); step++ {
		if _, failed := m.failedAt[m.addresses[(m.next+step)%len(m.addresses)]]; !failed {
			m.disconnect()
			m.next += step
			return
		}
	}
}

func (m *metadataClient) disconnect() {
	m.current.close()
	m.current = nil
}

func (m *metadataClient) metadata(ctx context.Context, topics []string, create bool) (response *sarama.MetadataResponse, err error) {
	err = m.ask(ctx, func(c *connection) (err error) {
		if response, err = c.metadata(ctx, m.clusterID, topics, create); err == nil {
			m.remember(response)
		}
		return err
	})
	return response, err
}

func (m *metadataClient) newProducerID(ctx context.Context) (*producerID, error) {
	var response *sarama.InitProducerIDResponse
	err := m.ask(ctx, func(c *connection) (err error) {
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
		m.nextBroker()
		return nil, fmt.Errorf("asking for a producer id: %w", response.Err)
	}
	return &producerID{id: response.ProducerID, epoch: response.ProducerEpoch}, nil
}
