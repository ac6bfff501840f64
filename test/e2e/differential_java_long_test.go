//go:build servers && long

package e2e

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// The steps share one cluster, and each leaves it as it found it. Two brokers are enough for each of these faults.
func TestRelayKeepsUpWithJavaThroughBrokerFaults(t *testing.T) {
	t.Parallel()
	kafka := StartKafka(t, stack.KafkaOptions{
		Brokers: 2, Links: 3, LinkHost: "localhost", ControllerLinks: true,
		Properties: stack.Settings{"min.insync.replicas": "1", "transaction.state.log.min.isr": "1"},
	})
	for _, step := range []struct {
		name string
		run  func(*testing.T, *stack.Kafka)
	}{
		{"slow link", compareOnASlowLink},
		{"first seed fenced", compareWithTheFirstSeedFenced},
		{"first address drops packets", compareWithADeadAddress},
		{"quota", compareUnderAQuota},
		{"reassignment", compareThroughAReassignment},
		{"rolling restart", compareThroughARollingRestart},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(t, kafka) })
	}
}

// The limit is that of Azure Event Hubs.
func TestRelayKeepsUpWithJavaUnderARequestLimit(t *testing.T) {
	t.Parallel()
	kafka := StartKafka(t, stack.KafkaOptions{Links: 3, Properties: stack.Settings{"socket.request.max.bytes": "1046528"}})
	c := startComparison(t, kafka, bothDeliveries)

	c.write(6000, 1000)
	c.writeRefused(2_000_000)

	for _, relay := range c.relays() {
		Within(t, time.Minute, "the large event is parked", func() bool { return relay.Parked() == 1 })
	}
	c.awaitAcknowledged()
	c.requireRelaysKeptUp()
}

func compareOnASlowLink(t *testing.T, kafka *stack.Kafka) {
	c := startComparison(t, kafka, bothDeliveries)
	for _, s := range c.senders {
		s.KafkaLink.Slow(120_000)
	}

	c.write(4000, 1000)

	c.awaitAcknowledged()
	c.requireRelaysKeptUp()
}

// The broker stays fenced until every sender has got round it.
func compareWithTheFirstSeedFenced(t *testing.T, kafka *stack.Kafka) {
	c := startComparison(t, kafka, bothDeliveries)
	firstSeed := kafka.Brokers[0]

	func() {
		defer func() { Must(t, firstSeed.Unfence()) }()
		c.whileWriting(func() { Must(t, firstSeed.Fence()) })
	}()

	c.requireRelaysKeptUp()
}

func compareWithADeadAddress(t *testing.T, kafka *stack.Kafka) {
	const deadAddress = "127.0.0.2"
	options := bothDeliveries
	options.hostsFile = filepath.Join(t.TempDir(), "hosts")
	setHosts := func(lines string) { Must(t, os.WriteFile(options.hostsFile, []byte(lines), 0o600)) }
	setHosts(deadAddress + " localhost\n127.0.0.1 localhost\n")
	c := startComparison(t, kafka, options)
	for _, s := range c.senders {
		for address := range strings.SplitSeq(s.KafkaLink.Addr(), ",") {
			stop, err := stack.DropPackets(netip.AddrPortFrom(netip.MustParseAddr(deadAddress), netip.MustParseAddrPort(address).Port()))
			Must(t, err)
			t.Cleanup(stop)
		}
	}

	c.whileWriting(func() {
		for _, s := range c.senders {
			s.KafkaLink.Reset()
		}
	})

	c.requireRelaysKeptUp()

	// A relay that ignored the file would pass without meeting the fault.
	setHosts(deadAddress + " localhost\n")
	relay := c.relays()[0]
	relay.MustExit(1, []string{"no Kafka broker answers"}, "doctor", "--brokers", strings.ReplaceAll(relay.KafkaLink.Addr(), "127.0.0.1", "localhost"))
}

// Relays share a client id, and so would share a quota. Exactly-once is the harder mode, as its transactions can expire.
func compareUnderAQuota(t *testing.T, kafka *stack.Kafka) {
	c := startComparison(t, kafka, comparisonOptions{deliveries: []string{"exactly-once"}})
	for _, clientID := range []string{"cdcrelay", "java"} {
		Must(t, stack.SetProducerQuota(t.Context(), c.javaSender().Admin, clientID, 20<<10))
		defer func() { Must(t, stack.SetProducerQuota(t.Context(), c.javaSender().Admin, clientID, 0)) }()
	}

	c.write(3000, 1000)

	c.awaitAcknowledged()
	c.requireRelaysKeptUp()
}

// Every partition moves to one broker, then to the other, and is then spread over both again. That includes the
// partitions of the ledger topic and of the transaction coordinator.
func compareThroughAReassignment(t *testing.T, kafka *stack.Kafka) {
	c := startComparison(t, kafka, bothDeliveries)
	admin := c.javaSender().Admin
	topics, err := admin.ListTopicsWithInternal(t.Context())
	Must(t, err)
	reassign := func(replicasOf func(kadm.PartitionDetail) []int32) {
		var request kadm.AlterPartitionAssignmentsReq
		topics.EachPartition(func(p kadm.PartitionDetail) { request.Assign(p.Topic, p.Partition, replicasOf(p)) })
		responses, err := admin.AlterPartitionAssignments(t.Context(), request)
		Must(t, err)
		Must(t, responses.Error())
		Eventually(t, "the partitions have moved", func() bool {
			moving, err := admin.ListPartitionReassignments(t.Context(), topics.TopicsSet())
			return err == nil && len(moving.Sorted()) == 0
		})
	}

	c.whileWriting(func() {
		reassign(func(kadm.PartitionDetail) []int32 { return []int32{0} })
		reassign(func(kadm.PartitionDetail) []int32 { return []int32{1} })
		reassign(func(p kadm.PartitionDetail) []int32 { return p.Replicas })
	})

	c.requireRelaysKeptUp()
}

func compareThroughARollingRestart(t *testing.T, kafka *stack.Kafka) {
	c := startComparison(t, kafka, bothDeliveries)

	c.whileWriting(func() {
		for _, broker := range kafka.Brokers {
			broker.Stop()
			Must(t, broker.Start())
			Must(t, kafka.AwaitInSync())
		}
	})

	c.requireRelaysKeptUp()
}
