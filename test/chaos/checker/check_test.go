package checker

import (
	"maps"
	"slices"
	"testing"
	"time"
)

var orders = Partition{Topic: "orders"}

func second(n int64) time.Time { return time.Unix(n, 0) }

func span(from, to int64) Span { return Span{second(from), second(to)} }

func contentOf(id string) Content { return Content{Topic: "orders", Key: "key", PayloadHash: id} }

func (h *History) send(id string, at int64) {
	h.Copies = append(h.Copies, Copy{
		ID: id, Content: contentOf(id), Partition: orders, Offset: int64(len(h.Copies)), SentAt: second(at),
	})
}

// soundHistory has two events of one key, sent at seconds 1 and 2, listed at second 5 and then sampled.
func soundHistory() History {
	entry := EntryID{Seq: 1, RecordedAt: second(5)}
	h := History{
		Events: []Event{{ID: "a", Content: contentOf("a"), Commit: span(0, 0)}, {ID: "b", Content: contentOf("b"), Commit: span(1, 1)}},
		Ledger: []Entry{{EntryID: entry, Outcome: published, IDs: []string{"a", "b"}}}, VerifiedAtEnd: true,
		Samples: []Sample{{Newest: entry, Ends: map[Partition]int64{orders: 2}}},
	}
	h.send("a", 1)
	h.send("b", 2)
	return h
}

// giveUp adds an event that commits and is deleted at second 102, in a gap that is recovered with consent at second 106.
func giveUp(h *History) {
	h.Events = append(h.Events, Event{ID: "c", Content: contentOf("c"), Commit: span(102, 102), Removed: second(102)})
	h.Removals, h.SlotLosses = []Span{span(102, 102)}, []Span{span(101, 101)}
	h.Demands = []Demand{{Command: "recover", Gap: span(100, 105), Consent: span(106, 107)}}
}

// demand adds a refusal in a gap that comes long after the only removal.
func demand(h *History) {
	h.Removals, h.SlotLosses = []Span{span(10, 11)}, []Span{span(101, 101)}
	h.Demands = []Demand{{Command: "run", Gap: span(100, 105)}}
}

func (h *History) pass(from, to, end int64) {
	h.Passes = append(h.Passes, Pass{span(from, to), map[Partition]int64{orders: end}})
}

