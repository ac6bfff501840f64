package event

import (
	"encoding/binary"
	"hash/crc32"
)

// maxScratch is the largest buffer that a Checksummer keeps, so that one huge row does not hold memory for ever.
const maxScratch = 64 << 10

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksummer computes Record.Checksum, for a record that is to be sent or one that was read back from Kafka. It reuses a
// buffer, so only one goroutine may use it.
type Checksummer struct{ scratch []byte }

// Sum covers the record's topic, key, headers and value. The ledger stores it, so the bytes that it covers must never
// change. Each field follows its length. The small fields are copied into one buffer first, because CRC-32C is fast only on
// long runs.
func (c *Checksummer) Sum(record *Record) uint32 {
	if record.Subject != "" {
		return c.SumEncoded(record)
	}
	return c.sum(record, record.Value)
}

// SumEncoded is Sum for a record whose value is in a schema registry's wire format, or is going to be. It covers only that
// format's first byte, so that neither a new schema id nor the order of a map changes it.
func (c *Checksummer) SumEncoded(record *Record) uint32 { return c.sum(record, wireFormatMark) }

var wireFormatMark = []byte{0}

// LooksEncoded reports whether the value begins as the wire format of a schema registry does: with 0 and a schema id.
func (r *Record) LooksEncoded() bool { return len(r.Value) >= 5 && r.Value[0] == wireFormatMark[0] }

func (c *Checksummer) sum(record *Record, value []byte) uint32 {
	framed := binary.AppendUvarint(c.scratch[:0], uint64(len(record.Topic)))
	framed = append(framed, record.Topic...)
	framed = append(appendLength(framed, record.Key), record.Key...)
	framed = binary.AppendUvarint(framed, uint64(len(record.Headers)))
	for _, header := range record.Headers {
		framed = append(appendLength(framed, header.Key), header.Key...)
		framed = append(appendLength(framed, header.Value), header.Value...)
	}
	framed = appendLength(framed, value)
	if cap(framed) <= maxScratch {
		c.scratch = framed
	}
	return crc32.Update(crc32.Checksum(framed, castagnoli), castagnoli, value)
}

// appendLength writes 0 for null, and otherwise one more than the length.
func appendLength(framed, value []byte) []byte {
	if value == nil {
		return append(framed, 0)
	}
	return binary.AppendUvarint(framed, uint64(len(value))+1)
}

// PayloadChecksum computes Record.PayloadChecksum from the key and the payload as Postgres prints them.
func PayloadChecksum(key, payload []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli)+uint32(len(key)), castagnoli, payload)
}
