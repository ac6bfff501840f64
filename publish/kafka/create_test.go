package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"cdcrelay/event"
)

func createOrders(options *Options, _ *timing) {
	options.CreateTopics = TopicRules{{Include: []string{"*s"}, Exclude: []string{payments}, Partitions: 5, ReplicationFactor: BrokersDefault}}
}

func TestRefusedTopicIsMissingUntilTheRelayMayCreateIt(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode func(*Options, *timing)) {
		f := newFake(t, kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(2), kfake.SeedTopics(1, ledgerTopic))
		denial := f.refuse(kmsg.CreateTopics, orders, kerr.TopicAuthorizationFailed, always)
		d := f.drive(mode, createOrders, warnSoon)
		d.add(payments, "a", 1)
		d.drain()
		equal(t, "partitions of a topic without a rule", len(f.PartitionInfos(payments)), 2)

		d.add(orders, "a", 1)
		fault := d.untilUnavailableFor(shortCreation).Fault
		equal(t, "cause", fault.Cause, event.TopicMissing)
		contains(t, fault.Detail, "refuses to create", "Create on the topic")
		equal(t, "created by the broker", f.TopicInfo(orders) != nil, false)

		denial.Remove()
		d.drain()
		f.wantIDs(orders, "1")
		equal(t, "partitions", len(f.PartitionInfos(orders)), 5)
	})
}

func TestTopicIsUsedAlthoughTheAnswerToItsCreationIsLost(t *testing.T) {
	f := newFake(t)
	f.loseReply(kmsg.CreateTopics)
	d := f.drive(createOrders)
	d.add(orders, "a", 1)
	d.drain()
	f.wantIDs(orders, "0")
}

func TestTopicThatDeletesSoonerThanItsRuleIsARisk(t *testing.T) {
	for _, c := range []struct {
		setting, value string
		found          TopicConfig
		risks          int
	}{
		{cleanupPolicy, "compact", TopicConfig{CleanupPolicy: "delete", RetentionMillis: 1000}, 1},
		{cleanupPolicy, "compact", TopicConfig{CleanupPolicy: "compact", RetentionMillis: 1000}, 0},
		{retentionMillis, "-1", TopicConfig{CleanupPolicy: "delete", RetentionMillis: 1000}, 1},
		{retentionMillis, "1001", TopicConfig{CleanupPolicy: "compact,delete", RetentionMillis: 1000}, 1},
		{retentionMillis, "1000", TopicConfig{CleanupPolicy: "delete", RetentionMillis: 1000}, 0},
		{retentionMillis, "1000", TopicConfig{CleanupPolicy: "delete", RetentionMillis: -1}, 0},
	} {
		topic := TopicInfo{Config: &c.found, Rule: &TopicRule{Config: map[string]string{c.setting: c.value}}}
		if risks := topic.Risks(); len(risks) != c.risks {
			t.Errorf("%+v gave %v", c, risks)
		}
	}
}
