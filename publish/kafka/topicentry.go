package kafka

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"unicode/utf8"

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
	// The headers are left out, because they hold the position, and `cdcrelay recover` gives an event another one.
	for _, part := range [][]byte{[]byte(record.ID), []byte(record.Topic), record.Key, record.Value} {
		checksum = crc32.Update(checksum+uint32(len(part)), castagnoli, part)
	}
	if len(record.ID) <= publish.RecoveredIDLength && utf8.ValidString(record.ID) {
		return listedEvent{id: record.ID, checksum: checksum}
	}
	// Converting to runes replaces the bytes that are not UTF-8, just as the round trip through JSON will.
	id := []rune(record.ID)
	return listedEvent{id: string(id[:min(len(id), publish.RecoveredIDLength)]), checksum: checksum}
}

// topicEntry is the value of a record in the ledger topic. It lists events of its own Kafka transaction.
type topicEntry struct {
	Format    int      `json:"format"`
	IDs       []string `json:"ids"`
	Checksums []uint32 `json:"checksums"`
}

// encodeEntry lists as many of the records as fit in about byteLimit, and at least one. It returns how many.
func encodeEntry(records []*event.Record, byteLimit int) (value []byte, count int) {
	// eventFraming is a checksum's digits, with the quotes and commas.
	const eventFraming = 14
	most := min(len(records), maxEntryEvents)
	e := topicEntry{Format: entryFormat, IDs: make([]string, 0, most), Checksums: make([]uint32, 0, most)}
	for _, record := range records[:most] {
		listed := listedEventOf(record)
		if byteLimit -= eventFraming + len(listed.id); byteLimit < 0 && len(e.IDs) > 0 {
			break
		}
		e.IDs, e.Checksums = append(e.IDs, listed.id), append(e.Checksums, listed.checksum)
	}
	value, _ = json.Marshal(e) // Strings and numbers always marshal.
	return value, len(e.IDs)
}

func decodeEntry(value []byte) ([]listedEvent, error) {
	var e topicEntry
	if err := json.Unmarshal(value, &e); err != nil || len(e.IDs) != len(e.Checksums) {
		return nil, fmt.Errorf("a record of %d bytes is not a ledger entry", len(value))
	}
	if e.Format != entryFormat {
		return nil, fmt.Errorf("an entry has format %d, and this release knows format %d", e.Format, entryFormat)
	}
	events := make([]listedEvent, len(e.IDs))
	for i, id := range e.IDs {
		events[i] = listedEvent{id: id, checksum: e.Checksums[i]}
	}
	return events, nil
}
