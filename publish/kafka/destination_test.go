package kafka

import (
	"testing"

	"cdcrelay/event"
)

func TestReplayIsRiskyWhereItCouldBuryNewValues(t *testing.T) {
	policy := func(name string) TopicInfo {
		return TopicInfo{Exists: true, Config: &TopicConfig{CleanupPolicy: name}}
	}
	for name, c := range map[string]struct {
		topic          TopicInfo
		risky, refused bool
	}{
		"plain":           {topic: policy("delete")},
		"both":            {topic: policy("delete,compact"), risky: true},
		"not told":        {topic: TopicInfo{Exists: true}, risky: true},
		"not created":     {topic: TopicInfo{Fault: &event.Fault{Cause: event.TopicMissing}}},
		"to be compacted": {topic: TopicInfo{Rule: &TopicRule{Config: map[string]string{"cleanup.policy": "compact"}}}, risky: true},
		"denied":          {topic: TopicInfo{Fault: &event.Fault{Cause: event.TopicDenied}}, refused: true},
	} {
		if risks, err := replayRisks([]TopicInfo{c.topic}, false); (len(risks) > 0) != c.risky || (err != nil) != c.refused {
			t.Errorf("%s: got the risks %q and the error %v", name, risks, err)
		}
	}
}
