package store

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

// lineColumns are the ledger's arrays that have one element for each event. Writing an entry and shortening one both go by
// this list, so a new array needs only its name here and its values in entryColumns. An entry that lacks an array has NULL
// or an empty one.
var lineColumns = []string{
	"ids", "lsns", "indexes", "commit_times", "topic_numbers", "checksums", "payload_checksums", "placements",
	"partitions", "offsets", "key_hashes",
	"routing_checksums", "payload_types",
}

// joinColumns formats each column's name, which the format calls %[1]s, and puts commas between the results.
func joinColumns(columns []string, format string) string {
	parts := make([]string, len(columns))
	for i, column := range columns {
		parts[i] = fmt.Sprintf(format, column)
	}
	return strings.Join(parts, ", ")
}

// noPartition stands in the partitions column for a location that is not known.
const noPartition = -1

// entryColumns returns the values of the entry that lists these receipts, by column.
func entryColumns(receipts []event.Receipt) pgx.StrictNamedArgs {
	n, idBytes := len(receipts), 0
	for i := range receipts {
		idBytes += len(receipts[i].ID)
	}
	var (
		ids                                              = newArray(pgtype.TextOID, n, idBytes)
		commitTimes                                      = newTimeArray(n)
		lsns, indexes, offsets, keyHashes                = newInt8Array(n), newInt8Array(n), newInt8Array(n), newInt8Array(n)
		topicNumbers, checksums, payloadSums, partitions = newInt4Array(n), newInt4Array(n), newInt4Array(n), newInt4Array(n)
		topics                                           topicList
		span                                             extent
	)
	for i := range receipts {
		r := &receipts[i]
		partition, offset := storedLocation(r.Location)
		ids.addText(r.ID)
		lsns.addInt8(int64(r.Position.LSN))
		indexes.addInt8(int64(r.Position.Index))
		commitTimes.addTime(r.CommitTime)
		topicNumbers.addInt4(topics.number(r.Topic, r.Location))
		checksums.addInt4(int32(r.Checksum))
		payloadSums.addInt4(int32(r.PayloadChecksum))
		partitions.addInt4(partition)
		offsets.addInt8(offset)
		keyHashes.addInt8(int64(r.KeyHash))
		span.add(extent{1, r.Position.LSN, r.Position.LSN, r.CommitTime, r.CommitTime})
	}
	routings, payloadTypes := basesOf(receipts)
	return pgx.StrictNamedArgs{
		"routing_checksums": routings, "payload_types": payloadTypes,
		"epoch": receipts[0].Position.Epoch, "min_lsn": span.minLSN, "max_lsn": span.maxLSN,
		"min_commit": span.minCommit, "max_commit": span.maxCommit,
		"routing_checksum": int32(receipts[0].Basis.Routing), "payload_type": receipts[0].Basis.PayloadType,
		"out_of_order": slices.ContainsFunc(receipts, func(r event.Receipt) bool { return r.Location.Recovered }),
		"topics":       topics.names, "topic_ids": topics.ids, "topic_clusters": topics.clusters,

		"ids": ids, "lsns": lsns, "indexes": indexes, "commit_times": commitTimes, "topic_numbers": topicNumbers,
		"checksums": checksums, "payload_checksums": payloadSums, "placements": placementsOf(receipts),
		"partitions": partitions, "offsets": offsets, "key_hashes": keyHashes,
	}
}

func storedLocation(location event.Location) (partition int32, offset int64) {
	if !location.Known() {
		return noPartition, event.NoOffset
	}
	return location.Partition, location.Offset
}

// placementsOf returns an entry's placements column. It is empty in the usual case, in which no row sets a partition or a timestamp.
func placementsOf(receipts []event.Receipt) []int32 {
	if !slices.ContainsFunc(receipts, func(r event.Receipt) bool { return r.Placement != event.NotPlaced }) {
		return []int32{}
	}
	placements := make([]int32, len(receipts))
	for i, receipt := range receipts {
		placements[i] = int32(receipt.Placement)
	}
	return placements
}

// basesOf returns an entry's columns routing_checksums and payload_types. They are empty if all its events have one basis.
func basesOf(receipts []event.Receipt) (routings []int32, payloadTypes []uint32) {
	if !slices.ContainsFunc(receipts, func(r event.Receipt) bool { return r.Basis != receipts[0].Basis }) {
		return []int32{}, []uint32{}
	}
	routings, payloadTypes = make([]int32, len(receipts)), make([]uint32, len(receipts))
	for i := range receipts {
		routings[i], payloadTypes[i] = int32(receipts[i].Basis.Routing), receipts[i].Basis.PayloadType
	}
	return routings, payloadTypes
}

// topicList builds an entry's columns topics, topic_ids and topic_clusters, which have one element for each topic.
type topicList struct {
	names, clusters []string
	ids             [][16]byte
	numbers         map[namedTopic]int32
}

type namedTopic struct {
	name string
	event.TopicInstance
}

// number returns the topic's subscript, and lists the topic if it is new.
func (l *topicList) number(name string, location event.Location) int32 {
	topic := namedTopic{name: name}
	if location.Known() {
		topic.TopicInstance = *location.Instance
	}
	number, listed := l.numbers[topic]
	if !listed {
		if l.numbers == nil {
			l.numbers = map[namedTopic]int32{}
		}
		l.names, l.clusters, l.ids = append(l.names, name), append(l.clusters, topic.Cluster), append(l.ids, topic.ID)
		number = int32(len(l.names))
		l.numbers[topic] = number
	}
	return number
}
