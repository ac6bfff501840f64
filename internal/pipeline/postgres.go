package pipeline

import (
	"context"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/block"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// Ledger is the relay's state in Postgres, locked and claimed. store.Store implements it, and documents the methods.
type Ledger interface {
	Commit(ctx context.Context, changes event.Changes) error
	Append(ctx context.Context, changes event.Changes) error
	SetCluster(ctx context.Context, id string) error
	Signals(ctx context.Context) (store.Signals, error)
	Delay(ctx context.Context) (store.Delay, error)
	SetDelay(ctx context.Context, delay store.Delay) error
	ReadSpool(ctx context.Context, decoder *block.Decoder, from event.Position) ([]event.Event, event.Position, error)
	DeadLetters
}

// DeadLetters is the part of the Ledger that reads parked events.
type DeadLetters interface {
	Requests(ctx context.Context) (event.Requests, error)
	EachParkedFrom(ctx context.Context, from event.Position, limit int, visit func(store.ParkedCopy) error) error
	EachParkedAt(ctx context.Context, positions []event.Position, visit func(store.ParkedCopy) error) error
	Reroute(ctx context.Context, records []*event.Record) error
	AnyParked(ctx context.Context, ids []string, length int) (bool, error)
}

// Server is what one SQL connection shows of the server's replication.
type Server interface {
	Standbys(ctx context.Context) (replication.Standbys, error)
	// Slot returns the relay's slot, or nil if it is gone.
	Slot(ctx context.Context) (*replication.Slot, error)
	// Retention says how much WAL the relay's slot holds.
	Retention(ctx context.Context) (replication.Retention, error)
	// LogRestartPoint is replication.LogRestartPoint.
	LogRestartPoint(ctx context.Context) error
	// WaitsForStandby reports whether that process is in a commit that waits for a synchronous standby.
	WaitsForStandby(ctx context.Context, pid int32) (bool, error)
	// WaitWasCancelled reports whether this connection's last commit gave up such a wait. Postgres calls that a success.
	WaitWasCancelled() bool
	// Transfer runs work that may move a large event over this connection, for as long as that makes progress. It gives up
	// once no byte has moved for as long as silence.
	Transfer(ctx context.Context, silence time.Duration, work func(context.Context) error) error
}

// BarrierConn is the barrier's own connection.
type BarrierConn interface {
	Server
	EndAbandonedBarriers(ctx context.Context) error
	CommitBarrier(ctx context.Context) (event.LSN, error)
	Close()
}
