package event

import (
	"encoding/binary"
	"hash/crc32"
)

// Placement is a checksum of the partition and the timestamp that a row sets, which Record.Checksum does not cover.
type Placement uint32

// A checksum is always odd, so it is neither of these.
const (
	// NotPlaced records leave their partition to the key, and their timestamp to the time of sending.
	NotPlaced Placement = 0
	// PlacementUnknown stands for an event that was published before the ledger kept placements.
	PlacementUnknown Placement = 2
)

// Placement computes the record's placement. The ledger stores it, so the bytes that it covers must never change.
func (r *Record) Placement() Placement {
	if r.Partition == nil && r.Timestamp == nil {
		return NotPlaced
	}
	var framed []byte
	if r.Partition != nil {
		framed = binary.BigEndian.AppendUint32(append(framed, 'p'), uint32(*r.Partition))
	}
	if r.Timestamp != nil {
		framed = binary.BigEndian.AppendUint64(append(framed, 't'), uint64(r.Timestamp.UnixMilli()))
	}
	return Placement(crc32.ChecksumIEEE(framed)<<1 | 1)
}