func TestCheckFindsEachBreachAndExcusesOnlyWhatIsAllowed(t *testing.T) {
	resendBeforeListing := func(h *History) { h.send("a", 3); h.Samples[0].Ends[orders] = 3 }
	swap := func(h *History) { h.Copies = nil; h.send("b", 1); h.send("a", 2) }
	skipAgain := func(h *History) {
		h.Ledger = append(h.Ledger, Entry{EntryID{Seq: 2, RecordedAt: second(9)}, skipped, []string{"a"}})
	}
	loseEntry := func(h *History) { h.send("a", 6); h.Ledger[0].RecordedAt = second(7) }
	undoLine := func(h *History) {
		h.Ledger[0].IDs, h.Promotions = []string{"a"}, []Span{span(2, 4)}
		h.Events[1].Bypass, h.Events[1].Removed = 1, second(3)
	}
	testCases(t, map[string]testCase{
		"line undone by a promotion":   {undoLine, ""},
		"line undone, with its row":    {func(h *History) { undoLine(h); h.Events[1].Removed = time.Time{} }, Misrecorded},
		"streamed event's line undone": {func(h *History) { undoLine(h); h.Events[1].Bypass = 0 }, Misrecorded},
		"unlisted, promoted later":     {func(h *History) { undoLine(h); h.Promotions[0] = span(20, 22) }, Misrecorded},

		"nothing wrong":              {func(*History) {}, ""},
		"missing record":             {func(h *History) { h.Copies = h.Copies[:1] }, Lost},
		"answered commit undone":     {func(h *History) { h.Events[0].Forgotten = true }, Lost},
		"record without an event":    {func(h *History) { h.send("c", 3) }, Phantom},
		"record of an undone commit": {func(h *History) { h.send("c", 3); h.Undone = map[string]bool{"c": true} }, Undone},
		"changed payload":            {func(h *History) { h.Copies[0].PayloadHash = "other" }, WrongValue},
		"changed headers":            {func(h *History) { h.Copies[0].Headers = "tenant=other" }, WrongValue},
		"bypassing row comes late":   {func(h *History) { swap(h); h.Events[0].Bypass = 1 }, ""},
		"bypassing rows swapped":     {func(h *History) { swap(h); h.Events[0].Bypass, h.Events[1].Bypass = 1, 1 }, OutOfOrder},
		"row pruned from the ledger": {func(h *History) { h.Unlisted = []string{"a"} }, Misrecorded},
		"published row skipped":      {skipAgain, Misrecorded},
		"reattached row skipped":     {func(h *History) { skipAgain(h); h.Events[0].Reattached = true }, ""},

		"absent with consent":           {giveUp, ""},
		"consent never given":           {func(h *History) { giveUp(h); h.Demands[0].Consent = Span{} }, Lost},
		"consent given only to release": {func(h *History) { giveUp(h); h.Demands[0].Command = "release" }, Lost},
		"absent, with its row":          {func(h *History) { giveUp(h); h.Events[2].Removed = time.Time{} }, Lost},
		"deleted after the recovery":    {func(h *History) { giveUp(h); h.Events[2].Removed = second(108) }, Lost},
		"committed before the gap":      {func(h *History) { giveUp(h); h.Events[2].Commit = span(98, 99) }, Lost},
		"committed after the gap":       {func(h *History) { giveUp(h); h.Events[2].Commit = span(108, 109) }, Lost},
		"committed before a release":    {func(h *History) { giveUp(h); h.Releases = []time.Time{second(103)} }, Lost},
		"given up before a release":     {func(h *History) { giveUp(h); h.Releases = []time.Time{second(110)} }, ""},

		"verify passes rightly":        {func(h *History) { h.pass(3, 4, 2) }, ""},
		"verify passes too soon":       {func(h *History) { h.pass(3, 4, 1) }, WrongVerify},
		"verify passes before consent": {func(h *History) { giveUp(h); h.pass(103, 104, 2) }, WrongVerify},
		"verify passes after consent":  {func(h *History) { giveUp(h); h.pass(108, 109, 2) }, ""},
		"verify never passes":          {func(h *History) { h.VerifiedAtEnd = false }, WrongVerify},

		"demand long after a removal": {demand, NeedlessDemand},
		"demand near a removal":       {func(h *History) { demand(h); h.Removals[0] = span(98, 99) }, ""},
		"demand on a sound slot":      {func(h *History) { demand(h); h.Removals[0], h.SlotLosses = span(98, 99), nil }, NeedlessDemand},
		"demand after a crash":        {func(h *History) { demand(h); h.CounterResets = h.SlotLosses }, ""},
		"demand on Postgres 14":       {func(h *History) { demand(h); h.CountersLag = true }, ""},
		"demand under retention":      {func(h *History) { demand(h); h.Retention = h.SlotLosses }, ""},
		"demand long after retention": {func(h *History) { demand(h); h.Retention = h.Removals }, NeedlessDemand},
		"demand with no removal ever": {func(h *History) { demand(h); h.CounterResets, h.Removals = h.SlotLosses, nil }, NeedlessDemand},

		"swapped records":           {swap, OutOfOrder},
		"key in two partitions":     {func(h *History) { h.Copies[1].Partition.Index = 1 }, OutOfOrder},
		"unlisted event":            {func(h *History) { h.Ledger[0].IDs = []string{"a"} }, Misrecorded},
		"good event discarded":      {func(h *History) { h.Ledger[0].Outcome = discarded }, Misrecorded},
		"listed before it was sent": {func(h *History) { h.Samples[0].Ends[orders] = 1 }, Misrecorded},
		"resent before listing":     {resendBeforeListing, ""},
		"resent, exactly once":      {func(h *History) { resendBeforeListing(h); h.ExactlyOnce = true }, Repeated},
		"resent after listing":      {func(h *History) { h.send("a", 6) }, Repeated},
		"delayed request":           {func(h *History) { h.send("a", 4) }, ""},
		"woken instance":            {func(h *History) { h.send("a", 6); h.Takeovers = []Takeover{{second(4), second(7)}} }, ""},
		"long after waking":         {func(h *History) { h.send("a", 8); h.Takeovers = []Takeover{{second(4), second(7)}} }, Repeated},
		"listed before the freeze":  {func(h *History) { h.send("a", 7); h.Takeovers = []Takeover{{second(6), second(8)}} }, Repeated},
		"entry lost in a promotion": {func(h *History) { loseEntry(h); h.Samples[0].Superseded = true }, ""},
		"entry lost otherwise":      {loseEntry, Misrecorded},
		"resent after a clean stop": {func(h *History) { h.send("a", 4); h.Samples[0].AfterCleanStop = true }, Repeated},
	})
}

// testCase changes a sound history, which must then have one kind of breach, or none if want is "".
type testCase struct {
	change func(*History)
	want   Breach
}

func testCases(t *testing.T, cases map[string]testCase) {
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			h := soundHistory()
			test.change(&h)
			var want []Breach
			if test.want != "" {
				want = append(want, test.want)
			}
			if verdict := Check(h); !slices.Equal(slices.Collect(maps.Keys(verdict.Breaches)), want) {
				t.Errorf("want %q, got:\n%s", want, verdict)
			}
		})
	}
}
