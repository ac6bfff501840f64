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

// FromStream is the Source of the transactions that commit below until.
// If described is not nil, it is called, and waited for, each time that the stream has described the outbox.
func FromStream(stream *replication.Stream, decoder *decode.Decoder, until event.LSN, described func(context.Context) error) Source {
	return func(ctx context.Context, feed *Feed) error {
		var lastQuiet time.Time
		for {
			message, err := stream.Receive()
			if err != nil {
				return err
			}
			descriptions := decoder.Descriptions()
			reached, err := feedMessage(ctx, feed, stream, decoder, message, until)
			if described != nil && decoder.Descriptions() > descriptions {
				err = described(ctx)
			}
			if err != nil {
				return err
			}
			feed.pending.reached = max(feed.pending.reached, min(reached, until))
			if reached >= until {
				return nil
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
