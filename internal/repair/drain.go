package repair

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"cdcrelay/decode"
	"cdcrelay/event"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/replication"
)

// drainAll publishes all that the old slot has so far.
func (r *recovery) drainAll(ctx context.Context) error {
	slot, err := r.awaitOldSlot(ctx)
	if err != nil {
		return err
	}
	box, err := preflight.Open(ctx, r.ledger, r.cfg)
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

// drainSelected publishes those of the old slot's events that the cut has selected.
func (r *recovery) drainSelected(ctx context.Context, at *cut) error {
	return pastUnsendableRows(func(from event.LSN) (event.LSN, error) { return r.drainSelectedFrom(ctx, at, from) })
}

func (r *recovery) drainSelectedFrom(ctx context.Context, at *cut, from event.LSN) (readableFrom event.LSN, err error) {
	if _, err := r.awaitOldSlot(ctx); err != nil {
		return 0, err
	}
	box, err := r.outboxAtCut(ctx, at)
	if err != nil {
		return 0, err
	}
	start := *box.Head
	start.Progress.Confirmable = max(start.Progress.Confirmable, from)
	reader, _, err := openSlot(ctx, r.cfg, &start, at.box.AllTables())
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	job := drainJob(r.log, reader, at.start)
	isSelected := at.fromSlot.scan()
	job.Filter = func(_ context.Context, records []*event.Record) ([]*event.Record, error) {
		return slices.DeleteFunc(records, func(record *event.Record) bool { return !isSelected(record.Position) }), nil
	}
	err = r.publish(ctx, box, job)
	return reader.ReadableFrom(), err
}

// pastUnsendableRows carries a reading of the old slot on behind each transaction with a row that Postgres cannot send, since
// the slot may hold the only copies of later events. read returns Reader.ReadableFrom, and is given that at its next call.
func pastUnsendableRows(read func(from event.LSN) (event.LSN, error)) (err error) {
	for from := event.LSN(0); ; {
		if from, err = read(from); from == 0 || err != nil {
			return err
		}
	}
}

// awaitOldSlot returns the slot once it has no reader.
func (r *recovery) awaitOldSlot(ctx context.Context) (*replication.Slot, error) {
	slot, err := AwaitIdleSlot(ctx, r.ledger.Conn(), r.cfg.Slot)
	if err == nil && (slot == nil || slot.Lost) {
		return nil, errSlotChanged
	}
	return slot, err
}

// drainJob publishes the slot's events that committed below until.
func drainJob(log *slog.Logger, reader *pipeline.Reader, until event.LSN) pipeline.Job {
	fromSlot := pipeline.FromStream(reader, until, pipeline.StreamHooks{})
	return pipeline.Job{Mode: pipeline.Drain, Reader: reader, Source: func(ctx context.Context, feed *pipeline.Feed) error {
		return tolerateUnreadable(log, fromSlot(ctx, feed))
	}}
}

// tolerateUnreadable lets a reading of the old slot end where it can be decoded no further. The evidence has covered what lies beyond.
func tolerateUnreadable(log *slog.Logger, err error) error {
	if unreadable, ok := errors.AsType[*problem.Error](err); ok && isGap(err) {
		log.Warn("the old slot can be read no further, so the rest comes from the table alone", "cause", unreadable.Cause)
		return nil
	}
	return err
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
