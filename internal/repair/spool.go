package repair

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/session"
	"cdcrelay/internal/store"
	"cdcrelay/internal/timescale"
	"cdcrelay/replication"
)

const (
	spoolPollInterval = 250 * time.Millisecond
	// freeingLimit is how long the slot gets to let go of its WAL. Only an open transaction makes that take longer.
	freeingLimit = 10 * time.Second
)

// unmovedLimit is how long a running relay may store nothing before Spool stops waiting for it.
var unmovedLimit = timescale.Of(45 * time.Second)

// Spooled is what Spool did.
type Spooled struct {
	Slot string `json:"slot"`
	// ByRunningRelay is false if this process read the slot, because no relay was running.
	ByRunningRelay bool `json:"by_running_relay"`
	// Spool is all that waits there now, including what was spooled before.
	Spool store.SpoolContents `json:"spool"`
	// WALBytesBefore and WALBytes are what the slot held, and still holds. Postgres removes the rest at its next checkpoint.
	WALBytesBefore int64 `json:"wal_bytes_before"`
	WALBytes       int64 `json:"wal_bytes"`
	// KeptFor is empty unless the slot has passed WAL that it cannot let go of yet.
	KeptFor WALKeptFor `json:"wal_kept_for,omitempty"`
}

// WALKeptFor is why a slot still holds WAL that it has confirmed.
type WALKeptFor string

const (
	// OpenTransaction means that a transaction which began in that WAL has not ended.
	OpenTransaction WALKeptFor = "open_transaction"
	// RestartPoint means that Postgres has logged no later restart point, and that no slot could be made to have it log one.
	RestartPoint WALKeptFor = "restart_point"
)

// spooling is one call of Spool.
type spooling struct {
	cfg    config.Config
	log    *slog.Logger
	ledger *store.Store
	// progress is told how many more events are in the spool.
	progress func(events int)
	// standingIn is set once this process has taken the place of the relay.
	standingIn atomic.Bool
}

// Spool has the relay store its unsent events in Postgres, and returns once the slot has let go of the WAL from before the
// call. If no relay is running, this process takes its place for that long, and needs no broker.
func Spool(ctx context.Context, cfg config.Config, log *slog.Logger, progress func(events int)) (result Spooled, err error) {
	err = database.WithStore(ctx, cfg, func(ledger *store.Store) (err error) {
		result, err = (&spooling{cfg: cfg, log: log, ledger: ledger, progress: progress}).run(ctx)
		return err
	})
	return result, err
}

// NeedsSpooling reports whether the slot holds more WAL than --spool-above allows, or any to speak of after `cdcrelay spool`.
// It is for a relay that cannot keep a session open, and so does not see that at its heartbeats.
func NeedsSpooling(ctx context.Context, ledger *store.Store, cfg config.Config) (bool, error) {
	head, err := preflight.RequireHead(ctx, ledger, cfg)
	if err != nil {
		return false, err
	}
	retention, err := replication.InspectRetention(ctx, ledger.Conn(), cfg.Slot)
	limit, limited := cfg.SpoolAbove.Bytes(retention.Limit)
	unconfirmed := retention.Held - retention.Confirmed
	return unconfirmed > replication.WALSegment && head.Spool || limited && retention.Held > limit && unconfirmed > limit/2, err
}

func (s *spooling) run(ctx context.Context) (result Spooled, err error) {
	result.Slot = s.cfg.Slot
	if _, err := s.readSound(ctx); err != nil {
		return result, err
	}
	before, err := replication.InspectRetention(ctx, s.ledger.Conn(), s.cfg.Slot)
	if err != nil {
		return result, err
	}
	if result.KeptFor, err = s.moveSlot(ctx); err != nil {
		return result, err
	}
	after, err := replication.InspectRetention(ctx, s.ledger.Conn(), s.cfg.Slot)
	if err != nil {
		return result, err
	}
	result.ByRunningRelay, result.WALBytesBefore, result.WALBytes = !s.standingIn.Load(), before.Held, after.Held
	result.Spool, err = s.ledger.SpoolContents(ctx)
	return result, err
}

// readSound refuses a relay whose slot cannot be trusted. Its events would be published ahead of those that it missed.
func (s *spooling) readSound(ctx context.Context) (*preflight.Outbox, error) {
	box, err := preflight.Read(ctx, s.ledger, s.cfg)
	if err != nil {
		return nil, err
	}
	return box, cannotSpool(box.CheckPosition(nil).Err())
}

