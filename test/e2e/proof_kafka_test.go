//go:build servers

package e2e

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"cdcrelay/internal/inspect"
	"cdcrelay/internal/kafkacheck"
	. "cdcrelay/test/rig"
)

const (
	lossLog      = "Kafka has lost events that it acknowledged"
	lossEndedLog = "the report of lost events has ended"
	lossMetric   = "topics_with_lost_events"
)

type findingsByID = map[string]kafkacheck.Finding

func verifyKafka(r *Rig, code int, flags ...string) (report kafkacheck.Report) {
	r.T.Helper()
	Must(r.T, json.Unmarshal([]byte(r.MustExit(code, nil, append([]string{"verify", "--kafka", "--json"}, flags...)...).Stdout), &report))
	return report
}

// wantLost fails unless `verify --kafka` names exactly these events as lost, and finds all the others in Kafka.
func wantLost(r *Rig, want findingsByID) {
	r.T.Helper()
	report, got := verifyKafka(r, min(len(want), 1)), findingsByID{}
	for _, lost := range report.LostEvents {
		got[lost.ID] = lost.Finding
	}
	if !maps.Equal(got, want) || int(report.Lost) != len(want) || int(report.Present) != r.Published()-len(want) || report.Proven != (len(want) == 0) {
		r.T.Fatalf("want %v to be lost, and got %+v", want, report)
	}
}

// wantMended fails unless `replay --only-missing` sends exactly these events, after which nothing is lost.
func wantMended(r *Rig, lost findingsByID) {
	r.T.Helper()
	r.MustExit(0, []string{"after later events of their keys"}, "replay", "--only-missing")
	var resent []string
	for _, record := range r.Records() {
		if Header(record, "replay") != "" {
			resent = append(resent, Header(record, "id"))
		}
	}
	if slices.Sort(resent); !slices.Equal(resent, slices.Sorted(maps.Keys(lost))) {
		r.T.Fatalf("the replay sent %q, want %v", resent, lost)
	}
	wantLost(r, nil)
	r.MustExit(0, []string{"Events sent: 0"}, "replay", "--only-missing")
}

// publishSome has a running relay publish events of an aggregate type, and returns their ids in order.
func publishSome(r *Rig, aggregateType string, events int) []string {
	r.T.Helper()
	published := r.Published()
	ids := Column[string](r, `INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
		SELECT $1, 'key-' || n, 'Tested', to_jsonb(n) FROM generate_series(1, $2) n RETURNING id::text`, aggregateType, events)
	r.WaitPublished(published + events)
	return ids
}

func allFound(finding kafkacheck.Finding, ids []string) findingsByID {
	findings := findingsByID{}
	for _, id := range ids {
		findings[id] = finding
	}
	return findings
}

func deleteTopic(r *Rig, aggregateType string) {
	r.T.Helper()
	_, err := r.Admin.DeleteTopic(r.T.Context(), r.Topic(aggregateType))
	Must(r.T, err)
	Eventually(r.T, "the topic is gone", func() bool {
		topics, err := r.Admin.ListTopics(r.T.Context())
		return err == nil && !topics.Has(r.Topic(aggregateType))
	})
}

func wantReportedLosses(r *Rig, want map[string]kafkacheck.Finding) {
	r.T.Helper()
	Eventually(r.T, "status reports the losses", func() bool {
		got := map[string]kafkacheck.Finding{}
		for _, loss := range r.Status().Losses {
			got[loss.Topic] = kafkacheck.Finding(loss.Finding)
		}
		return maps.Equal(got, want)
	})
}

func TestEventsOfDeletedAndRemadeTopicsAreReportedNamedAndSentAgain(t *testing.T) {
	t.Parallel()
	inBothDeliveryModes(t, func(t *testing.T, delivery string) {
		r := New(t, Options{ShortTimeouts: true})
		r.Env["CDCRELAY_DELIVERY"] = delivery
		r.MustRun("init")
		relay := r.StartListening()
		publishSome(r, "kept", 5)
		lost := allFound(kafkacheck.TopicDeleted, publishSome(r, "deleted", 5))
		maps.Copy(lost, allFound(kafkacheck.TopicReplaced, publishSome(r, "remade", 5)))
		wantLost(r, nil)

		deleteTopic(r, "deleted")
		deleteTopic(r, "remade")
		r.CreateTopic("remade", 3, nil)
		// These take the very offsets of the lost ones, and more.
		publishSome(r, "remade", 10)
		wantLost(r, lost)
		relay.WaitLogCount(lossLog, 2)
		relay.WaitMetric(2, lossMetric)
		r.MustExit(1, []string{"Lost events:", "verify --kafka", "replay --only-missing"}, "status")
		dir := t.TempDir()
		writeFleetFile(t, dir, "shop", r.Env["CDCRELAY_DATABASE_URL"])
		r.MustExit(1, []string{"lost_events", "1 more topic"}, "status", "--fleet", dir, "--wait="+Patience.String())
		if report := verifyKafka(r, 0, "--from", *tracedFate(r, publishSome(r, "kept", 1)[0]).LSN); report.Present != 1 {
			t.Errorf("the last event alone gave %+v", report)
		}

		wantMended(r, lost)
		relay.WaitLogCount(lossEndedLog, 2)
		relay.WaitMetric(0, lossMetric)
		r.WaitStatus(inspect.Healthy, "")
		wantReportedLosses(r, nil)
	})
}

