package replay

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/klauspost/compress/s2"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
)

const (
	// segmentBytes is the size from which a segment is closed, before compression.
	segmentBytes = 256 << 10
	// stagedInMemory is how many compressed bytes are kept before the rest goes to a file.
	stagedInMemory = 4 << 20
)

// staging keeps the records that the check has built until they are sent.
//
// So what is sent is exactly what was checked, whatever becomes of the rows meanwhile, and the replay needs nothing from
// Postgres while it waits for a person or for Kafka. A copy kept by Postgres would do that too, but would fill the
// database's disk.
//
// Call add for each record, then finish, then each. Its zero value is ready, and it must be closed.
type staging struct {
	segments []segment
	// open holds the records of the segment that is being filled, and lowest is the lowest of their positions.
	open   []byte
	lowest event.Position
	// packed is scratch space for compression.
	packed []byte

	inMemory int
	// file has no name, and its content is encrypted with a key that only this process has. So no payload is left on the disk.
	file     *os.File
	fileSize int64
	cipher   cipher.AEAD
}

// segment is a compressed run of records. Its bytes are data, or else at offset in the file.
type segment struct {
	data   []byte
	offset int64
	length int
	lowest event.Position
}

func (s *staging) add(record *event.Record) error {
	if len(s.open) == 0 || record.Position.Before(s.lowest) {
		s.lowest = record.Position
	}
	if s.open = appendRecord(s.open, record); len(s.open) < segmentBytes {
		return nil
	}
	return s.finish()
}

// finish closes the open segment.
func (s *staging) finish() error {
	if len(s.open) == 0 {
		return nil
	}
	s.packed = s2.Encode(s.packed[:cap(s.packed)], s.open)
	closed, packed := segment{lowest: s.lowest}, s.packed
	if s.open = s.open[:0]; cap(s.open) > 4*segmentBytes {
		s.open, s.packed = nil, nil // One huge record must not keep its memory.
	}
	if s.inMemory+len(packed) <= stagedInMemory {
		closed.data, s.inMemory = bytes.Clone(packed), s.inMemory+len(packed)
	} else if err := s.write(&closed, packed); err != nil {
		return problem.New(problem.Setup, "nothing was sent, because a range this large needs a temporary file, which cannot be written: %s", err).
			WithFix("set TMPDIR to a writable folder with room for the events, or replay the range in parts with --to")
	}
	s.segments = append(s.segments, closed)
	return nil
}

// write appends a segment's bytes to the file, which it makes on first use. It overwrites packed.
func (s *staging) write(closed *segment, packed []byte) (err error) {
	if s.file == nil {
		if err := s.createFile(); err != nil {
			return err
		}
	}
	sealed := s.cipher.Seal(packed[:0], nil, packed, nil)
	closed.offset, closed.length = s.fileSize, len(sealed)
	s.fileSize += int64(len(sealed))
	_, err = s.file.WriteAt(sealed, closed.offset)
	return err
}

func (s *staging) createFile() error {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // It never fails.
	blockCipher, err := aes.NewCipher(key)
	if err != nil {
		return err
	}
	if s.cipher, err = cipher.NewGCMWithRandomNonce(blockCipher); err != nil {
		return err
	}
	if s.file, err = os.CreateTemp("", "cdcrelay-replay-"); err != nil {
		return err
	}
	_ = os.Remove(s.file.Name()) // Windows cannot remove an open file. There, close does.
	return nil
}

func (s *staging) close() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}

// first is the lowest position of all the records.
func (s *staging) first() event.Position {
	return s.floors()[0]
}

// floors returns the lowest position from each segment on.
func (s *staging) floors() []event.Position {
	lowest := make([]event.Position, len(s.segments))
	for i := range s.segments {
		lowest[i] = s.segments[i].lowest
	}
	return floors(lowest, endOfTime)
}

