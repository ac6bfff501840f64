package decode

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"

	"cdcrelay/event"
)

const outbox = 7

// recorded returns what a real server sent for testdata/stream.sql.
func recorded(t testing.TB) (table uint32, messages [][]byte) {
	t.Helper()
	content, err := os.ReadFile("testdata/stream.hex")
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Fields(string(content))
	oid, err := strconv.ParseUint(lines[0], 10, 32)
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range lines[1:] {
		message, err := hex.DecodeString(line)
		if err != nil {
			t.Fatal(err)
		}
		messages = append(messages, message)
	}
	return uint32(oid), messages
}

// message lays out fields as the protocol does. A string is written as it is.
func message(fields ...any) []byte {
	var out []byte
	for _, field := range fields {
		if text, isText := field.(string); isText {
			field = []byte(text)
		}
		var err error
		if out, err = binary.Append(out, binary.BigEndian, field); err != nil {
			panic(err)
		}
	}
	return out
}

func begin(lsn uint64) []byte  { return message("B", lsn, uint64(0), uint32(1)) }
func commit(lsn uint64) []byte { return message("C\x00", lsn, lsn+48, uint64(0)) }

func relation(columns ...string) []byte {
	out := message("R", uint32(outbox), "public\x00outbox\x00d", uint16(len(columns)))
	for _, name := range columns {
		out = append(out, message("\x00", name, "\x00", uint32(pgtype.TextOID), int32(-1))...)
	}
	return out
}

func insert(values ...string) []byte {
	out := message("I", uint32(outbox), "N", uint16(len(values)))
	for _, value := range values {
		out = append(out, message("t", uint32(len(value)), value)...)
	}
	return out
}

func feed(t testing.TB, decoder *Decoder, messages ...[]byte) (last Result) {
	t.Helper()
	for _, message := range messages {
		var err error
		if last, err = decoder.Decode(message); err != nil {
			t.Fatal(err)
		}
	}
	return last
}

func TestRealStreamGivesOnlyOutboxInserts(t *testing.T) {
	table, messages := recorded(t)
	decoder := New(4, table)
	var events []event.Event
	var began *pglogrepl.BeginMessage
	for _, message := range messages {
		reference, err := pglogrepl.Parse(message)
		if err != nil {
			t.Fatal(err)
		}
		buffer := bytes.Clone(message)
		result := feed(t, decoder, buffer)
		_, result.Event = event.StorageFor(result.Event)
		clear(buffer) // The connection reuses it.
		switch reference := reference.(type) {
		case *pglogrepl.BeginMessage:
			began = reference
		case *pglogrepl.CommitMessage:
			began = nil
			if result.Kind != Commit || result.End != event.LSN(reference.TransactionEndLSN) {
				t.Errorf("commit gave %+v, want the end %s", result, reference.TransactionEndLSN)
			}
		}
		if decoder.InTransaction() != (began != nil) {
			t.Errorf("after %q, InTransaction is %t", message[0], decoder.InTransaction())
		}
		if row := result.Event; result.Kind == Insert {
			events = append(events, row)
			if row.Position.LSN != event.LSN(began.FinalLSN) || row.Position.Epoch != 4 || !row.CommitTime.Equal(began.CommitTime) {
				t.Errorf("event at %+v, %s in transaction %+v", row.Position, row.CommitTime.Format(time.RFC3339Nano), began)
			}
		}
	}

	want := []struct {
		index  uint32
		values [][]byte
	}{
		{0, [][]byte{[]byte("1"), {}, []byte(`{"a": "é"}`), nil}},
		{1, [][]byte{[]byte("2"), nil, nil, []byte("not the built-in")}},
		{0, [][]byte{[]byte("3"), []byte("[]"), nil}},
	}
	if len(events) != len(want) {
		t.Fatalf("got %d events, want %d", len(events), len(want))
	}
	for i, row := range events {
		if row.Position.Index != want[i].index || !reflect.DeepEqual(row.Values, want[i].values) {
			t.Errorf("event %d has index %d and values %#v, want %+v", i, row.Position.Index, row.Values, want[i])
		}
	}
	before, after := events[0].Layout.Columns, events[2].Layout.Columns
	payload := event.Column{Name: "payload", Type: pgtype.JSONBOID}
	if before[2] != payload || after[1] != payload {
		t.Errorf("a nested domain over jsonb is %v, then %v", before[2], after[1])
	}
	if before[3].Type == pgtype.ByteaOID {
		t.Error("a user's type was taken for the built-in of the same name")
	}
}

func TestLayoutKeepsItsAddressUntilColumnsChange(t *testing.T) {
	decoder := New(0, outbox)
	first := feed(t, decoder, begin(1), relation("a"), insert("x")).Event.Layout
	if again := feed(t, decoder, relation("a"), insert("x")).Event.Layout; again != first {
		t.Error("the same columns gave a new layout")
	}
	renamed := feed(t, decoder, relation("b"), insert("x")).Event.Layout
	if first.Columns[0].Name != "a" || renamed.Columns[0].Name != "b" {
		t.Errorf("layouts are %v and %v", first, renamed)
	}
}

