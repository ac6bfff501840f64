//go:build servers

package e2e

import (
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// stopPromise is how soon the relay exits after SIGTERM, whatever Kafka does.
const stopPromise = 10 * time.Second

// awaitStatusUpdates waits until the relay has been sent all the WAL so far, and has then reported n times.
func awaitStatusUpdates(r *Rig, n int) {
	r.T.Helper()
	end, replies := r.CurrentLSN(), map[time.Time]bool{}
	Eventually(r.T, "the relay sends status updates", func() bool {
		for _, at := range Column[time.Time](r, `SELECT reply_time FROM pg_stat_replication
			WHERE pid = $1 AND sent_lsn >= $2::text::pg_lsn AND reply_time IS NOT NULL`, r.WalsenderPID(), end.String()) {
			replies[at] = true
		}
		return len(replies) > n
	})
}

// insertBeforeLSN commits one event, and returns an LSN that the slot may pass only once Kafka has it.
func insertBeforeLSN(r *Rig, key string) pglogrepl.LSN {
	r.T.Helper()
	r.Insert("order", key, `{}`)
	return r.CurrentLSN()
}

func requireSlotBefore(r *Rig, lsn pglogrepl.LSN) {
	r.T.Helper()
	if confirmed := r.ConfirmedLSN(); confirmed >= lsn {
		r.T.Fatalf("the slot is at %s, past an unacknowledged event that ends at %s", confirmed, lsn)
	}
}

func TestSlotStaysBeforeAnUnacknowledgedEventThroughOtherWrites(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), KafkaLink: true})
	r.MustRun("init")
	relay := r.StartRelay()
	r.KafkaLink.Hold()
	end := insertBeforeLSN(r, "a")
	r.Noise(50)
	awaitStatusUpdates(r, 3)
	relay.Kill()
	requireSlotBefore(r, end)

	r.KafkaLink.Reset()
	r.KafkaLink.Heal()
	r.StartRelay()
	r.AllowDuplicates("the killed relay may have sent events that it had not recorded")
	r.Complete()
}

// refusePartitionZero makes the first broker, which leads that partition alone, short of replicas while refusing is set.
func refusePartitionZero(cluster *kfake.Cluster, refusing *atomic.Bool) {
	cluster.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		if !refusing.Load() || cluster.CurrentNode() != 0 {
			return nil, nil, false
		}
		response := request.ResponseKind().(*kmsg.ProduceResponse)
		topic := request.(*kmsg.ProduceRequest).Topics[0]
		response.Topics = []kmsg.ProduceResponseTopic{{Topic: topic.Topic, TopicID: topic.TopicID,
			Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.NotEnoughReplicas.Code}}}}
		return response, nil, true
	})
}

func keyOfPartition(partition, partitions int) string {
	partitioner := kgo.StickyKeyPartitioner(nil).ForTopic("")
	for n := 0; ; n++ {
		if key := strconv.Itoa(n); partitioner.Partition(&kgo.Record{Key: []byte(key)}, partitions) == partition {
			return key
		}
	}
}

// One real broker cannot be made to refuse a single partition, so this test has a simulated cluster.
func TestLaterAcknowledgementDoesNotMoveTheSlotPastARefusedPartition(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	topic := r.Topic("order")
	cluster, err := kfake.NewCluster(kfake.NumBrokers(2), kfake.SeedTopics(2, topic))
	Must(t, err)
	t.Cleanup(cluster.Close)
	for partition := range int32(2) {
		Must(t, cluster.MoveTopicPartition(topic, partition, partition))
	}
	var refusing atomic.Bool
	refusing.Store(true)
	refusePartitionZero(cluster, &refusing)
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
	Must(t, err)
	defer client.Close()
	recordsByPartition := func() [2]int64 {
		ends, err := kadm.NewClient(client).ListEndOffsets(t.Context(), topic)
		Must(t, err)
		return [2]int64{ends[topic][0].Offset, ends[topic][1].Offset}
	}
	r.Env["CDCRELAY_BROKERS"] = strings.Join(cluster.ListenAddrs(), ",")
	r.MustRun("init")
	relay := r.StartRelay()

	end := insertBeforeLSN(r, keyOfPartition(0, 2))
	r.Insert("order", keyOfPartition(1, 2), `{}`)
	r.WaitPublished(1)
	awaitStatusUpdates(r, 2)
	relay.Kill()
	requireSlotBefore(r, end)
	if got := recordsByPartition(); got != [2]int64{0, 1} {
		t.Fatalf("the partitions hold %d records, want only the accepted one", got)
	}

	refusing.Store(false)
	r.StartRelay()
	r.WaitPublished(2)
	if got := recordsByPartition(); got != [2]int64{1, 1} {
		t.Errorf("the partitions hold %d records, want one each", got)
	}
}

