package block

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"cdcrelay/event"
)

func sample() []event.Event {
	before := &event.Layout{Table: 16400, Columns: []event.Column{{Name: "id", Type: 2950}, {Name: "payload", Type: 3802}}, Modifiers: []int32{-1, 655366}}
	after := &event.Layout{Columns: []event.Column{{Name: "né", Type: 25}}}
	at := time.Date(2026, 3, 1, 12, 0, 0, 123456000, time.UTC)
	return []event.Event{
		{Position: event.Position{LSN: 0x16_B374D848}, CommitTime: at, Layout: before, Values: [][]byte{[]byte("a"), nil}},
		{Position: event.Position{LSN: 0x16_B374D848, Index: 1}, CommitTime: at, Layout: before, Values: [][]byte{{}, []byte(`{"n": 1}`)}},
		{Position: event.Position{Epoch: 2, LSN: 17}, Layout: after, Values: [][]byte{[]byte("b")}},
		{Position: event.Position{Epoch: 2, LSN: 24}, CommitTime: at.Add(-time.Millisecond), Layout: before, Values: [][]byte{nil, nil}},
	}
}

func TestEventsComeBackAsTheyWent(t *testing.T) {
	column := rapid.Custom(func(t *rapid.T) event.Column {
		return event.Column{Name: rapid.String().Draw(t, "name"), Type: rapid.Uint32().Draw(t, "type")}
	})
	layout := rapid.Custom(func(t *rapid.T) *event.Layout {
		return &event.Layout{Table: rapid.Uint32().Draw(t, "table"), Columns: rapid.SliceOfN(column, 1, 5).Draw(t, "columns"),
			Modifiers: append([]int32(nil), rapid.SliceOfN(rapid.Int32(), 0, 5).Draw(t, "modifiers")...)}
	})
	value := rapid.OneOf(rapid.Just([]byte(nil)), rapid.SliceOf(rapid.Byte()), rapid.Just(bytes.Repeat([]byte("long "), window/4)))
	rapid.Check(t, func(t *rapid.T) {
		layouts := rapid.SliceOfN(layout, 1, 3).Draw(t, "layouts")
		var events []event.Event
		for range rapid.IntRange(0, 8).Draw(t, "events") {
			next := event.Event{
				Position:   event.Position{Epoch: rapid.Uint32().Draw(t, "epoch"), LSN: event.LSN(rapid.Uint64().Draw(t, "lsn")), Index: rapid.Uint32().Draw(t, "index")},
				CommitTime: time.Unix(rapid.Int64Range(-1e11, 1e11).Draw(t, "seconds"), rapid.Int64Range(0, 1e9-1).Draw(t, "nanoseconds")).UTC(),
				Layout:     rapid.SampledFrom(layouts).Draw(t, "layout"),
			}
			for range next.Layout.Columns {
				next.Values = append(next.Values, value.Draw(t, "value"))
			}
			events = append(events, next)
		}
		if got, err := Decode(Encode(events)); err != nil || !reflect.DeepEqual(got, events) {
			t.Fatalf("%d events came back as %d that differ, with error %v", len(events), len(got), err)
		}
	})
}

func TestRowsOfOneShapeShareALayoutAcrossBlocks(t *testing.T) {
	var decoder Decoder
	first, _ := decoder.Decode(Encode(sample()))
	second, _ := decoder.Decode(Encode(sample()[3:]))
	if first[0].Layout != first[3].Layout || first[0].Layout != second[0].Layout || first[0].Layout == first[2].Layout {
		t.Errorf("the layouts are %p, %p, %p and %p", first[0].Layout, first[2].Layout, first[3].Layout, second[0].Layout)
	}
}

func TestEveryFlippedBitAndEveryCutIsAnError(t *testing.T) {
	whole := Encode(sample())
	for at := range whole {
		if _, err := Decode(whole[:at]); !errors.Is(err, ErrDamaged) {
			t.Fatalf("cut at %d: got %v", at, err)
		}
		for bit := range 8 {
			flipped := slices.Clone(whole)
			flipped[at] ^= 1 << bit
			if _, err := Decode(flipped); !errors.Is(err, ErrDamaged) {
				t.Fatalf("bit %d of byte %d: got %v", bit, at, err)
			}
		}
	}
}

func sealed(data []byte) []byte {
	return binary.BigEndian.AppendUint32(slices.Clone(data), crc32.Checksum(data, castagnoli))
}

func TestWrongHeaderIsAnErrorEvenWithARightChecksum(t *testing.T) {
	whole := Encode(sample())
	size := binary.BigEndian.Uint64(whole[1:])
	for _, header := range []struct {
		version byte
		size    uint64
	}{{2, size}, {version, 0}, {version, size - 1}, {version, size + 1}, {version, 1 << 40}} {
		data := append(binary.BigEndian.AppendUint64([]byte{header.version}, header.size), whole[headerSize:len(whole)-checksumSize]...)
		if _, err := Decode(sealed(data)); !errors.Is(err, ErrDamaged) {
			t.Errorf("%+v: got %v", header, err)
		}
	}
}

func TestHugeValueIsCopiedOnlyOnce(t *testing.T) {
	const size = 32 << 20
	events := sample()[2:3]
	events[0].Values[0] = bytes.Repeat([]byte("x"), size)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got, err := Decode(Encode(events))
	runtime.ReadMemStats(&after)
	if err != nil || !bytes.Equal(got[0].Values[0], events[0].Values[0]) {
		t.Fatalf("the value did not come back: %v", err)
	}
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size+4<<20 {
		t.Errorf("%d bytes were allocated for a value of %d", allocated, size)
	}
}

func TestConcurrentUse(t *testing.T) {
	var group sync.WaitGroup
	for worker := range 4 {
		group.Go(func() {
			for round := range 50 {
				events := sample()
				events[0].Values[0] = fmt.Appendf(nil, "%d %d", worker, round)
				if got, err := Decode(Encode(events)); err != nil || !reflect.DeepEqual(got, events) {
					t.Errorf("got %v, %v", got, err)
				}
			}
		})
	}
	group.Wait()
}

// checkAccepted fails unless events are fit for a router, and survive another round.
func checkAccepted(t *testing.T, events []event.Event) {
	t.Helper()
	for _, e := range events {
		if len(e.Values) != len(e.Layout.Columns) {
			t.Fatalf("%d values for %d columns", len(e.Values), len(e.Layout.Columns))
		}
	}
	if again, err := Decode(Encode(events)); err != nil || !reflect.DeepEqual(again, events) {
		t.Fatalf("%v came back as %v, %v", events, again, err)
	}
}

// FuzzDecode mends the checksum, since the fuzzer would never get past it.
func FuzzDecode(f *testing.F) {
	whole := Encode(sample())
	f.Add(whole[:len(whole)-checksumSize])
	f.Fuzz(func(t *testing.T, data []byte) {
		if events, err := Decode(sealed(data)); err == nil {
			checkAccepted(t, events)
		} else if !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
	})
}

// FuzzItems leaves the compression out, so that every mutation reaches the parser.
func FuzzItems(f *testing.F) {
	whole := Encode(sample())
	items, err := zstd.DecodeTo(nil, whole[headerSize:len(whole)-checksumSize])
	if err != nil {
		f.Fatal(err)
	}
	f.Add(items)
	f.Fuzz(func(t *testing.T, items []byte) {
		if events, err := new(Decoder).readItems(bufio.NewReader(bytes.NewReader(items)), uint64(len(items))); err == nil {
			checkAccepted(t, events)
		}
	})
}
