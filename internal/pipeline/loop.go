package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
	"cdcrelay/internal/store"
	"cdcrelay/publish"
	"cdcrelay/replication"
)

// loop is the goroutine that owns the checkpoint state and the publisher. It never waits for I/O, and has no way to
// reach Postgres but a request to the ledger writer. So a slow database cannot keep it from hearing the broker.
type loop struct {
	state     *checkpoint.State
	publisher publish.Publisher
	guarantee guarantee
	// encoding is the front of the publisher if there is a schema registry, or else nil.
	encoding *encoding

	mode       Mode
	timeouts   Timeouts
	log, debug *slog.Logger
	monitor    *Monitor
	onCommit   func(event.Changes)
	onRequest  func()

	// These come from the source's goroutine. waiting is the rest of the latest batch, which has found no room yet.
	batches      chan event.Batch
	sourceEnded  chan error
	barrier      *barrierStatus
	waiting      event.Batch
	backpressure checkpoint.Backpressure
	// sourceDone is set once the Source has ended without an error.
	sourceDone bool

	spoolOnly     bool
	trigger       spoolTrigger
	onSpoolDamage func(*store.SpoolDamage)

	// The ledger writer takes one request at a time. writerBusy is set from then until its response.
	requests   chan request
	responses  chan response
	writerBusy bool
	// committed and clusterID are what the head holds.
	committed event.Progress
	clusterID string
	// ticked allows the requests that are made at most once a tick.
	ticked bool
	// confirmWanted is set when even a small move of the slot is worth a ledger write.
	confirmWanted bool

	stalls     stallTracker
	parkingLog parkingLog

	// stopCause is set, with stoppedAt, once reading has stopped for good.
	stopCause error
	stoppedAt time.Time
	done      bool
}

func newLoop(p Pipeline, job Job, barrier *barrierStatus) *loop {
	l := &loop{
		publisher: p.Publisher, mode: job.Mode, timeouts: p.Timeouts, log: p.Log, debug: debugLog(p.Log),
		monitor: job.Monitor, onCommit: job.OnCommit, onRequest: job.OnRequest, spoolOnly: job.SpoolOnly, onSpoolDamage: job.OnSpoolDamage,
		batches: make(chan event.Batch), sourceEnded: make(chan error, 1), barrier: barrier,
		requests: make(chan request, 1), responses: make(chan response), clusterID: p.Head.ClusterID,
		stalls: stallTracker{brokerLabel: p.Broker},
	}
	if p.Encoder != nil {
		l.encoding, l.publisher = withEncoding(p.Publisher, p.Encoder, p.Limits.Bytes)
	}
	if job.Mode != Backfill {
		l.committed = p.Head.Progress
	}
	l.state, l.guarantee = checkpoint.New(l.committed, p.Limits), guaranteeOf(l, job)
	return l
}

// run does all the work that can be done now, waits for one thing to happen, and repeats.
func (l *loop) run(ctx context.Context) error {
	ticker, probe := time.NewTicker(l.timeouts.Tick), time.NewTicker(l.timeouts.Probe)
	defer ticker.Stop()
	defer probe.Stop()
	l.state.Probe()
	l.probeSubjects()
	l.report()
	if l.state.Spooled() > 0 && !l.spoolOnly {
		l.log.Info("publishing the spool first", "spooled", l.state.Spooled())
	}

	for cancelled := ctx.Done(); !l.done; {
		l.admit()
		l.guarantee.beforeSend()
		if l.stoppedFor() < l.timeouts.StopSending {
			l.publisher.Send()
		}
		l.submit()

		batches, sourceEnded := l.batches, l.sourceEnded
		if !l.canReceive() || l.stopCause != nil {
			batches, sourceEnded = nil, nil
		}
		select {
		case batch := <-batches:
			l.receive(batch)
		case err := <-sourceEnded:
			l.sourceDone = err == nil
			l.stop(err)
		case reply := <-l.publisher.Replies():
			l.handleReply(reply)
		case <-l.schemasFetched():
			l.retryHeld()
		case response := <-l.responses:
			// The state has moved on from what a failed write held, so only a new pipeline can try again.
			if response.err != nil {
				return errors.Join(l.stopCause, response.err)
			}
			l.writerBusy = l.writerBusy && !response.requested
			response.result.apply(l)
		case <-ticker.C:
			l.ticked = true
			l.report()
			l.retryHeld()
			l.parkingLog.summarize(l.log, l.state.Parked())
			if l.stoppedFor() >= l.timeouts.Stop-l.timeouts.Tick/2 {
				return errors.Join(l.stopCause, errors.New("the ledger's last write did not finish in time"))
			}
		case <-probe.C:
			l.state.Probe()
			l.probeSubjects()
		case <-cancelled:
			cancelled = nil
			l.stop(context.Cause(ctx))
		}
	}
	return l.stopCause
}

