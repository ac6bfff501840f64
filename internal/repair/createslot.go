package repair

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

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
	var reporting sync.WaitGroup
	var interrupted error
	reporting.Go(func() {
		defer stop()
		occasionally := &rate.Sometimes{Interval: 30 * time.Second}
		for interrupted == nil && poll.Sleep(creating, creationInterval) == nil {
			// The queries do not take the creation's context, because cancelling a statement closes its connection.
			interrupted = r.reportWait(ctx, reader, occasionally)
		}
	})
	exported, err := server.AwaitNewSlot(creating, name, temporary)
	stop()
	reporting.Wait()
	if err != nil && interrupted != nil {
		err = interrupted
	}
	return exported, err
}

// reportWait logs the transaction that a new slot is waiting for. It fails if a command has asked for the relay's lock.
func (r *recovery) reportWait(ctx context.Context, reader *store.Store, occasionally *rate.Sometimes) error {
	signals, err := reader.Signals(ctx)
	if err != nil {
		return err
	}
	if signals.Handovers != r.Head.Handovers {
		return pipeline.ErrHandover
	}
	oldest, err := replication.OldestTransaction(ctx, reader.Conn())
	if oldest != nil {
		occasionally.Do(func() {
			r.log.Warn("waiting for an open transaction to end, before the slot can be made", "transaction", oldest.Name,
				"fix", "the recovery goes on by itself afterwards; to end the transaction now: "+oldest.EndSQL)
		})
	}
	return err
}

// snapshotSlot names a temporary slot, which is made only for its snapshot.
func snapshotSlot(server *replication.Conn) string {
	return fmt.Sprintf("cdcrelay_snapshot_%d", server.PID)
}
