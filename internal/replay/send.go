package replay

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"cdcrelay/checkpoint"
	"cdcrelay/event"
	"cdcrelay/internal/display"
	"cdcrelay/internal/kafkacheck"
	"cdcrelay/internal/pipeline"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/timescale"
	"cdcrelay/publish"
)

// silenceLimit is how long the broker may acknowledge nothing. Somebody is waiting for a replay, so unlike the relay it does not wait for ever.
var silenceLimit = timescale.Of(30 * time.Second)

const (
	budgetBytes  = 4 << 20
	batchRecords = 256
	batchBytes   = 512 << 10
	// pacedBatches is how many batches a second a limited rate is spread over.
	pacedBatches = 50

	stuckLimit = 10 * time.Second
	// stopLimit is how long a stopping replay waits for the records that it has handed over.
	stopLimit = 3 * time.Second
)

var replayHeader = []byte(kafkacheck.ReplayHeader)

// costOf is the memory that a staged record takes until the broker acknowledges it: its bytes, its structs and its places in queues.
func costOf(record *event.Record) int {
	const recordOverhead, headerOverhead = 384, 48
	return record.WireSize() + recordOverhead + headerOverhead*len(record.Headers)
}

type batch struct {
	records []*event.Record
	// unread is the lowest position among the events that come after this batch.
	unread event.Position
}

// send reads the staged records in one goroutine while it publishes in another. If it fails, the result says where to resume.
func (r *replay) send(ctx context.Context) error {
	publisher, err := r.cfg.Destination().Open(r.access())
	if err != nil {
		return err
	}
	defer publisher.Close()

	var reader sync.WaitGroup
	defer reader.Wait()
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	batches := make(chan batch, 4)
	reader.Go(func() {
		if err := r.read(reading, batches); err != nil {
			stop(err)
			return
		}
		close(batches)
	})

	s := &sender{
		publisher: publisher, broker: r.cfg.Destination().Traits().Name, budget: checkpoint.NewBudget(budgetBytes), rate: r.Rate,
		pending: map[*event.Record]struct{}{}, unread: r.staged.first(),
		onAcknowledged: func(records []*event.Record) error {
			r.result.Sent += int64(len(records))
			r.Sent(len(records))
			if r.mending == nil {
				return nil
			}
			return r.mending.noteAcknowledged(ctx, records)
		},
	}
	if err = s.run(reading, batches); err == nil {
		return nil
	}
	stop(err)
	s.awaitInFlight()
	if r.result.Sent == r.result.Events {
		return nil
	}
	r.result.Resume = r.format(s.lowestUnacknowledged())
	return err
}

