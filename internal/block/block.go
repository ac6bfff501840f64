// Package block packs events into the compressed blocks that the archive and the spool store in Postgres.
//
// A block needs nothing else to be read. Its bytes are:
//
//	version    1 byte
//	size       8 bytes: the length of the items before compression
//	items      one zstd frame
//	checksum   4 bytes: the CRC-32C of all the above
//
// Each item is a kind, a length and that many bytes. A layout item describes the event items that follow it, up to the
// next layout item. Numbers inside items are varints. An event's LSN and commit time are given as the difference from
// those of the event before it, which is small.
//
// Stored blocks outlive a release, so any change to these bytes needs a new version.
package block

import "hash/crc32"

const (
	version = 1

	headerSize   = 1 + 8
	checksumSize = 4

	layoutItem = 'L'
	eventItem  = 'E'

	// window is how far back the compressor looks for repeats. It sets the memory that both directions need.
	window = 128 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)
