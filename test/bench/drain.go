package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// drainAll gives slow contenders a shorter backlog. Pollers have their own, as they change its rows.
func (b *bench) drainAll(ctx context.Context, w *workload, entrants []*contender, shape backlog) (standings, error) {
	short := shape
	short.events /= 3
	runs := standings{}
	for _, heat := range []struct {
		shape  backlog
		admits func(*contender) bool
	}{
		{shape, func(c *contender) bool { return !c.slow }},
		{short, func(c *contender) bool { return c.slow && c.kind != poller }},
		{short, func(c *contender) bool { return c.kind == poller }},
	} {
		admitted := slices.DeleteFunc(slices.Clone(entrants), func(c *contender) bool { return !heat.admits(c) })
		heatRuns, err := b.drain(ctx, w, admitted, heat.shape)
		if err != nil {
			return nil, err
		}
		maps.Copy(runs, heatRuns)
	}
	return runs, nil
}

// drain loads one backlog, which every run then reads through a slot of its own.
func (b *bench) drain(ctx context.Context, w *workload, entrants []*contender, shape backlog) (runs standings, err error) {
	if len(entrants) == 0 {
		return nil, nil
	}
	o, err := b.newOutbox(ctx, shape)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, o.remove(ctx)) }()
	if w.roundTrip > 0 {
		link, release, err := b.kafka.LeaseLink(ctx)
		if err != nil {
			return nil, err
		}
		defer release()
		link.Delay(w.roundTrip)
		o.brokers = link.Addr()
	}
	if w.distantDatabase {
		restore, err := o.makeDistant()
		if err != nil {
			return nil, err
		}
		defer restore()
	}
	for round := range b.rounds {
		for _, c := range entrants {
			if err := c.makeSlot(ctx, o, round); err != nil {
				return nil, err
			}
		}
	}
	if err := o.load(ctx); err != nil {
		return nil, err
	}
	if w.distantDatabase { // Only now, so that the load is quick.
		if err := b.setFsync("on"); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, b.setFsync("off")) }()
	}
	return b.interleave(w, entrants, func(c *contender, round int) (result figures, err error) {
		if c.kind == reference {
			result, err = c.read(ctx, o, c.slot(o, round))
		} else {
			result, err = o.drainOnce(ctx, c, round)
		}
		if err == nil {
			result[backlogEvents] = float64(shape.events)
		}
		return result, err
	})
}

// checkpoint is one end of the timed part of a drain.
type checkpoint struct {
	ends offsets
	meters
}

// drainOnce times from the first events in Kafka to nearly the last. That leaves out start-up, and a
// contender's wait for its last batch to fill. Only then does a consumer count what arrived.
// A replay is timed from its start instead, because it reads the whole range before it sends anything.
func (o *outbox) drainOnce(ctx context.Context, c *contender, round int) (result figures, err error) {
	base, err := o.endOffsets(ctx)
	if err != nil {
		return nil, err
	}
	o.numberIn = c.numberIn
	first := checkpoint{ends: base}
	if first.meters, err = o.readMeters(ctx, 0); err != nil {
		return nil, err
	}
	r, err := c.start(ctx, o, c.slot(o, round))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.stop()) }()
	if c.replays == nil {
		if first, err = o.awaitOffsets(ctx, r, base.total(), 1); err != nil {
			return nil, err
		}
	}
	last, err := o.awaitOffsets(ctx, r, base.total(), o.events-min(o.events/10, 2500))
	if err != nil {
		return nil, err
	}

	timed := 0 // offsets alone would count duplicates and transaction markers
	err = o.consume(ctx, base, o.events, func(a arrival) {
		if p := (partition{a.record.Topic, a.record.Partition}); first.ends[p] <= a.record.Offset && a.record.Offset < last.ends[p] {
			timed++
		}
	})
	if err != nil {
		return nil, err
	}
	if timed < o.events/4 {
		return nil, fmt.Errorf("only %d of %d events arrived after the first look: the backlog is too small to time", timed, o.events)
	}
	final, err := o.readMeters(ctx, r.pid)
	last.peakMemory = final.peakMemory
	result = perEvent(first.meters, last.meters, timed)
	result[timedFor] = last.at.Sub(first.at).Seconds()
	return result, err
}

// awaitOffsets waits until the topics have grown by a number of records beyond base.
func (o *outbox) awaitOffsets(ctx context.Context, r *running, base, records int) (checkpoint, error) {
	// Asking costs the broker more for each partition.
	interval := 25*time.Millisecond + time.Duration(o.topics)*100*time.Microsecond
	arrived, grew := 0, time.Now()
	for {
		ends, err := o.endOffsets(ctx)
		if err != nil {
			return checkpoint{}, err
		}
		if now := ends.total() - base; now >= records {
			m, err := o.readMeters(ctx, r.pid)
			return checkpoint{ends, m}, err
		} else if now > arrived {
			arrived, grew = now, time.Now()
		}
		if stalled := time.Since(grew); stalled > patience {
			return checkpoint{}, fmt.Errorf("LOST events: Kafka got %d records, and no more for %s", arrived, patience)
		} else if stalled > 3*time.Second {
			if err := r.failure(); err != nil {
				return checkpoint{}, err
			}
		}
		if err := sleep(ctx, interval); err != nil {
			return checkpoint{}, err
		}
	}
}