// read hands the staged records over in batches, at the rate that was asked for.
func (r *replay) read(ctx context.Context, out chan<- batch) error {
	batcher, pace := pipeline.Batcher{MaxRecords: batchRecords, MaxBytes: batchBytes}, rate.NewLimiter(rate.Inf, 0)
	if r.Rate > 0 {
		batcher.MaxRecords = min(batchRecords, max(1, r.Rate/pacedBatches))
		// The burst makes up for a timer that fires late, but not for a stall. The first batch waits like any other.
		pace = rate.NewLimiter(rate.Limit(r.Rate), max(1, r.Rate/pacedBatches))
		pace.AllowN(time.Now(), pace.Burst())
	}
	var unread event.Position
	flush := func() error {
		next := batch{records: batcher.Take(), unread: unread}
		if err := pace.WaitN(ctx, len(next.records)); err != nil {
			return err
		}
		select {
		case out <- next:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	err := r.staged.each(event.Header{Key: replayHeader, Value: []byte(r.result.Run)}, func(record *event.Record, after event.Position) error {
		if unread = after; !batcher.Add(record, costOf(record)) {
			return nil
		}
		return flush()
	})
	if err != nil || batcher.Empty() {
		return err
	}
	return flush()
}

// sender drives the publisher, and knows what the broker has not acknowledged.
type sender struct {
	publisher      publish.Publisher
	broker         string
	budget         checkpoint.Budget
	rate           int
	onAcknowledged func([]*event.Record) error

	pending map[*event.Record]struct{}
	unread  event.Position
	// blockage is the most certain one that has been reported since the last acknowledgement, or zero.
	blockage publish.Blockage
}

func (s *sender) run(ctx context.Context, batches <-chan batch) error {
	silence := time.NewTimer(silenceLimit)
	defer silence.Stop()
	for batches != nil || len(s.pending) > 0 {
		intake, silent := batches, silence.C
		// What gathers during a stall goes out at once, so a limited rate lets only a second's worth gather.
		if !s.budget.Fits(batchBytes) || s.rate > 0 && len(s.pending) >= s.rate {
			intake = nil
		}
		if len(s.pending) == 0 {
			silent = nil
		}
		select {
		case next, open := <-intake:
			if !open {
				batches = nil
				break
			}
			if len(s.pending) == 0 {
				silence.Reset(silenceLimit)
			}
			s.enqueue(next)
		case reply := <-s.publisher.Replies():
			before := len(s.pending)
			if err := s.handle(reply); err != nil {
				return err
			}
			if len(s.pending) < before {
				silence.Reset(silenceLimit)
			}
		case <-silent:
			return s.explainSilence()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		s.publisher.Send()
	}
	return nil
}

func (s *sender) explainSilence() error {
	const silent = "%s has acknowledged nothing for %s"
	if s.blockage.Certainty == 0 {
		return problem.New(problem.Setup, silent, s.broker, silenceLimit).WithFix("wait until it takes records again")
	}
	return problem.New(problem.Setup, silent+": %s", s.broker, silenceLimit, s.blockage.Detail).WithFix("%s", s.blockage.Fix)
}

func (s *sender) enqueue(next batch) {
	for _, record := range next.records {
		s.budget.Add(costOf(record))
		s.pending[record] = struct{}{}
		s.publisher.Enqueue(record)
	}
	s.unread = next.unread
}

// handle takes in one reply. It fails at the first record that the broker refuses: to go on would put its key out of order.
func (s *sender) handle(reply publish.Reply) error {
	report, err := s.publisher.Handle(reply)
	for _, record := range report.Acknowledged {
		s.budget.Free(costOf(record))
		delete(s.pending, record)
		s.blockage = publish.Blockage{}
	}
	if b := report.Blockage; b != nil && b.Certainty >= s.blockage.Certainty {
		s.blockage = *b
	}
	if err := cmp.Or(err, s.onAcknowledged(report.Acknowledged)); err != nil {
		return err
	}
	if len(report.Refused) > 0 {
		refusal := report.Refused[0]
		return problem.New(problem.Setup, "%s refuses the event %s (%s)", s.broker, refusal.Record.ID, refusal.Fault.Cause).WithFix("%s", refusal.Fault.Detail)
	}
	for _, stuck := range report.Unavailable {
		if stuck.For >= stuckLimit {
			return problem.New(problem.Setup, "the topic %s takes no events", stuck.Topic).WithFix("%s", stuck.Fault.Detail)
		}
	}
	return nil
}

// awaitInFlight sends nothing more, and takes the answers to what is in flight, so that a resumed replay repeats less.
func (s *sender) awaitInFlight() {
	for limit := time.After(stopLimit); s.publisher.InFlight(); {
		select {
		case reply := <-s.publisher.Replies():
			_ = s.handle(reply) // The replay is ending for an earlier reason.
		case <-limit:
			return
		}
	}
}

func (s *sender) lowestUnacknowledged() event.Position {
	lowest := s.unread
	for record := range s.pending {
		lowest = lower(lowest, record.Position)
	}
	return lowest
}

// withResume adds to an error of the sending how far it came, and how to go on.
func (r *replay) withResume(err error) error {
	cause, fix := err.Error(), "run the same command with --from "+r.result.Resume
	if r.result.To != "" {
		fix += " --to " + r.result.To
	}
	if r.OnlyMissing {
		fix, r.result.Resume = "run the same command again, which sends what is still missing", ""
	}
	if found, ok := errors.AsType[*problem.Error](err); ok {
		cause, fix = found.Cause, found.Fix+". Then "+fix
	} else if errors.Is(err, context.Canceled) {
		cause = "it was interrupted"
	}
	return problem.New(problem.Setup, "the replay stopped after %d of %s: %s", r.result.Sent, display.Count(r.result.Events, "event", "events"), cause).WithFix("%s", fix)
}