func TestAppendingToAValueLeavesTheNextAlone(t *testing.T) {
	values := feed(t, New(0, outbox), begin(1), relation("a", "b"), insert("x", "y")).Event.Values
	if grown := append(values[0], "123456"...); string(values[1]) != "y" {
		t.Errorf("after making %q, the next value is %q", grown, values[1])
	}
}

func TestBrokenStreamIsAnError(t *testing.T) {
	open := [][]byte{begin(1), relation("a")}
	for name, test := range map[string]struct {
		before [][]byte
		last   []byte
	}{
		"empty message":                  {nil, nil},
		"streamed transaction":           {nil, message("S", uint32(1), "\x01")},
		"insert outside a transaction":   {[][]byte{relation("a")}, insert("x")},
		"insert before its table":        {[][]byte{begin(1)}, insert("x")},
		"begin within a transaction":     {open, begin(2)},
		"commit without begin":           {nil, commit(0)},
		"commit of another transaction":  {open, commit(2)},
		"too many values":                {open, insert("x", "y")},
		"bytes after the row":            {open, append(insert("x"), 0)},
		"value in binary":                {open, message("I", uint32(outbox), "N", uint16(1), "b", uint32(0))},
		"value left out as unchanged":    {open, message("I", uint32(outbox), "N", uint16(1), "u")},
		"value longer than the message":  {open, message("I", uint32(outbox), "N", uint16(1), "t", int32(-1))},
		"more columns than would fit in": {nil, message("R", uint32(outbox), "\x00\x00d", int16(-1))},
	} {
		decoder := New(0, outbox)
		feed(t, decoder, test.before...)
		if result, err := decoder.Decode(test.last); err == nil {
			t.Errorf("%s gave %+v", name, result)
		}
	}
}

func TestEveryTruncationIsAnError(t *testing.T) {
	stream := [][]byte{begin(1), message("Y", uint32(9), "\x00jsonb\x00"), relation("a", "b"), insert("xyz", ""), commit(1)}
	for i, whole := range stream {
		for length := range whole {
			decoder := New(0, outbox)
			feed(t, decoder, stream[:i]...)
			if _, err := decoder.Decode(whole[:length]); err == nil {
				t.Errorf("%d of the %d bytes of %q were accepted", length, len(whole), whole[0])
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	table, messages := recorded(f)
	firstInsert := slices.IndexFunc(messages, func(m []byte) bool { return m[0] == 'I' })
	for _, seed := range messages {
		f.Add(seed, messages[firstInsert])
	}
	f.Add(message("R", table, "\x00\x00d", int16(-1)), message("I", table, "N", uint16(4), "t", uint32(1<<30)))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		decoder := New(0, table)
		feed(t, decoder, messages[:firstInsert]...)
		for _, message := range [][]byte{first, second} {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			result, err := decoder.Decode(message)
			runtime.ReadMemStats(&after)
			// A NULL is one byte and takes a slice header. The rest is room for the fuzzer's own goroutines.
			if used, limit := after.TotalAlloc-before.TotalAlloc, uint64(32*len(message)+512<<10); used > limit {
				t.Errorf("%d bytes of input allocated %d", len(message), used)
			}
			if row := result.Event; err == nil && result.Kind == Insert && len(row.Values) != len(row.Layout.Columns) {
				t.Errorf("%d values for %d columns", len(row.Values), len(row.Layout.Columns))
			}
		}
	})
}

func typicalInsert(t testing.TB) (*Decoder, []byte) {
	decoder := New(0, outbox)
	feed(t, decoder, begin(1), relation("id", "seq", "aggregatetype", "aggregateid", "type", "payload", "created_at"))
	return decoder, insert("0b0e6a54-3c1f-4f0e-9d55-6f3a1f6c2b11", "1234", "order", "42", "OrderPlaced",
		strings.Repeat("x", 500), "2026-01-02 03:04:05.678901+00")
}

func TestAllocations(t *testing.T) {
	decoder, row := typicalInsert(t)
	if got := testing.AllocsPerRun(100, func() { feed(t, decoder, row) }); got > 0 {
		t.Errorf("an insert takes %v allocations", got)
	}
	elsewhere := message("I", uint32(outbox+1), "N", uint16(1), "n")
	if got := testing.AllocsPerRun(100, func() { feed(t, decoder, elsewhere) }); got > 0 {
		t.Errorf("another table's insert takes %v allocations", got)
	}
}

func BenchmarkDecodeInsert(b *testing.B) {
	decoder, row := typicalInsert(b)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := decoder.Decode(row); err != nil {
			b.Fatal(err)
		}
	}
}
