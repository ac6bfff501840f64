package store

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"cdcrelay/event"
	"cdcrelay/replication"
)

// Fork is a promotion or a restore: from some point on, the server's history is not the one that the head knew.
type Fork struct {
	// NewEpoch is set if the server's LSNs do not continue the ledger's at all.
	NewEpoch bool
	// At is where the server's history left the head's timeline. It is 0 with NewEpoch, or if that is no ancestor of the server's.
	At event.LSN
}

// newestIDSQL is the last id of the latest entry that lists published events, or NULL unless that is a whole number.
const newestIDSQL = `(SELECT substring(ids[cardinality(ids)] FROM '(?:^|:)(-?[0-9]{1,18})$')::bigint
	FROM cdcrelay.ledger WHERE slot = $1 AND outcome = 'published' ORDER BY seq DESC LIMIT 1)`

// FollowServer records the server that the relay's positions belong to from now on, and returns the fork, if there was one.
// The head must have been read before the server was connected, and the slot not replaced since. Read the head again afterwards.
//
// It starts an era wherever LSNs may have been used before. That includes a slot that is gone, which is the only sign of
// a base backup that was started without recovery. After a fork with NewEpoch, the stream's positions are forgotten
// and the relay is left recovering.
func (s *Store) FollowServer(ctx context.Context, head *Head, server replication.Identity) (*Fork, error) {
	if head.SystemID == "" {
		return nil, s.SetServer(ctx, server)
	}
	fork := forkSince(head, server)
	if fork == nil {
		return nil, s.startEraIfSlotIsGone(ctx, head, server)
	}
	return fork, s.atomically(ctx, func() error {
		start := head.aboveListed(fork.At)
		if fork.NewEpoch {
			start = event.Position{Epoch: head.Epoch() + 1}
			if err := cmp.Or(s.requireEmptySpool(ctx), s.setProgress(ctx, event.Progress{Next: start}, 0, 0), s.BeginRecovery(ctx)); err != nil {
				return err
			}
		}
		return cmp.Or(s.SetServer(ctx, server), s.startEra(ctx, head, start), s.updateHead(ctx, "forked_at = now(), forked_id = "+newestIDSQL))
	})
}

func forkSince(head *Head, server replication.Identity) *Fork {
	switch {
	case head.SystemID != server.SystemID || head.Progress.Resume() > server.Flushed:
		return &Fork{NewEpoch: true}
	case head.Timeline == server.Timeline:
		return nil
	}
	return &Fork{At: server.TimelineEnd(head.Timeline)}
}

func (s *Store) startEraIfSlotIsGone(ctx context.Context, head *Head, server replication.Identity) error {
	if head.State == StateNew || head.State == StateAdopting || head.State == StateRecovering {
		return nil // The relay has had no slot yet, or this recovery's first attempt has started the era.
	}
	switch slot, err := replication.InspectSlot(ctx, s.conn, s.slot); {
	case err != nil:
		return err
	case slot == nil || slot.Lost:
		return s.startEra(ctx, head, head.aboveListed(server.Flushed))
	case slot.Confirmed > head.Progress.Resume():
		return s.startEra(ctx, head, head.aboveListed(slot.Confirmed))
	}
	return nil
}

// aboveListed returns the position at an LSN, or the first above every settled event if that is later. Settled events keep their era.
func (h *Head) aboveListed(lsn event.LSN) event.Position {
	first := h.Progress.Next.LSN
	if h.Progress.Next.Index > 0 {
		first++
	}
	return event.Position{Epoch: h.Epoch(), LSN: max(lsn, first)}
}

// startEra records that a new era begins at a position. It numbers the era by the database's clock, in seconds since 2020,
// so that the number is above all those of the lost history. A counter would not do, because a restore takes it back. Nor
// would the timeline, which repeats when one backup is restored twice.
func (s *Store) startEra(ctx context.Context, head *Head, start event.Position) error {
	previous := head.Eras.NumberAt(event.Position{Epoch: head.Epoch(), LSN: ^event.LSN(0)})
	return s.updateHead(ctx, `eras = eras || jsonb_build_object('epoch', $3::integer, 'from', $4::pg_lsn,
		'number', greatest($5::bigint + 1, floor(extract(epoch FROM clock_timestamp() - timestamptz '2020-01-01 UTC'))::bigint))`,
		start.Epoch, start.LSN, previous)
}

// IDsSinceFork tells how the outbox's ids have moved since the last promotion or restore.
type IDsSinceFork struct {
	// Age is the time since the relay recorded the fork, and is nil if it has recorded none.
	Age *time.Duration
	// Then and Now are the newest ids that the ledger listed at the fork, and lists now. Each is nil unless it is a number.
	Then, Now *int64
}

// IDsSinceFork compares the newest listed id with the one that was recorded at the fork. It reads only one ledger entry.
func (s *Store) IDsSinceFork(ctx context.Context) (ids IDsSinceFork, err error) {
	err = s.conn.QueryRow(ctx, "SELECT now() - forked_at, forked_id, "+newestIDSQL+" FROM cdcrelay.head WHERE slot = $1", s.slot).
		Scan(&ids.Age, &ids.Then, &ids.Now)
	if err != nil {
		return ids, fmt.Errorf("reading the ledger's newest id: %w", err)
	}
	return ids, nil
}
