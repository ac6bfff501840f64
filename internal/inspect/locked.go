package inspect

import (
	"context"
	"errors"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/config"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

// lockedOut returns the relay's wait if err comes from a lock that keeps this reader out of the schema, and so the relay too.
func lockedOut(ctx context.Context, ledger *store.Store, err error) *Wait {
	if answer, ok := errors.AsType[*pgconn.PgError](err); !ok || answer.Code != pgerrcode.LockNotAvailable {
		return nil
	}
	// If the lock's holder cannot be found, the caller's own error stands.
	if pid, _ := ledger.ExclusiveLocker(ctx); pid != 0 {
		return waitOf(pipeline.ForLedger, store.WriteFault{Blocker: pid}.Obstacle())
	}
	return nil
}

// lockedStatus is the little that can be said without reading the schema.
func lockedStatus(ctx context.Context, ledger *store.Store, cfg config.Config, wait *Wait) (Status, error) {
	wal, err := ledger.WALUse(ctx)
	if err != nil {
		return Status{}, err
	}
	s := Status{
		At: wal.At.UTC(), Database: wal.Database, Slot: cfg.Slot, Table: cfg.Table.String(), State: Stalled, WaitingFor: wait,
		LagBytes: wal.Lag, WALPosition: int64(wal.Flushed), WALHeldBytes: wal.Retained, WALRoomBytes: wal.Safe, HasSlot: wal.Usable, Partial: true,
	}
	s.PID, err = ledger.LockHolder(ctx)
	return s, err
}

// explainLock names the holder of the lock that made a check fail. It returns any other error unchanged.
func (d *doctor) explainLock(ctx context.Context, err error) error {
	if d.ledger == nil {
		return err
	}
	if wait := lockedOut(ctx, d.ledger, err); wait != nil {
		return problem.New(problem.Setup, "%s", wait.Detail).WithFix("%s", wait.Fix)
	}
	return err
}
