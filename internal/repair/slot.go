package repair

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"

	"cdcrelay/decode"
	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/session"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// slotWait outlasts the 30 s after which the server drops a frozen relay's stream.
const slotWait = 40 * time.Second

// AwaitIdleSlot waits for the server to notice that the slot's last reader has gone. It returns nil if there is no slot.
func AwaitIdleSlot(ctx context.Context, db replication.Querier, name string) (*replication.Slot, error) {
	pause := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(20*time.Millisecond), backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(slotWait))
	return backoff.RetryWithData(func() (*replication.Slot, error) {
		slot, err := replication.InspectSlot(ctx, db, name)
		if err == nil {
			err = slot.CheckOwnership()
		}
		if err != nil {
			return nil, backoff.Permanent(err)
		}
		return slot, slot.CheckIdle()
	}, backoff.WithContext(pause, ctx))
}

// openSlot streams the slot from where the head stands, and also returns the end of the WAL. Given the tables, it takes
// inserts into their partitions as events too: rows from a time without publish_via_partition_root come under their names.
func openSlot(ctx context.Context, cfg config.Config, head *store.Head, tables []*preflight.Table) (*pipeline.Reader, event.LSN, error) {
	server, err := database.ConnectReplication(ctx, cfg)
	if err != nil {
		return nil, 0, err
	}
	defer server.Close() // This does nothing once the reader has taken the connection over.
	var family []decode.Table
	for _, table := range tables {
		for _, oid := range table.FamilyOIDs() {
			if record := table.Record; record.Number != 0 {
				family = append(family, decode.Table{OID: oid, Label: record.Label, From: record.From})
			}
		}
	}
	reader, err := session.OpenReader(ctx, cfg, server, head, family...)
	return reader, server.Flushed, err
}

// EachUnsent visits the events that have committed so far, that the spool or the slot holds and that the head has not
// settled. It never moves the slot. It ends early, without an error, where Postgres can decode no further.
func EachUnsent(ctx context.Context, cfg config.Config, ledger *store.Store, head *store.Head, tables []*preflight.Table, visit func(event.Event) error) error {
	if err := ledger.EachSpooled(ctx, head.Progress, visit, nil); err != nil {
		return err
	}
	visited, db := *head, ledger.Conn()
	visited.Progress.Confirmable = head.Progress.Resume()
	return untilDescribed(func() error {
		return pastUnsendableRows(func(from event.LSN) (event.LSN, error) {
			slot, err := AwaitIdleSlot(ctx, db, cfg.Slot)
			if err != nil || slot == nil || slot.Lost {
				return 0, err
			}
			visited.Progress.Confirmable = max(visited.Progress.Confirmable, from)
			reader, flushed, err := openSlot(ctx, cfg, &visited, tables)
			if err != nil {
				return 0, err
			}
			defer reader.Close()
			defer context.AfterFunc(ctx, reader.Close)()
			err = readUnsent(reader, &visited.Progress, flushed, visit)
			return reader.ReadableFrom(), err
		})
	})
}

// HoldsUnsent reports whether the spool or the slot holds any event that the head has not settled.
func HoldsUnsent(ctx context.Context, cfg config.Config, ledger *store.Store, head *store.Head, tables []*preflight.Table) (bool, error) {
	if head.Progress.Spool.Events > 0 {
		return true, nil
	}
	found := errors.New("found")
	err := EachUnsent(ctx, cfg, ledger, head, tables, func(event.Event) error { return found })
	if errors.Is(err, found) {
		return true, nil
	}
	return false, err
}

// readUnsent counts what it has visited as settled in progress, so that another stream can go on from there.
func readUnsent(reader *pipeline.Reader, progress *event.Progress, until event.LSN, visit func(event.Event) error) error {
	for progress.Confirmable < until {
		step, err := reader.Next()
		// A gap that the decoder finds is still an error: the slot can be read on, and may hold events beyond it.
		if problem.KindOf(err) == problem.Gap && !errors.Is(err, decode.ErrMessage) {
			return nil
		}
		if err != nil {
			return err
		}
		progress.Confirmable = max(progress.Confirmable, step.Reached)
		at := step.Event.Position
		switch {
		case !step.IsEvent || at.Before(progress.Spool.Next):
			continue
		case !at.Before(progress.Next):
			progress.Next = at.Successor()
		case len(progress.Unsettled) > 0 && !at.Before(progress.Unsettled[0]):
			place, unsettled := slices.BinarySearchFunc(progress.Unsettled, at, event.Position.Compare)
			if !unsettled {
				continue
			}
			progress.Unsettled = progress.Unsettled[place+1:]
		default:
			continue
		}
		if err := visit(step.Event); err != nil {
			return err
		}
	}
	return nil
}

// DropSlot drops the slot whatever it holds, waiting out the stream of a frozen instance. The caller holds the relay's lock.
func DropSlot(ctx context.Context, cfg config.Config) error {
	ctx, cancel := context.WithTimeout(ctx, slotWait)
	defer cancel()
	server, err := database.ConnectReplication(ctx, cfg)
	if err != nil {
		return err
	}
	defer server.Close()
	return server.DropSlot(ctx, cfg.Slot)
}
