package relay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
	"cdcrelay/internal/store"
)

const (
	// fetchLimit leaves time for the largest letter that can be parked.
	fetchLimit = 2 * time.Minute
	// restorePageSize bounds the memory that rerouting takes.
	restorePageSize = 1000
)

// routeLetter routes a parked copy under today's settings.
func (c *clerk) routeLetter(letter store.ParkedCopy) *event.Record {
	record, err := c.router.Route(letter.Event)
	if err != nil {
		// The copy was damaged by hand. That must not stop the relay.
		fault := &event.Fault{Cause: event.MissingColumn, Detail: "the parked copy cannot be routed: " + err.Error()}
		record = &event.Record{Event: letter.Event, Fault: fault}
	}
	if record.Fault != nil && record.Fault.Cause == event.MissingColumn {
		// Today's topic and key may be among what is missing, so the letter goes on holding back the events that it did.
		record.Topic, record.Key = letter.Topic, letter.Key
	}
	return record
}

// restoreLetters works the holds out afresh, since a change of settings can regroup the dead letters.
func (c *clerk) restoreLetters(ctx context.Context, state *checkpoint.State) error {
	for from, more := (event.Position{}), true; more; {
		var err error
		if from, more, err = c.restorePage(ctx, state, from); err != nil {
			return err
		}
	}
	if state.Parked() == 0 {
		return nil
	}
	c.Log.Warn("events are parked", "dead_letters", state.Parked(), "fix", "see `cdcrelay dlq list`")
	requests, err := c.Ledger.Requests(ctx)
	state.Apply(requests)
	return err
}

func (c *clerk) restorePage(ctx context.Context, state *checkpoint.State, from event.Position) (next event.Position, more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, fetchLimit)
	defer cancel()

	var moved []*event.Record
	before := state.Parked()
	err = c.Ledger.EachParkedFrom(ctx, from, restorePageSize, func(letter store.ParkedCopy) error {
		record, fault := c.routeLetter(letter), letter.Fault
		if record.Topic != letter.Topic && fault.Cause.OfTopic() {
			fault.Cause = event.Held
		}
		if record.Topic != letter.Topic || !bytes.Equal(record.Key, letter.Key) || (record.Key == nil) != (letter.Key == nil) {
			moved = append(moved, &event.Record{Event: event.Event{Position: record.Position}, Topic: record.Topic, Key: bytes.Clone(record.Key)})
		}
		state.Restore(record, &fault)
		next = letter.Position.Successor()
		return nil
	})
	if err != nil {
		return next, false, err
	}
	if err := c.Ledger.Reroute(ctx, moved); err != nil {
		return next, false, fmt.Errorf("rerouting dead letters: %w", err)
	}
	return next, state.Parked()-before == restorePageSize, nil
}

// fetchLetters returns the records in the order of the positions.
func (c *clerk) fetchLetters(ctx context.Context, positions []event.Position) ([]*event.Record, error) {
	if len(positions) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, fetchLimit)
	defer cancel()

	found := make(map[event.Position]*event.Record, len(positions))
	err := c.Ledger.EachParkedAt(ctx, positions, func(letter store.ParkedCopy) error {
		found[letter.Position] = c.routeLetter(letter)
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(found) != len(positions) {
		return nil, errors.New("a dead letter was deleted from its table by hand; `cdcrelay verify` finds its row")
	}
	records := make([]*event.Record, len(positions))
	for i, position := range positions {
		records[i] = found[position]
	}
	return records, nil
}
