package pipeline

import (
	"context"
	"errors"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
	"cdcrelay/publish"
	"cdcrelay/replication"
)

// SpoolLimit gives the bytes of WAL above which a slot's events are spooled, or false for never.
// It takes max_slot_wal_keep_size, which is negative if that is unlimited.
type SpoolLimit func(keepSize int64) (bytes int64, limited bool)

// spoolPatience is how many heartbeats an event must wait for the broker before it counts as holding the slot back.
const spoolPatience = 2

// walPressure is what a heartbeat has found out about the need to spool.
type walPressure struct {
	// asked is set if `cdcrelay spool` has been run, and overLimit if the slot holds more WAL than the SpoolLimit.
	asked, overLimit bool
	held             int64
}

// checkWAL compares the slot's WAL with the SpoolLimit. From half of that on, it also helps Postgres to free the WAL that
// the slot has confirmed.
func (w *ledgerWriter) checkWAL(ctx context.Context) (pressure walPressure, err error) {
	if w.mode != Live {
		return pressure, nil
	}
	if pressure.asked = w.signals.Spool; w.spoolLimit == nil {
		return pressure, nil
	}
	retention, err := w.server.Retention(ctx)
	limit, limited := w.spoolLimit(retention.Limit)
	if err != nil || !limited {
		return pressure, err
	}
	pressure.overLimit, pressure.held = retention.Held > limit, retention.Held
	if retention.Held > limit/2 && retention.Confirmed > replication.WALSegment {
		err = w.server.LogRestartPoint(ctx)
	}
	return pressure, err
}

// spoolTrigger tells, at each heartbeat, whether the broker is what keeps the slot from moving.
type spoolTrigger struct {
	// newest holds the position of the newest unsettled event at each of the last heartbeats, oldest first.
	newest [spoolPatience]event.Position
}

// overdue reports whether an event that the broker was given spoolPatience heartbeats ago is still unsettled.
func (t *spoolTrigger) overdue(state *checkpoint.State) bool {
	oldest, _ := state.Oldest()
	then := t.newest[0]
	copy(t.newest[:], t.newest[1:])
	t.newest[spoolPatience-1] = state.Newest()
	return oldest != event.Position{} && !then.Before(oldest)
}

func (p walPressure) apply(l *loop) {
	stuck := l.trigger.overdue(l.state) || l.backpressure == checkpoint.ParkingFull
	switch {
	case l.state.Spooling():
		return
	case p.asked:
		l.log.Warn("spooling: events are stored in Postgres, and the slot moves on", "cause", "`cdcrelay spool` asked for it")
	case p.overLimit && stuck:
		l.log.Warn("spooling: events are stored in Postgres, and the slot moves on", "cause", "events cannot be published, and the slot's WAL is above --spool-above",
			"wal_held_bytes", p.held, "fix", "see `cdcrelay status`; the spooled events are published first, once that is mended")
	default:
		return
	}
	l.state.StartSpooling(l.waiting)
	l.ticked = true // The slot may be close to its limit, so the first write does not wait for a tick.
}

// receive takes the source's next batch.
func (l *loop) receive(batch event.Batch) {
	if l.debug != nil && len(batch.Records) > 0 {
		l.debug.Debug("read a batch", "events", len(batch.Records), "from", batch.Records[0].Position.LSN)
	}
	if l.state.Spooling() {
		l.state.Spool(batch)
	} else {
		l.waiting = batch
	}
}

// canReceive reports whether there is room for the source's next batch.
func (l *loop) canReceive() bool {
	if l.state.Spooling() {
		return !l.state.SpoolFull()
	}
	return len(l.waiting.Records) == 0
}

// spoolRequest returns the spool's next work for the ledger writer, or nil. Reading back comes first: it is wanted only when
// the broker is about to run out of events, so it cannot keep new events from being stored.
func (l *loop) spoolRequest() request {
	if from, wanted := l.state.NextBlock(); wanted && !l.spoolOnly {
		return blockRequest{from}
	}
	if l.state.SpoolFull() {
		return l.newCommit()
	}
	return nil
}

// blockRequest reads a block back from the spool, and routes its events under today's settings.
type blockRequest struct{ from event.Position }

type blockResult struct {
	records []*event.Record
	next    event.Position
	damage  *store.SpoolDamage
}

func (r blockRequest) perform(ctx context.Context, w *ledgerWriter) (result, error) {
	var events []event.Event
	var next event.Position
	err := w.server.Transfer(ctx, fetchLimit, func(ctx context.Context) (err error) {
		events, next, err = w.ledger.ReadSpool(ctx, &w.blocks, r.from)
		return err
	})
	if damage, ok := errors.AsType[*store.SpoolDamage](err); ok {
		return blockResult{damage: damage}, nil
	}
	records := make([]*event.Record, len(events))
	for i := 0; i < len(events) && err == nil; i++ {
		records[i], err = w.router.Route(events[i])
	}
	return blockResult{records: records, next: next}, err
}

func (r blockResult) apply(l *loop) {
	switch {
	case r.damage == nil:
		l.state.Fetched(r.records, r.next)
	case l.onSpoolDamage != nil:
		l.onSpoolDamage(r.damage)
		l.state.Fetched(nil, r.damage.Next)
	default:
		l.stop(problem.New(problem.Gap, "%v", r.damage).
			WithFix("run `cdcrelay recover --allow-missing`: it publishes the rest of the spool, and then those events from the outbox, if their rows are still there"))
	}
}

// NoBroker is the Publisher of a Job that only spools. It is given no records.
type NoBroker struct{}

func (NoBroker) Enqueue(*event.Record)                        {}
func (NoBroker) Send()                                        {}
func (NoBroker) Replies() <-chan publish.Reply                { return nil }
func (NoBroker) Handle(publish.Reply) (publish.Report, error) { return publish.Report{}, nil }
func (NoBroker) Withdraw(string) []*event.Record              { return nil }
func (NoBroker) InFlight() bool                               { return false }
func (NoBroker) ClusterID() string                            { return "" }
func (NoBroker) Close()                                       {}
