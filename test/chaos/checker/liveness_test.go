package checker

import (
	"testing"
	"time"
)

var payments = Partition{Topic: "payments"}

// resumeAt adds a fault from second 10 to 20, and then an event for each of two partitions. The first arrives at once,
// and the second at the given second.
func resumeAt(h *History, at int64) {
	h.Faults = append(h.Faults, Fault{"a fault", span(10, 20)})
	late := Content{Topic: payments.Topic, Key: "key"}
	h.Events = append(h.Events, Event{ID: "c", Content: contentOf("c"), Commit: span(21, 21)}, Event{ID: "d", Content: late, Commit: span(21, 21)})
	h.send("c", 22)
	h.Copies = append(h.Copies, Copy{ID: "d", Content: late, Partition: payments, SentAt: second(at)})
	before, entry := h.Ledger[0].EntryID, EntryID{Seq: 2, RecordedAt: second(at)}
	h.Ledger = append(h.Ledger, Entry{entry, published, []string{"c", "d"}})
	h.Samples = append(h.Samples,
		Sample{At: second(22), Newest: before, Ends: map[Partition]int64{orders: 3, payments: 0}},
		Sample{At: second(at), Newest: entry, Ends: map[Partition]int64{orders: 3, payments: 1}})
}

func TestDeliveryMustResumeInEveryPartition(t *testing.T) {
	overlap := func(from, to int64) func(*History) {
		return func(h *History) { resumeAt(h, 100); h.Faults = append(h.Faults, Fault{"another", span(from, to)}) }
	}
	testCases(t, map[string]testCase{
		"in time":                     {func(h *History) { resumeAt(h, 80) }, ""},
		"too late":                    {func(h *History) { resumeAt(h, 81) }, Stalled},
		"only after a restart":        {func(h *History) { resumeAt(h, 81); h.Starts = []time.Time{second(79)} }, Stalled},
		"delayed by another fault":    {overlap(15, 50), ""},
		"late after that one too":     {overlap(15, 30), Stalled},
		"ended by a much later fault": {overlap(90, 95), Stalled},
	})
}

func TestResumingAfterARestartDoesNotCountAsUnaided(t *testing.T) {
	for start, want := range map[int64]int{15: 1, 25: 0, 35: 1} {
		h := soundHistory()
		resumeAt(&h, 30)
		h.Starts = []time.Time{second(start)}
		if got := Check(h).Unaided; got != want {
			t.Errorf("with a start at second %d, %d faults count as unaided, want %d", start, got, want)
		}
	}
}

func TestInsertMustNotWaitLongForTheRelay(t *testing.T) {
	one, another := InsertID{PID: 1, Began: second(0)}, InsertID{PID: 1, Began: second(6)}
	waits := func(first, second InsertID, until int64) func(*History) {
		return func(h *History) {
			h.InsertWaits = []InsertWait{{first, span(0, 6), "relay-a"}, {second, span(7, until), "relay-b"}}
		}
	}
	testCases(t, map[string]testCase{
		"at the limit":         {waits(one, one, 11), ""},
		"above the limit":      {waits(one, one, 12), HeldUp},
		"two inserts, in turn": {waits(one, another, 12), ""},
	})
}
