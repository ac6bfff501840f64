package kafkacheck

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"cdcrelay/event"
	"cdcrelay/internal/store"
	"cdcrelay/publish/kafka"
)

const orders = "orders"

// instances are named by a letter. The relay writes ? when it has seen offsets go back, and has yet to learn the topic's id.
var instances = map[byte]*event.TopicInstance{
	'a': {Cluster: "first", ID: event.TopicID{1}},
	'b': {Cluster: "first", ID: event.TopicID{2}},
	'?': {Cluster: "first"},
	'x': {Cluster: "second", ID: event.TopicID{3}},
}

// feed gives the ends entries of one partition. A space parts the events, a comma the entries, and a + the parts of one entry.
func feed(e *ends, entries string) {
	for entry := range strings.SplitSeq(entries, ",") {
		seq := e.seq + 1
		for part := range strings.SplitSeq(entry, "+") {
			e.beginPart(seq)
			for written := range strings.FieldsSeq(part) {
				at := event.Location{Instance: instances[written[0]]}
				_, _ = fmt.Sscan(written[1:], &at.Offset)
				e.add(orders, at)
			}
		}
	}
}

func TestLossesThatShowInTheLedger(t *testing.T) {
	for entries, want := range map[string]Finding{
		"a0 a1, a2 a9":       "",
		"a0, a1 a4 + a2 a3":  "",
		"a5, a-1, a6":        "",
		"?0, a1, ?2":         "",
		"a0 a1, a1":          Truncated,
		"a0 a1 a0":           Truncated,
		"a5, a6 + a3":        Truncated,
		"a5, ?0 ?1, b2":      TopicReplaced,
		"a5, b9":             TopicReplaced,
		"a5, x0":             OtherCluster,
		"a0 a1, a4 + a2, a3": Truncated,
	} {
		e := newEnds(nil, 0)
		if feed(e, entries); e.losses[orders] != want {
			t.Errorf("%s: found %q, want %q", entries, e.losses[orders], want)
		}
	}
}

func logOf(instance byte, ends ...int64) *kafka.TopicLog {
	log := &kafka.TopicLog{Instance: *instances[instance]}
	for _, end := range ends {
		log.Partitions = append(log.Partitions, kafka.PartitionLog{End: end})
	}
	return log
}

func TestLossesThatShowInKafkaAreFoundOnceAcrossARestart(t *testing.T) {
	down := errors.New("no leader")
	for name, c := range map[string]struct {
		log  *kafka.TopicLog
		want Finding
		// later are entries that must not raise the same loss again.
		later string
	}{
		"sound":              {logOf('a', 6), "", "a6"},
		"written by others":  {logOf('a', 60, 1), "", "a60"},
		"without a leader":   {&kafka.TopicLog{Instance: *instances['a'], Partitions: []kafka.PartitionLog{{Err: down}}}, "", "a6"},
		"not to be told of":  {&kafka.TopicLog{Err: kafka.ErrDenied}, "", "a6"},
		"cut short":          {logOf('a', 5), Truncated, "a3 a4"},
		"made anew and long": {logOf('b', 60), TopicReplaced, "a6, b0"},
		"deleted":            {&kafka.TopicLog{Missing: true, Instance: *instances['?']}, TopicDeleted, "a6, b0"},
	} {
		before := newEnds(nil, 0)
		feed(before, "a4 a5")
		saved, _ := before.unsaved()
		e := newEnds(saved, before.seq)
		if e.accept(orders, c.log); e.losses[orders] != c.want {
			t.Errorf("%s: found %q, want %q", name, e.losses[orders], c.want)
		}
		if _, losses := e.unsaved(); (len(losses) == 1) != (c.want != "") {
			t.Errorf("%s: %v would be saved", name, losses)
		}
		e.saved(0)
		if feed(e, c.later); len(e.losses) > 0 {
			t.Errorf("%s: later events gave %v", name, e.losses)
		}
	}
}

func TestMendedTopicIsWatchedFromItsMendingOn(t *testing.T) {
	e := newEnds([]store.TopicEnds{{Topic: orders, Instance: *instances['b'], Seq: 2}}, 0)
	if feed(e, "a4 a5, ?0, b1"); len(e.losses) > 0 {
		t.Errorf("the entries from before the mending gave %v", e.losses)
	}
	if feed(e, "b1"); e.losses[orders] != Truncated {
		t.Errorf("a later loss gave %v", e.losses)
	}
}
