package replay

import (
	"context"
	"time"

	"cdcrelay/internal/database"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

// erasurePause is the time between two looks for an erasure, and the limit of each.
const erasurePause = 2 * time.Second

// checkErasures fails if published events have been erased since the range was fixed, because their records may be staged.
// Sending does not depend on Postgres, so if that cannot be reached the replay goes on.
func (r *replay) checkErasures(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, erasurePause)
	defer cancel()
	var head *store.Head
	err := database.WithStore(ctx, r.cfg, func(ledger *store.Store) (err error) {
		head, err = ledger.Head(ctx)
		return err
	})
	if err == nil && head != nil && head.Erasures != r.head.Erasures {
		return problem.New(problem.Setup, "a key has been erased since the replay read its events").WithFix("let the replay read them again, without that key's")
	}
	return nil
}

// untilErasure runs send, and stops it soon after an erasure.
func (r *replay) untilErasure(ctx context.Context, send func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for poll.Sleep(ctx, erasurePause) == nil {
			if err := r.checkErasures(ctx); err != nil {
				stop(err)
			}
		}
	}()
	err := send(ctx)
	stop(nil)
	<-watched
	return err
}