// admit gives the publisher the waiting records, and then those that are queued in the spool, for as long as there is room.
func (l *loop) admit() {
	for l.stopCause == nil && !l.spoolOnly && l.admitWaiting() {
		next, ok := l.state.NextBatch()
		if !ok {
			return
		}
		l.waiting = next
	}
}

// admitWaiting reports whether there was room for all the waiting records. It skips those that were settled before a
// restart. The state parks, rather than admits, a record whose key is held.
func (l *loop) admitWaiting() bool {
	for ; len(l.waiting.Records) > 0; l.waiting.Records = l.waiting.Records[1:] {
		record := l.waiting.Records[0]
		l.guarantee.beforeAdmit(record)
		if !l.state.Settled(record.Position) {
			if l.backpressure = l.state.Backpressure(record); l.backpressure != checkpoint.NoBackpressure {
				return false
			}
			if l.state.Admit(record) {
				l.publisher.Enqueue(record)
			}
		}
		l.waiting.Records[0] = nil
	}
	l.state.AdvanceTo(l.waiting.Reached)
	if position, missed := l.state.Missed(); missed && l.mode == Live {
		l.stop(replication.GapProblem("the slot did not send the unsettled event at %s again", position))
	}
	return true
}

// exhausted reports whether no more records will be admitted, because the Source has ended and none is left over.
func (l *loop) exhausted() bool {
	return l.sourceDone && (l.spoolOnly || len(l.waiting.Records) == 0 && !l.state.Queued())
}

// handleReply tells the state what the broker has answered. The state keeps that for the next ledger write.
func (l *loop) handleReply(reply publish.Reply) {
	report, err := l.publisher.Handle(reply)
	now := time.Now()
	l.guarantee.afterReport(report)
	l.monitor.acknowledged(report.Acknowledged, now)
	l.stalls.noteReport(report, now)
	if l.debug != nil && len(report.Acknowledged)+len(report.Refused) > 0 {
		l.debug.Debug("the broker answered", "acknowledged", len(report.Acknowledged), "refused", len(report.Refused))
	}
	for _, record := range report.Acknowledged {
		if l.state.Acknowledge(record) && l.recycles() {
			record.Recycle()
		}
	}
	for _, refusal := range report.Refused {
		l.state.Refuse(refusal.Record, refusal.Fault, refusal.Behind)
	}
	for _, topic := range report.Unavailable {
		if l.state.Stuck(topic.Topic, topic.For) {
			l.state.ParkTopic(topic.Topic, topic.Fault, l.publisher.Withdraw(topic.Topic))
			l.stalls.noteParked(topic.Topic)
		}
	}
	if err != nil {
		l.stop(PublisherError{err})
		// Nothing more will get through, so skip the part of the stop that is for sending.
		l.stoppedAt = l.stoppedAt.Add(min(0, l.stoppedFor()-l.timeouts.StopSending))
	}
}

// recycles reports whether acknowledged records are to be reused. A registry's encoders are given strings that point into
// the row, and so rely on its bytes never changing.
func (l *loop) recycles() bool {
	return l.encoding == nil
}

// stop ends reading, unless the cause is nil. Run returns the first cause.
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

// readyToExit reports whether the pipeline is ending, and the broker has given all the answers worth waiting for.
func (l *loop) readyToExit() bool {
	if l.stopCause == nil {
		return l.exhausted() && l.state.Outstanding() == 0 && !l.state.Retrying()
	}
	elapsed := l.stoppedFor()
	return l.state.Outstanding() == l.guarantee.withheld() || elapsed >= l.timeouts.StopWaiting ||
		elapsed >= l.timeouts.StopSending && !l.publisher.InFlight()
}
