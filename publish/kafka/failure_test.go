package kafka

import (
	"errors"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"cdcrelay/event"
	"cdcrelay/publish"
)

func TestTransientErrorsAreRetriedAndLoggedOnce(t *testing.T) {
	for code, newProducer := range map[*kerr.Error]bool{
		kerr.NotLeaderForPartition:            false,
		kerr.RequestTimedOut:                  false,
		kerr.NotEnoughReplicas:                false,
		kerr.NotEnoughReplicasAfterAppend:     false,
		kerr.KafkaStorageError:                false,
		kerr.CorruptMessage:                   false,
		kerr.UnknownServerError:               false,
		{Message: "NOT_YET_KNOWN", Code: 999}: false,
		kerr.OutOfOrderSequenceNumber:         true,
		kerr.DuplicateSequenceNumber:          true,
		kerr.UnknownProducerID:                true,
		kerr.InvalidProducerEpoch:             true,
		kerr.InvalidTimestamp:                 true,
	} {
		t.Run(code.Message, func(t *testing.T) {
			t.Parallel()
			f := newFake(t, kfake.SeedTopics(1, orders))
			f.refuse(kmsg.Produce, orders, code, 3)
			d := f.drive()
			d.add(orders, "a", 1)
			d.add(orders, "a", 1)
			d.drain()
			f.wantIDs(orders, "0 1")
			seen := f.seen()
			equal(t, "attempts", len(seen), 4)
			equal(t, "new producer", seen[0].ProducerID != seen[1].ProducerID, newProducer)
			equal(t, "unavailable reports", len(d.unavailable), 0)
			equal(t, "warnings", d.log.count("cannot publish"), 1)
			equal(t, "recoveries", d.log.count("publishing to Kafka again"), 1)
			equal(t, "alarm", d.log.count("may have lost") > 0, code == kerr.OutOfOrderSequenceNumber)
		})
	}
}

func TestResentBatchThatIsCalledADuplicateIsAcknowledged(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, orders))
	f.loseProduceReply()
	d := f.drive()
	d.add(orders, "a", 1)
	d.untilLogged("cannot publish")
	duplicate := f.refuse(kmsg.Produce, orders, kerr.DuplicateSequenceNumber, 1)
	d.drain()
	equal(t, "duplicate answers", duplicate.Hits(), 1)
	d.add(orders, "a", 1)
	d.drain()
	equal(t, "locations", locations(d.acknowledged), "0@-1 0@1")
	f.wantIDs(orders, "0 1")
}

func TestSetupErrorsStopWithAFix(t *testing.T) {
	for _, test := range []struct {
		key  kmsg.Key
		code *kerr.Error
		fix  string
	}{
		{kmsg.Produce, kerr.UnsupportedCompressionType, "--compression"},
		{kmsg.Produce, kerr.UnsupportedVersion, "--brokers"},
		{kmsg.Produce, kerr.UnsupportedForMessageFormat, "message format"},
		{kmsg.Produce, kerr.ClusterAuthorizationFailed, "IdempotentWrite"},
		{kmsg.InitProducerID, kerr.ClusterAuthorizationFailed, "IdempotentWrite"},
		{kmsg.InitProducerID, kerr.SaslAuthenticationFailed, "credentials"},
	} {
		t.Run(test.key.Name()+" "+test.code.Message, func(t *testing.T) {
			f := newFake(t, kfake.SeedTopics(1, orders))
			f.refuse(test.key, "", test.code, always)
			d := f.drive()
			d.add(orders, "a", 1)
			d.wantSetupProblem(test.fix)
			d.add(orders, "b", 1)
			d.Send()
			equal(t, "in flight", d.InFlight(), false)
		})
	}
}

func TestAnotherClusterIsRefusedBeforeAnythingIsCreated(t *testing.T) {
	f := newFake(t, kfake.AllowAutoTopicCreation())
	d := f.drive(func(o *Options, _ *timing) { o.ClusterID = "cluster-b" })
	d.add(orders, "a", 1)
	d.wantSetupProblem(fakeID, "cluster-b", "--brokers", "cdcrelay recover")
	equal(t, "topic created", f.TopicInfo(orders) != nil, false)
	equal(t, "cluster id", d.ClusterID(), "")
}

