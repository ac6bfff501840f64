package event

import (
	"slices"
	"sync"
)

const (
	// OwnHeaders is how many headers the relay itself can give a record.
	OwnHeaders = 10
	// ownText is the longest lsn, ce_time and ce_sequence together.
	ownText = 17 + 27 + 32
	// largestReusedRow keeps a few large rows from holding memory while they wait to be reused.
	largestReusedRow = 128 << 10
	// mostReusedHeaders does the same for rows with many headers.
	mostReusedHeaders = 32
)

// Storage is the memory of one record, in one allocation, with room for the headers that the relay sets and their text.
//
// The stream's records are made in Storage that earlier ones have used, because the garbage collector would otherwise take
// more of the CPU than anything else. Recycling is optional: a record that is dropped is collected like any other value.
type Storage struct {
	Record Record
	Text   [ownText]byte

	row    []byte
	values [][]byte
	// moreHeaders is left by an earlier record whose headers outgrew ownHeaders. The next one's are likely to do so too.
	ownHeaders  [OwnHeaders]Header
	moreHeaders []Header
}

// Headers returns an empty slice for the record's headers.
func (s *Storage) Headers() []Header {
	if s.moreHeaders != nil {
		return s.moreHeaders
	}
	return s.ownHeaders[:0]
}

var recycled = sync.Pool{New: func() any { return new(Storage) }}

// StorageFor returns Storage, and a copy of the event whose values lie in it. Recycle works on the Record that is made there.
func StorageFor(borrowed Event) (*Storage, Event) {
	s, size := recycled.Get().(*Storage), borrowed.Size()
	// A buffer with much room to spare would hold memory that the record's Footprint does not count.
	const slack = 64
	if s.row == nil || cap(s.row) < size || cap(s.row) > size+size/4+slack {
		s.row = slices.Grow([]byte{}, size)
	}
	row, values := s.row[:0], slices.Grow(s.values[:0], len(borrowed.Values))
	for _, value := range borrowed.Values {
		if value != nil {
			row = append(row, value...)
			value = slices.Clip(row[len(row)-len(value):])
		}
		values = append(values, value)
	}
	s.values, s.Record.storage = values, s
	borrowed.Values = slices.Clip(values)
	return s, borrowed
}

// Recycle lets a later record use this one's memory, if that came from StorageFor. Nothing may read the record, its
// headers or its row's values afterwards. Its strings stay valid.
func (r *Record) Recycle() {
	s := r.storage
	if s == nil || r != &s.Record || cap(s.row) > largestReusedRow {
		return
	}
	clear(s.values)
	var moreHeaders []Header
	if len(r.Headers) > OwnHeaders && cap(r.Headers) <= mostReusedHeaders {
		moreHeaders = r.Headers[:0]
		clear(moreHeaders[:cap(moreHeaders)])
	}
	*s = Storage{row: s.row, values: s.values, moreHeaders: moreHeaders}
	recycled.Put(s)
}
