package pipeline

import (
	"cmp"
	"context"
	"time"

	"cdcrelay/decode"
	"cdcrelay/event"
	"cdcrelay/route"
)

const (
	// A batch is outside the memory budget, so it stays small. Two can exist at once.
	batchRecords = 256
	batchBytes   = 256 << 10
	// hugeRecord is the size from which only one record at a time may wait outside the budget.
	hugeRecord = 4 << 20
	// quietInterval spaces out batches without events, because each commit to another table brings a keepalive.
	quietInterval = 100 * time.Millisecond
)

// Source gives its events to the Feed, in the order of their positions, until it has no more or ctx ends.
type Source func(ctx context.Context, feed *Feed) error

// Filter returns the records to publish. It may reuse the slice.
type Filter func(ctx context.Context, records []*event.Record) ([]*event.Record, error)

// Feed routes a Source's events and hands them to the loop in batches, because waking the loop for each event would cost
// more than the event. It blocks while the loop has no room.
type Feed struct {
	router  *route.Router
	filter  Filter
	barrier *barrier
	out     chan<- event.Batch

	batcher Batcher
	// reached is how far the Source has come, and handedOver how far the loop has been told that it has come.
	reached, handedOver event.LSN
	// lastEvent is the commit LSN of the latest event.
	lastEvent event.LSN
	// nextFromTable is the position for the next row from the table, unless the stream has moved on.
	nextFromTable event.Position
}

// run is the source's goroutine. What was read before a failure is sound, so that is handed over too.
func (f *Feed) run(ctx context.Context, source Source) error {
	err := source(ctx, f)
	return cmp.Or(err, f.flush(ctx))
}

// Add takes the next event.
func (f *Feed) Add(ctx context.Context, e event.Event) error {
	return f.addIn(ctx, new(event.Storage), e)
}

func (f *Feed) addIn(ctx context.Context, storage *event.Storage, e event.Event) error {
	record, err := f.router.RouteInto(storage, e)
	if err != nil {
		return err
	}
	f.lastEvent = e.Position.LSN
	size := record.Footprint()
	if !f.batcher.Add(record, size) {
		return nil
	}
	if err := f.flush(ctx); err != nil || size < hugeRecord {
		return err
	}
	// The loop takes this empty batch only once it has found room for the record. Until then, no further one is read.
	return f.flush(ctx)
}

// flush hands the batch to the loop, once the standbys have the commits of its events.
func (f *Feed) flush(ctx context.Context) (err error) {
	ready := event.Batch{Records: f.batcher.Take(), Reached: f.reached}
	f.handedOver = f.reached
	if f.filter != nil && len(ready.Records) > 0 {
		if ready.Records, err = f.filter(ctx, ready.Records); err != nil {
			return err
		}
	}
	if err := f.barrier.await(ctx, ready.Records); err != nil {
		return err
	}
	select {
	case f.out <- ready:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Forever is the end of a stream that has none.
const Forever = ^event.LSN(0)

// StreamHooks are what a session adds to the reading of its stream. Each may be nil.
type StreamHooks struct {
	// Described is called, and waited for, each time that the stream has described the outbox.
	Described func(context.Context, decode.Description) error
	// Partition is called, and waited for, before the first event of each partition, with the OIDs of both tables.
	Partition func(ctx context.Context, table, partition uint32) error
	// TableRows gives rows that the stream did not show. It is called between transactions, after each keepalive.
	TableRows func() []event.Event
	// Done is asked at the same moments whether the Source should end.
	Done func() bool
}

// FromStream is the Source of the transactions that commit below until. It hands a batch over when that is full, or
// when nothing more has arrived, so a lone event does not wait for others.
func FromStream(reader *Reader, until event.LSN, hooks StreamHooks) Source {
	return func(ctx context.Context, feed *Feed) error {
		var lastQuiet time.Time
		for keepalive := false; ; {
			step, err := reader.borrowNext()
			switch {
			case err != nil:
			case step.IsEvent && step.Event.Position.LSN >= until:
				step.Reached = until
			default:
				err = feed.take(ctx, reader, &step, hooks)
			}
			if err != nil {
				return err
			}
			feed.reached = max(feed.reached, min(step.Reached, until))
			if step.Reached >= until {
				return nil
			}
			if keepalive = keepalive || step.keepalive; keepalive && !reader.decoder.InTransaction() {
				keepalive = false
				if hooks.Done != nil && hooks.Done() {
					return nil
				}
				if hooks.TableRows != nil {
					if err := feed.addTableRows(ctx, hooks.TableRows(), reader.decoder.Epoch(), step.sentAt); err != nil {
						return err
					}
				}
			}
			if !reader.stream.Drained() {
				continue
			}
			// A position that is held back here goes with the next keepalive, within a second.
			if feed.batcher.Empty() && !feed.endsTransaction() {
				if step.sentAt.Sub(lastQuiet).Abs() < quietInterval {
					continue
				}
				lastQuiet = step.sentAt
			}
			if err := feed.flush(ctx); err != nil {
				return err
			}
		}
	}
}

// take runs the hooks that a step calls for, and adds its event. The first insert into a table that joins has all three.
func (f *Feed) take(ctx context.Context, reader *Reader, step *Step, hooks StreamHooks) error {
	if step.described && hooks.Described != nil {
		if err := hooks.Described(ctx, reader.decoder.LastDescription()); err != nil {
			return err
		}
	}
	if step.partition != 0 && hooks.Partition != nil {
		if err := hooks.Partition(ctx, step.Event.Layout.Table, step.partition); err != nil {
			return err
		}
	}
	if !step.IsEvent {
		return nil
	}
	storage, kept := step.keep()
	return f.addIn(ctx, storage, kept)
}

// endsTransaction reports whether the loop has yet to hear that the latest event's transaction is complete.
// It may be waiting for that.
func (f *Feed) endsTransaction() bool {
	return f.handedOver <= f.lastEvent && f.reached > f.lastEvent
}

// addTableRows places rows from the table just below the position that the stream has reached: after every
// transaction so far, and before the next. Their commit times are not known, so they get the server's present time.
func (f *Feed) addTableRows(ctx context.Context, rows []event.Event, epoch uint32, now time.Time) error {
	if len(rows) == 0 {
		return nil
	}
	if f.nextFromTable.LSN != f.reached-1 {
		f.nextFromTable = event.Position{Epoch: epoch, LSN: f.reached - 1}
	}
	for _, row := range rows {
		row.Position, row.CommitTime = f.nextFromTable, now
		f.nextFromTable = f.nextFromTable.Successor()
		if err := f.Add(ctx, row); err != nil {
			return err
		}
	}
	return f.flush(ctx)
}