func TestAnotherClusterAtTheSameAddressIsRefused(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, orders))
	d := f.drive()
	d.add(orders, "a", 1)
	d.drain()
	port := int(f.address().Port())
	f.stop()
	other := newFake(t, kfake.Ports(port), kfake.ClusterID("cluster-b"), kfake.SeedTopics(1, orders))
	d.add(orders, "a", 1)
	d.wantSetupProblem("cluster-b")
	equal(t, "batches sent to it", len(other.seen()), 0)
}

func TestSilentlyDroppedConnectionsAreReplaced(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, orders))
	// A look-up on the old connection would hang.
	d := f.drive(giveUpSoon, func(_ *Options, timing *timing) { timing.lookup = time.Hour })
	d.add(orders, "a", 1)
	d.drain()
	f.dropSilently()
	d.add(orders, "a", 1)
	d.until("the failure", func() bool { return d.log.count("cannot publish") > 0 })
	equal(t, "asks for a fresh connection", d.inner.reconnect, true)
	d.drain()
	f.wantIDs(orders, "0 1")
}

func TestSilentSeedIsPassedOver(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = silent.Close() }()
	f := newFake(t, kfake.SeedTopics(1, orders))
	d := f.drive(giveUpSoon, func(o *Options, _ *timing) { o.Brokers = []string{silent.Addr().String(), o.Brokers[0]} })
	d.add(orders, "a", 1)
	d.drain()
	f.wantIDs(orders, "0")
}

func TestKnownBrokersOutliveTheSeed(t *testing.T) {
	f := newFake(t, kfake.NumBrokers(3), kfake.SeedTopics(1, orders))
	must(t, f.MoveTopicPartition(orders, 0, 0))
	d := f.drive(func(o *Options, _ *timing) { o.Brokers = o.Brokers[:1] })
	d.add(orders, "a", 1)
	d.drain()
	must(t, f.RemoveNode(0))
	f.cutReplies.Store(2)
	d.add(orders, "a", 1)
	d.drain()
	f.wantIDs(orders, "0 1")
}

func TestLeaderlessPartitionWaitsWhileOthersFlow(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(2, orders))
	restore := f.showLeaders(orders, -1, 0)
	d := f.drive(warnSoon)
	for i := range 20 {
		d.add(orders, strconv.Itoa(i), 1)
	}
	d.untilLogged("no leader")
	flowed := len(d.acknowledged)
	equal(t, "some flowed and some wait", flowed > 0 && flowed < 20, true)
	restore()
	d.drain()
	equal(t, "records", len(f.read(orders)), 20)
	equal(t, "unavailable reports", len(d.unavailable), 0)
}

func TestMissingTopicIsUnavailableUntilCreated(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, payments))
	d := f.drive(warnSoon)
	size := d.add(orders, "a", 100).WireSize() + d.add(orders, "a", 100).WireSize()
	d.add(payments, "a", 1)
	unavailable := d.untilUnavailableFor(shortCreation)
	equal(t, "unavailable", unavailable, publish.UnavailableTopic{Topic: orders, Fault: unavailable.Fault, For: unavailable.For, Bytes: size, Records: 2})
	equal(t, "cause", unavailable.Fault.Cause, event.TopicMissing)
	equal(t, "acknowledged meanwhile", ids(d.acknowledged), "2")
	equal(t, "warnings", d.log.count("topic takes no events"), 1)
	must(t, f.CreateTopic(orders, 1, nil))
	d.drain()
	f.wantIDs(orders, "0 1")
	equal(t, "recoveries", d.log.count("takes events again"), 1)
}

func TestTopicIsCreatedOnFirstUseButNotOnceDeletedAndIdle(t *testing.T) {
	f := newFake(t, kfake.AllowAutoTopicCreation())
	d := f.drive(refreshOften)
	d.add(orders, "a", 1)
	d.drain()
	f.wantIDs(orders, "0")
	d.until("a pause in the look-ups", func() bool { return !d.inner.looking })
	must(t, f.DeleteTopic(orders))
	d.until("the topic to be forgotten", func() bool { return len(d.inner.topics) == 0 })
	equal(t, "created again", f.TopicInfo(orders) != nil, false)
}

