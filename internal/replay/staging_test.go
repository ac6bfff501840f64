package replay

import (
	"bytes"
	"crypto/rand"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"cdcrelay/event"
)

var testMark = event.Header{Key: replayHeader, Value: []byte("run")}

// overflowing returns records that do not all fit in memory. The last was published late, and has the lowest position.
func overflowing() (records []*event.Record) {
	for i := range 100 {
		record := &event.Record{ID: "id", Topic: "t", Key: []byte{}, Value: make([]byte, stagedInMemory/50)}
		_, _ = rand.Read(record.Value)
		record.Position = event.Position{Epoch: 3, LSN: event.LSN(100 + i), Index: 7}
		records = append(records, record)
	}
	late := &event.Record{
		Topic: "u", Partition: new(int32(0)), Timestamp: new(time.UnixMilli(-5)),
		Headers: []event.Header{{Key: []byte("null")}, {Key: []byte("empty"), Value: []byte{}}},
	}
	late.Position.LSN = 1
	return append(records, late)
}

func stage(t *testing.T, records []*event.Record) (*staging, error) {
	t.Helper()
	staged := &staging{}
	t.Cleanup(staged.close)
	for _, record := range records {
		if err := staged.add(record); err != nil {
			return nil, err
		}
	}
	return staged, staged.finish()
}

func TestStagedRecordsComeBackWholeAndLeaveNothingReadable(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	records := overflowing()
	staged, err := stage(t, records)
	if err != nil {
		t.Fatal(err)
	}
	onDisk := make([]byte, staged.fileSize)
	if _, err := staged.file.ReadAt(onDisk, 0); err != nil || bytes.Contains(onDisk, records[99].Value[:32]) {
		t.Errorf("the file shows a payload, or cannot be read: %v", err)
	}
	if names, _ := os.ReadDir(folder); len(names) > 0 {
		t.Errorf("the file has a name: %v", names)
	}

	visited := 0
	err = staged.each(testMark, func(got *event.Record, unread event.Position) error {
		want, wantUnread := records[visited], event.Position{LSN: 1}
		if visited++; visited == len(records) {
			wantUnread = endOfTime
		}
		if want.Headers = append(want.Headers, testMark); !reflect.DeepEqual(got, want) || unread != wantUnread {
			t.Errorf("record %d differs, or leaves %s unread", visited, unread)
		}
		return nil
	})
	if err != nil || visited != len(records) {
		t.Errorf("%d of %d records came back: %v", visited, len(records), err)
	}

	if _, err := staged.file.WriteAt([]byte{^onDisk[100]}, 100); err != nil {
		t.Fatal(err)
	}
	if err := staged.each(testMark, func(*event.Record, event.Position) error { return nil }); err == nil {
		t.Error("a damaged file was read without an error")
	}
}

func TestOnlyALargeRangeNeedsATemporaryFolder(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir()+"/absent")
	if _, err := stage(t, overflowing()[:10]); err != nil {
		t.Error(err)
	}
	if _, err := stage(t, overflowing()); err == nil || !strings.Contains(err.Error(), "temporary file") {
		t.Errorf("got %v", err)
	}
}
