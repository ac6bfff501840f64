//go:build servers

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"cdcrelay/internal/inspect"
	. "cdcrelay/test/rig"
)

// partitionsOf returns 0 for a topic that does not exist.
func partitionsOf(r *Rig, aggregateType string) int {
	r.T.Helper()
	all, err := r.Admin.ListTopics(r.T.Context())
	Must(r.T, err)
	return len(all[r.Topic(aggregateType)].Partitions)
}

func waitForTopicMadeWith(r *Rig, aggregateType string, partitions int, setting string) {
	r.T.Helper()
	Eventually(r.T, aggregateType+" has its partitions and "+setting, func() bool {
		described, err := r.Admin.DescribeTopicConfigs(r.T.Context(), r.Topic(aggregateType))
		return err == nil && partitionsOf(r, aggregateType) == partitions &&
			slices.ContainsFunc(described[0].Configs, func(config kadm.Config) bool { return config.Key+"="+config.MaybeValue() == setting })
	})
}

// The shared broker creates any topic that it is asked about, with three partitions.
func TestEveryCommandCreatesTopicsByTheirRules(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.Env["CDCRELAY_CREATE_TOPICS"] = "*.customer* !*.audit partitions=2 replication.factor=1 cleanup.policy=compact, * !*.free partitions=5 retention.ms=-1"
	r.MustRun("init")
	for _, aggregateType := range []string{"customer", "customer.audit", "free"} {
		r.Insert(aggregateType, "a", `1`)
	}
	r.DoctorFindings()
	if partitionsOf(r, "customer") > 0 {
		t.Fatal("doctor created a topic")
	}
	relay := r.StartRelay()
	r.Complete()
	relay.Stop()
	waitForTopicMadeWith(r, "customer", 2, "cleanup.policy=compact")
	waitForTopicMadeWith(r, "customer.audit", 5, "retention.ms=-1")
	waitForTopicMadeWith(r, "free", 3, "cleanup.policy=delete")

	r.MustRun("release")
	r.Insert("missed", "a", `1`)
	r.MustRecover(1)
	waitForTopicMadeWith(r, "missed", 5, "retention.ms=-1")

	r.MustRun("replay", "--from=earliest", "--into", r.Topic("copy"))
	waitForTopicMadeWith(r, "copy", 5, "retention.ms=-1")

	r.SetTopicConfig("customer", "cleanup.policy", "delete")
	r.WantFinding("durability", inspect.Warning, "--create-topics has cleanup.policy=compact")
}

func TestTopicThatKafkaRefusesToCreateIsMissing(t *testing.T) {
	t.Parallel()
	r := New(t, Options{ShortTimeouts: true})
	r.Env["CDCRELAY_CREATE_TOPICS"] = "*.wide replication.factor=9, *.typo retension.ms=1, * partitions=2"
	r.MustRun("init")
	wide, typo := r.Insert("wide", "a", `1`), r.Insert("typo", "a", `1`)
	r.Insert("order", "a", `1`)
	if fix := r.WantFinding("topics", inspect.Failure, r.Topic("typo")).Fix; !strings.Contains(fix, "retension.ms") {
		t.Errorf("the fix is %q", fix)
	}
	relay := r.StartRelay()
	r.WaitParked(2)
	r.Delivered(r.OutboxWithout(wide, typo))
	r.MustExit(0, []string{"topic_missing", "lower replication.factor"}, "dlq", "show", wide)
	r.MustExit(0, []string{"topic_missing", "retension.ms", "correct --create-topics"}, "dlq", "show", typo)
	r.MustExit(1, []string{"refuses to create"}, "replay", "--from=earliest", "--into", r.Topic("copy.typo"))
	if partitionsOf(r, "wide")+partitionsOf(r, "typo")+partitionsOf(r, "copy.typo") > 0 {
		t.Fatal("the broker created a topic with its defaults")
	}

	relay.Stop()
	r.StartRelay("--create-topics", "* partitions=4")
	r.Complete()
	r.WaitParked(0)
	waitForTopicMadeWith(r, "wide", 4, "cleanup.policy=delete")
}

func (k securedKafka) topicIsCreatedOnceAllowed(t *testing.T) {
	r := k.rig(t, "LOGIN")
	k.useSCRAM(r, kadm.ScramSha256)
	grantDocumented(r, "`run`, `recover`, `replay`", "Topic")
	relay := r.StartRelay("--create-topics", "* partitions=2 retention.ms=-1")
	r.Insert("new", "a", `1`)
	relay.WaitStderr("grant its principal Create")
	grantDocumented(r, "[`--create-topics`](topics.md)", "Topic")
	r.Complete()
	waitForTopicMadeWith(r, "new", 2, "retention.ms=-1")
}
