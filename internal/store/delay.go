package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"cdcrelay/event"
)

// Delay is what the active relay writes in the head while events wait, so that `status` can say why. Otherwise it is zero.
type Delay struct {
	// For is what they wait for, and the Obstacle is why.
	For string
	event.Obstacle
	// Oldest is the commit time of the first of them, or zero.
	Oldest time.Time
	// Lasted is how long nothing has moved.
	Lasted time.Duration
}

// SetDelay writes the delay. It stores the time at which it began, so a delay that merely goes on needs no further write.
func (s *Store) SetDelay(ctx context.Context, delay Delay) error {
	var oldest *time.Time
	if !delay.Oldest.IsZero() {
		oldest = &delay.Oldest
	}
	return s.updateHead(ctx, `delay_for = $3, delay_detail = $4, delay_oldest = $5, delay_since = clock_timestamp() - $6::interval,
		delay_cause = $7, delay_fix = $8`, delay.For, delay.Detail, oldest, delay.Lasted, delay.Cause, delay.Fix)
}

// Delay reads what the relay last wrote with SetDelay. Trust it only while a relay streams, since a killed one leaves it behind.
func (s *Store) Delay(ctx context.Context) (delay Delay, err error) {
	var oldest *time.Time
	err = s.conn.QueryRow(ctx, `
		SELECT delay_for, delay_cause, delay_detail, delay_fix, delay_oldest, clock_timestamp() - delay_since
		FROM cdcrelay.head WHERE slot = $1`, s.slot).Scan(&delay.For, &delay.Cause, &delay.Detail, &delay.Fix, &oldest, &delay.Lasted)
	if err != nil {
		return delay, fmt.Errorf("reading what the relay waits for: %w", err)
	}
	if oldest != nil {
		delay.Oldest = *oldest
	}
	return delay, nil
}

// TrySetDelay is SetDelay, but leaves the head as it is if another transaction has locked it.
func (s *Store) TrySetDelay(ctx context.Context, delay Delay) error {
	err := s.atomically(ctx, func() error {
		if _, err := s.conn.Exec(ctx, "SET LOCAL lock_timeout = '1s'"); err != nil {
			return err
		}
		return s.SetDelay(ctx, delay)
	})
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok && answer.Code == pgerrcode.LockNotAvailable {
		return nil
	}
	return err
}
