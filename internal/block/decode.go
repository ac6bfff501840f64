package block

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"cdcrelay/event"
)

// ErrDamaged is wrapped by every error of Decode. A block does not know where it was stored, so the caller names its range.
var ErrDamaged = errors.New("the block is damaged")

const (
	// maxExpansion is the most that zstd can make of one byte: a run of 128 KiB takes four.
	maxExpansion = 32 << 10
	// maxLayouts bounds a Decoder's memory. An outbox has one layout for each partition and migration.
	maxLayouts = 1024
)

type decompressor struct {
	zstd     *zstd.Decoder
	buffered *bufio.Reader
}

// decompressors is a pool, so that a relay which reads no blocks holds no decompressor.
var decompressors = sync.Pool{New: func() any {
	// With a concurrency of 1 the decoder starts no goroutine, and so needs no Close.
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
	if err != nil {
		panic(err) // The options are constants.
	}
	return &decompressor{zstd: decoder, buffered: bufio.NewReader(decoder)}
}}

// Decode unpacks one block. It is safe for concurrent use. To read many blocks, use a Decoder.
func Decode(data []byte) ([]event.Event, error) {
	return new(Decoder).Decode(data)
}

// Decoder unpacks blocks, and gives rows of one shape the same Layout across all of them, because routers cache
// their work by a layout's address. The zero value is ready. One goroutine may use it at a time.
type Decoder struct {
	// layouts are keyed by their item's bytes.
	layouts map[string]*event.Layout
}

// Decode returns a block's events in the order in which they were packed, with commit times in UTC.
// Each event has memory of its own, so keeping one keeps neither data nor the other events' values alive.
func (d *Decoder) Decode(data []byte) ([]event.Event, error) {
	if len(data) < headerSize+checksumSize {
		return nil, fmt.Errorf("%w: it has only %d bytes", ErrDamaged, len(data))
	}
	data, checksum := data[:len(data)-checksumSize], data[len(data)-checksumSize:]
	if crc32.Checksum(data, castagnoli) != binary.BigEndian.Uint32(checksum) {
		return nil, fmt.Errorf("%w: its checksum does not match", ErrDamaged)
	}
	if data[0] != version {
		return nil, fmt.Errorf("%w, or was written by a newer cdcrelay: it has version %d", ErrDamaged, data[0])
	}
	size, frame := binary.BigEndian.Uint64(data[1:]), data[headerSize:]
	if size > uint64(len(frame))*maxExpansion {
		return nil, fmt.Errorf("%w: %d bytes cannot hold %d", ErrDamaged, len(frame), size)
	}

	source := decompressors.Get().(*decompressor)
	defer func() {
		_ = source.zstd.Reset(nil) // It lets go of data.
		decompressors.Put(source)
	}()
	if err := source.zstd.Reset(bytes.NewReader(frame)); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	source.buffered.Reset(source.zstd)
	events, err := d.readItems(source.buffered, size)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return events, nil
}

var errMalformed = errors.New("an item is malformed")

// readItems reads items that must take exactly size bytes.
func (d *Decoder) readItems(source *bufio.Reader, size uint64) (events []event.Event, err error) {
	var last event.Event
	for size > 0 {
		frame, err := source.Peek(int(min(size, 1+binary.MaxVarintLen64)))
		if err != nil {
			return nil, err
		}
		kind := frame[0]
		length, width := binary.Uvarint(frame[1:])
		if width <= 0 || length > size-uint64(1+width) {
			return nil, errMalformed
		}
		size -= uint64(1+width) + length
		_, _ = source.Discard(1 + width) // Peek has shown that they are there.
		item := make([]byte, length)
		if _, err := io.ReadFull(source, item); err != nil {
			return nil, err
		}
		switch {
		case kind == layoutItem:
			last.Layout, err = d.layoutOf(item)
		case kind == eventItem && last.Layout != nil:
			last, err = parseEvent(item, &last)
			events = append(events, last)
		default:
			err = errMalformed
		}
		if err != nil {
			return nil, err
		}
	}
	if _, err := source.ReadByte(); !errors.Is(err, io.EOF) {
		return nil, errors.New("it is longer than its header says")
	}
	return events, nil
}

func (d *Decoder) layoutOf(item []byte) (*event.Layout, error) {
	if known := d.layouts[string(item)]; known != nil {
		return known, nil
	}
	r := fieldReader{rest: item}
	layout := &event.Layout{Table: r.uint32()}
	for range r.count() {
		layout.Columns = append(layout.Columns, event.Column{Type: r.uint32(), Name: string(r.bytes(r.unsigned()))})
	}
	for range r.count() {
		layout.Modifiers = append(layout.Modifiers, int32(r.signed()))
	}
	layout.Label = event.Label(r.bytes(uint64(len(r.rest))))
	if !r.done() {
		return nil, errMalformed
	}
	if d.layouts == nil || len(d.layouts) == maxLayouts {
		d.layouts = map[string]*event.Layout{}
	}
	d.layouts[string(item)] = layout
	return layout, nil
}

// parseEvent reads what writeEvent wrote. The values point into item.
func parseEvent(item []byte, previous *event.Event) (event.Event, error) {
	r := fieldReader{rest: item}
	next := event.Event{Layout: previous.Layout}
	next.Position.Epoch = r.uint32()
	next.Position.LSN = previous.Position.LSN + event.LSN(r.signed())
	next.Position.Index = r.uint32()
	seconds := previous.CommitTime.Unix() + r.signed()
	next.CommitTime = time.Unix(seconds, int64(previous.CommitTime.Nanosecond())+r.signed()).UTC()

	columns := len(next.Layout.Columns)
	if columns > len(r.rest) {
		return event.Event{}, errMalformed
	}
	lengths := r
	for range columns {
		r.unsigned()
	}
	next.Values = make([][]byte, columns)
	for i := range next.Values {
		if length := lengths.unsigned(); length > 0 {
			next.Values[i] = r.bytes(length - 1)
		}
	}
	if !r.done() {
		return event.Event{}, errMalformed
	}
	return next, nil
}

// fieldReader reads the fields of one item. After a field that does not fit, every read gives zero and done is false,
// so that callers need check only once.
type fieldReader struct {
	rest   []byte
	failed bool
}

func (r *fieldReader) done() bool { return !r.failed && len(r.rest) == 0 }

func (r *fieldReader) fail() { r.rest, r.failed = nil, true }

func (r *fieldReader) unsigned() uint64 {
	number, width := binary.Uvarint(r.rest)
	if width <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[width:]
	return number
}

func (r *fieldReader) signed() int64 {
	number, width := binary.Varint(r.rest)
	if width <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[width:]
	return number
}

func (r *fieldReader) uint32() uint32 {
	number := r.unsigned()
	if number > math.MaxUint32 {
		r.fail()
		return 0
	}
	return uint32(number)
}

// count reads the length of a list. Each element takes at least a byte, which bounds it.
func (r *fieldReader) count() int {
	number := r.unsigned()
	if number > uint64(len(r.rest)) {
		r.fail()
		return 0
	}
	return int(number)
}

func (r *fieldReader) bytes(length uint64) []byte {
	if length > uint64(len(r.rest)) {
		r.fail()
		return nil
	}
	field := r.rest[:length:length]
	r.rest = r.rest[length:]
	return field
}