func TestForbiddenTopicCanBeWithdrawn(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.Metadata, kmsg.Produce} {
		t.Run(key.Name(), func(t *testing.T) {
			f := newFake(t, kfake.NumBrokers(3), kfake.SeedTopics(6, orders))
			denial := f.refuse(key, orders, kerr.TopicAuthorizationFailed, always)
			d := f.drive()
			for i := range 100 {
				d.add(orders, strconv.Itoa(i%20), 1)
			}
			equal(t, "cause", d.untilUnavailableFor(200*time.Millisecond).Fault.Cause, event.TopicDenied)
			equal(t, "in flight", d.InFlight(), false)
			d.reported(d.Withdraw(orders)...)
			equal(t, "keys left", len(d.open), 0)
			denial.Remove()
			d.add(orders, "a", 1)
			d.drain()
			f.wantIDs(orders, "100")
		})
	}
}

func TestOutageRestartsTheUnavailableTime(t *testing.T) {
	f := newFake(t)
	d := f.drive()
	d.add(orders, "a", 1)
	d.untilUnavailableFor(100 * time.Millisecond)
	outage := 2 // the open connection, then a fresh one
	f.ControlKey(kmsg.Metadata.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if outage--; outage < 0 {
			return nil, nil, false
		}
		f.KeepControl()
		return nil, errors.New("down"), true
	})
	d.untilLogged("cannot reach Kafka")
	equal(t, "unavailable time", d.untilUnavailableFor(0).For, 0)
	equal(t, "recoveries", d.log.count("Kafka answers again"), 1)
}

func TestIllegalTopicRefusesItsRecords(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.Metadata, kmsg.Produce} {
		t.Run(key.Name(), func(t *testing.T) {
			f := newFake(t, kfake.SeedTopics(1, orders))
			f.refuse(key, orders, kerr.InvalidTopicException, always)
			d := f.drive()
			for _, recordKey := range []string{"a", "b", "a"} {
				d.add(orders, recordKey, 1)
			}
			d.drain()
			equal(t, "refusals", len(d.refused), 2)
			equal(t, "cause", d.refused[0].Fault.Cause, event.IllegalTopic)
			equal(t, "behind", ids(d.refused[0].Behind), "2")
		})
	}
}

func TestKeysMoveOnlyAfterSealedBatchesSettle(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(3, orders))
	d := f.drive(refreshOften)
	addKeys := func() {
		for i := range 30 {
			d.add(orders, strconv.Itoa(i), 1)
		}
	}
	timeouts := f.refuse(kmsg.Produce, orders, kerr.RequestTimedOut, always)
	addKeys()
	d.until("the request", d.hasSent(f))
	addKeys()
	f.grow(orders, 6)
	d.until("the change to be seen", func() bool { return d.inner.topics[orders].resizing() })
	addKeys()
	timeouts.Remove()
	d.drain()
	got := f.read(orders)
	equal(t, "records", len(got), 90)
	for _, record := range got {
		if id, _ := strconv.Atoi(idOf(record)); id < 30 {
			wantJavaPartition(t, record, 3)
		} else {
			wantJavaPartition(t, record, 6)
		}
	}
	equal(t, "log lines", d.log.count(`msg="partition count changed" topic=orders from=3 to=6`), 1)
}

func TestLaggingBrokerDoesNotMoveKeysBack(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(3, orders))
	d := f.drive(refreshOften)
	d.add(orders, "a", 1)
	d.drain()
	d.add(orders, "a", 1)
	f.refuse(kmsg.Produce, orders, kerr.NotEnoughReplicas, 1)
	restore := f.showLeaders(orders, 0)
	lookups := 0
	d.until("several look-ups", func() bool {
		if d.inner.looking {
			lookups++
		}
		return lookups > 5
	})
	restore()
	d.drain()
	equal(t, "changes", d.log.count("partition count changed"), 0)
}

func TestTopicMadeAnewWithFewerPartitionsGetsEverything(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(6, orders))
	d := f.drive()
	d.add(orders, "a", 1)
	d.drain()
	must(t, f.DeleteTopic(orders))
	for i := range 50 {
		d.add(orders, strconv.Itoa(i%10), 1)
	}
	d.untilUnavailableFor(0)
	must(t, f.CreateTopic(orders, 2, nil))
	d.drain()
	equal(t, "records", len(f.read(orders)), 50)
}
