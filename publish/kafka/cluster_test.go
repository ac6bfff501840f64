package kafka

import (
	"bytes"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
)

func TestClusterDescribesTopicsWithoutCreatingThem(t *testing.T) {
	f := newFake(t, kfake.NumBrokers(3), kfake.AllowAutoTopicCreation(), kfake.SeedTopics(1, payments))
	must(t, f.CreateTopic(orders, 4, map[string]string{
		cleanupPolicy: "compact", minInSyncReplicas: "2", uncleanElection: "true", maxMessageBytes: "5000", retentionMillis: "-1"}))
	f.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.DescribeConfigs}, Resource: payments, Err: kerr.TopicAuthorizationFailed, Count: always})
	cluster, err := Dial(t.Context(), Options{Brokers: f.ListenAddrs()})
	must(t, err)
	defer cluster.Close()
	equal(t, "id", cluster.ID(), fakeID)

	infos, err := cluster.Topics(t.Context(), []string{orders, "absent", payments})
	must(t, err)
	equal(t, "topic", infos[0],
		TopicInfo{Name: orders, Exists: true, Partitions: 4, ReplicationFactor: 3, InSync: 3, Config: infos[0].Config})
	equal(t, "config", *infos[0].Config,
		TopicConfig{CleanupPolicy: "compact", MinInSyncReplicas: 2, UncleanElection: true, MaxMessageBytes: 5000, RetentionMillis: -1})
	equal(t, "absent topic exists", infos[1].Exists || f.TopicInfo("absent") != nil, false)
	equal(t, "cause", infos[1].Fault.Cause, event.TopicMissing)
	equal(t, "topic without the right to its config", infos[2],
		TopicInfo{Name: payments, Exists: true, Partitions: 1, ReplicationFactor: 3, InSync: 3})
}

func TestDialSaysWhyItFailed(t *testing.T) {
	f := newFake(t)
	options := Options{Brokers: f.ListenAddrs(), ClusterID: "cluster-b"}
	_, err := Dial(t.Context(), options)
	equal(t, "kind for another cluster", problem.KindOf(err), problem.Setup)

	f.cutReplies.Store(100)
	_, err = Dial(t.Context(), options)
	equal(t, "kind for an outage", problem.KindOf(err), 0)
	contains(t, err.Error(), options.Brokers[0], "--brokers")
}

func TestLedgerTopicIsMadeFromAnySeedWithUpToThreeReplicas(t *testing.T) {
	for brokers, replicas := range map[int]int16{1: 1, 2: 2, 4: 3} {
		for seed := range brokers {
			f := newFake(t, kfake.NumBrokers(brokers))
			f.ControlKey(kmsg.CreateTopics.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
				if asked := request.(*kmsg.CreateTopicsRequest).Topics[0].ReplicationFactor; asked != replicas {
					t.Errorf("asks for %d replicas on %d brokers", asked, brokers)
				}
				return nil, nil, false
			})
			equal(t, "cleanup policy", makeLedgerTopic(t, f.ListenAddrs()[seed]).Config.CleanupPolicy, "compact")
		}
	}
}

func TestLedgerTopicIsMadeOnARestrictedService(t *testing.T) {
	f := newFake(t)
	f.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.PolicyViolation, Count: always,
		When: func(request kmsg.Request) bool { return bytes.Contains(request.AppendTo(nil), []byte("segment.bytes")) },
	})
	f.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.FindCoordinator}, Err: kerr.UnsupportedVersion, Count: always,
		When: func(request kmsg.Request) bool { return request.GetVersion() < 2 },
	})
	equal(t, "cleanup policy", makeLedgerTopic(t, f.ListenAddrs()[0]).Config.CleanupPolicy, "compact")
}

func makeLedgerTopic(t *testing.T, seed string) TopicInfo {
	t.Helper()
	cluster, err := Dial(t.Context(), Options{Brokers: []string{seed}})
	must(t, err)
	defer cluster.Close()
	must(t, cluster.CreateLedgerTopic(t.Context(), TransactionsOf("relay")))
	must(t, cluster.CheckTransactions(t.Context(), TransactionsOf("relay")))
	infos, err := cluster.Topics(t.Context(), []string{ledgerTopic})
	must(t, err)
	return infos[0]
}

func auditOutbox(o *Options, timing *timing) {
	o.Audit, timing.audit = regexp.MustCompile(`^outbox\.`), time.Millisecond
}

func TestAuditGathersRiskyTopicsIntoFewWarnings(t *testing.T) {
	f := newFake(t, kfake.NumBrokers(3), kfake.SeedTopics(1, "unrelated"))
	for i := range 1000 {
		must(t, f.CreateTopic("outbox."+strconv.Itoa(i), 1, nil))
	}
	must(t, f.CreateTopic("outbox.safe", 1, map[string]string{minInSyncReplicas: "2"}))
	d := f.drive(auditOutbox)
	d.untilLogged("count=1000")
	contains(t, d.log.String(), "min.insync.replicas=1", "min.insync.replicas=2")

	must(t, f.CreateTopic("outbox.late", 1, map[string]string{minInSyncReplicas: "2", uncleanElection: "true"}))
	d.add("outbox.1", "a", 1)
	d.add("outbox.late", "a", 1)
	d.untilLogged(`unclean.leader.election.enable=true" topics=[outbox.late]`)
	equal(t, "warnings", d.log.count("can lose"), 2)
}

func TestAuditWarnsOfASingleReplicaWithoutTheRightToConfigs(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, "outbox.order"))
	f.refuse(kmsg.DescribeConfigs, "", kerr.TopicAuthorizationFailed, always)
	f.drive(auditOutbox).untilLogged(`setting="replication factor 1" topics=[outbox.order]`)
}

func TestCheckFindsALedgerTopicThatTakesNoEntry(t *testing.T) {
	f := newFake(t)
	cluster, err := Dial(t.Context(), Options{Brokers: f.ListenAddrs()})
	must(t, err)
	defer cluster.Close()
	names := TransactionsOf("relay")
	must(t, cluster.createTopic(t.Context(), names.Topic, map[string]string{cleanupPolicy: "compact", maxMessageBytes: "100"}))
	err = cluster.CheckTransactions(t.Context(), names)
	equal(t, "finds a problem", err != nil, true)
	contains(t, err.Error(), "max.message.bytes=100")
}
