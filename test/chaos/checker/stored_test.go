package checker

import (
	"slices"
	"testing"
)

func TestSlotMayPassOnlyEventsThatAreKept(t *testing.T) {
	// look sees the slot past both events at second 3, before the ledger lists them.
	look := func(change func(*SlotLook, *History)) func(*History) {
		return func(h *History) {
			h.SlotLooks = []SlotLook{{At: second(3), Passed: second(2), Spooled: []string{"a"}}}
			change(&h.SlotLooks[0], h)
		}
	}
	spoolGivenUp := func(passed int64) func(*History) {
		return func(h *History) {
			giveUp(h)
			h.SlotLooks = []SlotLook{{At: second(103), Passed: second(passed), Newest: h.Ledger[0].EntryID, Spooled: []string{"c"}}}
		}
	}
	testCases(t, map[string]testCase{
		"kept nowhere":              {look(func(*SlotLook, *History) {}), PassedOver},
		"spooled":                   {look(func(l *SlotLook, _ *History) { l.Spooled = []string{"a", "b"} }), ""},
		"parked":                    {look(func(l *SlotLook, _ *History) { l.Parked = []string{"b"} }), ""},
		"listed":                    {look(func(l *SlotLook, h *History) { l.Newest = h.Ledger[0].EntryID }), ""},
		"not passed yet":            {look(func(l *SlotLook, _ *History) { l.Passed = second(1) }), ""},
		"never in the stream":       {look(func(_ *SlotLook, h *History) { h.Events[1].Bypass = 1 }), ""},
		"spooled, then given up":    {spoolGivenUp(103), Lost},
		"given up, and not spooled": {spoolGivenUp(101), ""},
	})
}

func TestReplayMustGiveThePublishedRecords(t *testing.T) {
	replay := func(change func(*Replay)) func(*History) {
		return func(h *History) {
			h.Replays = []Replay{{Run: "run", From: second(-1), Newest: h.Ledger[0].EntryID, Copies: slices.Clone(h.Copies)}}
			change(&h.Replays[0])
		}
	}
	otherPosition := func(loss Span, exactlyOnce bool, change func(*Copy)) func(*History) {
		return func(h *History) {
			h.SlotLosses, h.ExactlyOnce = []Span{loss}, exactlyOnce
			replay(func(r *Replay) { r.Copies[0].Digest = "other"; change(&r.Copies[0]) })(h)
		}
	}
	testCases(t, map[string]testCase{
		"found by a recovery":         {otherPosition(span(3, 3), true, func(*Copy) {}), ""},
		"found, with another payload": {otherPosition(span(3, 3), true, func(c *Copy) { c.PayloadHash = "other" }), WrongReplay},
		"listed before the gap":       {otherPosition(span(6, 6), true, func(*Copy) {}), WrongReplay},
		"found after a crash, and from the table": {func(h *History) {
			h.Events[0].Bypass = 1
			otherPosition(span(6, 6), true, func(*Copy) {})(h)
		}, ""},
		"a recovery would have sent it": {otherPosition(span(3, 3), false, func(*Copy) {}), WrongReplay},

		"exact":               {replay(func(*Replay) {}), ""},
		"record left out":     {replay(func(r *Replay) { r.Copies = r.Copies[1:] }), WrongReplay},
		"before the range":    {replay(func(r *Replay) { r.Copies, r.From = r.Copies[1:], second(0) }), ""},
		"listed after it ran": {replay(func(r *Replay) { r.Copies, r.Newest = nil, EntryID{} }), ""},
		"record changed":      {replay(func(r *Replay) { r.Copies[0].Digest = "other" }), WrongReplay},
		"other partition":     {replay(func(r *Replay) { r.Copies[0].Partition.Index = 1 }), WrongReplay},
		"records swapped":     {replay(func(r *Replay) { slices.Reverse(r.Copies) }), WrongReplay},
		"unpublished event":   {replay(func(r *Replay) { r.Copies = append(r.Copies, Copy{ID: "c"}) }), WrongReplay},
	})
}
