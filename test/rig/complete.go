//go:build servers

package rig

import (
	"crypto/md5"
	"encoding/hex"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Expected is an event that Kafka must hold.
type Expected struct {
	ID, Topic, Key string
	ValueMD5       string // in hex; "" leaves the value unchecked
}

// Outbox lists the default table's rows by seq. That is each key's commit order, provided that
// transactions which write the same key did not overlap.
func (r *Rig) Outbox() []Expected {
	r.T.Helper()
	return collect(r, pgx.RowToStructByPos[Expected], `
		SELECT id::text, $1 || aggregatetype, coalesce(aggregateid, ''), coalesce(md5(convert_to(payload::text, 'UTF8')), '')
		FROM outbox ORDER BY seq`, r.Topic(""))
}

// Complete is Delivered for every row of the default table.
func (r *Rig) Complete() (duplicates int) {
	r.T.Helper()
	return r.Delivered(r.Outbox())
}

// AllowDuplicates lets Complete and Delivered accept further copies of events for the rest of the
// test. The reason says what the test did that can repeat an event, such as a crash or a replay.
func (r *Rig) AllowDuplicates(reason string) {
	r.T.Helper()
	r.T.Log("duplicates are allowed from here on: " + reason)
	r.mayRepeat = true
}

// Delivered waits until the rig's topics hold every wanted event, given in commit order. It ends
// the test if one is missing or altered, if any other is there, if a key's first copies are out
// of order, or if one is there twice without AllowDuplicates. It returns the number of further copies.
//
// It sees only what has been sent so far. Stop the relay first to be sure that no copy follows.
func (r *Rig) Delivered(want []Expected) (duplicates int) {
	r.T.Helper()
	a := newAudit(want)
	a.keysMayMove, a.mayRepeat = r.KeysMayMove, r.mayRepeat
	complete := r.consume(func(record *kgo.Record) {
		r.T.Helper()
		Must(r.T, a.add(record))
	}, func() int { return a.missing })
	for i, event := range want {
		if !complete && !a.arrived[i] {
			r.T.Fatalf("%d of %d events are not in Kafka; the first is number %d, %+v", a.missing, len(want), i+1, event)
		}
	}
	return a.duplicates
}

// audit compares records with the events that were committed.
type audit struct {
	want                   []Expected
	rank                   map[string]int // by id, the index in want
	arrived                []bool
	latest                 map[TopicKey]firstCopy
	keysMayMove, mayRepeat bool
	missing, duplicates    int
}

// TopicKey is a key within a topic, the unit in which order is promised.
type TopicKey struct{ Topic, Key string }

type firstCopy struct {
	rank      int
	partition int32
}

func newAudit(want []Expected) *audit {
	a := &audit{
		want: want, rank: make(map[string]int, len(want)), arrived: make([]bool, len(want)),
		latest: map[TopicKey]firstCopy{}, missing: len(want),
	}
	for i, event := range want {
		a.rank[event.ID] = i
	}
	return a
}

func (a *audit) add(record *kgo.Record) error {
	got := Expected{ID: Header(record, "id"), Topic: record.Topic, Key: string(record.Key)}
	rank, committed := a.rank[got.ID]
	if !committed {
		return fmt.Errorf("unexpected event in Kafka: %+v", got)
	}
	if a.want[rank].ValueMD5 != "" {
		sum := md5.Sum(record.Value)
		got.ValueMD5 = hex.EncodeToString(sum[:])
	}
	if got != a.want[rank] {
		return fmt.Errorf("altered event in Kafka: got %+v, want %+v", got, a.want[rank])
	}
	if a.arrived[rank] {
		if !a.mayRepeat {
			return fmt.Errorf("duplicate event in Kafka: number %d, %+v", rank+1, got)
		}
		a.duplicates++
		return nil
	}
	a.arrived[rank] = true
	a.missing--
	if record.Key == nil {
		return nil
	}
	return a.checkOrder(TopicKey{got.Topic, got.Key}, firstCopy{rank, record.Partition})
}

func (a *audit) checkOrder(key TopicKey, this firstCopy) error {
	last, seen := a.latest[key]
	a.latest[key] = this
	switch {
	case seen && this.partition != last.partition && !a.keysMayMove:
		return fmt.Errorf("%+v is split over partitions %d and %d", key, last.partition, this.partition)
	case seen && this.partition == last.partition && this.rank < last.rank:
		return fmt.Errorf("%+v is out of order: event number %d follows number %d", key, this.rank+1, last.rank+1)
	}
	return nil
}
