package store

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/internal/poll"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/timescale"
)

const (
	// lockClass keeps the relay's advisory locks apart from the services'. It spells "cdcr".
	lockClass = 0x63646372
	// mendLockClass is that of the lock of `replay --only-missing`. It spells "cdcm".
	mendLockClass = 0x6364636d
	// forceLockLimit leaves time for the server to end the session of a frozen holder.
	forceLockLimit = 50 * time.Second
	// heldLockSQL is the condition on pg_locks that finds the holder of the advisory lock ($1, $2).
	heldLockSQL = `locktype = 'advisory' AND granted AND classid = $1 AND objid = $2 AND objsubid = 2
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`
)

func (s *Store) lockID() int32 {
	hash := fnv.New32a()
	hash.Write([]byte(s.slot))
	return int32(hash.Sum32() & math.MaxInt32)
}

// TryLock takes the relay's lock for as long as the connection lasts, unless another session has it.
// From then on the server ends the session after 30 s of silence: see KeepLock.
func (s *Store) TryLock(ctx context.Context) (bool, error) {
	var locked bool
	if err := s.conn.QueryRow(ctx, "SELECT pg_try_advisory_lock($1, $2)", lockClass, s.lockID()).Scan(&locked); err != nil {
		return false, fmt.Errorf("taking the relay's lock: %w", err)
	}
	if !locked {
		return false, s.evictFrozenHolder(ctx)
	}
	s.locked = true
	err := s.limitSilence(ctx, silenceLimit)
	return err == nil, err
}

// evictFrozenHolder ends the session of a lock holder that froze halfway through sending a statement or reading its
// result. No server timeout covers that case. A holder that is merely slow shows that it is alive, and is left alone.
// Only sessions of the same role can be seen or ended.
func (s *Store) evictFrozenHolder(ctx context.Context) error {
	_, err := s.conn.Exec(ctx, `
		SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE usename = current_user AND wait_event IN ('ClientRead', 'ClientWrite') AND state_change < now() - $3::interval
		  AND pid IN (SELECT pid FROM pg_locks WHERE `+heldLockSQL+`) AND NOT `+shownAliveSQL("$2"),
		lockClass, s.lockID(), timescale.Of(35*time.Second))
	return err
}

// ForceLock takes the lock from a running relay, which settles what it has in flight and then stands by.
func (s *Store) ForceLock(ctx context.Context) error {
	for deadline := time.Now().Add(forceLockLimit); time.Now().Before(deadline); {
		if locked, err := s.TryLock(ctx); locked || err != nil {
			return err
		}
		if _, err := s.conn.Exec(ctx, "UPDATE cdcrelay.head SET handovers = handovers + 1 WHERE slot = $1", s.slot); err != nil {
			return fmt.Errorf("asking the relay to let go: %w", err)
		}
		// Standbys only try the lock and never wait for it, so a session that waits in its queue gets it before them.
		err := s.atomically(ctx, func() error {
			_, err := s.conn.Exec(ctx, fmt.Sprintf("SET LOCAL lock_timeout = '10s'; SELECT pg_advisory_lock(%d, %d)", lockClass, s.lockID()))
			return err
		})
		if answer, ok := errors.AsType[*pgconn.PgError](err); err != nil && (!ok || answer.Code != pgerrcode.LockNotAvailable) {
			return fmt.Errorf("waiting for the relay's lock: %w", err)
		}
	}
	holder, err := s.LockHolder(ctx)
	if err != nil {
		return err
	}
	return problem.New(problem.Setup, "another cdcrelay command is at work on the slot %s, as Postgres process %d", s.slot, holder).
		WithFix("wait for it to finish, or stop it")
}

// HoldsLock reports whether this Store's connection has taken the relay's lock.
func (s *Store) HoldsLock() bool { return s.locked }

// LockHolder returns the Postgres process that holds the relay's lock, or 0 if none does.
func (s *Store) LockHolder(ctx context.Context) (pid int32, err error) {
	err = s.conn.QueryRow(ctx, "SELECT coalesce(max(pid), 0) FROM pg_locks WHERE "+heldLockSQL, lockClass, s.lockID()).Scan(&pid)
	return pid, err
}

// WithMendLock runs work unless another session is sending this relay's lost events, since both would send them all.
// The work must not use the Store.
func (s *Store) WithMendLock(ctx context.Context, work func(context.Context) error) error {
	var locked bool
	if err := s.conn.QueryRow(ctx, "SELECT pg_try_advisory_lock($1, $2)", mendLockClass, s.lockID()).Scan(&locked); err != nil {
		return fmt.Errorf("taking the lock of --only-missing: %w", err)
	}
	if !locked {
		return problem.New(problem.Setup, "nothing was sent, because another `cdcrelay replay --only-missing` is at work on the slot %s", s.slot).
			WithFix("wait for it to finish, or stop it")
	}
	err := s.KeepLock(ctx, work)
	// The end of the session frees the lock too, but a run that follows at once could come before that.
	_, _ = s.conn.Exec(ctx, "SELECT pg_advisory_unlock($1, $2)", mendLockClass, s.lockID())
	return err
}

// KeepLock keeps the session alive during long work on other connections, and cancels that work if the lock is lost.
func (s *Store) KeepLock(ctx context.Context, work func(context.Context) error) error {
	workCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	var lost error
	var pinging sync.WaitGroup
	pinging.Go(func() {
		for lost == nil && poll.Sleep(workCtx, 5*time.Second) == nil {
			// The ping does not take workCtx, because cancelling a statement closes its connection.
			lost = s.conn.Ping(ctx)
		}
		cancel()
	})
	err := work(workCtx)
	cancel()
	pinging.Wait()
	if lost != nil {
		return fmt.Errorf("keeping the relay's lock: %w", lost)
	}
	return err
}