func TestRelayNoticesALossFromWhileItWasStopped(t *testing.T) {
	t.Parallel()
	r := New(t, Options{ShortTimeouts: true})
	r.MustRun("init")
	relay := r.StartRelay()
	mended := allFound(kafkacheck.TopicDeleted, publishSome(r, "mended", 3))
	remade := publishSome(r, "remade", 3)
	relay.Stop()
	deleteTopic(r, "mended")
	wantMended(r, mended)
	deleteTopic(r, "remade")
	r.CreateTopic("remade", 1, nil)

	relay = r.StartRelay()
	wantReportedLosses(r, map[string]kafkacheck.Finding{r.Topic("remade"): kafkacheck.TopicReplaced})
	relay.Stop()
	relay = r.StartRelay()
	relay.WaitLog(lossLog)
	r.MustExit(2, []string{"range"}, "verify", "--kafka", "--dismiss", "--from", "1s")
	r.MustExit(0, []string{"another record may be at its offset"}, "trace", remade[0])
	r.MustExit(1, []string{"no longer reports"}, "verify", "--kafka", "--dismiss")
	relay.WaitLog(lossEndedLog)
	wantReportedLosses(r, nil)

	// The topic's id still shows which offsets are stale. Each topic has one event of this key.
	for _, e := range tracedKey(r, "key-1").Events {
		if (e.Detail != nil) != (e.ID == remade[0]) || (tracedFate(r, e.ID).Detail != nil) != (e.ID == remade[0]) {
			t.Errorf("the event in %s has the detail %v", *e.Topic, e.Detail)
		}
	}
	records := mustErase(r, "key-1").Relays[0].Kafka
	if len(records) != 2 || records[0].Stale || !records[1].Stale {
		t.Errorf("erase lists %+v", records)
	}
}

func TestEventsWithoutOffsetsStayLostWhenTheOthersAreErased(t *testing.T) {
	t.Parallel()
	r := New(t, Options{ShortTimeouts: true})
	r.MustRun("init")
	relay := r.StartRelay()
	old := slices.Concat(publishSome(r, "order", 2), publishSome(r, "quiet", 1))
	publishSome(r, "cut", 1)
	relay.Stop()
	r.Exec(`UPDATE cdcrelay.ledger SET (topic_ids, topic_clusters, partitions, offsets, key_hashes) = (NULL, NULL, NULL, NULL, NULL);
		DELETE FROM cdcrelay.topic_ends; UPDATE cdcrelay.head SET topic_ends_seq = 0`)
	relay = r.StartRelay()
	r.Insert("order", alice, secretPayload)
	r.WaitPublished(5)
	Eventually(t, "the relay has noted the topics' ids", func() bool { return Value[int](r, `SELECT count(*) FROM cdcrelay.topic_ends`) == 3 })
	for _, name := range []string{"order", "quiet"} {
		deleteTopic(r, name)
		r.CreateTopic(name, 1, nil)
	}
	Eventually(t, "both losses are reported", func() bool { return len(r.Status().Losses) == 2 })
	relay.Stop()
	mustErase(r, alice)
	r.Exec(`DELETE FROM cdcrelay.retired WHERE outcome = 'erased'`)
	r.Exec(`INSERT INTO cdcrelay.losses (slot, topic, finding, seq) SELECT $1, $2, 'truncated', max(seq) FROM cdcrelay.ledger`, r.Slot, r.Topic("cut"))
	if report := verifyKafka(r, 1); int(report.Lost) != len(old) || report.Unchecked != 1 {
		t.Fatalf("%+v", report)
	}

	Must(t, ledgerOnNewSession(r).WithMendLock(t.Context(), func(context.Context) error {
		r.MustExit(1, []string{"another `cdcrelay replay --only-missing`"}, "replay", "--only-missing")
		return nil
	}))
	r.MustExit(0, []string{"Events sent: 3", "still reports a loss in " + r.Topic("cut")}, "replay", "--only-missing")
	wantReportedLosses(r, map[string]kafkacheck.Finding{r.Topic("cut"): kafkacheck.Truncated})
}

