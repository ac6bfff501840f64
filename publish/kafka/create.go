package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/IBM/sarama"

	"cdcrelay/event"
)

// BrokersDefault, as a number of partitions or replicas, leaves that number to the brokers.
const BrokersDefault = -1

// topicsPerRequest keeps a request below the 10,000 partitions that Kafka creates at once.
const topicsPerRequest = 20

// TopicRule says how some topics are created when they are missing.
type TopicRule struct {
	// Include and Exclude match whole names, with * for any characters.
	Include, Exclude  []string
	Partitions        int32
	ReplicationFactor int16
	// Config holds the topic's own settings, such as cleanup.policy.
	Config map[string]string
}

// TopicRules are tried in order. A topic that none matches is left to the brokers, which may create it with their defaults.
type TopicRules []TopicRule

// For returns the first rule that matches the topic, or nil.
func (rules TopicRules) For(topic string) *TopicRule {
	matches := func(pattern string) bool {
		matched, _ := path.Match(pattern, topic) // Only brackets and backslashes can make a pattern bad.
		return matched
	}
	for i, rule := range rules {
		if slices.ContainsFunc(rule.Include, matches) && !slices.ContainsFunc(rule.Exclude, matches) {
			return &rules[i]
		}
	}
	return nil
}

// Compacts reports whether there is a rule, and it makes compacted topics.
func (r *TopicRule) Compacts() bool {
	return r != nil && strings.Contains(r.Config[cleanupPolicy], "compact")
}

func (r *TopicRule) detail() *sarama.TopicDetail {
	detail := &sarama.TopicDetail{NumPartitions: r.Partitions, ReplicationFactor: r.ReplicationFactor, ConfigEntries: map[string]*string{}}
	for setting, value := range r.Config {
		detail.ConfigEntries[setting] = &value
	}
	return detail
}

// CheckCreation asks Kafka whether it would create these missing topics by their rules, and creates none.
// It returns the fault of each that Kafka would refuse.
func (c *Cluster) CheckCreation(ctx context.Context, names []string) (map[string]*event.Fault, error) {
	return c.client.createByRules(ctx, names, true)
}

// createMissing creates the written topics that a look-up has found missing, where they have a rule. The answer still lists
// them as missing, just as when a broker creates a topic, so their records wait for the next look-up.
func (m *metadataClient) createMissing(ctx context.Context, request *lookupRequest) {
	missing := slices.DeleteFunc(slices.Clone(request.written), func(name string) bool {
		found := request.topics[name]
		return found == nil || found.Err != sarama.ErrUnknownTopicOrPartition || m.CreateTopics.For(name) == nil
	})
	var err error
	// The error stays out of the answer, whose metadata is still good for the topics that exist.
	if request.notCreated, err = m.createByRules(ctx, missing, false); err != nil && ctx.Err() == nil {
		m.Log.Warn("cannot ask Kafka to create topics; retrying", "topic", missing[0], "count", len(missing), "error", err.Error())
	}
}

// createByRules creates topics that each have a rule, and returns the faults of those that Kafka refuses.
func (m *metadataClient) createByRules(ctx context.Context, names []string, validateOnly bool) (map[string]*event.Fault, error) {
	faults := map[string]*event.Fault{}
	for some := range slices.Chunk(names, topicsPerRequest) {
		details := map[string]*sarama.TopicDetail{}
		for _, name := range some {
			details[name] = m.CreateTopics.For(name).detail()
		}
		answers, err := m.createTopics(ctx, details, validateOnly)
		if err != nil {
			return faults, err
		}
		for name, answer := range answers {
			if isRefusal(answer) {
				faults[name] = creationFault(name, answer)
			} else if answer.Err == sarama.ErrNoError && !validateOnly {
				m.Log.Info("topic created", "topic", name)
			}
		}
	}
	return faults, nil
}

// createTopics returns Kafka's answer for each topic.
func (m *metadataClient) createTopics(
	ctx context.Context, details map[string]*sarama.TopicDetail, validateOnly bool,
) (answers map[string]*sarama.TopicError, err error) {
	notController := func(answer *sarama.TopicError) bool { return answer.Err == sarama.ErrNotController }
	// With ZooKeeper, only the broker that is the controller makes topics, so each gets its turn.
	for range m.addresses {
		err = m.ask(ctx, func(conn *connection) error {
			request := &sarama.CreateTopicsRequest{Version: 2, Timeout: conn.timing.lookup, TopicDetails: details, ValidateOnly: validateOnly}
			if conn.version().IsAtLeast(sarama.V2_4_0_0) {
				request.Version = 4
			}
			response, err := call(ctx, conn, conn.broker.CreateTopics, request)
			if err == nil {
				answers = response.TopicErrors
			}
			return err
		})
		if err != nil || !slices.ContainsFunc(slices.Collect(maps.Values(answers)), notController) {
			break
		}
		m.rotate()
	}
	return answers, err
}

// isRefusal is false also for a topic that exists already, since another instance may have been quicker.
func isRefusal(answer *sarama.TopicError) bool {
	return answer != nil && answer.Err != sarama.ErrNoError && answer.Err != sarama.ErrTopicAlreadyExists
}

// creationFault is the fault of a missing topic that Kafka has refused to create.
func creationFault(name string, refusal *sarama.TopicError) *event.Fault {
	reason, fix := refusal.Err.Error(), "correct --create-topics"
	if refusal.ErrMsg != nil {
		reason = cmp.Or(strings.TrimSuffix(*refusal.ErrMsg, "."), reason)
	}
	switch refusal.Err {
	case sarama.ErrTopicAuthorizationFailed, sarama.ErrClusterAuthorizationFailed:
		reason, fix = "the relay may not", "grant its principal Create on the topic"
	case sarama.ErrInvalidReplicationFactor:
		fix = "start more brokers, or lower replication.factor in --create-topics"
	case sarama.ErrRequestTimedOut, sarama.ErrNotController:
		fix = "check that the brokers can reach the controller"
	}
	return &event.Fault{Cause: event.TopicMissing, Detail: fmt.Sprintf(
		"topic %q does not exist, and Kafka refuses to create it (%s); %s, or create the topic yourself", name, reason, fix)}
}
