package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cdcrelay/event"
	"cdcrelay/internal/display"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

type kafkaDoctor struct {
	publish.Examiner
	publish.Workload
	cluster *Cluster
	// createsTopics is nil if no broker tells.
	createsTopics *bool
	// topics are the relay's that exist.
	topics []TopicInfo
}

// Examine checks the brokers, and the topics that the relay uses.
func (c *Cluster) Examine(ctx context.Context, workload publish.Workload, examiner publish.Examiner) {
	k := &kafkaDoctor{Examiner: examiner, Workload: workload, cluster: c}
	k.Run(ctx, "brokers", k.checkBrokers)
	k.Run(ctx, "topics", k.checkTopics)
	if len(k.topics) > 0 {
		k.Run(ctx, "partitions", k.checkPartitions)
		k.Run(ctx, "durability", k.checkDurability)
		k.Run(ctx, "message-size", k.checkMessageSize)
	}
	if k.ExactlyOnce {
		k.Run(ctx, "transactions", k.checkTransactions)
	}
}

func (k *kafkaDoctor) checkBrokers(ctx context.Context) (string, error) {
	brokers, err := k.cluster.Brokers(ctx)
	var addresses []string
	for _, broker := range brokers {
		addresses = append(addresses, broker.Address)
		switch {
		case problem.KindOf(broker.Err) != 0:
			k.Fail(broker.Err)
		case broker.Err != nil:
			k.Note(publish.Failure, fmt.Sprintf("Kafka advertises a broker at %s, which does not answer from here (%v)", broker.Address, broker.Err),
				"start it, open the way to it, or set its advertised.listeners to an address that works from here")
		case broker.CreatesTopics != nil:
			k.createsTopics = broker.CreatesTopics
		}
	}
	return "every advertised broker answers: " + display.List(addresses), err
}

// tool begins a command line for one of Kafka's scripts.
func (k *kafkaDoctor) tool(script string) string {
	return script + " --bootstrap-server " + k.cluster.client.Brokers[0]
}

func (k *kafkaDoctor) alterTopic(topic, setting string) string {
	return fmt.Sprintf("%s --alter --topic %s --add-config %s", k.tool("kafka-configs.sh"), topic, setting)
}

func (k *kafkaDoctor) checkTopics(ctx context.Context) (string, error) {
	names, err := k.cluster.TopicNames(ctx)
	if err != nil {
		return "", err
	}
	lookalikes := Lookalikes(slices.Collect(maps.Keys(k.Needs)), names)
	names = slices.DeleteFunc(names, func(name string) bool { return !k.Own.MatchString(name) })
	names = slices.DeleteFunc(slices.AppendSeq(names, maps.Keys(k.Needs)), func(name string) bool {
		return !k.Possible.MatchString(name) || strings.HasPrefix(name, event.LedgerTopicPrefix)
	})
	slices.Sort(names)
	infos, err := k.cluster.Topics(ctx, slices.Compact(names))
	if err != nil {
		return "", err
	}
	var existing, missing, toCreate []string
	for _, info := range infos {
		switch {
		case info.Exists:
			k.topics, existing = append(k.topics, info), append(existing, info.Name)
			k.checkCompaction(info)
		case lookalikes[info.Name] != "":
			k.Note(publish.Failure, fmt.Sprintf("the topic %s is missing, and cannot be made", info.Name), LookalikeFault(info.Name, lookalikes[info.Name]).Detail)
		case info.Rule != nil && info.Fault != nil && info.Fault.Cause == event.TopicMissing:
			toCreate = append(toCreate, info.Name)
			k.checkCompaction(info)
		case info.Fault == nil || info.Fault.Cause == event.TopicMissing:
			missing = append(missing, info.Name)
		default:
			k.Note(publish.Failure, fmt.Sprintf("Kafka refuses the topic %s (%s)", info.Name, info.Fault.Cause), info.Fault.Detail)
		}
	}
	k.noteMissingTopics(missing)
	refused, err := k.cluster.CheckCreation(ctx, toCreate)
	for _, name := range slices.Sorted(maps.Keys(refused)) {
		k.Note(publish.Failure, fmt.Sprintf("the topic %s is missing, and Kafka would refuse to create it", name), refused[name].Detail)
	}
	switch {
	case len(toCreate) > 0:
		return "the relay's topics exist, except these, which it can create: " + display.List(toCreate), err
	case len(existing) == 0:
		return "no topic matches " + k.Template + " yet, and each is made on first use", err
	}
	return "the relay's topics exist: " + display.List(existing), err
}

func (k *kafkaDoctor) noteMissingTopics(missing []string) {
	create := k.tool("kafka-topics.sh") + " --create --topic "
	creates := k.createsTopics != nil && *k.createsTopics
	switch {
	case len(missing) > 0 && k.createsTopics == nil:
		k.Note(publish.Warning, "these topics are missing, and Kafka does not tell whether it makes them: "+display.List(missing), forEach(create+missing[0], missing))
	case len(missing) > 0 && !creates:
		k.Note(publish.Failure, "these topics are missing, and Kafka does not make them: "+display.List(missing), forEach(create+missing[0], missing))
	case len(missing) > 0:
		k.Note(publish.Warning, "these topics are missing, and Kafka will make them with its default partitions and replicas: "+display.List(missing),
			forEach(create+missing[0], missing))
	case len(k.topics) == 0 && !creates && k.cluster.client.CreateTopics == nil:
		k.Note(publish.Warning, "no topic matches "+k.Template+", and Kafka may not make one on first use", "for each: "+create+k.Template)
	}
}

