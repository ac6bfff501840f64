package event

import (
	"bytes"
	"reflect"
	"testing"
)

func TestRecycledStorageShowsNothingOfTheLastRecord(t *testing.T) {
	rows := [][][]byte{{[]byte("1"), []byte("first"), nil}, {{}, nil}, {nil, []byte("third"), {}, []byte("3")}, {bytes.Repeat([]byte("x"), 500)}}
	for i := range 100 {
		want := Event{Position: Position{LSN: LSN(i)}, Values: rows[i%len(rows)]}
		storage, kept := StorageFor(want)
		if !reflect.DeepEqual(kept, want) {
			t.Fatalf("%q was kept as %q", want.Values, kept.Values)
		}
		if !reflect.DeepEqual(storage.Record, Record{storage: storage}) {
			t.Fatalf("the new record is %+v", storage.Record)
		}
		storage.Record.Event, storage.Record.Fault = kept, &Fault{}
		storage.Record.Recycle()
	}
}

func TestOnlyTheRecordInAStorageRecyclesIt(t *testing.T) {
	storage, kept := StorageFor(Event{Values: [][]byte{[]byte("1")}})
	storage.Record.Event = kept
	copied := storage.Record
	copied.Recycle()
	new(Record).Recycle()
	if len(storage.Record.Values) != 1 {
		t.Error("a copy recycled the record")
	}
}
