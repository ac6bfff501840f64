package pipeline

import (
	"strings"
	"testing"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/replication"
)

func spoolAbove(bytes int64) SpoolLimit { return func(int64) (int64, bool) { return bytes, true } }

func TestSlotMovesPastUnansweredEventsOnlyAboveTheSpoolLimit(t *testing.T) {
	inWorld(t, func(w *world) {
		w.pipeline.SpoolLimit = spoolAbove(1000)
		w.start()
		w.transaction(100, "a1", "b1")
		w.tick(5)
		w.wantConfirmed(0)

		w.db.retention.Held = 1001
		w.tick(2)
		w.wantConfirmed(148)
		w.wantListed("")
		want(w, "spooled", w.db.progress.Spool.Events, 2)

		w.transaction(200, "a2")
		w.tick(1)
		w.wantConfirmed(248)
		w.wantInFlight("a1 b1 a2")
		w.acknowledge("a1", "b1", "a2")
		w.tick(1)
		w.wantListed("a1 b1 a2")
		want(w, "spooled", w.db.progress.Spool.Events, 0)

		w.db.retention.Held = 0
		w.transaction(300, "a3")
		w.tick(5)
		w.wantConfirmed(248)
		w.stop()
	})
}

func TestBrokerThatAnswersCausesNoSpoolingHoweverMuchWALIsHeld(t *testing.T) {
	inWorld(t, func(w *world) {
		w.pipeline.SpoolLimit = spoolAbove(1000)
		w.db.retention = replication.Retention{Held: 1 << 30, Confirmed: 1 << 29}
		w.start()
		for lsn := event.LSN(100); lsn < 600; lsn += 100 {
			w.transaction(lsn, "a"+lsn.String())
			w.tick(1)
			w.acknowledge("a" + lsn.String())
		}
		want(w, "blocks", len(w.db.spool), 0)
		want(w, "restart points asked for", w.db.restartPoints, 5)
		w.stop()
	})
}

func TestFullParkingIsSpooled(t *testing.T) {
	inWorld(t, func(w *world) {
		w.pipeline.SpoolLimit, w.pipeline.Limits.Parked, w.db.retention.Held = spoolAbove(0), 1, 1
		w.start()
		w.transaction(100, "a1")
		w.refuse("a1")
		w.transaction(200, "b1", "c1")
		w.tick(2)
		w.wantConfirmed(248)
		w.wantInFlight("")

		w.request("a1", event.Discard)
		w.acknowledge("b1")
		w.acknowledge("c1")
		w.tick(1)
		w.wantListed("b1 c1")
		w.stop()
	})
}

func TestSpoolThatLacksABlockStopsTheRelay(t *testing.T) {
	inWorld(t, func(w *world) {
		w.pipeline.Head.Progress.Spool = event.SpoolProgress{Next: event.Position{Epoch: 1, LSN: 100, Index: 1}, Reached: 148, Events: 1}
		w.db.progress = w.pipeline.Head.Progress
		w.start()
		if err := w.end(); problem.KindOf(err) != problem.Gap || !strings.Contains(err.Error(), "up to 1:0/64#1 cannot be read") {
			w.Fatalf("the pipeline ended with %v", err)
		}
	})
}