// forEach words a fix, written for the first of the topics, so that it covers them all.
func forEach(fix string, topics []string) string {
	if len(topics) > 1 {
		return "for each, as for the first: " + fix
	}
	return fix
}

func (k *kafkaDoctor) checkCompaction(topic TopicInfo) {
	keyless := k.Keyless || k.Needs[topic.Name].Keyless
	if keyless && !topic.Exists && topic.Rule.Compacts() {
		k.Note(publish.Failure, fmt.Sprintf("the topic %s will be compacted, and refuse events without a key", topic.Name),
			"give every event a key (--key-column), or change cleanup.policy in --create-topics")
	}
	if keyless && topic.Config != nil && strings.Contains(topic.Config.CleanupPolicy, "compact") {
		k.Note(publish.Failure, fmt.Sprintf("the topic %s is compacted, and refuses events without a key", topic.Name),
			"give every event a key (--key-column); or: "+k.alterTopic(topic.Name, "cleanup.policy=delete"))
	}
}

func (k *kafkaDoctor) checkPartitions(context.Context) (string, error) {
	k.noteUnwritable(k.topics)
	return "every partition has a leader, and enough replicas in sync", nil
}

// noteUnwritable names the topics with a partition that has no leader, or too few replicas in sync.
func (k *kafkaDoctor) noteUnwritable(topics []TopicInfo) {
	var leaderless, underReplicated []string
	for _, topic := range topics {
		if topic.Leaderless > 0 {
			leaderless = append(leaderless, topic.Name)
		} else if topic.Config != nil && topic.InSync < min(topic.Config.MinInSyncReplicas, topic.ReplicationFactor) {
			underReplicated = append(underReplicated, topic.Name)
		}
	}
	fix := "start the brokers that hold the missing replicas; this lists them: " + k.tool("kafka-topics.sh") + " --describe "
	if len(leaderless) > 0 {
		k.Note(publish.Failure, "a partition has no leader in "+display.List(leaderless), fix+"--unavailable-partitions")
	}
	if len(underReplicated) > 0 {
		k.Note(publish.Failure, "fewer replicas are in sync than min.insync.replicas asks for in "+display.List(underReplicated), fix+"--under-min-isr-partitions")
	}
}

func (k *kafkaDoctor) checkDurability(context.Context) (string, error) {
	var risks []Risk
	atRisk := map[Risk][]string{}
	var unknown, overAsked []string
	for _, topic := range k.topics {
		for _, risk := range topic.Risks() {
			if atRisk[risk] = append(atRisk[risk], topic.Name); len(atRisk[risk]) == 1 {
				risks = append(risks, risk)
			}
		}
		if topic.Config == nil {
			unknown = append(unknown, topic.Name)
		} else if topic.ReplicationFactor > 1 && topic.Config.MinInSyncReplicas >= topic.ReplicationFactor {
			overAsked = append(overAsked, topic.Name)
		}
	}
	for _, risk := range risks {
		topics := atRisk[risk]
		fix := strings.NewReplacer("kafka-configs.sh", k.tool("kafka-configs.sh"), "TOPIC", topics[0]).Replace(risk.Fix)
		k.Note(publish.Warning, fmt.Sprintf("Kafka can lose acknowledged events, with %s on %s", risk.Setting, display.List(topics)), forEach(fix, topics))
	}
	if len(overAsked) > 0 {
		k.Note(publish.Warning, "min.insync.replicas asks for every replica, so one broker's restart stops delivery to "+display.List(overAsked),
			forEach("with 3 replicas, run "+k.alterTopic(overAsked[0], "min.insync.replicas=2"), overAsked))
	}
	if len(unknown) > 0 {
		k.Note(publish.Skipped, "Kafka does not tell the settings of "+display.List(unknown), "grant the relay's principal DescribeConfigs on them")
	}
	return "each topic survives the loss of a broker", nil
}

func (k *kafkaDoctor) checkMessageSize(context.Context) (string, error) {
	var lowest int
	for _, topic := range k.topics {
		if topic.Config == nil || topic.Config.MaxMessageBytes == 0 {
			continue
		}
		limit, largest := topic.Config.MaxMessageBytes, k.Needs[topic.Name].Largest
		if lowest == 0 || limit < lowest {
			lowest = limit
		}
		if largest > limit {
			k.Note(publish.Warning, fmt.Sprintf("the topic %s takes %s, so a recent event of about %s is parked unless it compresses to that",
				topic.Name, display.FormatBytes(int64(limit)), display.FormatBytes(int64(largest))),
				k.alterTopic(topic.Name, fmt.Sprintf("max.message.bytes=%d", 2*largest)))
		}
	}
	if lowest == 0 {
		k.Note(publish.Skipped, "Kafka does not tell the topics' limits", "")
	}
	return "every sampled event fits its topic; the lowest limit is " + display.FormatBytes(int64(lowest)), nil
}

func (k *kafkaDoctor) checkTransactions(ctx context.Context) (string, error) {
	if k.TransactionsID == "" {
		k.Note(publish.Skipped, "not checked without the relay's id, which names its ledger topic; init makes both, and checks transactions", "")
		return "", nil
	}
	transactions := TransactionsOf(k.TransactionsID)
	if err := k.cluster.CheckTransactions(ctx, transactions); err != nil {
		return "", err
	}
	ledger, err := k.cluster.Topics(ctx, []string{transactions.Topic})
	k.noteUnwritable(ledger)
	return "the ledger topic is sound, and the relay may see it and its transactional id; only run tests the Read and Write ACLs", err
}
