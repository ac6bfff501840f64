package block

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"sync"

	"github.com/klauspost/compress/zstd"

	"cdcrelay/event"
)

// compressors is a pool, so that a relay which writes no blocks holds no compressor.
var compressors = sync.Pool{New: func() any {
	compressor, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(window), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true))
	if err != nil {
		panic(err) // The options are constants.
	}
	return compressor
}}

// Encode packs events into a block, in the order given. Each must have a layout, and a value for each of its columns.
// Values go straight to the compressor, so even a huge one is not copied first. Encode is safe for concurrent use.
func Encode(events []event.Event) []byte {
	out := bytes.NewBuffer(make([]byte, headerSize, 4<<10))
	w := writer{compressor: compressors.Get().(*zstd.Encoder)}
	w.compressor.Reset(out)
	previous := &event.Event{}
	for i := range events {
		next := &events[i]
		if next.Layout != previous.Layout {
			w.writeLayout(next.Layout)
		}
		w.writeEvent(next, previous)
		previous = next
	}
	_ = w.compressor.Close() // Writing to a bytes.Buffer cannot fail.
	w.compressor.Reset(nil)
	compressors.Put(w.compressor)

	data := out.Bytes()
	data[0] = version
	binary.BigEndian.PutUint64(data[1:], w.written)
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

type writer struct {
	compressor *zstd.Encoder
	written    uint64
	// frame and fields are scratch space, reused for each item.
	frame, fields []byte
}

func (w *writer) writeLayout(layout *event.Layout) {
	fields := binary.AppendUvarint(w.fields[:0], uint64(layout.Table))
	fields = binary.AppendUvarint(fields, uint64(len(layout.Columns)))
	for _, column := range layout.Columns {
		fields = binary.AppendUvarint(fields, uint64(column.Type))
		fields = binary.AppendUvarint(fields, uint64(len(column.Name)))
		fields = append(fields, column.Name...)
	}
	fields = binary.AppendUvarint(fields, uint64(len(layout.Modifiers)))
	for _, modifier := range layout.Modifiers {
		fields = binary.AppendVarint(fields, int64(modifier))
	}
	w.beginItem(layoutItem, append(fields, layout.Label...), 0)
}

// writeEvent writes the position, the commit time, each value's length, and then the values.
// A length is stored plus one, which leaves 0 to mean NULL.
func (w *writer) writeEvent(next, previous *event.Event) {
	fields := binary.AppendUvarint(w.fields[:0], uint64(next.Position.Epoch))
	fields = binary.AppendVarint(fields, int64(next.Position.LSN-previous.Position.LSN))
	fields = binary.AppendUvarint(fields, uint64(next.Position.Index))
	fields = binary.AppendVarint(fields, next.CommitTime.Unix()-previous.CommitTime.Unix())
	fields = binary.AppendVarint(fields, int64(next.CommitTime.Nanosecond()-previous.CommitTime.Nanosecond()))
	for _, value := range next.Values {
		if value == nil {
			fields = append(fields, 0)
		} else {
			fields = binary.AppendUvarint(fields, uint64(len(value))+1)
		}
	}
	w.beginItem(eventItem, fields, next.Size())
	for _, value := range next.Values {
		w.write(value)
	}
}

// beginItem writes an item's kind, its length and its first bytes. The caller then writes `more` bytes.
func (w *writer) beginItem(kind byte, fields []byte, more int) {
	w.frame = binary.AppendUvarint(append(w.frame[:0], kind), uint64(len(fields)+more))
	w.write(w.frame)
	w.write(fields)
	w.fields = fields
}

func (w *writer) write(data []byte) {
	_, _ = w.compressor.Write(data) // Writing to a bytes.Buffer cannot fail.
	w.written += uint64(len(data))
}
