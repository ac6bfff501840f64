package replay

import (
	"cmp"
	"context"
	"errors"
	"time"

	"cdcrelay/event"
	"cdcrelay/internal/database"
	"cdcrelay/internal/poll"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

const (
	// catchUpLimit is how long a running relay, which writes the ledger each second, gets to deliver up to a very recent --to.
	catchUpLimit = 5 * time.Second
	catchUpPause = 500 * time.Millisecond
)

// plan fixes the range, checks every event in it, and stages the records. It is the only part of a replay that needs Postgres.
// It takes a new snapshot every few seconds, and whenever it has had to give way to a migration.
func (r *replay) plan(ctx context.Context) error {
	reader := &database.OutboxReader{Config: r.cfg, Ledger: store.New(nil, r.cfg.Slot), Log: r.log}
	defer reader.Close()
	deadline := time.Now().Add(catchUpLimit)
	for !r.walk.done {
		err := reader.Read(ctx, preflight.UntilCurrent(func(ctx context.Context, ledger *store.Store) error {
			if err := r.takeSnapshot(ctx, ledger); err != nil {
				return err
			}
			defer r.snapshot.Discard(ctx)
			if r.result == nil {
				if err := r.begin(ctx, ledger, deadline); err != nil || r.result == nil {
					return err
				}
			}
			return r.walkOn(ctx)
		}))
		if err == nil && r.result == nil {
			err = poll.Sleep(ctx, catchUpPause)
		}
		if err != nil {
			return err
		}
	}
	return r.staged.finish()
}

// takeSnapshot reads the outbox's columns as they are now, and takes a snapshot.
//
// The archive needs neither the outbox nor today's settings. So if there is one, a table that is gone or has lost a column
// is an error only once something does need it.
func (r *replay) takeSnapshot(ctx context.Context, ledger *store.Store) (err error) {
	r.routers.today, r.routers.then = nil, map[event.Label]*pastRouter{}
	if r.box, err = preflight.Open(ctx, ledger, r.cfg); err == nil {
		if r.routers.today, err = r.box.NewRouter(r.cfg); err == nil {
			r.outboxErr = nil
			r.snapshot, err = r.box.OpenSnapshot(ctx, ledger)
		}
		return err
	}
	if unfit, ok := errors.AsType[*problem.Error](err); !ok || unfit.Kind != problem.Setup {
		return err
	}
	r.outboxErr = err
	if _, err := preflight.RequireHead(ctx, ledger, r.cfg); err != nil {
		return err
	}
	if age, err := ledger.ArchiveAge(ctx); err != nil || age == nil {
		return cmp.Or(err, r.outboxErr)
	}
	r.snapshot, err = ledger.OpenHistorySnapshot(ctx)
	return err
}

// begin resolves the range in this snapshot, and starts the result. It leaves the result nil if the relay has yet to
// deliver the range, and the deadline for that has not passed.
func (r *replay) begin(ctx context.Context, ledger *store.Store, deadline time.Time) (err error) {
	// The snapshot is a transaction on the Store's connection, so the Store's queries are part of it.
	if r.head, err = preflight.RequireHead(ctx, ledger, r.cfg); err != nil {
		return err
	}
	if r.spans, err = ledger.Spans(ctx, r.head.Pruned); err != nil {
		return err
	}
	// An age such as 2h counts back from the first snapshot, or the end would run away from the relay.
	if r.now.Time.IsZero() {
		if r.now, err = r.snapshot.Now(ctx); err != nil {
			return err
		}
	}
	r.selected = store.Range{Topics: r.Topics}
	if err := r.resolve(ctx, r.From, r.To); err != nil {
		return err
	}
	undelivered, err := r.undelivered(ctx)
	if err != nil || undelivered > 0 && time.Now().Before(deadline) {
		return err
	}
	result := &Result{
		DryRun: r.DryRun, From: r.formatFrom(), To: r.formatTo(), OpenEnded: r.openEnded(), Available: store.ReplayableOf(r.spans, r.head),
		Topics: map[string]int64{}, Omitted: []Flawed{}, Pruned: r.startsWithinPruned(), Undelivered: undelivered,
	}
	if r.OnlyMissing {
		result.Pruned = false // Events that cleanup has taken matter only if they are lost, and the walk then names them.
	}
	if err := r.checkRange(result); err != nil {
		return err
	}
	if err := r.checkOnlyTopics(ctx); err != nil {
		return err
	}
	if r.routers.routings, err = ledger.Routings(ctx); err != nil {
		return err
	}
	if r.walk.cut, err = r.snapshot.Cut(ctx); err != nil {
		return err
	}
	if r.OnlyMissing {
		err = r.beginMending(ctx, ledger)
	} else {
		err = r.countUnsendable(ctx, result)
	}
	if err != nil {
		return err
	}
	r.result, r.onlyToday = result, r.AllowChanged || r.mistakesTopic()
	return nil
}
