package relay

import (
	"context"
	"errors"
	"time"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
	"cdcrelay/publish"
	"cdcrelay/replication"
)

const (
	tickInterval  = time.Second
	probeInterval = 3 * time.Second

	// A stop sends for sendLimit, waits for answers until answerLimit, and has until stopLimit to record them.
	sendLimit   = 4 * time.Second
	answerLimit = 6 * time.Second
	stopLimit   = 8 * time.Second
)

// loop is the one goroutine that owns the checkpoint state and the publisher's queues. It never blocks on I/O.
type loop struct {
	Pipeline
	state     *checkpoint.State
	publisher publish.Publisher
	clerk     *clerk

	batches     <-chan batch
	sourceEnded <-chan error
	// waiting has been read, and has found no room yet.
	waiting     batch
	obstacle    checkpoint.Backpressure
	exhausted   bool
	parkingFull bool
	parkingLog  parkingLog

	// committed and clusterID are what the head holds.
	committed event.Progress
	clusterID string
	clerkBusy bool
	// ticked allows the writes that happen at most once a second.
	ticked bool
	// walHeld is set when one more confirmation may let the slot free WAL.
	walHeld bool

	exactlyOnce
	reporter
	delayNote delayNote

	// stopCause is set, with stoppedAt, once reading has stopped for good.
	stopCause error
	stoppedAt time.Time
	done      bool
}

func (l *loop) run(ctx context.Context) error {
	ticker, probe := time.NewTicker(tickInterval), time.NewTicker(probeInterval)
	defer ticker.Stop()
	defer probe.Stop()
	l.state.Probe()
	l.report()

	for cancelled := ctx.Done(); !l.done; {
		l.admit()
		l.markBoundary()
		if l.stoppedFor() < sendLimit {
			l.publisher.Send()
		}
		l.assignClerk()

		batches, sourceEnded := l.batches, l.sourceEnded
		if len(l.waiting.records) > 0 || l.stopCause != nil {
			batches, sourceEnded = nil, nil
		}
		select {
		case l.waiting = <-batches:
		case err := <-sourceEnded:
			l.exhausted = err == nil
			l.stop(err)
		case reply := <-l.publisher.Replies():
			l.handle(reply)
		case result := <-l.clerk.results:
			if result.err != nil {
				return errors.Join(l.stopCause, result.err)
			}
			result.apply(l)
		case <-ticker.C:
			l.ticked = true
			l.logParkingFull()
			l.report()
			l.parkingLog.tick(l.Log, time.Now(), l.state.Parked())
			if l.stoppedFor() >= stopLimit-tickInterval/2 {
				return errors.Join(l.stopCause, errors.New("the ledger's last write did not finish in time"))
			}
		case <-probe.C:
			l.state.Probe()
		case <-cancelled:
			cancelled = nil
			l.stop(context.Cause(ctx))
		}
	}
	return l.stopCause
}

// stop ends reading. The first cause stands, and nil is none.
func (l *loop) stop(cause error) {
	if l.stopCause == nil && cause != nil {
		l.stopCause, l.stoppedAt = cause, time.Now()
	}
}

func (l *loop) stoppedFor() time.Duration {
	if l.stopCause == nil {
		return 0
	}
	return time.Since(l.stoppedAt)
}

func (l *loop) admit() {
	if l.stopCause != nil {
		return
	}
	for ; len(l.waiting.records) > 0; l.waiting.records = l.waiting.records[1:] {
		record := l.waiting.records[0]
		l.enterTransaction(record)
		if !l.state.Settled(record.Position) {
			if l.obstacle = l.state.Backpressure(record); l.obstacle != checkpoint.NoBackpressure {
				return
			}
			if l.state.Admit(record) {
				l.publisher.Enqueue(record)
			}
		}
		l.waiting.records[0] = nil
	}
	l.state.AdvanceTo(l.waiting.reached)
	if position, missed := l.state.Missed(); missed && l.Live {
		l.stop(replication.GapProblem("the slot did not send the unsettled event at %s again", position))
	}
}

func (l *loop) handle(reply publish.Reply) {
	report, err := l.publisher.Handle(reply)
	l.fenced = l.fenced || report.Fenced
	l.monitor.acknowledged(report.Acknowledged, time.Now())
	l.delayNote.hear(report, time.Now())
	for _, record := range report.Acknowledged {
		l.state.Acknowledge(record)
	}
	for _, refusal := range report.Refused {
		l.state.Refuse(refusal.Record, refusal.Fault, refusal.Behind)
	}
	for _, stuck := range report.Unavailable {
		if l.state.Stuck(stuck.Topic, stuck.For) {
			l.state.ParkTopic(stuck.Topic, stuck.Fault, l.publisher.Withdraw(stuck.Topic))
		}
	}
	if err != nil {
		l.stop(blame{err, ByKafka})
		// Nothing more will get through, so only what is in flight is worth waiting for.
		l.stoppedAt = l.stoppedAt.Add(min(0, l.stoppedFor()-sendLimit))
	}
}

// settled reports whether Kafka has given all the answers that are still worth waiting for.
func (l *loop) settled() bool {
	if l.stopCause == nil {
		return l.exhausted && l.state.Outstanding() == 0 && !l.state.Retrying()
	}
	elapsed := l.stoppedFor()
	return l.state.Outstanding() == l.awaitingBoundary() || elapsed >= answerLimit || elapsed >= sendLimit && !l.publisher.InFlight()
}

func (l *loop) logParkingFull() {
	// Near the cap, room also runs out for a moment while events are in flight.
	full := l.obstacle == checkpoint.ParkingFull && l.state.Outstanding() == 0
	if full && !l.parkingFull {
		l.Log.Error("parking is full, so the relay waits and the slot holds its WAL", "dead_letters", l.state.Parked(),
			"fix", "see `cdcrelay dlq list`, then retry or discard")
	}
	l.parkingFull = full || l.parkingFull && l.obstacle == checkpoint.ParkingFull
}