func TestOnlyMissingSendsFromTheArchiveAndSaysWhatItCannotSend(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	relay := r.StartRelay()
	withoutCopy, changed := publishSome(r, "order", 1)[0], publishSome(r, "order", 1)[0]
	publishSome(r, "invoice", 1)
	relay.Stop()
	relay = r.StartRelay("--archive", "1h")
	publishSome(r, "order", 2)
	r.Exec(`DELETE FROM outbox WHERE id <> $1`, changed)
	r.Exec(`UPDATE outbox SET payload = '"changed"'`)
	Eventually(t, "the lines of the deleted rows have left the ledger", func() bool {
		r.Insert("invoice", "a", "{}") // Cleanup looks only after new events.
		return Value[int](r, `SELECT coalesce(sum(cardinality(ids)), 0) FROM cdcrelay.retired`) == 4
	})
	relay.Stop()
	chart, err := ledgerOnNewSession(r).Throughput(t.Context(), time.Now().Add(-time.Hour), 2*time.Hour)
	if want := Value[int64](r, `SELECT sum(cardinality(ids)) FROM cdcrelay.history`); err != nil || len(chart) != 1 || chart[0].Events != want {
		t.Errorf("the chart has %v (%v), want %d events", chart, err, want)
	}
	deleteTopic(r, "order")

	if report := verifyKafka(r, 1); report.Lost != 4 {
		t.Fatalf("%+v", report)
	}
	r.MustExit(2, []string{"--into"}, "replay", "--only-missing", "--into", "elsewhere")
	r.MustExit(1, []string{"1 event has lost its row", withoutCopy, "--allow-changed"}, "replay", "--only-missing")
	r.MustExit(0, []string{"Events sent: 3"}, "replay", "--only-missing", "--allow-missing", "--allow-changed")
	if report := verifyKafka(r, 1); report.Lost != 1 || report.LostEvents[0].ID != withoutCopy {
		t.Errorf("%+v", report)
	}
}

func TestVerifyKafkaClaimsNoMoreThanItHasRead(t *testing.T) {
	t.Parallel()
	r := New(t, Options{})
	r.MustRun("init")
	r.MustExit(0, []string{"nothing was checked"}, "verify", "--kafka")
	r.MustExit(2, []string{"--kafka"}, "verify", "--from", "2h")
	topic := r.CreateTopic("order", 1, nil)
	r.StartRelay()
	old := publishSome(r, "order", 2)
	r.Exec(`UPDATE cdcrelay.ledger SET (topic_ids, topic_clusters, partitions, offsets, key_hashes) = (NULL, NULL, NULL, NULL, NULL)`)
	located := publishSome(r, "order", 5)

	var start kadm.Offsets
	start.AddOffset(topic, 0, 3, -1)
	deleted, err := r.Admin.DeleteRecords(t.Context(), start)
	Must(t, err)
	Must(t, deleted.Error())
	other := r.KafkaClient(kgo.TransactionalID(r.Name))
	defer other.Close()
	Must(t, other.BeginTransaction())
	Must(t, other.ProduceSync(t.Context(), &kgo.Record{Topic: topic}).FirstErr())
	located = append(located, publishSome(r, "order", 1)...)

	want := []kafkacheck.Group{
		{Topic: topic, Finding: kafkacheck.NoOffset, Events: 2},
		{Topic: topic, Finding: kafkacheck.OpenTransaction, Events: 1},
		{Topic: topic, Finding: kafkacheck.Retention, Events: 1},
	}
	if report := verifyKafka(r, 0); !slices.Equal(report.Groups, want) || report.Present != 4 || report.Proven {
		t.Errorf("%+v", report)
	}
	Must(t, other.EndTransaction(t.Context(), kgo.TryAbort))
	r.MustExit(0, []string{"In Kafka:    5", "nothing is known of the 2 events"}, "verify", "--kafka")
	r.MustExit(0, []string{"Events sent: 0"}, "replay", "--only-missing")

	// Events without an offset can still be seen to have gone with their topic.
	deleteTopic(r, "order")
	r.CreateTopic("order", 1, nil)
	lost := allFound(kafkacheck.TopicReplaced, append(old, located...))
	wantLost(r, lost)
	r.MustRun("replay", "--only-missing")
	wantLost(r, nil)
}
