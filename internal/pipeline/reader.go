package pipeline

import (
	"context"
	"errors"
	"slices"
	"time"

	"cdcrelay/decode"
	"cdcrelay/event"
	"cdcrelay/internal/store"
	"cdcrelay/replication"
)

// behindBy is the age at which an event counts as backlog. The stream's pauses then add little to its delay.
const behindBy = 100 * time.Millisecond

// Stream is a running replication. replication.Stream implements it, and documents the methods.
type Stream interface {
	Receive() (replication.Message, error)
	Drained() bool
	SetBehind(behind bool)
	RequestKeepalive()
	Confirm(lsn event.LSN)
	Close()
}

// Reader decodes a slot's stream. Everything that reads a slot does so through a Reader.
//
// It has no method that confirms. So code that only looks into a slot cannot move it, and the only way to move a slot
// is to give its Reader to a pipeline.
type Reader struct {
	stream  Stream
	decoder *decode.Decoder
	// readableFrom is what ReadableFrom returns.
	readableFrom event.LSN
	// erased events are still in the WAL. Next passes over them.
	erased map[store.ErasedEvent]bool
}

// OpenReader streams the inserts into these tables from where the head stands. It takes over the connection.
// The joiner is nil for a relay of one table.
func OpenReader(ctx context.Context, server *replication.Conn, slot string, head *store.Head, tables []decode.Table, joiner decode.Joiner) (*Reader, error) {
	stream, err := server.Start(ctx, slot, head.Publication, head.Progress.Resume())
	if err != nil {
		return nil, err
	}
	erased := make(map[store.ErasedEvent]bool, len(head.ErasedInSlot))
	for _, e := range head.ErasedInSlot {
		erased[e] = true
	}
	decoder := decode.New(head.Epoch())
	decoder.Want(tables, joiner)
	return &Reader{stream: stream, decoder: decoder, erased: erased}, nil
}

// Step is what one message of the stream has brought.
type Step struct {
	// Event is set if IsEvent is.
	Event   event.Event
	IsEvent bool
	// Reached is an LSN below which every transaction has now been read, or 0.
	Reached event.LSN

	// keepalive and described tell two of the other kinds of message. sentAt is by the server's clock.
	keepalive, described bool
	sentAt               time.Time
	// partition is decode.Result.Partition.
	partition uint32
	// owned is replication.Message.Owned.
	owned bool
}

// Next waits for the next message. The caller may keep its event.
func (r *Reader) Next() (Step, error) {
	step, err := r.borrowNext()
	if step.IsEvent {
		_, step.Event = step.keep()
	}
	return step, err
}

// keep returns the step's event in memory of its own, and the storage for its record.
func (s *Step) keep() (*event.Storage, event.Event) {
	defer clear(s.Event.Values) // The decoder's slice would keep a huge message in memory until the next event.
	if !s.owned {
		return event.StorageFor(s.Event)
	}
	kept := s.Event
	kept.Values = slices.Clone(kept.Values)
	return new(event.Storage), kept
}

// borrowNext is Next for an event whose values hold only until the next call, unless it is kept.
func (r *Reader) borrowNext() (Step, error) {
	message, err := r.stream.Receive()
	if err != nil {
		if _, unsendable := errors.AsType[replication.UnsendableRow](err); unsendable && r.decoder.InTransaction() {
			r.readableFrom = r.decoder.CommitLSN() + 1
		}
		return Step{}, err
	}
	step := Step{keepalive: message.Data == nil, sentAt: message.SentAt}
	if step.keepalive {
		// A keepalive in the middle of a transaction can name a position past events that are still to come.
		if !r.decoder.InTransaction() {
			r.stream.SetBehind(false)
			step.Reached = message.Reached
		}
		return step, nil
	}
	descriptions := r.decoder.Descriptions()
	result, err := r.decoder.Decode(message.Data)
	step.owned = message.Owned
	step.Event, step.IsEvent, step.Reached = result.Event, result.Kind == decode.Insert, result.End
	step.described, step.partition = r.decoder.Descriptions() > descriptions, result.Partition
	if step.IsEvent {
		r.stream.SetBehind(message.SentAt.Sub(step.Event.CommitTime) > behindBy)
		step.IsEvent = len(r.erased) == 0 || !r.erased[store.AsErased(&step.Event)]
	}
	return step, err
}

// ReadableFrom returns where a new stream can go on, if this one has ended at a row that Postgres cannot send. That leaves
// out the rest of the row's transaction. Otherwise it returns 0. Call it only after the reading has ended.
func (r *Reader) ReadableFrom() event.LSN { return r.readableFrom }

// Wake makes Next return soon, with a keepalive. Any goroutine may call it.
func (r *Reader) Wake() { r.stream.RequestKeepalive() }

// Close lets go of the slot, and fails any call of Next. Any goroutine may call it, more than once.
func (r *Reader) Close() { r.stream.Close() }
