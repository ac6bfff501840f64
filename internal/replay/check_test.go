package replay

import (
	"strings"
	"testing"

	"cdcrelay/event"
	"cdcrelay/publish/kafka"
)

func TestDestinationsThatCouldBuryNewValuesNeedForce(t *testing.T) {
	policy := func(name string) kafka.TopicInfo {
		return kafka.TopicInfo{Exists: true, Config: &kafka.TopicConfig{CleanupPolicy: name}}
	}
	for name, c := range map[string]struct {
		topic          kafka.TopicInfo
		passes, forced bool
	}{
		"plain":           {policy("delete"), true, true},
		"both":            {policy("delete,compact"), false, true},
		"not told":        {kafka.TopicInfo{Exists: true}, false, true},
		"not created":     {kafka.TopicInfo{Fault: &event.Fault{Cause: event.TopicMissing}}, true, true},
		"to be compacted": {kafka.TopicInfo{Rule: &kafka.TopicRule{Config: map[string]string{"cleanup.policy": "compact"}}}, false, true},
		"denied":          {kafka.TopicInfo{Fault: &event.Fault{Cause: event.TopicDenied}}, false, false},
	} {
		topics := []kafka.TopicInfo{c.topic}
		if plain, forced := checkDestinations(topics, Options{}), checkDestinations(topics, Options{Force: true}); (plain == nil) != c.passes || (forced == nil) != c.forced {
			t.Errorf("%s: got %v, and with force %v", name, plain, forced)
		}
		if err := checkDestinations(topics, Options{OnlyMissing: true}); err != nil && strings.Contains(err.Error(), "--into") {
			t.Errorf("%s: --only-missing is advised a flag that it refuses: %v", name, err)
		}
	}
}
