//go:build servers && long

package e2e

import (
	"maps"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"cdcrelay/internal/kafkacheck"
	. "cdcrelay/test/rig"
	"cdcrelay/test/stack"
)

// The steps share one cluster, and each leaves all its brokers running.
func TestElectionsAreToldApartByWhatTheyLose(t *testing.T) {
	t.Parallel()
	kafka := StartKafka(t, stack.KafkaOptions{Brokers: 3, Properties: stack.Settings{"broker.session.timeout.ms": "6000"}})
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run(delivery, func(t *testing.T) {
			r := New(t, Options{Kafka: kafka, ShortTimeouts: true})
			r.Env["CDCRELAY_DELIVERY"] = delivery
			r.MustRun("init")
			losesEventsToAnUncleanElection(r)
		})
	}
}

// awaitPartition waits until the topic's one partition is as wanted.
func awaitPartition(r *Rig, topic, what string, wanted func(kadm.PartitionDetail) bool) (found kadm.PartitionDetail) {
	r.T.Helper()
	Eventually(r.T, what, func() bool {
		topics, err := r.Admin.ListTopics(r.T.Context(), topic)
		found = topics[topic].Partitions[0]
		return err == nil && len(found.Replicas) > 0 && wanted(found)
	})
	return found
}

func losesEventsToAnUncleanElection(r *Rig) {
	// Two replicas leave the third broker to keep the transaction log writable.
	topic := r.Topic("order")
	_, err := r.Admin.CreateTopic(r.T.Context(), 1, 2, map[string]*string{"min.insync.replicas": new("1"), "unclean.leader.election.enable": new("true")}, topic)
	Must(r.T, err)
	inSync := func(replicas int) kadm.PartitionDetail {
		return awaitPartition(r, topic, "the replicas in sync have changed", func(p kadm.PartitionDetail) bool { return p.Leader >= 0 && len(p.ISR) == replicas })
	}
	behind := inSync(2).Leader
	relay := r.StartRelay()
	publishSome(r, "order", 5)

	// The first election is a clean one, and loses nothing.
	r.Kafka.Brokers[behind].Kill()
	ahead := inSync(1).Leader
	wantLost(r, nil)
	ids := publishSome(r, "order", 10)
	wantLost(r, nil)
	relay.Stop()
	if logged := relay.Logs(lossLog); len(logged) > 0 {
		r.T.Fatalf("a clean election was reported: %v", logged)
	}

	r.Kafka.Brokers[ahead].Kill()
	Must(r.T, r.Kafka.Brokers[behind].Start())
	awaitPartition(r, topic, "the replica that is behind leads", func(p kadm.PartitionDetail) bool { return p.Leader == behind })
	Must(r.T, r.Kafka.Brokers[ahead].Start())
	inSync(2)
	lost := allFound(kafkacheck.Truncated, ids)
	wantLost(r, lost)

	// New events take the first of the lost offsets. In exactly-once mode, so do their commit markers.
	r.StartRelay()
	publishSome(r, "order", 4)
	wantReportedLosses(r, map[string]kafkacheck.Finding{topic: kafkacheck.Truncated})
	ends, err := r.Admin.ListEndOffsets(r.T.Context(), topic)
	Must(r.T, err)
	overwritten := slices.DeleteFunc(ids, func(id string) bool { return *tracedFate(r, id).Offset >= ends[topic][0].Offset })
	if len(overwritten) == 0 || len(overwritten) == len(lost) {
		r.T.Fatalf("%d of the %d lost offsets were written again", len(overwritten), len(lost))
	}
	maps.Copy(lost, allFound(kafkacheck.OtherContent, overwritten))
	wantLost(r, lost)

	wantMended(r, lost)
	wantReportedLosses(r, nil)
}

