package pipeline

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"cdcrelay/event"
	"cdcrelay/publish"
)

func (w *world) blame(cause event.WaitCause, certainty publish.Certainty) {
	w.reply(fakeReply{report: publish.Report{Blockage: &publish.Blockage{Obstacle: event.Obstacle{Cause: cause, Fix: "mend it"}, Certainty: certainty}}})
}

func (w *world) wantCause(cause event.WaitCause) {
	w.Helper()
	delivery, _ := w.job.Monitor.Snapshot()
	want(w, "the monitor's cause", delivery.Cause, cause)
	want(w, "the head's cause", w.db.delay.Cause, cause)
}

func TestTheMostCertainCauseReachesTheMonitorTheHeadAndTheLog(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		w.transaction(100, "a1")
		w.tick(3)
		w.wantCause(event.NoAnswer)
		w.blame(event.StaleMetadata, publish.Possible)
		w.blame(event.TooFewReplicas, publish.Certain)
		w.blame(event.Unreachable, publish.Likely)
		w.tick(9)
		w.wantCause(event.TooFewReplicas)
		want(w, "lines with the cause", strings.Count(w.logged.String(), `cause=too_few_replicas`), 1)
		w.blame(event.Unreachable, publish.Likely)
		w.tick(1)
		w.wantCause(event.Unreachable)

		w.acknowledge("a1")
		w.tick(3)
		w.wantCause("")
		w.transaction(200, "a2")
		w.tick(3)
		w.wantCause(event.NoAnswer)
	})
}

func TestSlowdownExplainsABacklogThatMoves(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		w.transaction(100, "a1", "a2", "a3", "a4", "a5", "a6", "a7", "a8", "a9")
		for i := 1; i <= 8; i++ {
			slowdown := &publish.Slowdown{Obstacle: event.Obstacle{Cause: event.Quota}, Lasts: 2 * time.Second}
			w.reply(fakeReply{report: publish.Report{Acknowledged: w.take("a" + strconv.Itoa(i)), Slowdown: slowdown}})
			w.tick(1)
		}
		w.wantCause(event.Quota)
	})
}

func TestTopicCountsAreBoundedAndNameNoIllegalTopic(t *testing.T) {
	var monitor Monitor
	parked := func(topic string, cause event.Cause) *event.Record {
		return &event.Record{Topic: topic, Fault: &event.Fault{Cause: cause}}
	}
	monitor.committed(event.Changes{Parked: []*event.Record{
		parked("a secret", event.IllegalTopic), parked("a secret", event.Held), parked("0", event.TooLarge), parked("0", event.Held),
	}})
	var records []*event.Record
	for i := range 2000 {
		records = append(records, &event.Record{Topic: strconv.Itoa(i / 2)})
	}
	monitor.acknowledged(records, time.Now())
	if allocations := testing.AllocsPerRun(1, func() { monitor.acknowledged(records, time.Now()) }); allocations > 0 {
		t.Errorf("counting allocates %v times", allocations)
	}
	counts, published := map[string]TopicCount{}, uint64(0)
	for _, count := range monitor.TopicCounts() {
		counts[count.Topic], published = count, published+count.Published
	}
	if len(counts) > maxCountedTopics+1 || published != 6000 || counts["0"] != (TopicCount{"0", 6, 2}) || counts[OtherTopics].Parked != 2 {
		t.Errorf("%d topics with %d events; the first has %v, and the others %v", len(counts), published, counts["0"], counts[OtherTopics])
	}
}

func (w *world) reportMissing(topic string, elapsed time.Duration) {
	missing := publish.UnavailableTopic{Topic: topic, Fault: &event.Fault{Cause: event.TopicMissing}, For: elapsed}
	w.reply(fakeReply{report: publish.Report{Unavailable: []publish.UnavailableTopic{missing}}})
}

func TestParkedTopicIsNotBlamedForTheWaitOfOtherEvents(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		w.transaction(100, "a1")
		for range 4 {
			w.reportMissing("invoices", time.Hour) // So ends each probe of a topic whose events are parked.
			w.blame(event.QueueFull, publish.Likely)
			w.tick(1)
		}
		w.wantCause(event.QueueFull)
		w.reportMissing("orders", time.Second)
		w.tick(1)
		w.wantCause(event.WaitCause(event.TopicMissing))
	})
}

func TestRetryThatTheBrokerDoesNotTakeIsAWait(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		w.transaction(100, "a1")
		w.refuse("a1")
		w.tick(2)
		w.request("a1", event.Retry)
		w.tick(4)
		w.wantInFlight("a1")
		w.wantCause("")
		w.blame(event.QueueFull, publish.Likely)
		for range 3 {
			w.tick(1)
			w.wantCause(event.QueueFull)
		}
		w.acknowledge("a1")
		w.tick(2)
		w.wantCause("")
	})
}
