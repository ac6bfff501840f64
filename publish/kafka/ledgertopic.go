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
	"github.com/cenkalti/backoff/v4"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
)

// Transactions name what exactly-once delivery uses in Kafka.
type Transactions struct {
	// ID is the transactional id.
	ID string
	// Topic is the ledger topic: compacted, and of one partition.
	Topic string
}

// TransactionsOf gives the names that end in this UUID.
func TransactionsOf(uuid string) *Transactions {
	return &Transactions{ID: "cdcrelay-" + uuid, Topic: event.LedgerTopicPrefix + uuid}
}

// ledgerTopicConfig has the log cleaner keep the topic short, since every start reads all of it.
var ledgerTopicConfig = map[string]string{
	cleanupPolicy: "compact", "segment.bytes": "8388608", "segment.ms": "600000",
	"min.cleanable.dirty.ratio": "0.1", "delete.retention.ms": "60000",
}

// CreateCommand is how an administrator makes the ledger topic.
func (t *Transactions) CreateCommand() string {
	command := "kafka-topics.sh --bootstrap-server <broker> --create --partitions 1 --topic " + t.Topic
	for _, name := range slices.Sorted(maps.Keys(ledgerTopicConfig)) {
		command += fmt.Sprintf(" --config %s=%s", name, ledgerTopicConfig[name])
	}
	return command
}

var errNoCoordinator = errors.New("no transaction coordinator is available; on a cluster of fewer than three brokers, " +
	"lower transaction.state.log.replication.factor and transaction.state.log.min.isr")

// creationPauses are the pauses between look-ups of a topic that has just been made, which a broker may not know yet.
func (t timing) creationPauses(limit time.Duration) backoff.BackOff {
	pauses := t.newBackoff()
	pauses.MaxInterval, pauses.MaxElapsedTime = 300*time.Millisecond, limit
	return pauses
}

// findLedgerLeader returns the address of the ledger topic's leader. It never creates the topic, because an empty one
// would wrongly say that nothing had been committed.
func findLedgerLeader(ctx context.Context, m *metadataClient, topic string) (string, error) {
	address, err := retryWhile(ctx, sarama.ErrUnknownTopicOrPartition, m.timing.creationPauses(m.timing.lookup), func() (string, error) {
		response, err := m.metadata(ctx, []string{topic}, false)
		if err != nil {
			return "", err
		}
		for _, found := range response.Topics {
			if found.Err != sarama.ErrNoError {
				m.rotate()
				return "", found.Err
			}
			for _, part := range found.Partitions {
				for _, broker := range response.Brokers {
					if part.ID == 0 && broker.ID() == part.Leader {
						return broker.Addr(), nil
					}
				}
			}
		}
		return "", errNoLeader
	})
	switch {
	case errors.Is(err, sarama.ErrUnknownTopicOrPartition):
		return "", problem.New(problem.Setup, "the ledger topic %s, which exactly-once delivery needs, does not exist", topic).
			WithFix("run `cdcrelay init --delivery exactly-once` to make it. If it was deleted after a crash, the last second's events can repeat")
	case errors.Is(err, sarama.ErrTopicAuthorizationFailed):
		return "", ledgerDenied(topic)
	}
	return address, err
}

// findCoordinator returns the address of the transaction coordinator for a transactional id.
func findCoordinator(ctx context.Context, m *metadataClient, id string) (string, error) {
	// The first such request in a cluster's life creates its transaction log, which takes a while.
	return retryWhile(ctx, errNoCoordinator, m.timing.creationPauses(2*m.timing.read), func() (string, error) {
		var response *sarama.FindCoordinatorResponse
		err := m.ask(ctx, func(c *connection) (err error) {
			request := &sarama.FindCoordinatorRequest{Version: 1, CoordinatorKey: id, CoordinatorType: sarama.CoordinatorTransaction}
			if c.version().IsAtLeast(sarama.V2_0_0_0) {
				request.Version = 2 // the lowest that MSK Serverless offers
			}
			response, err = call(ctx, c, c.broker.FindCoordinator, request)
			return err
		})
		switch {
		case err != nil:
			return "", err
		case response.Err == sarama.ErrConsumerCoordinatorNotAvailable:
			m.rotate()
			return "", errNoCoordinator
		case response.Err != sarama.ErrNoError:
			return "", response.Err
		}
		return response.Coordinator.Addr(), nil
	})
}

