package inspect

import (
	"context"
	"time"

	"cdcrelay/internal/config"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// observation is all that Postgres shows of a relay at one moment. `status`, `doctor` and the console are made from it.
// The metrics take only its wal part, which they can read whatever else is wrong.
type observation struct {
	wal   store.WALUse
	slot  *replication.Slot
	head  *store.Head
	delay store.Delay
	// holder is the session that has the relay's lock. Its PID is 0 if there is none.
	holder  replication.Session
	awaited []replication.AwaitedSlot
	// writeFault is set if an instance shows that it cannot write the ledger.
	writeFault *store.WriteFault
	// block is set if an instance shows that it is blocked.
	block *store.Block

	// state and wait are set by watchDelivery.
	state State
	wait  *Wait
}

func (s observation) streaming() bool {
	return s.holder.PID != 0 && s.slot != nil && s.slot.ActivePID != 0 && s.head.State == store.StateReady
}

// recovering reports whether a recovery, a backfill or an adoption is at work. A recovery changes the state only once it has
// published the spool and drained an old slot. Before that it is known by the wait that it reports.
func (s observation) recovering() bool {
	switch s.head.State {
	case store.StateRecovering, store.StateNew, store.StateAdopting:
		return s.holder.PID != 0
	case store.StateGap, store.StateReleased:
		return s.holder.PID != 0 && s.delay.For != ""
	case store.StateReady:
	}
	return false
}

func (s observation) lagBytes() int64 {
	if s.head.Progress.Confirmable == 0 {
		return 0 // There has been no slot yet.
	}
	return s.wal.BytesAfter(s.head.Progress.Confirmable)
}

func observe(ctx context.Context, ledger *store.Store, cfg config.Config) (s observation, err error) {
	db := ledger.Conn()
	relay, err := preflight.Read(ctx, ledger, cfg)
	if err != nil {
		return s, err
	}
	s.slot, s.head = relay.Slot, relay.Head
	if s.delay, err = ledger.Delay(ctx); err != nil {
		return s, err
	}
	pid, err := ledger.LockHolder(ctx)
	if err != nil {
		return s, err
	}
	if s.holder, err = replication.InspectSession(ctx, db, pid); err != nil {
		return s, err
	}
	if !s.holder.Working && s.holder.Silent > time.Second {
		// Postgres shows a session that moves a large event over a slow link just as it shows a frozen one.
		if s.holder.Working, err = ledger.ShownAlive(ctx); err != nil {
			return s, err
		}
	}
	if s.writeFault, err = ledger.ShownWriteFault(ctx); err != nil {
		return s, err
	}
	if s.block, err = ledger.ShownBlock(ctx); err != nil {
		return s, err
	}
	if s.wal, err = ledger.WALUse(ctx); err != nil {
		return s, err
	}
	if s.slot != nil && s.slot.Failover {
		s.awaited, err = replication.AwaitedSlots(ctx, db)
	}
	return s, err
}
