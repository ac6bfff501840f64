package kafka

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"cdcrelay/event"
)

// Lookalikes maps each missing topic that Kafka would refuse to create to the existing one that is in its way. Kafka does not
// allow two names that differ only in '.' and '_'.
func Lookalikes(missing, existing []string) map[string]string {
	fold := func(name string) string { return strings.ReplaceAll(name, ".", "_") }
	byFolded := make(map[string]string, len(existing))
	for _, name := range existing {
		byFolded[fold(name)] = name
	}
	found := map[string]string{}
	for _, name := range missing {
		if other := byFolded[fold(name)]; other != "" && other != name {
			found[name] = other
		}
	}
	return found
}

// LookalikeFault is the fault of a missing topic that cannot be created beside the other.
func LookalikeFault(name, other string) *event.Fault {
	return &event.Fault{Cause: event.TopicMissing, Detail: fmt.Sprintf(
		"topic %q does not exist, and Kafka allows none beside %q, which differs from it only in '.' and '_'; "+
			"correct --topic, or delete that other topic", name, other)}
}

// findLookalikes adds to a look-up's answer the lookalikes of its missing topics. That takes a list of all topics, so it is
// done only now and then, and not for a topic that Kafka may still be creating.
func (m *metadataClient) findLookalikes(ctx context.Context, request *lookupRequest) {
	var missing []string
	for _, name := range request.written {
		if found := request.topics[name]; found != nil && found.Err == sarama.ErrUnknownTopicOrPartition && strings.ContainsAny(name, "._") {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 && (request.staysMissing || len(m.lookalikes) > 0) && time.Since(m.listedAt) > m.timing.hold {
		m.listedAt = time.Now()
		// Without the list, the topics are simply missing.
		existing, _ := (&Cluster{client: m}).TopicNames(ctx)
		m.lookalikes = Lookalikes(missing, existing)
	}
	request.lookalikes = m.lookalikes
}
