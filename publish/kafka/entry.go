package kafka

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"unicode/utf8"

	"cdcrelay/event"
	"cdcrelay/publish"
)

const (
	entryFormat = 1
	// entryLines and publish.RecoveredIDLength keep an entry below Kafka's default size limit, whatever the ids.
	entryLines = 2048
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// line is how the ledger topic knows an event. It has no LSN, which a restored database would use again.
// Such a database also hands out its serial ids again, hence the checksum of the content.
type line struct {
	id       string
	checksum uint32
}

func lineOf(record *event.Record) line {
	var checksum uint32
	// Not the headers: a recovery gives an event another position.
	for _, part := range [][]byte{[]byte(record.ID), []byte(record.Topic), record.Key, record.Value} {
		checksum = crc32.Update(checksum+uint32(len(part)), castagnoli, part)
	}
	if len(record.ID) <= publish.RecoveredIDLength && utf8.ValidString(record.ID) {
		return line{id: record.ID, checksum: checksum}
	}
	// Through runes, so that bytes which are not UTF-8 come out as they will from JSON.
	id := []rune(record.ID)
	return line{id: string(id[:min(len(id), publish.RecoveredIDLength)]), checksum: checksum}
}

// entry is the value of a record in the ledger topic. It lists events of its own Kafka transaction.
type entry struct {
	Format    int      `json:"format"`
	IDs       []string `json:"ids"`
	Checksums []uint32 `json:"checksums"`
}

func encodeEntries(records []*event.Record) (values [][]byte) {
	for chunk := range slices.Chunk(records, entryLines) {
		e := entry{Format: entryFormat, IDs: make([]string, len(chunk)), Checksums: make([]uint32, len(chunk))}
		for i, record := range chunk {
			listed := lineOf(record)
			e.IDs[i], e.Checksums[i] = listed.id, listed.checksum
		}
		value, _ := json.Marshal(e) // Strings and numbers always marshal.
		values = append(values, value)
	}
	return values
}

func decodeEntry(value []byte) ([]line, error) {
	var e entry
	if err := json.Unmarshal(value, &e); err != nil || len(e.IDs) != len(e.Checksums) {
		return nil, fmt.Errorf("a record of %d bytes is not a ledger entry", len(value))
	}
	if e.Format != entryFormat {
		return nil, fmt.Errorf("an entry has format %d, and this release knows format %d", e.Format, entryFormat)
	}
	lines := make([]line, len(e.IDs))
	for i, id := range e.IDs {
		lines[i] = line{id: id, checksum: e.Checksums[i]}
	}
	return lines, nil
}
