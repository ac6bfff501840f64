// Package poll waits for things that send no signal, such as a change in another Postgres session.
package poll

import (
	"context"
	"time"
)

// Sleep waits for the duration. It returns the context's error if that ends first.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Until calls check at once, and again after each interval, until check is done or fails, or the context ends.
func Until(ctx context.Context, interval time.Duration, check func() (done bool, err error)) error {
	for {
		if done, err := check(); done || err != nil {
			return err
		}
		if err := Sleep(ctx, interval); err != nil {
			return err
		}
	}
}