// each visits the records in the order in which they were added, with the mark as their last header. unread is the lowest
// position among the records that come after this one.
func (s *staging) each(mark event.Header, visit func(record *event.Record, unread event.Position) error) error {
	later := s.floors()[1:]
	for i, next := range s.segments {
		records, err := s.read(next, mark)
		if err != nil {
			return fmt.Errorf("reading the replay's temporary file: %w", err)
		}
		positions := make([]event.Position, len(records))
		for j, record := range records {
			positions[j] = record.Position
		}
		for j, unread := range floors(positions, later[i])[1:] {
			if err := visit(records[j], unread); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *staging) read(from segment, mark event.Header) (records []*event.Record, err error) {
	packed := from.data
	if packed == nil {
		packed = make([]byte, from.length)
		if _, err := s.file.ReadAt(packed, from.offset); err != nil {
			return nil, err
		}
		if packed, err = s.cipher.Open(packed[:0], nil, packed, nil); err != nil {
			return nil, errors.New("it has been damaged")
		}
	}
	if s.open, err = s2.Decode(s.open[:cap(s.open)], packed); err != nil {
		return nil, err
	}
	// Each record gets bytes of its own, so that one that Kafka is slow to take does not keep its whole segment in memory.
	for rest := stagedFields(s.open); len(rest) > 0; {
		length := rest.number()
		records = append(records, parseRecord(stagedFields(bytes.Clone(rest[:length])), mark))
		rest = rest[length:]
	}
	if cap(s.open) > 4*segmentBytes {
		s.open = nil
	}
	return records, nil
}

// appendRecord writes the record's length, and then all that the publisher needs of it.
func appendRecord(to []byte, record *event.Record) []byte {
	start := len(to)
	to = binary.LittleEndian.AppendUint64(to, 0)
	for _, number := range []uint64{uint64(record.Position.Epoch)<<32 | uint64(record.Position.Index), uint64(record.Position.LSN), uint64(len(record.Headers))} {
		to = binary.LittleEndian.AppendUint64(to, number)
	}
	var partition, timestamp, committed []byte
	if record.Partition != nil {
		partition = binary.LittleEndian.AppendUint32(nil, uint32(*record.Partition))
	}
	if record.Timestamp != nil {
		timestamp = binary.LittleEndian.AppendUint64(nil, uint64(record.Timestamp.UnixMilli()))
	}
	if !record.CommitTime.IsZero() {
		committed = binary.LittleEndian.AppendUint64(nil, uint64(record.CommitTime.UnixMicro()))
	}
	to = appendText(appendText(appendText(to, record.Subject), record.ID), record.Topic)
	for _, field := range [][]byte{record.Key, record.Value, partition, timestamp, committed} {
		to = appendField(to, field)
	}
	for _, header := range record.Headers {
		to = appendField(appendField(to, header.Key), header.Value)
	}
	binary.LittleEndian.PutUint64(to[start:], uint64(len(to)-start-8))
	return to
}

// appendField writes the field's length plus one, or 0 for nil, and then its bytes.
func appendField(to, field []byte) []byte {
	if field == nil {
		return append(to, 0)
	}
	return appendText(to, field)
}

func appendText[T string | []byte](to []byte, text T) []byte {
	return append(binary.AppendUvarint(to, uint64(len(text))+1), text...)
}

// parseRecord trusts its input, which this process has written and has either kept in memory or authenticated.
func parseRecord(fields stagedFields, mark event.Header) *event.Record {
	record, epochAndIndex := &event.Record{}, fields.number()
	record.Position = event.Position{Epoch: uint32(epochAndIndex >> 32), Index: uint32(epochAndIndex), LSN: event.LSN(fields.number())}
	headers := fields.number()
	record.Subject = string(fields.next())
	record.ID, record.Topic, record.Key, record.Value = string(fields.next()), string(fields.next()), fields.next(), fields.next()
	if partition := fields.next(); partition != nil {
		record.Partition = new(int32(binary.LittleEndian.Uint32(partition)))
	}
	if timestamp := fields.next(); timestamp != nil {
		record.Timestamp = new(time.UnixMilli(int64(binary.LittleEndian.Uint64(timestamp))))
	}
	if committed := fields.next(); committed != nil {
		record.CommitTime = time.UnixMicro(int64(binary.LittleEndian.Uint64(committed)))
	}
	record.Headers = make([]event.Header, 0, headers+1)
	for range headers {
		record.Headers = append(record.Headers, event.Header{Key: fields.next(), Value: fields.next()})
	}
	record.Headers = append(record.Headers, mark)
	return record
}

// stagedFields are the bytes that appendRecord wrote, and that have yet to be read.
type stagedFields []byte

func (f *stagedFields) number() uint64 {
	number := binary.LittleEndian.Uint64(*f)
	*f = (*f)[8:]
	return number
}

func (f *stagedFields) next() []byte {
	length, width := binary.Uvarint(*f)
	if *f = (*f)[width:]; length == 0 {
		return nil
	}
	field := (*f)[: length-1 : length-1]
	*f = (*f)[length-1:]
	return field
}

// floors returns, for each i up to and including len(positions), the lowest of positions[i:] and beyond. It overwrites positions.
// Events are not published in the order of their positions, so what remains after i can lie below it.
func floors(positions []event.Position, beyond event.Position) []event.Position {
	lowest := append(positions, beyond)
	for i := len(positions) - 1; i >= 0; i-- {
		lowest[i] = lower(lowest[i], lowest[i+1])
	}
	return lowest
}

func lower(a, b event.Position) event.Position {
	if b.Before(a) {
		return b
	}
	return a
}
