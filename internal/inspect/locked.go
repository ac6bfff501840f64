package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/config"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// lockedOut returns the relay's wait if err comes from a lock that keeps this reader out of the schema, and so the relay too.
func lockedOut(ctx context.Context, ledger *store.Store, err error) *Wait {
	if !isLockTimeout(err) {
		return nil
	}
	// If the lock's holder cannot be found, the caller's own error stands.
	if blocker, _ := ledger.ExclusiveLocker(ctx); blocker.Known() {
		return waitOf(pipeline.ForLedger, store.WriteFault{Blocker: blocker}.Obstacle())
	}
	return nil
}

func isLockTimeout(err error) bool {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	return ok && answer.Code == pgerrcode.LockNotAvailable
}

// lockedStatus is the little that can be said without reading the schema.
func lockedStatus(ctx context.Context, ledger *store.Store, cfg config.Config, wait *Wait) (Status, error) {
	wal, err := ledger.WALUse(ctx)
	if err != nil {
		return Status{}, err
	}
	s := Status{
		At: wal.At.UTC(), Database: wal.Database, Slot: cfg.Slot, Table: cfg.Tables.String(), State: Stalled, WaitingFor: wait,
		LagBytes: wal.Lag, WALPosition: int64(wal.Flushed), WALHeldBytes: wal.Retained, WALRoomBytes: wal.Safe, HasSlot: wal.Usable, Partial: true,
	}
	s.PID, err = ledger.LockHolder(ctx)
	return s, err
}

// noteLock names the holder of the lock that made a check fail, and reports whether it could. A lock is a failure only in
// the first check that meets it. The others are skipped.
func (d *doctor) noteLock(ctx context.Context, err error) bool {
	if d.ledger == nil || !isLockTimeout(err) {
		return false
	}
	wait := cmp.Or(lockedOut(ctx, d.ledger, err), d.outboxLocked(ctx))
	switch {
	case wait == nil:
		return false
	case slices.ContainsFunc(d.findings, func(f Finding) bool { return f.What == wait.Detail }):
		d.note(Skipped, "not checked until that lock is released", "")
	default:
		d.note(Failure, wait.Detail, wait.Fix)
	}
	return true
}

// outboxLocked describes a lock that keeps readers and writers out of the outbox, or returns nil.
func (d *doctor) outboxLocked(ctx context.Context) *Wait {
	table := d.cfg.Tables
	if d.Head != nil {
		table = d.Head.TableSet()
	}
	blocker, _ := replication.ExclusiveLockerOf(ctx, d.db, table) // Without an answer, the check's own error stands.
	if !blocker.Known() {
		return nil
	}
	return &Wait{
		Detail: fmt.Sprintf("%s cannot be read or written, because of a lock that %s holds", table, blocker),
		Fix:    "if a migration is under way, run doctor again after it; otherwise " + blocker.Fix(),
	}
}