// explain turns the errors that only transactions get into problems with a fix. It returns any other error as it is.
func (t *Transactions) explain(err error) error {
	code, _ := errors.AsType[sarama.KError](err)
	switch code {
	case sarama.ErrTransactionalIDAuthorizationFailed:
		return problem.New(problem.Setup, "Kafka does not let the relay use the transactional id %s", t.ID).
			WithFix("grant its principal Write on that transactional id")
	case sarama.ErrUnsupportedVersion, sarama.ErrInvalidRequest, sarama.ErrUnsupportedForMessageFormat:
		return problem.New(problem.Setup, "these brokers do not support transactions (%v)", code).
			WithFix("use --delivery at-least-once")
	case sarama.ErrInvalidTransactionTimeout:
		return problem.New(problem.Setup, "Kafka does not allow transactions of %s", defaultTiming.transactionTimeout).
			WithFix("raise the brokers' transaction.max.timeout.ms to %d", defaultTiming.transactionTimeout.Milliseconds())
	default:
		return err
	}
}

// CreateLedgerTopic creates the ledger topic. If that exists it does nothing, and so needs no right to create topics.
func (c *Cluster) CreateLedgerTopic(ctx context.Context, t *Transactions) error {
	if infos, err := c.Topics(ctx, []string{t.Topic}); err != nil || infos[0].Exists {
		return err
	}
	err := c.createTopic(ctx, t.Topic, ledgerTopicConfig)
	if errors.Is(err, sarama.ErrPolicyViolation) || errors.Is(err, sarama.ErrInvalidConfig) {
		// Managed services restrict the settings that keep the topic short. Only compaction is needed for it to be right.
		err = c.createTopic(ctx, t.Topic, map[string]string{cleanupPolicy: ledgerTopicConfig[cleanupPolicy]})
	}
	if refusal, ok := errors.AsType[*sarama.TopicError](err); ok {
		return problem.New(problem.Setup, "Kafka did not make the ledger topic %s (%v)", t.Topic, refusal).
			WithFix("have an administrator run: %s", t.CreateCommand())
	}
	return err
}

// createTopic makes a topic of one partition, with up to three replicas. Kafka's refusal is a *sarama.TopicError.
func (c *Cluster) createTopic(ctx context.Context, name string, config map[string]string) error {
	const wantedReplicas = 3
	cluster, err := c.client.metadata(ctx, noTopics, false)
	if err != nil {
		return err
	}
	rule := TopicRule{Partitions: 1, ReplicationFactor: int16(min(len(cluster.Brokers), wantedReplicas)), Config: config}
	answers, err := c.client.createTopics(ctx, map[string]*sarama.TopicDetail{name: rule.detail()}, false)
	if err == nil && isRefusal(answers[name]) {
		return answers[name]
	}
	return err
}

// CheckTransactions finds what would keep exactly-once delivery from working, without fencing a running relay. It
// therefore cannot test the rights to read and write, only that the relay may see the ledger topic and the transactional id.
func (c *Cluster) CheckTransactions(ctx context.Context, t *Transactions) error {
	if _, err := findLedgerLeader(ctx, c.client, t.Topic); err != nil && !errors.Is(err, errNoLeader) {
		return err
	}
	configs, err := c.configs(ctx, []string{t.Topic})
	if err != nil {
		return err
	}
	if config := configs[t.Topic]; config != nil && strings.Contains(config.CleanupPolicy, "delete") {
		return problem.New(problem.Setup, "the ledger topic %s has cleanup.policy=%s, under which its entries expire", t.Topic, config.CleanupPolicy).
			WithFix("kafka-configs.sh --bootstrap-server <broker> --alter --topic %s --add-config cleanup.policy=compact", t.Topic)
	}
	if config := configs[t.Topic]; config != nil && config.MaxMessageBytes > 0 && config.MaxMessageBytes < minLedgerMessageBytes {
		return ledgerTooSmall(t.Topic, fmt.Sprintf("has max.message.bytes=%d, and its entries need %d or more", config.MaxMessageBytes, minLedgerMessageBytes))
	}
	_, err = findCoordinator(ctx, c.client, t.ID)
	if errors.Is(err, errNoCoordinator) {
		return problem.New(problem.Setup, "Kafka cannot run transactions: %v", err).WithFix("mend that, or use --delivery at-least-once")
	}
	return t.explain(err)
}
