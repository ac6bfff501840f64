package kafka

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"unicode/utf8"
	"unsafe"

	"cdcrelay/event"
	"cdcrelay/publish"
)

const (
	entryFormat = 1
	// maxEntryEvents and publish.RecoveredIDLength keep a topic entry below Kafka's default size limit, whatever the ids.
	maxEntryEvents = 2048
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// listedEvent is how a topic entry identifies an event. It has no LSN, because a restored database would use that again.
// Such a database also hands out its serial ids again, which is why there is a checksum of the content.
type listedEvent struct {
	id       string
	checksum uint32
}

func listedEventOf(record *event.Record) listedEvent {
	var checksum uint32
	value := record.Value
	if record.Subject != "" { // The next process may encode the payload under a newer schema.
		checksum, value = record.PayloadChecksum, nil
	}
	// The headers are left out, because they hold the position, and `cdcrelay recover` gives an event another one.
	for _, part := range [][]byte{readOnly(record.ID), readOnly(record.Topic), record.Key, value} {
		checksum = crc32.Update(checksum+uint32(len(part)), castagnoli, part)
	}
	if len(record.ID) <= publish.RecoveredIDLength && utf8.ValidString(record.ID) {
		return listedEvent{id: record.ID, checksum: checksum}
	}
	// Converting to runes replaces the bytes that are not UTF-8, just as the round trip through JSON will.
	id := []rune(record.ID)
	return listedEvent{id: string(id[:min(len(id), publish.RecoveredIDLength)]), checksum: checksum}
}

// readOnly returns a string's bytes without the copy that a conversion would make for each event.
func readOnly(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }

// topicEntry is the value of a record in the ledger topic. It lists events of its own Kafka transaction.
type topicEntry struct {
	Format    int      `json:"format"`
	IDs       []string `json:"ids"`
	Checksums []uint32 `json:"checksums"`
	// The events' locations, which the first release did not write. TopicNumbers are indexes of TopicIDs.
	TopicIDs     [][]byte `json:"topic_ids,omitempty"`
	TopicNumbers []int    `json:"topic_numbers,omitempty"`
	Partitions   []int32  `json:"partitions,omitempty"`
	Offsets      []int64  `json:"offsets,omitempty"`
}

// encodeEntry lists as many of the acknowledged records as fit in about byteLimit, and at least one. It returns how many.
func encodeEntry(records []*event.Record, byteLimit int) (value []byte, count int) {
	// eventFraming is the digits of an event's numbers, with the quotes and commas. topicFraming is an id in base64.
	const eventFraming, topicFraming = 36, 27
	most := min(len(records), maxEntryEvents)
	e := topicEntry{
		Format: entryFormat, IDs: make([]string, 0, most), Checksums: make([]uint32, 0, most),
		TopicNumbers: make([]int, 0, most), Partitions: make([]int32, 0, most), Offsets: make([]int64, 0, most),
	}
	numbers := map[*event.TopicInstance]int{}
	for _, record := range records[:most] {
		listed, at := listedEventOf(record), record.Location
		number, numbered := numbers[at.Instance]
		if !numbered {
			byteLimit -= topicFraming
		}
		if byteLimit -= eventFraming + len(listed.id); byteLimit < 0 && len(e.IDs) > 0 {
			break
		}
		if !numbered {
			number = len(e.TopicIDs)
			numbers[at.Instance], e.TopicIDs = number, append(e.TopicIDs, at.Instance.ID[:])
		}
		e.IDs, e.Checksums = append(e.IDs, listed.id), append(e.Checksums, listed.checksum)
		e.TopicNumbers, e.Partitions, e.Offsets = append(e.TopicNumbers, number), append(e.Partitions, at.Partition), append(e.Offsets, at.Offset)
	}
	value, _ = json.Marshal(e) // Strings and numbers always marshal.
	return value, len(e.IDs)
}

// decodeEntry returns the events that a topic entry of this cluster lists, with their locations where it has them.
func decodeEntry(value []byte, cluster string) (map[listedEvent]event.Location, error) {
	var e topicEntry
	if err := json.Unmarshal(value, &e); err != nil || !e.wellFormed() {
		return nil, fmt.Errorf("a record of %d bytes is not a ledger entry", len(value))
	}
	if e.Format != entryFormat {
		return nil, fmt.Errorf("an entry has format %d, and this release knows format %d", e.Format, entryFormat)
	}
	instances := make([]event.TopicInstance, len(e.TopicIDs))
	for i, id := range e.TopicIDs {
		instances[i].Cluster = cluster
		copy(instances[i].ID[:], id)
	}
	events := make(map[listedEvent]event.Location, len(e.IDs))
	for i, id := range e.IDs {
		at := event.Location{Recovered: true}
		if len(e.Offsets) > 0 {
			at = event.Location{Instance: &instances[e.TopicNumbers[i]], Partition: e.Partitions[i], Offset: e.Offsets[i], Recovered: true}
		}
		events[listedEvent{id: id, checksum: e.Checksums[i]}] = at
	}
	return events, nil
}

func (e *topicEntry) wellFormed() bool {
	located := len(e.Offsets)
	return len(e.Checksums) == len(e.IDs) && (located == 0 || located == len(e.IDs)) &&
		len(e.Partitions) == located && len(e.TopicNumbers) == located &&
		!slices.ContainsFunc(e.TopicNumbers, func(number int) bool { return number < 0 || number >= len(e.TopicIDs) })
}
