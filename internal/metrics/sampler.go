package metrics

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"cdcrelay/event"
	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/relay"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

const (
	sampleInterval = 3 * time.Second
	queryLimit     = 5 * time.Second
	// staleAfter is the age at which the server's figures are left out. An old one would hide a growing lag.
	staleAfter = 15 * time.Second
)

// sample is what the server last said. Each part has the time at which it was asked for.
type sample struct {
	wal   store.WALUse
	walAt time.Time
	// behindFor is how long the server has had WAL that this instance, if it is active, has not settled.
	behindFor       time.Duration
	parked, spooled int64
	lossyTopics     int
	tables          store.TableTrouble
	parkedAt        time.Time
	// holderWait and holderCause say what the relay's session waits for inside Postgres. They are read only while the ledger is slow.
	holderWait  pipeline.Wait
	holderCause event.WaitCause
}

// sampler reads the server's figures on a connection of its own, so that they outlast the relay's sessions,
// and so that a scrape never waits for the database or adds to its load.
type sampler struct {
	config  config.Config
	log     *slog.Logger
	monitor *relay.Monitor
	history lsnHistory
	// warning logs the first failure of an outage. Each complete reading resets it.
	warning rate.Sometimes
	last    atomic.Pointer[sample]
}

func (s *sampler) latest() sample {
	return *cmp.Or(s.last.Load(), &sample{})
}

// run takes a reading after each interval until ctx ends, and connects again whenever one fails.
func (s *sampler) run(ctx context.Context) {
	for {
		err := database.WithStore(ctx, s.config, func(ledger *store.Store) error {
			return poll.Until(ctx, sampleInterval, func() (bool, error) { return false, s.read(ctx, ledger) })
		})
		if poll.Sleep(ctx, sampleInterval) != nil {
			return
		}
		s.warning.Do(func() { s.log.Warn("the database's figures cannot be read for /metrics", "error", err.Error()) })
	}
}

func (s *sampler) read(ctx context.Context, ledger *store.Store) (err error) {
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	next, now := s.latest(), time.Now()
	if next.wal, err = ledger.WALUse(ctx); err != nil {
		return err
	}
	next.walAt, next.behindFor = now, 0
	activity := s.monitor.Activity()
	if activity.Role == relay.StandingBy {
		s.history = nil
	} else {
		next.behindFor = s.history.advance(now, next.wal.Flushed, activity.Settled)
	}
	if next.holderWait, next.holderCause = "", ""; activity.Cause == event.LedgerSlow {
		if next.holderWait, next.holderCause, err = waitOfHolder(ctx, ledger); err != nil {
			return err
		}
	}
	// The WAL figures are stored now, because the count below needs rights and locks that may be the very trouble.
	s.last.Store(new(next))

	if next.parked, err = ledger.CountParked(ctx); err != nil {
		return err
	}
	if next.spooled, err = ledger.CountSpooled(ctx); err != nil {
		return err
	}
	if next.tables, err = ledger.TableTrouble(ctx); err != nil {
		return err
	}
	losses, err := ledger.Losses(ctx)
	if err != nil {
		return err
	}
	next.lossyTopics, next.parkedAt = len(losses), now
	s.last.Store(&next)
	s.warning = rate.Sometimes{}
	return database.CheckShutdown(ctx, s.config, ledger.Conn())
}

func waitOfHolder(ctx context.Context, ledger *store.Store) (pipeline.Wait, event.WaitCause, error) {
	pid, err := ledger.LockHolder(ctx)
	if err != nil {
		return "", "", err
	}
	holder, err := replication.InspectSession(ctx, ledger.Conn(), pid)
	wait, why := pipeline.WaitOfSession(holder)
	return wait, why.Cause, err
}
