package relay

import (
	"context"
	"time"

	"cdcrelay/decode"
	"cdcrelay/event"
	"cdcrelay/replication"
	"cdcrelay/route"
)

const (
	// A batch is outside the memory budget, so it stays small. Two can exist at once.
	batchRecords = 256
	batchBytes   = 256 << 10
	// behindBy is the age at which an event counts as backlog. The stream's pauses then add little to its delay.
	behindBy = 100 * time.Millisecond
	// quietInterval spaces out batches without events. Each commit to another table brings a keepalive.
	quietInterval = 100 * time.Millisecond
)

// batch is what a Source hands over at once. Waking the pipeline for each event would cost more than the event.
type batch struct {
	records []*event.Record
	// reached applies after the records.
	reached event.LSN
}

// Source gives its events to the Feed, in the order of their positions, until it has no more or ctx ends.
type Source func(ctx context.Context, feed *Feed) error

// Filter returns the records to publish. It may reuse the slice.
type Filter func(ctx context.Context, records []*event.Record) ([]*event.Record, error)

// Feed routes a Source's events and hands them to the pipeline. It blocks while the pipeline has no room.
type Feed struct {
	router  *route.Router
	filter  Filter
	barrier *barrier
	out     chan<- batch

	pending batch
	bytes   int
	// lastEvent is the commit LSN of the latest event, and handedOver the highest position that a batch has reached.
	lastEvent, handedOver event.LSN
	// nextFromTable is the position for the next row from the table, unless the stream has moved on.
	nextFromTable event.Position
}

// endsTransaction reports whether the pending batch completes events that have gone ahead.
// Exactly-once delivery holds them back until then.
func (f *Feed) endsTransaction() bool {
	return f.handedOver <= f.lastEvent && f.pending.reached > f.lastEvent
}

// Add takes the next event.
func (f *Feed) Add(ctx context.Context, e event.Event) error {
	record, err := f.router.Route(e)
	if err != nil {
		return err
	}
	f.pending.records = append(f.pending.records, record)
	f.bytes, f.lastEvent = f.bytes+record.Size(), e.Position.LSN
	if len(f.pending.records) >= batchRecords || f.bytes >= batchBytes {
		return f.flush(ctx)
	}
	return nil
}

func (f *Feed) flush(ctx context.Context) (err error) {
	ready := f.pending
	f.handedOver = max(f.handedOver, ready.reached)
	f.pending, f.bytes = batch{records: make([]*event.Record, 0, len(ready.records))}, 0
	if f.filter != nil && len(ready.records) > 0 {
		if ready.records, err = f.filter(ctx, ready.records); err != nil {
			return err
		}
	}
	if err := f.barrier.await(ctx, ready.records); err != nil {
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
	Described func(context.Context) error
	// TableRows gives rows that the stream did not show. It is called between transactions, after each keepalive.
	TableRows func() []event.Event
	// Done is asked at the same moments whether the Source should end.
	Done func() bool
}

// FromStream is the Source of the transactions that commit below until.
func FromStream(stream *replication.Stream, decoder *decode.Decoder, until event.LSN, hooks StreamHooks) Source {
	return func(ctx context.Context, feed *Feed) error {
		var lastQuiet time.Time
		for keepalive := false; ; {
			message, err := stream.Receive()
			if err != nil {
				return err
			}
			descriptions := decoder.Descriptions()
			reached, err := feedMessage(ctx, feed, stream, decoder, message, until)
			if hooks.Described != nil && decoder.Descriptions() > descriptions {
				err = hooks.Described(ctx)
			}
			if err != nil {
				return err
			}
			feed.pending.reached = max(feed.pending.reached, min(reached, until))
			if reached >= until {
				return nil
			}
			if keepalive = keepalive || message.Data == nil; keepalive && !decoder.InTransaction() {
				keepalive = false
				if hooks.Done != nil && hooks.Done() {
					return nil
				}
				if hooks.TableRows != nil {
					if err := feed.addTableRows(ctx, hooks.TableRows(), decoder.Epoch(), message.SentAt); err != nil {
						return err
					}
				}
			}
			if !stream.Drained() {
				continue
			}
			// A position that is held back here goes with the next keepalive, within a second.
			if len(feed.pending.records) == 0 && !feed.endsTransaction() {
				if message.SentAt.Sub(lastQuiet).Abs() < quietInterval {
					continue
				}
				lastQuiet = message.SentAt
			}
			if err := feed.flush(ctx); err != nil {
				return err
			}
		}
	}
}

// addTableRows places rows from the table just below the position that the stream has reached: after every
// transaction so far, and before the next. Their commit times are not known, so they get the server's present time.
func (f *Feed) addTableRows(ctx context.Context, rows []event.Event, epoch uint32, now time.Time) error {
	if len(rows) == 0 {
		return nil
	}
	reached := max(f.handedOver, f.pending.reached)
	if f.nextFromTable.LSN != reached-1 {
		f.nextFromTable = event.Position{Epoch: epoch, LSN: reached - 1}
	}
	for _, row := range rows {
		row.Position, row.CommitTime = f.nextFromTable, now
		f.nextFromTable = f.nextFromTable.Successor()
		if err := f.Add(ctx, row); err != nil {
			return err
		}
	}
	f.pending.reached = reached
	return f.flush(ctx)
}

// feedMessage returns an LSN below which every transaction has now been fed, or 0.
func feedMessage(ctx context.Context, feed *Feed, stream *replication.Stream, decoder *decode.Decoder,
	message replication.Message, until event.LSN,
) (event.LSN, error) {
	if message.Data == nil {
		if decoder.InTransaction() {
			return 0, nil
		}
		stream.SetBehind(false)
		return message.Reached, nil
	}
	result, err := decoder.Decode(message.Data)
	switch {
	case err != nil:
		return 0, err
	case result.Kind != decode.Insert:
		return result.End, nil
	case result.Event.Position.LSN >= until:
		return until, nil
	}
	stream.SetBehind(message.SentAt.Sub(result.Event.CommitTime) > behindBy)
	return 0, feed.Add(ctx, result.Event)
}
