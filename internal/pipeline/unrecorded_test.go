package pipeline

import (
	"errors"
	"testing"
	"time"

	"cdcrelay/internal/store"
)

// failWrite ends a pipeline whose write of a1 fails while b1 is in flight.
func failWrite(w *world) *Unrecorded {
	w.db.outcome = make(chan error, 1)
	w.db.outcome <- errors.New("disk full")
	w.start()
	w.transaction(100, "a1", "b1")
	w.acknowledge("a1")
	w.tick(1)
	w.acknowledge("b1")
	unrecorded, ok := errors.AsType[*Unrecorded](w.end())
	want(w, "events are left unrecorded", ok, true)
	w.db.outcome = nil
	return unrecorded
}

func TestUnrecordedEventsAreWrittenOnlyToTheLedgerThatTheyCameFrom(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*world, *Unrecorded, *store.Head)
		listed    string
	}{
		"nothing has changed": {func(*world, *Unrecorded, *store.Head) {}, "a1 b1"},
		"the failed write had committed": {func(_ *world, u *Unrecorded, head *store.Head) {
			head.LastWrite, head.Progress = u.commits[0].changes.WriteID, u.commits[0].changes.Progress
		}, "b1"},
		"another instance has written": {func(_ *world, _ *Unrecorded, head *store.Head) { head.LastWrite++ }, ""},
		"a recovery has begun":         {func(_ *world, _ *Unrecorded, head *store.Head) { head.State = store.StateRecovering }, ""},
		"a recovery has ended":         {func(_ *world, _ *Unrecorded, head *store.Head) { head.Progress.Confirmable++ }, ""},
		"the database was restored":    {func(_ *world, _ *Unrecorded, head *store.Head) { head.TableOID++ }, ""},
		"a standby was promoted":       {func(w *world, _ *Unrecorded, _ *store.Head) { w.db.standbys.ServerStarted = time.Now() }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				unrecorded, head := failWrite(w), *w.pipeline.Head
				c.meanwhile(w, unrecorded, &head)
				w.mu.Unlock()
				fits, err := unrecorded.Write(w.Context(), w.db, w.db, &head)
				w.mu.Lock()
				want(w, "the error", err, nil)
				want(w, "they fit", fits, c.listed != "")
				w.wantListed(c.listed)
			})
		})
	}
}
