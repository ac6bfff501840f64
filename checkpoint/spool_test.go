package checkpoint_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
)

// storedBlock is a row of the spool's table.
type storedBlock struct {
	from, next event.Position
	positions  []event.Position
}

func (w *world) startSpooling(t *rapid.T) {
	if rapid.IntRange(0, 2).Draw(t, "really") == 0 {
		w.state.StartSpooling(w.waiting)
	}
}

// commitSpool does what the store does with the changes.
func (w *world) commitSpool(t *rapid.T, changes event.Changes) {
	for _, spooled := range changes.Spooled {
		stored := storedBlock{from: spooled.From, next: spooled.Next()}
		for _, record := range spooled.Records {
			if w.isSpooled(record.Position) {
				t.Fatalf("%s is spooled twice", record.Position)
			}
			stored.positions = append(stored.positions, record.Position)
		}
		w.blocks = append(w.blocks, stored)
	}
	if changes.SpoolShrank {
		w.blocks = slices.DeleteFunc(w.blocks, func(b storedBlock) bool { return !changes.Progress.SpoolSettledBelow().Before(b.next) })
	}
	if changes.Progress.Resume() < w.progress.Resume() {
		t.Fatalf("the slot's position went back to %s", changes.Progress.Resume())
	}
}

func (w *world) isSpooled(position event.Position) bool {
	return slices.ContainsFunc(w.blocks, func(b storedBlock) bool { return slices.Contains(b.positions, position) })
}

func (w *world) beginReadBack(*rapid.T) {
	if from, wanted := w.state.NextBlock(); wanted && w.writerIdle() {
		w.reading = &from
	}
}

func (w *world) finishReadBack(t *rapid.T) {
	if w.reading == nil {
		return
	}
	at := slices.IndexFunc(w.blocks, func(b storedBlock) bool { return w.reading.Before(b.next) })
	if at < 0 || w.reading.Before(w.blocks[at].from) {
		t.Fatalf("the spool is read from %s, and seems to lack a block there: %v", w.reading, w.blocks)
	}
	var records []*event.Record
	for _, position := range w.blocks[at].positions {
		records = append(records, w.route(w.rowAt(position)))
	}
	w.state.Fetched(records, w.blocks[at].next)
	w.reading = nil
}

func (w *world) checkSpool(t *rapid.T) {
	var waiting int64
	for _, r := range w.wal {
		switch _, recorded := w.outcomes[r.position]; {
		case recorded:
		case w.isSpooled(r.position):
			waiting++
		case r.position.LSN < w.progress.Resume():
			t.Fatalf("the slot may move to %s, past %s, which is neither settled nor spooled", w.progress.Resume(), r.position)
		}
	}
	if waiting != w.progress.Spool.Events {
		t.Fatalf("the head counts %d spooled events, and %d wait", w.progress.Spool.Events, waiting)
	}
}

func TestSpoolingEndsOnlyOnceTheBrokerHasTakenAnEvent(t *testing.T) {
	state := checkpoint.New(event.Progress{Confirmable: 5}, checkpoint.DefaultLimits())
	state.StartSpooling(event.Batch{})
	if state.TakeChanges().SpoolEnded {
		t.Fatal("spooling ended with an empty spool, although the broker may still be down")
	}
	record := recordAt(10, "t", "k", 1)
	state.Spool(event.Batch{Records: []*event.Record{record}, Reached: 20})
	batch, _ := state.NextBatch()
	state.Admit(batch.Records[0])
	state.AdvanceTo(batch.Reached)
	if changes := state.TakeChanges(); changes.SpoolEnded || changes.Progress.Resume() != 20 || changes.Progress.Confirmable != 5 {
		t.Fatalf("with the event unanswered, the changes are %+v", changes)
	}
	state.Acknowledge(record)
	if changes := state.TakeChanges(); !changes.SpoolEnded || !changes.SpoolShrank || state.Spooling() {
		t.Fatalf("with the event acknowledged, the changes are %+v", changes)
	}
}
