package config

import (
	"reflect"
	"strings"
	"testing"

	"cdcrelay/internal/problem"
	"cdcrelay/publish/kafka"
)

func TestTopicRulesAsPeopleTypeThem(t *testing.T) {
	want := kafka.TopicRules{
		{Include: []string{"a.*", "B"}, Exclude: []string{"*.x"}, Partitions: 6, ReplicationFactor: -1, Config: map[string]string{"cleanup.policy": "compact,delete"}},
		{Include: []string{"*"}, Partitions: -1, ReplicationFactor: 3, Config: map[string]string{}},
	}
	for _, file := range []string{
		"create-topics: a.* B !*.x partitions=6 cleanup.policy=compact,delete,* replication.factor=3",
		"create-topics:\r\n- a.* !*.x  B cleanup.policy = [compact, delete] Partitions=6\r\n- '* partitions=-1 replication.factor=3'\r\n",
	} {
		if got := mustLoad(t, input{file: file}).CreateTopics; !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v", file, got)
		}
	}
}

func TestFlawedTopicRulesAreRefused(t *testing.T) {
	for rules, mention := range map[string]string{
		"partitions=3":                          "rule 1 has no pattern",
		"!a partitions=3":                       "rule 1 has no pattern",
		"* partitions=3,cleanup.policy=compact": "rule 2 has no pattern",
		"hunter2, * cleanup.policy=compact":     "rule 1 has no setting",
		"a partitions=3 b partitions=4":         "pattern after its settings",
		"(a|b) partitions=3":                    "not a topic's name",
		"a ! partitions=3":                      "not a topic's name",
		"a retention.ms= partitions=3":          "not NAME=VALUE",
		"a partitions=3 partitions=4":           "twice",
		"a partitions=0":                        "value of partitions",
		"a replication.factor=65537":            "value of replication.factor",
	} {
		_, err := load(t, input{file: "create-topics: '" + rules + "'"})
		if problem.KindOf(err) != problem.Usage || !strings.Contains(err.Error(), mention) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gave %v", rules, err)
		}
	}
}

func FuzzTopicRules(f *testing.F) {
	f.Add("a.* !a.b partitions=6 cleanup.policy=[compact,delete], * replication.factor=-1")
	f.Fuzz(func(t *testing.T, text string) {
		rules, _ := parseTopicRules(text)
		for _, rule := range rules {
			if rule.Include == nil || rule.Partitions == 0 || rule.ReplicationFactor == 0 {
				t.Errorf("%q gave %+v", text, rule)
			}
		}
	})
}
