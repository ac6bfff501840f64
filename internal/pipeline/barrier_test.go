package pipeline

import (
	"context"
	"strings"
	"testing"

	"cdcrelay/event"
	"cdcrelay/replication"
)

// fakeBarrierConn sees a server of its own, so that a test can replace that.
type fakeBarrierConn struct{ *fakePostgres }

func (fakeBarrierConn) EndAbandonedBarriers(context.Context) error { return nil }
func (fakeBarrierConn) Close()                                     {}

func (c fakeBarrierConn) CommitBarrier(context.Context) (event.LSN, error) {
	defer c.lock()()
	return c.standbys.Flushed, nil
}

func (w *world) withAbsentStandby() *replication.Standbys {
	w.db.standbys = replication.Standbys{Flushed: 1000, ListsSlots: true}
	conn := fakeBarrierConn{&fakePostgres{turn: w.turn, standbys: w.db.standbys}}
	w.pipeline.ConnectBarrier = func(context.Context) (BarrierConn, error) { return conn, nil }
	w.job.Mode = Drain
	return &conn.standbys
}

func TestBarrierHoldsEventsUntilTheStandbyHasThem(t *testing.T) {
	inWorld(t, func(w *world) {
		server := w.withAbsentStandby()
		w.start()
		w.transaction(100, "a1")
		w.tick(3)
		w.wantInFlight("")
		want(w, "the head's wait", Wait(w.db.delay.For), ForStandby)

		server.Replicated = server.Flushed
		w.tick(1)
		w.wantInFlight("a1")
	})
}

func TestBarrierRefusesAnotherServer(t *testing.T) {
	inWorld(t, func(w *world) {
		server := w.withAbsentStandby()
		server.Replicated, server.ServerStarted = server.Flushed, server.ServerStarted.AddDate(1, 0, 0)
		w.start()
		w.transaction(100, "a1")
		w.wantInFlight("")
		want(w, "the error names the cause", strings.Contains(w.end().Error(), "replaced or restarted"), true)
		w.wantConfirmed(0)
	})
}
