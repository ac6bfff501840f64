package repair

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"cdcrelay/event"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// creationInterval is how often a recovery looks at what its new slot is waiting for.
const creationInterval = 2 * time.Second

// createSlot makes a slot, for which Postgres waits until every writing transaction that is open has ended. A command
// gives up on an old transaction, so that its operator can act. An unattended recovery has no operator, and waits.
func (r *recovery) createSlot(ctx context.Context, server *replication.Conn, reader *store.Store, name string, temporary bool) (replication.Snapshot, error) {
	if !r.Unattended {
		return server.CreateSlot(ctx, reader.Conn(), name, temporary)
	}
	creating, stop := context.WithCancel(ctx)
	defer stop()
	wait := &slotCreation{recovery: r, reader: reader, began: time.Now(), occasionally: rate.Sometimes{Interval: 30 * time.Second}}
	var reporting sync.WaitGroup
	var interrupted error
	reporting.Go(func() {
		defer stop()
		for interrupted == nil && poll.Sleep(creating, creationInterval) == nil {
			// The queries do not take the creation's context, because cancelling a statement closes its connection.
			interrupted = wait.report(ctx)
		}
	})
	exported, err := server.AwaitNewSlot(creating, name, temporary)
	stop()
	reporting.Wait()
	if err != nil && interrupted != nil {
		return exported, interrupted
	}
	if err != nil {
		return exported, err
	}
	return exported, wait.show(ctx, store.Delay{})
}

// slotCreation is a recovery's wait for its new slot.
type slotCreation struct {
	*recovery
	reader       *store.Store
	began        time.Time
	occasionally rate.Sometimes
	// shown is what the head has been told.
	shown event.Obstacle
}

// report names the transaction that the slot is waiting for, in the log and to `status`. It fails if a command
// has asked for the relay's lock.
func (w *slotCreation) report(ctx context.Context) error {
	signals, err := w.reader.Signals(ctx)
	if err != nil {
		return err
	}
	if signals.Handovers != w.Head.Handovers {
		return pipeline.ErrHandover
	}
	oldest, err := replication.OldestTransaction(ctx, w.reader.Conn())
	if oldest == nil {
		return err
	}
	fix := "the recovery goes on by itself afterwards; to end the transaction now: " + oldest.EndSQL
	w.occasionally.Do(func() {
		w.log.Warn("waiting for an open transaction to end, before the slot can be made", "transaction", oldest.Name, "fix", fix)
	})
	return w.show(ctx, store.Delay{For: "recover", Lasted: time.Since(w.began), Obstacle: event.Obstacle{
		Cause: event.OpenTransaction, Detail: "its slot cannot be made until an open transaction has ended: " + oldest.Name, Fix: fix,
	}})
}

// show writes the delay in the head, if its obstacle has changed.
func (w *slotCreation) show(ctx context.Context, delay store.Delay) error {
	if delay.Obstacle == w.shown {
		return nil
	}
	w.shown = delay.Obstacle
	return w.reader.TrySetDelay(ctx, delay)
}

// snapshotSlot names a temporary slot, which is made only for its snapshot.
func snapshotSlot(server *replication.Conn) string {
	return fmt.Sprintf("cdcrelay_snapshot_%d", server.PID)
}