func TestVerifyKafkaRaisesNoFalseAlarmUnderLoadCompactionAndRetention(t *testing.T) {
	t.Parallel()
	kafka := StartKafka(t, stack.KafkaOptions{Properties: stack.Settings{
		"log.cleaner.backoff.ms": "200", "log.retention.check.interval.ms": "200", "log.initial.task.delay.ms": "0",
	}})
	inBothDeliveryModes(t, func(t *testing.T, delivery string) {
		r := New(t, Options{Kafka: kafka, ShortTimeouts: true})
		r.Env["CDCRELAY_DELIVERY"] = delivery
		r.MustRun("init")
		r.CreateTopic("compacted", 2, map[string]string{
			"cleanup.policy": "compact", "segment.ms": "500", "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": "100",
		})
		r.CreateTopic("brief", 2, map[string]string{"retention.ms": "1000", "segment.ms": "500"})
		var seen []kafkacheck.Finding
		// Each kill leaves duplicates or an aborted transaction, and each start has the watch read what was saved.
		for round := 0; round < 4 || !slices.Contains(seen, kafkacheck.Compaction) || !slices.Contains(seen, kafkacheck.Retention); round++ {
			if round == 30 {
				t.Fatalf("only %q were seen", seen)
			}
			relay := r.StartRelay()
			compacted, brief := r.StartSteadyWriter("compacted", 3), r.StartSteadyWriter("brief", 3)
			r.InsertMany(Load{Rows: 6000, AggregateType: "compacted", Keys: 50, Padding: 500, PerTransaction: 500})
			for range 4 {
				published := r.Published()
				Eventually(t, "more events are published", func() bool { return r.Published() > published })
				for _, group := range verifyKafka(r, 0).Groups {
					seen = append(seen, group.Finding)
				}
			}
			relay.Kill()
			compacted.Stop()
			brief.Stop()
			if logged := relay.Logs(lossLog); len(logged) > 0 {
				t.Fatalf("the relay reported %v", logged)
			}
		}
		r.StartRelay()
		r.WaitPublished(Value[int](r, `SELECT count(*) FROM outbox`))
		if report := verifyKafka(r, 0); !report.Proven || report.Present == 0 || int(report.Present+report.Expired) != r.Published() {
			t.Errorf("%+v", report)
		}
		r.MustExit(0, []string{"Events sent: 0"}, "replay", "--only-missing")
		wantReportedLosses(r, nil)
	})
}

// peakMemoryOf runs a command that must exit with the code, and returns the most memory that it was seen to hold.
func peakMemoryOf(r *Rig, code int, args ...string) (peak int64) {
	r.T.Helper()
	process := r.Start(args...)
	for ; process.Running(); time.Sleep(10 * time.Millisecond) {
		if now, err := stack.PeakRSS(process.PID()); err == nil {
			peak = now
		}
	}
	if result := process.WaitExit(Patience); result.Code != code {
		r.T.Fatalf("%q exited with %d", args, result.Code)
	}
	return peak
}

func TestLargeLossIsCheckedAndMendedInBoundedMemory(t *testing.T) {
	t.Parallel()
	const perTopic, memoryLimit = 50_000, 128 << 20
	r := New(t, Options{PlainBinary: true})
	r.Env["CDCRELAY_COMPRESSION"] = "zstd"
	r.MustRun("init")
	// The padding makes 200 MB of records that are tiny on the wire.
	r.Exec(`INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		SELECT 'type' || n % 2, 'key-' || n % 1000, 'Tested', to_jsonb(n || repeat('x', 2000)) FROM generate_series(1, 2 * $1::int) n`, perTopic)
	// A recovery gives all its events one LSN, which is the hardest case for finding their lines again.
	r.MustRecover(2 * perTopic)
	checking := peakMemoryOf(r, 0, "verify", "--kafka")

	deleteTopic(r, "type1")
	if report := verifyKafka(r, 1); report.Lost != perTopic || report.Present != perTopic || len(report.LostEvents) != 1000 {
		t.Fatalf("%d events are lost, %d present, and %d named", report.Lost, report.Present, len(report.LostEvents))
	}
	interrupted := r.Start("replay", "--only-missing", "--rate", "100")
	Eventually(t, "some offsets are recorded", func() bool { return Value[bool](r, `SELECT bool_or(out_of_order) FROM cdcrelay.ledger`) })
	interrupted.Signal(syscall.SIGINT)
	interrupted.MustFail(Patience, "sends what is still missing")
	mending := peakMemoryOf(r, 0, "replay", "--only-missing")
	wantLost(r, nil)

	ends, err := r.Admin.ListEndOffsets(t.Context(), r.Topic("type1"))
	Must(t, err)
	var records int64
	ends.Each(func(end kadm.ListedOffset) { records += end.Offset })
	t.Logf("verify --kafka held %d MiB, and replay --only-missing %d MiB", checking>>20, mending>>20)
	if records != perTopic || max(checking, mending) > memoryLimit {
		t.Errorf("the two replays sent %d records, and the commands held up to %d MiB", records, max(checking, mending)>>20)
	}
}
