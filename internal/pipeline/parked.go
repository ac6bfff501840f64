package pipeline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
	"cdcrelay/internal/store"
)

const (
	// fetchLimit is how long a read of stored events may be silent. Postgres needs some of that to unpack the largest.
	fetchLimit = 2 * time.Minute
	// restorePageSize bounds the memory that rerouting takes.
	restorePageSize = 1000
)

// routeParked routes a parked copy under today's settings.
func (w *ledgerWriter) routeParked(parked store.ParkedCopy) *event.Record {
	record, err := w.router.Route(parked.Event)
	if err != nil {
		// The copy was damaged by hand. That must not stop the relay.
		fault := &event.Fault{Cause: event.MissingColumn, Detail: "the parked copy cannot be routed: " + err.Error()}
		record = &event.Record{Event: parked.Event, Fault: fault}
	}
	if record.Fault != nil && record.Fault.Cause == event.MissingColumn {
		// The missing column may be the one for the topic or the key. Keep the stored ones, so that the same events stay
		// held.
		record.Topic, record.Key = parked.Topic, parked.Key
	}
	return record
}

// routeForRetry returns a record that may be kept after the visit. A huge row that will only be refused again is not copied.
func (w *ledgerWriter) routeForRetry(parked store.ParkedCopy) *event.Record {
	if parked.Size() > event.MaxRecordBytes {
		if record := w.routeParked(parked); record.Fault != nil {
			return &event.Record{
				Event: event.Event{Position: record.Position, CommitTime: record.CommitTime, Layout: record.Layout},
				ID:    record.ID, Topic: record.Topic, Key: bytes.Clone(record.Key), Fault: record.Fault,
			}
		}
	}
	return w.routeParked(parked.Clone())
}

// restoreParked loads the parked events into a new state, before the goroutines start. It routes each one again, because a
// change of settings can give it another topic or key, and so change which events it holds.
func (w *ledgerWriter) restoreParked(ctx context.Context, state *checkpoint.State, log *slog.Logger) error {
	for from, more := (event.Position{}), true; more; {
		err := w.server.Transfer(ctx, fetchLimit, func(ctx context.Context) (err error) {
			from, more, err = w.restorePage(ctx, state, from)
			return err
		})
		if err != nil {
			return err
		}
	}
	if state.Parked() == 0 {
		return nil
	}
	log.Warn("events are parked", "dead_letters", state.Parked(), "fix", "see `cdcrelay dlq list`")
	requests, err := w.ledger.Requests(ctx)
	state.Apply(requests)
	return err
}

func (w *ledgerWriter) restorePage(ctx context.Context, state *checkpoint.State, from event.Position) (next event.Position, more bool, err error) {
	var moved []*event.Record
	before := state.Parked()
	err = w.ledger.EachParkedFrom(ctx, from, restorePageSize, func(parked store.ParkedCopy) error {
		record, fault := w.routeParked(parked), parked.Fault
		if record.Topic != parked.Topic && fault.Cause.OfTopic() {
			// The fault was that of the old topic. The new one deserves a try.
			fault.Cause = event.Held
		}
		if record.Topic != parked.Topic || !bytes.Equal(record.Key, parked.Key) || (record.Key == nil) != (parked.Key == nil) {
			moved = append(moved, &event.Record{
				Event: event.Event{Position: record.Position}, Topic: record.Topic, Key: bytes.Clone(record.Key), KeyHash: record.KeyHash,
			})
		}
		state.Restore(record, &fault)
		next = parked.Position.Successor()
		return nil
	})
	if err != nil {
		return next, false, err
	}
	if err := w.ledger.Reroute(ctx, moved); err != nil {
		return next, false, fmt.Errorf("rerouting dead letters: %w", err)
	}
	return next, state.Parked()-before == restorePageSize, nil
}

// fetchRequest reads parked events for another try, and routes them. Its result has them in the same order.
type fetchRequest struct{ positions []event.Position }

type fetchResult struct{ records []*event.Record }

func (r fetchRequest) perform(ctx context.Context, w *ledgerWriter) (result, error) {
	if len(r.positions) == 0 {
		return fetchResult{}, nil
	}
	found := make(map[event.Position]*event.Record, len(r.positions))
	err := w.server.Transfer(ctx, fetchLimit, func(ctx context.Context) error {
		return w.ledger.EachParkedAt(ctx, r.positions, func(parked store.ParkedCopy) error {
			found[parked.Position] = w.routeForRetry(parked)
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	if len(found) != len(r.positions) {
		return nil, errors.New("a dead letter was deleted from its table by hand; `cdcrelay verify` finds its row")
	}
	records := make([]*event.Record, len(r.positions))
	for i, position := range r.positions {
		records[i] = found[position]
	}
	return fetchResult{records}, nil
}

func (r fetchResult) apply(l *loop) {
	if l.debug != nil && len(r.records) > 0 {
		l.debug.Debug("retrying parked events", "events", len(r.records), "from", r.records[0].Position.LSN)
	}
	for _, record := range r.records {
		if l.state.Resend(record) {
			l.recheckSubject(record)
			l.publisher.Enqueue(record)
		}
	}
}
