package repair

import (
	"context"
	"errors"
	"log/slog"

	"cdcrelay/decode"
	"cdcrelay/event"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// drainAll publishes all that the old slot has so far.
func (r *recovery) drainAll(ctx context.Context) error {
	slot, box, err := r.awaitOldSlot(ctx)
	if err != nil {
		return err
	}
	if slot.Confirmed > r.Head.Progress.Resume() {
		return errSlotChanged
	}
	reader, until, err := openSlot(ctx, r.cfg, box.Head, nil)
	if err != nil {
		return err
	}
	defer reader.Close()
	return r.publish(ctx, box, drainJob(r.log, reader, until))
}

// drainOnlyCopies publishes the old slot's events below the cut that the cut's snapshot lacks.
// Each is then listed without a row, so it adds them to the baseline's count of those.
func (r *recovery) drainOnlyCopies(ctx context.Context, at *cut) error {
	_, box, err := r.awaitOldSlot(ctx)
	if err != nil {
		return err
	}
	guard, err := newGuard(r.cfg, box)
	if err != nil {
		return err
	}
	guard.doubtsResent = r.Doubts == store.ResendDoubts
	reader, _, err := openSlot(ctx, r.cfg, box.Head, at.box.Table)
	if err != nil {
		return err
	}
	defer reader.Close()
	job := drainJob(r.log, reader, at.start)
	job.Filter = func(ctx context.Context, records []*event.Record) ([]*event.Record, error) {
		records, err := guard.onlyCopies(ctx, at.snapshot, records)
		*at.baseline.Gone += int64(len(records))
		return records, err
	}
	return r.publish(ctx, box, job)
}

// awaitOldSlot returns the slot once it has no reader, and the outbox as it is then.
func (r *recovery) awaitOldSlot(ctx context.Context) (*replication.Slot, *preflight.Outbox, error) {
	slot, err := AwaitIdleSlot(ctx, r.ledger.Conn(), r.cfg.Slot)
	if err != nil {
		return nil, nil, err
	}
	if slot == nil || slot.Lost {
		return nil, nil, errSlotChanged
	}
	box, err := preflight.Open(ctx, r.ledger, r.cfg)
	return slot, box, err
}

// drainJob ends early only where Postgres itself can decode no further. The evidence has covered what lies beyond.
func drainJob(log *slog.Logger, reader *pipeline.Reader, until event.LSN) pipeline.Job {
	fromSlot := pipeline.FromStream(reader, until, pipeline.StreamHooks{})
	return pipeline.Job{Mode: pipeline.Drain, Reader: reader, Source: func(ctx context.Context, feed *pipeline.Feed) error {
		err := fromSlot(ctx, feed)
		if unreadable, ok := errors.AsType[*problem.Error](err); ok && isGap(err) {
			log.Warn("the old slot can be read no further, so the rest comes from the table alone", "cause", unreadable.Cause)
			return nil
		}
		return err
	}}
}

// untilDescribed carries a drain on with a new stream. Where publish_via_partition_root was set in the middle of
// a stream, Postgres 14 sends rows under the root's name and never describes the root.
func untilDescribed(drain func() error) (err error) {
	const streams = 3
	for range streams {
		if err = drain(); !errors.Is(err, decode.ErrUndescribed) {
			break
		}
	}
	return err
}