func cannotSpool(err error) error {
	if gap, ok := errors.AsType[*problem.Error](err); ok && gap.Kind == problem.Gap {
		return problem.New(problem.Gap, "the slot cannot be spooled: %s", gap.Cause).
			WithFix("%s; or, if there is a slot whose WAL has to go first, run `cdcrelay release`", gap.Fix)
	}
	return err
}

// moveSlot asks for the spooling, and waits for it. Beside that it stands in for the relay whenever none has the lock.
func (s *spooling) moveSlot(ctx context.Context) (keptFor WALKeptFor, err error) {
	target, err := s.ledger.WALEnd(ctx)
	if err != nil {
		return "", err
	}
	if err := s.ledger.AskToSpool(ctx); err != nil {
		return "", err
	}
	cfg, err := s.relaySettings(ctx)
	if err != nil {
		return "", err
	}
	ctx, stop := context.WithCancelCause(ctx)
	var standIn sync.WaitGroup
	standIn.Go(func() { stop(cannotSpool(s.standIn(ctx, cfg))) })
	defer standIn.Wait()
	defer stop(nil)

	if err = s.awaitStored(ctx, target); err == nil {
		keptFor, err = s.awaitFreed(ctx, target)
	}
	if err != nil {
		return "", cmp.Or(context.Cause(ctx), err)
	}
	return keptFor, nil
}

// relaySettings returns the settings that the relay last ran with, if they still fit the table, and otherwise those given.
// The spool keeps whole rows, so the settings only tell which columns are the id and the key.
func (s *spooling) relaySettings(ctx context.Context) (config.Config, error) {
	box, err := preflight.Read(ctx, s.ledger, s.cfg)
	if err == nil {
		err = box.ReadTables(ctx, s.ledger)
	}
	if err != nil {
		return s.cfg, err
	}
	stored := s.cfg
	stored.Tables, stored.Routing, stored.Explicit = box.Head.TableSet(), box.Head.Routing.Renamed(box.Columns().Follow), config.Explicit{}
	if _, err = preflight.Open(ctx, s.ledger, stored); problem.KindOf(err) != 0 {
		return s.cfg, nil
	}
	return stored, err
}

// standIn waits for the relay's lock, and then spools until ctx ends.
func (s *spooling) standIn(ctx context.Context, cfg config.Config) error {
	return database.WithStore(ctx, cfg, func(ledger *store.Store) error {
		if err := poll.Until(ctx, spoolPollInterval, func() (bool, error) { return ledger.TryLock(ctx) }); err != nil {
			return err
		}
		s.standingIn.Store(true)
		return runSessions(ctx, session.Session{Config: cfg, Log: s.log, Ledger: ledger, SpoolOnly: true})
	})
}

// awaitStored returns once every event that committed below target is settled or spooled.
func (s *spooling) awaitStored(ctx context.Context, target event.LSN) error {
	var last *event.Progress
	movedAt := time.Now()
	return poll.Until(ctx, spoolPollInterval, func() (bool, error) {
		box, err := s.readSound(ctx)
		if err != nil {
			return false, err
		}
		now := box.Head.Progress
		if last != nil && now.Spool.Events > last.Spool.Events {
			s.progress(int(now.Spool.Events - last.Spool.Events))
		}
		moved := last == nil || now.Resume() != last.Resume() || now.Spool != last.Spool
		if last = &now; moved {
			movedAt = time.Now()
		}
		switch {
		case now.Resume() >= target:
			return true, nil
		case moved:
			return false, nil
		case time.Since(movedAt) > unmovedLimit && !s.standingIn.Load():
			return false, problem.New(problem.Setup, "the relay has been asked to spool, and its slot has not moved for %s", unmovedLimit).
				WithFix("`cdcrelay status` says what it waits for; the request stands, and you can run this again")
		}
		return false, s.ledger.AskForProgress(ctx)
	})
}

// awaitFreed brings the slot's restart point up to target. Confirming alone frees no WAL: the slot must then also read a
// later restart point, and confirm that.
func (s *spooling) awaitFreed(ctx context.Context, target event.LSN) (keptFor WALKeptFor, err error) {
	deadline := time.Now().Add(freeingLimit)
	err = poll.Until(ctx, time.Second, func() (bool, error) {
		box, err := s.readSound(ctx)
		if err != nil || box.Slot.Confirmed >= target && box.Slot.Restart+replication.WALSegment >= target {
			keptFor = ""
			return true, err
		}
		if time.Now().After(deadline) {
			return true, nil
		}
		logged, err := replication.LogRestartPoint(ctx, s.ledger.Conn())
		if keptFor = RestartPoint; logged {
			keptFor = OpenTransaction
		}
		return false, cmp.Or(err, s.ledger.AskForProgress(ctx))
	})
	return keptFor, err
}
