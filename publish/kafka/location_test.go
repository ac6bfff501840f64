package kafka

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"cdcrelay/event"
)

func locations(records []*event.Record) string {
	var texts []string
	for _, record := range records {
		texts = append(texts, fmt.Sprintf("%d@%d", record.Location.Partition, record.Location.Offset))
	}
	return strings.Join(texts, " ")
}

func TestAcknowledgedRecordsHaveTheirLocations(t *testing.T) {
	f := newFake(t, kfake.SeedTopics(1, orders))
	d := f.drive()
	d.add(orders, "a", 1)
	d.drain()
	d.add(orders, "a", 1)
	d.add(orders, "b", 1)
	d.drain()
	equal(t, "locations", locations(d.acknowledged), "0@0 0@1 0@2")
	equal(t, "topic", *d.acknowledged[2].Location.Instance, event.TopicInstance{Cluster: fakeID, ID: f.TopicInfo(orders).TopicID})
}

func TestRecoveredEventHasTheLocationOfItsCommittedCopy(t *testing.T) {
	f := newTransactionalFake(t)
	old := f.driveTransactions()
	f.refuse(kmsg.EndTxn, "", kerr.InvalidTxnState, 1)
	first := old.add(orders, "a", 1)
	old.drain()
	old.Close()
	equal(t, "offset after an aborted copy and its marker", first.Location.Offset, 2)

	d := f.driveTransactions()
	again := d.add(orders, "a", 1)
	d.drain()
	equal(t, "location", locations(d.acknowledged), locations(old.acknowledged))
	equal(t, "topic", *again.Location.Instance, *first.Location.Instance)
}

func TestTopicEntryOfTheFirstReleaseOpensWithoutLocations(t *testing.T) {
	events, err := decodeEntry([]byte(`{"format":1,"ids":["a","b"],"checksums":[7,8]}`), fakeID)
	must(t, err)
	location, listed := events[listedEvent{id: "b", checksum: 8}]
	if len(events) != 2 || !listed || location.Known() {
		t.Errorf("the entry gave %v", events)
	}
	const pointsPastItsTopics = `{"format":1,"ids":["a"],"checksums":[7],"topic_numbers":[0],"partitions":[0],"offsets":[0]}`
	if _, err := decodeEntry([]byte(pointsPastItsTopics), fakeID); err == nil {
		t.Error("a damaged entry was accepted")
	}
}
