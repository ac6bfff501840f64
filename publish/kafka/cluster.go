package kafka

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/IBM/sarama"

	"cdcrelay/event"
)

// Cluster lets a command inspect Kafka. Its methods block, and are for one goroutine. Looking a topic up never creates it.
type Cluster struct {
	client *metadataClient
}

// TopicInfo is what Kafka says of a topic.
type TopicInfo struct {
	Name string
	// Exists is also false for a topic that the relay may not see.
	Exists bool
	// Fault is set when the topic is missing, forbidden or illegal.
	Fault      *event.Fault
	Partitions int
	// ReplicationFactor is the lowest among the partitions.
	ReplicationFactor int
	// Leaderless counts the partitions without a leader. InSync is the lowest number of in-sync replicas among the others.
	Leaderless, InSync int
	// Config is nil when Kafka does not tell, as without the right to describe configs.
	Config *TopicConfig
	// Rule is the one by which the relay creates the topic, or nil.
	Rule *TopicRule
}

// TopicConfig holds the settings that bear on delivery. One that the broker leaves out is zero.
type TopicConfig struct {
	CleanupPolicy     string
	MinInSyncReplicas int
	UncleanElection   bool
	MaxMessageBytes   int
	// RetentionMillis is negative for no limit.
	RetentionMillis int64
}

const (
	cleanupPolicy     = "cleanup.policy"
	minInSyncReplicas = "min.insync.replicas"
	uncleanElection   = "unclean.leader.election.enable"
	maxMessageBytes   = "max.message.bytes"
	retentionMillis   = "retention.ms"
)

// Dial connects to the first broker that answers, trying each once. An error that is not a *problem.Error means that none
// did.
func Dial(ctx context.Context, options Options) (*Cluster, error) {
	s, err := options.check(defaultTiming)
	if err != nil {
		return nil, err
	}
	c := &Cluster{client: newMetadataClient(s)}
	if _, err := c.client.metadata(ctx, noTopics, false); err != nil {
		return nil, err
	}
	return c, nil
}

// ID is the cluster's id.
func (c *Cluster) ID() string { return c.client.clusterID }

// Close ends the connection.
func (c *Cluster) Close() { c.client.disconnect() }

// TopicNames lists, sorted, every topic that the relay may see, except Kafka's own.
func (c *Cluster) TopicNames(ctx context.Context) ([]string, error) {
	response, err := c.client.metadata(ctx, allTopics, false)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, found := range response.Topics {
		if !found.IsInternal {
			names = append(names, found.Name)
		}
	}
	slices.Sort(names)
	return names, nil
}

// Topics describes the named topics, in the same order.
func (c *Cluster) Topics(ctx context.Context, names []string) ([]TopicInfo, error) {
	if len(names) == 0 {
		return nil, nil
	}
	response, err := c.client.metadata(ctx, names, false)
	if err != nil {
		return nil, err
	}
	known := make(map[string]TopicInfo, len(names))
	var existing []string
	for _, found := range response.Topics {
		info := TopicInfo{Fault: topicFault(found.Name, found.Err), Partitions: len(found.Partitions)}
		if info.Exists = info.Fault == nil; info.Exists {
			existing = append(existing, found.Name)
		}
		for i, part := range found.Partitions {
			if i == 0 || len(part.Replicas) < info.ReplicationFactor {
				info.ReplicationFactor = len(part.Replicas)
			}
			if part.Leader < 0 {
				info.Leaderless++
			} else if info.InSync == 0 || len(part.Isr) < info.InSync {
				info.InSync = len(part.Isr)
			}
		}
		known[found.Name] = info
	}
	configs, err := c.configs(ctx, existing)
	if err != nil {
		return nil, fmt.Errorf("describing topics: %w", err)
	}
	infos := make([]TopicInfo, len(names))
	for i, name := range names {
		infos[i] = known[name]
		infos[i].Name, infos[i].Config, infos[i].Rule = name, configs[name], c.client.CreateTopics.For(name)
	}
	return infos, nil
}

func (c *Cluster) configs(ctx context.Context, names []string) (map[string]*TopicConfig, error) {
	configs := map[string]*TopicConfig{}
	if len(names) == 0 {
		return configs, nil
	}
	request := &sarama.DescribeConfigsRequest{}
	for _, name := range names {
		request.Resources = append(request.Resources, &sarama.ConfigResource{
			Type: sarama.TopicResource, Name: name,
			ConfigNames: []string{cleanupPolicy, minInSyncReplicas, uncleanElection, maxMessageBytes, retentionMillis},
		})
	}
	err := c.client.ask(ctx, func(conn *connection) error {
		if !conn.version().IsAtLeast(sarama.V2_0_0_0) {
			return nil // Event Hubs, which has no such settings
		}
		request.Version = 2
		response, err := call(ctx, conn, conn.broker.DescribeConfigs, request)
		if err != nil {
			return err
		}
		for _, resource := range response.Resources {
			if sarama.KError(resource.ErrorCode) == sarama.ErrNoError {
				configs[resource.Name] = parseConfig(resource.Configs)
			}
		}
		return nil
	})
	return configs, err
}

func parseConfig(entries []*sarama.ConfigEntry) *TopicConfig {
	config := &TopicConfig{}
	for _, entry := range entries {
		switch entry.Name {
		case cleanupPolicy:
			config.CleanupPolicy = entry.Value
		case minInSyncReplicas:
			config.MinInSyncReplicas, _ = strconv.Atoi(entry.Value)
		case uncleanElection:
			config.UncleanElection, _ = strconv.ParseBool(entry.Value)
		case maxMessageBytes:
			config.MaxMessageBytes, _ = strconv.Atoi(entry.Value)
		case retentionMillis:
			config.RetentionMillis, _ = strconv.ParseInt(entry.Value, 10, 64)
		}
	}
	return config
}
