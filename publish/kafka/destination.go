package kafka

import (
	"context"
	"strings"

	"cdcrelay/event"
	"cdcrelay/publish"
)

// Destination implements publish.Destination, which documents its methods. Each Access is laid over its Options.
type Destination struct{ Options Options }

func (Destination) Traits() publish.Traits {
	return publish.Traits{Name: "Kafka", Setting: "--brokers", Offsets: true, Transactions: true}
}

func (d Destination) Open(access publish.Access) (publish.Publisher, error) {
	return New(d.optionsFor(access))
}

func (d Destination) Dial(ctx context.Context, access publish.Access) (publish.Cluster, error) {
	cluster, err := Dial(ctx, d.optionsFor(access))
	if err != nil {
		return nil, err
	}
	return cluster, nil
}

func (d Destination) optionsFor(access publish.Access) Options {
	options := d.Options
	options.Log, options.ClusterID, options.Audit = access.Log, access.ClusterID, access.Audit
	if access.StrictLogin {
		options.Admitted = nil
	}
	if access.TransactionsID != "" {
		options.Transactions = TransactionsOf(access.TransactionsID)
	}
	return options
}

// CheckReplay names the topics that are compacted, or may be. A missing one is accepted, since it may be created on
// first use.
func (c *Cluster) CheckReplay(ctx context.Context, names []string, diverted bool) ([]string, error) {
	topics, err := c.Topics(ctx, names)
	if err != nil {
		return nil, err
	}
	return replayRisks(topics, diverted)
}

func replayRisks(topics []TopicInfo, diverted bool) (risks []string, err error) {
	for _, topic := range topics {
		switch {
		case topic.Fault != nil && topic.Fault.Cause != event.TopicMissing:
			return nil, topic.Fault
		case !topic.Exists && topic.Rule.Compacts() && !diverted: // The running relay may write newer values first.
			risks = append(risks, topic.Name+" would be created as a compacted topic")
		case !topic.Exists:
		case topic.Config == nil:
			risks = append(risks, "Kafka does not say whether "+topic.Name+" is compacted (that takes the DescribeConfigs ACL)")
		case strings.Contains(topic.Config.CleanupPolicy, "compact"):
			risks = append(risks, topic.Name+" is compacted")
		}
	}
	return risks, nil
}
