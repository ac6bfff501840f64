package metrics

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"cdcrelay/internal/config"
	"cdcrelay/internal/database"
	"cdcrelay/internal/relay"
	"cdcrelay/internal/store"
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
	behindFor time.Duration
	parked    int64
	parkedAt  time.Time
}

// sampler reads the server's figures on a connection of its own, so that they outlast the relay's sessions,
// and so that a scrape never waits for the database or adds to its load.
type sampler struct {
	config  config.Config
	log     *slog.Logger
	monitor *relay.Monitor
	history lsnHistory

	mu   sync.Mutex
	last sample
}

func (s *sampler) latest() sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last
}

func (s *sampler) keep(next sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = next
}

func (s *sampler) run(ctx context.Context) {
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for warned := false; ; {
		began := time.Now()
		err := s.follow(ctx, ticker.C)
		warned = warned && s.latest().parkedAt.Before(began)
		if !awaitTick(ctx, ticker.C) {
			return
		}
		if !warned {
			warned = true
			s.log.Warn("the database's figures cannot be read for /metrics", "error", err.Error())
		}
	}
}

func awaitTick(ctx context.Context, ticks <-chan time.Time) bool {
	select {
	case <-ticks:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// follow lasts as long as one connection.
func (s *sampler) follow(ctx context.Context, ticks <-chan time.Time) error {
	conn, err := database.Connect(ctx, s.config)
	if err != nil {
		return err
	}
	defer database.Close(conn)
	for ledger := store.New(conn, s.config.Slot); ; {
		if err := s.read(ctx, ledger); err != nil {
			return err
		}
		if !awaitTick(ctx, ticks) {
			return ctx.Err()
		}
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
	if activity := s.monitor.Activity(); activity.Role == relay.StandingBy {
		s.history = nil
	} else {
		next.behindFor = s.history.advance(now, next.wal.Flushed, activity.Settled)
	}
	// Kept now, because the count below needs rights and locks that may be the very trouble.
	s.keep(next)

	if next.parked, err = ledger.CountParked(ctx); err != nil {
		return err
	}
	next.parkedAt = now
	s.keep(next)
	return nil
}