func TestKillInTheMiddleOfATransactionLosesNothing(t *testing.T) {
	t.Parallel()
	const rows = 50_000
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), KafkaLink: true, PlainBinary: true})
	r.CreateTopic("order", 3, nil)
	r.MustRun("init")
	r.InsertMany(Load{Rows: rows, Keys: 100, Padding: 300})
	r.KafkaLink.Delay(400 * time.Millisecond) // leaves time to kill it
	relay := r.StartRelay()
	Eventually(t, "the ledger lists some of the events", func() bool { return r.Published() >= 5000 })
	relay.Kill()
	if recorded := r.Published(); recorded >= rows {
		t.Fatalf("the kill came too late: all %d events were recorded", recorded)
	}

	r.KafkaLink.Heal()
	r.StartRelay()
	r.AllowDuplicates("the killed relay may have sent events that it had not recorded")
	r.Complete()
	r.WaitPublished(rows)

}

func TestCleanRestartsNeitherLoseNorRepeat(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), PlainBinary: true})
	r.CreateTopic("order", 1, nil)
	r.MustRun("init")
	relay := r.StartRelay()
	for round := range 50 {
		r.Insert("order", "a", `{"relay": "running"}`)
		r.WaitRecords(2*round + 1)
		relay.Stop()
		r.Insert("order", "a", `{"relay": "stopped"}`)
		relay = r.StartRelay()
	}
	r.Complete()
	relay.Stop()
	r.Complete()
}

func TestKeysAndValuesStayPairedBehindASlowBroker(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{}), KafkaLink: true})
	r.MustRun("init")
	r.KafkaLink.Delay(50 * time.Millisecond)
	r.StartRelay()
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		SELECT 'order', md5(payload::text), 'Tested', payload FROM generate_series(1, 20000) n,
		to_jsonb(n || repeat(md5(n::text), CASE WHEN n % 1000 = 0 THEN 5000 ELSE n % 23 END)) payload`)
	r.Complete()
}

func TestSlotThatGoesBackInACrashRepeatsNothing(t *testing.T) {
	t.Parallel()
	r := New(t, Options{Postgres: StartPostgres(t, stack.PostgresOptions{})})
	r.MustRun("init")
	relay := r.StartRelay()
	r.InsertMany(Load{Rows: 200, Keys: 10, PerTransaction: 10})
	end := insertBeforeLSN(r, "last")
	r.WaitPublished(201)
	r.WaitConfirmed(end - 1)

	relay.Signal(syscall.SIGSTOP) // so that the slot can be seen before the relay moves it again
	r.Postgres.StopImmediate()
	Must(t, r.Postgres.Start())
	requireSlotBefore(r, end)
	relay.Signal(syscall.SIGCONT)

	r.InsertMany(Load{Rows: 10, Keys: 10})
	r.Complete()
	relay.Stop()
	r.Complete()
}

func TestBatchesFitASmallTopicLimit(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.CreateTopic("order", 1, map[string]string{"max.message.bytes": "65536"})
	r.MustRun("init")
	r.InsertMany(Load{Rows: 1000, Keys: 7, Padding: 10_000})
	relay := r.StartRelay()
	r.Complete()
	relay.Stop()
	if parked := relay.Logs("event parked"); len(parked) > 0 {
		t.Errorf("events were parked: %v", parked)
	}
}

func TestStopWithKafkaSilentConfirmsOnlyWhatWasAcknowledged(t *testing.T) {
	t.Parallel()
	r := New(t, Options{KafkaLink: true})
	r.MustRun("init")
	relay := r.StartRelay()
	r.Insert("order", "key-1", `{}`)
	r.WaitPublished(1)
	r.KafkaLink.Hold()
	end := insertBeforeLSN(r, "key-1")
	awaitStatusUpdates(r, 1)
	r.InsertMany(Load{Rows: 10_000, Keys: 10, PerTransaction: 1000})

	relay.Signal(syscall.SIGTERM)
	if code := relay.WaitExit(stopPromise).Code; code != 0 {
		t.Errorf("exit code %d, want 0", code)
	}
	if recorded := r.Published(); recorded != 1 {
		t.Errorf("the ledger lists %d events, and Kafka acknowledged 1", recorded)
	}
	requireSlotBefore(r, end)

	r.KafkaLink.Reset()
	r.KafkaLink.Heal()
	r.StartRelay()
	r.AllowDuplicates("the relay stopped with records that Kafka had not answered")
	r.Complete()
}

func TestStopWithKafkaDownFromTheStart(t *testing.T) {
	t.Parallel()
	r := New(t, Options{KafkaLink: true})
	r.MustRun("init")
	r.KafkaLink.Refuse()
	start := func() *Process {
		relay := r.StartRelay()
		r.Insert("order", "a", `{}`)
		awaitStatusUpdates(r, 2)
		return relay
	}

	relay := start()
	relay.Signal(syscall.SIGTERM)
	if code := relay.WaitExit(stopPromise).Code; code != 0 {
		t.Errorf("exit code %d after one signal, want 0", code)
	}

	relay = start()
	// Two of one kind could merge into one.
	relay.Signal(syscall.SIGTERM)
	relay.Signal(syscall.SIGINT)
	if code := relay.WaitExit(3 * time.Second).Code; code != 1 {
		t.Errorf("exit code %d after a second signal, want 1", code)
	}

	r.KafkaLink.Heal()
	r.StartRelay()
	r.Complete()
}
