package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const payloadSize = 500

type partition struct {
	topic string
	index int32
}

type offsets map[partition]int64

func (o offsets) total() (sum int) {
	for _, offset := range o {
		sum += int(offset)
	}
	return sum
}

// tally ticks off events by the number in their payload, so that a duplicate cannot hide a loss.
type tally struct {
	seen     []bool
	missing  int
	numberIn numberReader
}

// numberReader returns the number of the event that a record's value holds. It returns false for a damaged value.
type numberReader func(value []byte) (int, bool)

func numberInJSON(payload []byte) (int, bool) { return numberInJSONOf(payloadSize, payload) }

func numberInJSONOf(size int, payload []byte) (int, bool) {
	rest, found := bytes.CutPrefix(payload, []byte(`{"n": `))
	digits, _, _ := bytes.Cut(rest, []byte(","))
	number, err := strconv.Atoi(string(digits))
	return number, found && err == nil && len(payload) == size
}

func newTally(events int) *tally {
	return &tally{seen: make([]bool, events), missing: events, numberIn: numberInJSON}
}

// add returns the event's number, and whether this is its first copy.
func (t *tally) add(payload []byte) (number int, first bool, err error) {
	number, intact := t.numberIn(payload)
	if !intact || number < 0 || number >= len(t.seen) {
		return 0, false, fmt.Errorf("Kafka holds %d bytes that nobody wrote: %.40q", len(payload), payload)
	}
	if first = !t.seen[number]; first {
		t.seen[number] = true
		t.missing--
	}
	return number, first, nil
}

func (t *tally) lost() error {
	if t.missing == 0 {
		return nil
	}
	return fmt.Errorf("LOST %d of %d events; the first is number %d", t.missing, len(t.seen), slices.Index(t.seen, false))
}

// arrival is the first copy of an event.
type arrival struct {
	number int
	record *kgo.Record
	at     time.Time
}

// consume reads on from the given offsets until it has seen the events numbered below a count.
// It fails when no new one has come for as long as patience lasts.
func (o *outbox) consume(ctx context.Context, from offsets, events int, each func(arrival)) error {
	var starts kadm.Offsets
	for p, offset := range from {
		starts.AddOffset(p.topic, p.index, offset, -1)
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(o.kafka.Addr()), kgo.ConsumePartitions(starts.KOffsets()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(500*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	count := newTally(events)
	count.numberIn = func(value []byte) (int, bool) { return numberInJSONOf(o.PayloadBytes, value) }
	if o.numberIn != nil {
		count.numberIn = o.numberIn
	}
	for deadline := time.Now().Add(patience); count.missing > 0; {
		waiting, cancel := context.WithDeadline(ctx, deadline)
		fetches := client.PollFetches(waiting)
		now := time.Now()
		cancel()
		if err := fetches.Err(); errors.Is(err, context.DeadlineExceeded) {
			break
		} else if err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			number, first, err := count.add(record.Value)
			if err != nil {
				return err
			}
			if first {
				deadline = now.Add(patience)
				each(arrival{number, record, now})
			}
		}
	}
	return count.lost()
}
