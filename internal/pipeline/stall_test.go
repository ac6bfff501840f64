package pipeline

import (
	"slices"
	"testing"
	"time"

	"cdcrelay/event"
	"cdcrelay/publish"
)

func TestDelayIsWrittenOnlyWhenItChanges(t *testing.T) {
	start := time.Unix(1e9, 0)
	first := event.Position{LSN: 1}
	stuck := func(topic string) publish.Report {
		return publish.Report{Unavailable: []publish.UnavailableTopic{{Topic: topic, Fault: &event.Fault{Detail: " " + topic}}}}
	}
	// Each scenario gives what the relay sees at a second, for ten seconds.
	for name, scenario := range map[string]struct {
		at     func(second int, now time.Time) (Delivery, event.Position, publish.Report)
		writes []string
	}{
		"idle": {func(int, time.Time) (d Delivery, p event.Position, r publish.Report) { return }, nil},
		"flowing": {func(second int, now time.Time) (Delivery, event.Position, publish.Report) {
			return Delivery{Oldest: now}, event.Position{LSN: event.LSN(second)}, publish.Report{}
		}, nil},
		"an outage that ends": {func(second int, _ time.Time) (d Delivery, p event.Position, r publish.Report) {
			if second < 8 {
				d, p = Delivery{Oldest: start}, first
			}
			return
		}, []string{"kafka", ""}},
		"two missing topics": {func(second int, _ time.Time) (Delivery, event.Position, publish.Report) {
			return Delivery{Oldest: start}, first, stuck([]string{"a", "b"}[second%2])
		}, []string{"topic"}},
		"a full parking": {func(int, time.Time) (Delivery, event.Position, publish.Report) {
			return Delivery{WaitingFor: ForParking, Oldest: start}, event.Position{}, publish.Report{}
		}, []string{"parking"}},
		"old events that are acknowledged between ticks": {func(second int, now time.Time) (d Delivery, p event.Position, r publish.Report) {
			if second < 2 {
				r.Acknowledged = []*event.Record{{Event: event.Event{CommitTime: now.Add(-time.Hour)}}}
			}
			return
		}, []string{"backlog", "backlog", ""}},
	} {
		note := stallTracker{brokerLabel: "kafka", upToDate: true}
		var writes []string
		for second := range 10 {
			now := start.Add(time.Duration(second) * time.Second)
			delivery, oldest, report := scenario.at(second, now)
			delivery.At = now
			note.noteReport(report, now)
			note.parkingFull = delivery.WaitingFor == ForParking
			if note.observe(delivery, oldest); !note.upToDate {
				writes, note.upToDate = append(writes, note.delay.For), true
			}
		}
		if !slices.Equal(writes, scenario.writes) {
			t.Errorf("%s: wrote %q, want %q", name, writes, scenario.writes)
		}
	}
}
