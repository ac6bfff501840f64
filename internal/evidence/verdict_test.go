package evidence

import (
	"context"
	"strings"
	"testing"
	"time"

	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

var gapBegan = time.Date(2026, 6, 15, 12, 0, 0, 0, time.UTC)

// gapOf is a gap of a minute that the counters cover. Before it, they had 100 inserts and 4 deletes, all explained.
func gapOf(inserts, deletes int64) *inquiry {
	const table = 1
	tally := store.Tally{InsertsKnown: 100, DeletesKnown: 4, DeletesMatched: 4}
	return &inquiry{
		Gap:    Gap{Outbox: outboxOf(table)},
		before: &store.Counters{At: gapBegan, Tally: tally, Tables: map[uint32]store.TableCounters{table: {Inserts: 100, Deletes: 4}}},
		now: store.Counters{
			At: gapBegan.Add(time.Minute), Tally: tally,
			Tables: map[uint32]store.TableCounters{table: {Inserts: 100 + inserts, Deletes: 4 + deletes}},
		},
		continuous: true, complete: true,
		readAgain: func(context.Context) error { return nil },
	}
}

func outboxOf(oid uint32) *preflight.Outbox {
	box := &preflight.Outbox{Head: &store.Head{State: store.StateReady}, Tables: []*preflight.Table{{Table: new(replication.Table)}}}
	box.Tables[0].OID, box.Head.TableOID = oid, oid
	return box
}

func TestInsertsAreAccountedForByRowsAndTheSlot(t *testing.T) {
	q := gapOf(10, 3)
	if q.insertsAccountedFor(findings{newRows: 7}) {
		t.Error("7 rows account for 10 inserts")
	}
	if q.inSlot = 3; !q.insertsAccountedFor(findings{newRows: 7}) {
		t.Error("7 rows and 3 events in the slot do not account for 10 inserts")
	}
	if q.complete = false; q.insertsAccountedFor(findings{newRows: 7}) {
		t.Error("counters that may lack inserts were believed")
	}
}

// Each gap has 10 inserts, of which 9 left a row, as after a rollback. So the inserts prove nothing.
func TestVerdictOnAGap(t *testing.T) {
	reset := func(q *inquiry) { q.continuous, q.complete = false, false }
	deletedAgo := func(ages ...time.Duration) func(*inquiry) {
		return func(q *inquiry) {
			reset(q)
			q.now.Tables = nil
			for _, age := range ages {
				q.deletions.Latest = append(q.deletions.Latest, gapBegan.Add(-age))
			}
		}
	}
	dropped := func(bound string) func(*inquiry) {
		return func(q *inquiry) {
			q.dropped, q.before.Tables[2], q.deletions.Newest = []uint32{2}, store.TableCounters{Bound: bound}, &gapBegan
		}
	}
	// A job deletes listed rows after the first reading, and before the survey.
	jobDeletes := func(rows int64) func(*inquiry) {
		return func(q *inquiry) {
			q.deletions.Counted = rows
			q.readAgain = func(context.Context) error {
				q.now.Tables[1] = store.TableCounters{Inserts: 110, Deletes: q.now.Tables[1].Deletes + rows}
				return nil
			}
		}
	}
	for name, c := range map[string]struct {
		deletes int64
		arrange func(*inquiry)
		doubt   string
	}{
		"no delete":                       {0, func(*inquiry) {}, ""},
		"3 deletes of 3 listed rows":      {3, func(q *inquiry) { q.deletions.Counted = 3 }, ""},
		"3 deletes of 2 listed rows":      {3, func(q *inquiry) { q.deletions.Counted = 2 }, "does not account for them"},
		"3 deletes by retention":          {3, func(q *inquiry) { q.now.Tally.DeletesKnown, q.now.Tally.DeletesMatched = 7, 7 }, ""},
		"1 lost, and a job deletes 100":   {1, jobDeletes(100), "does not account for them"},
		"1 lost, and a job deletes 1":     {1, jobDeletes(1), "does not account for them"},
		"reset, 4 deletes of 9 old rows":  {0, func(q *inquiry) { reset(q); q.deletions.Old = 9 }, "does not account for them"},
		"events in the slot after rows":   {3, func(q *inquiry) { q.inSlot = 3 }, "out of order"},
		"sequence 2 ahead of the counts":  {0, func(q *inquiry) { q.uncounted = 2 }, "shows 2 inserts"},
		"last month's partition dropped":  {0, dropped("2026-06-01"), ""},
		"this month's partition dropped":  {0, dropped("2026-07-01 00:00:00+00"), "partition was dropped"},
		"a list partition dropped":        {0, dropped(""), "partition was dropped"},
		"reset, 4 deletes of 4 old rows":  {0, func(q *inquiry) { reset(q); q.deletions.Old = 4 }, ""},
		"reset, 4 deletes of 3 old rows":  {0, func(q *inquiry) { reset(q); q.deletions.Old = 3 }, "does not account for them"},
		"reset after one erasure":         {0, deletedAgo(time.Minute), ""},
		"reset after deleting old rows":   {0, deletedAgo(48*time.Hour, 49*time.Hour), ""},
		"reset after deleting young rows": {0, deletedAgo(time.Minute, 2*time.Minute), "soon after they were written"},
	} {
		t.Run(name, func(t *testing.T) {
			q := gapOf(10, c.deletes)
			c.arrange(q)
			got, err := q.judge(t.Context(), findings{unlisted: 9, newRows: 9})
			if err != nil || !strings.Contains(got, c.doubt) || (got == "") != (c.doubt == "") {
				t.Errorf("got %q, %v; want %q", got, err, c.doubt)
			}
		})
	}
}

func TestATruncatedOrEmptiedOutboxIsInDoubt(t *testing.T) {
	if got, _ := gapOf(10, 0).judge(t.Context(), findings{truncated: "outbox"}); !strings.Contains(got, "outbox may have been truncated") {
		t.Errorf("10 inserts, no row and new storage gave %q", got)
	}
	q := gapOf(10, 0)
	q.complete = false
	if got, _ := q.judge(t.Context(), findings{emptied: true}); !strings.Contains(got, "soon after they were written") {
		t.Errorf("an emptied outbox with incomplete counters gave %q", got)
	}
}
