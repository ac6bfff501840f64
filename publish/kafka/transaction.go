package kafka

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/cenkalti/backoff/v4"

	"cdcrelay/event"
	"cdcrelay/internal/problem"
	"cdcrelay/publish"
)

type txnState int

const (
	// closed needs a new epoch.
	closed txnState = iota
	// away waits for the coordinator's goroutine.
	away
	// fenced has a new epoch, and waits for ResumeAfterFence.
	fenced
	// gathering has no transaction open. Only here do records enter the queues, or leave them for good.
	gathering
	// producing sends the queues of the transaction's partitions.
	producing
)

// transactor runs one Kafka transaction after another on top of the partitions' queues. A partition sends only
// while it is a member, and its results count only once the transaction has committed. Whatever goes wrong,
// the way on is the same: a new epoch, then a look at the ledger topic to see what became of the transaction.
type transactor struct {
	state   txnState
	errands chan *errand
	retry   *backoff.ExponentialBackOff
	notice  notice
	staging

	// active topics have records in their queues, or had at the last look.
	active map[*topic]struct{}
	// withdrawn topics are known to be stuck, so no transaction waits for them.
	withdrawn map[string]bool

	producer *producer
	members  []*partition
	began    time.Time
	overdue  bool
	// acknowledged and refused are the open transaction's results so far.
	acknowledged []*event.Record
	refused      []publish.Refusal
	// doubtful are the entries of a commit that got no answer; found is what the ledger topic held after it.
	doubtful publish.TopicEntries
	found    map[string][]byte
}

func (p *Publisher) startTransactions() {
	errands := make(chan *errand, 1)
	p.txn = &transactor{errands: errands, active: map[*topic]struct{}{}, withdrawn: map[string]bool{}}
	p.workers.Go(func() {
		c := &coordinator{settings: p.settings, directory: newDirectory(p.settings)}
		defer c.disconnect()
		for {
			select {
			case next := <-errands:
				next.err = next.run(p.ctx, c)
				p.deliver(next)
			case <-p.ctx.Done():
				return
			}
		}
	})
	p.openEpoch()
}

// sendErrand calls then in Handle if run succeeds, and otherwise gives the epoch up.
func (p *Publisher) sendErrand(run func(context.Context, *coordinator) error, then func(now time.Time)) {
	x := p.txn
	x.state = away
	x.errands <- &errand{run: run, settle: func(err error, now time.Time) {
		if err == nil {
			then(now)
			return
		}
		x.abandon()
		if commit, ok := errors.AsType[doubtfulCommit](err); ok {
			x.doubtful = commit.entries
		}
		// A new cluster says the first while it loads its transaction log.
		if !p.fail(p.Transactions.explain(err)) && !errors.Is(err, sarama.ErrOffsetsLoadInProgress) {
			x.notice.warn(p.Log, now, "a Kafka transaction failed; retrying", "error", err.Error())
		}
	}}
}

func (x *transactor) abandon() {
	x.dismiss()
	x.state = closed
	if x.retry == nil {
		x.retry = newBackoff()
	}
}

func (x *transactor) dismiss() {
	for _, part := range x.members {
		part.member = false
	}
	x.members, x.overdue = nil, false
}

func (p *Publisher) openEpoch() {
	x := p.txn
	var delay time.Duration
	if x.retry != nil {
		delay = x.retry.NextBackOff()
	}
	var found map[string][]byte
	var taken producer
	var clusterID string
	p.sendErrand(func(ctx context.Context, c *coordinator) (err error) {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
		found, err = c.open(ctx)
		taken, clusterID = c.producer, c.directory.clusterID
		return err
	}, func(time.Time) {
		x.state, x.found, x.producer = fenced, found, &taken
		p.clusterID, p.report.Fenced = clusterID, true
		p.startAudit()
	})
}

// ResumeAfterFence answers publish.Report.Fenced. Call it only after checking, since that report, that no other instance has taken
// over. One that takes over later fences this one. One that did so earlier may have sent these records already.
func (p transactional) ResumeAfterFence() {
	x := p.txn
	if !x.hasInherited {
		if err := x.inherit(x.found); err != nil {
			p.fail(problem.New(problem.Setup, "the ledger topic %s cannot be read: %v", p.Transactions.Topic, err).
				WithFix("use the release of cdcrelay that wrote it, and let nothing else write to it"))
			p.wake()
			return
		}
	}
	p.offered = x.producer
	for _, t := range p.topics {
		for _, part := range t.partitions {
			part.producer, part.sequence, part.sealed = nil, 0, batch{}
		}
	}
	x.state = gathering
	if len(x.doubtful) > 0 && x.found[x.doubtful[0]] != nil {
		x.committed(x.doubtful)
	} else {
		p.rollBack()
	}
	x.doubtful, x.found = nil, nil
	p.wake()
}

// committed lets the transaction's results be reported.
func (x *transactor) committed(entries publish.TopicEntries) {
	x.done = append(x.done, x.acknowledged...)
	x.unclaimed = append(x.unclaimed, entries...)
	x.acknowledged, x.state = nil, gathering
}

// rollBack returns the transaction's records to the front of their queues, each key's in order.
func (p *Publisher) rollBack() {
	x := p.txn
	records := x.acknowledged
	for _, refusal := range x.refused {
		records = append(append(records, refusal.Record), refusal.Behind...)
	}
	x.acknowledged, x.refused = nil, nil
	if len(records) == 0 {
		return
	}
	for t := range x.active {
		records = append(records, t.takeAll()...)
	}
	for _, record := range records {
		p.enqueue(record)
	}
}

// advanceTransaction follows every reply. It takes the reply's results, and reports those that have become final.
func (p *Publisher) advanceTransaction(now time.Time) {
	x := p.txn
	x.acknowledged, x.refused = append(x.acknowledged, p.report.Acknowledged...), append(x.refused, p.report.Refused...)
	p.report.Refused = nil
	if x.state == producing {
		p.watchMembers(now)
	}
	if x.state == closed && p.inFlight == 0 && p.failure == nil {
		p.openEpoch()
	}
	if x.state == gathering {
		p.report.Refused, x.refused = x.refused, nil
		for t := range x.active {
			p.reportTopicFault(t, now)
		}
		x.takeFollowers(p.report.Refused)
	}
	p.report.Acknowledged, x.done = x.done, nil
	x.reported, x.unclaimed = append(x.reported, x.unclaimed...), nil
}

// watchMembers commits once every member's queue is empty, and gives up at the first that cannot go on.
func (p *Publisher) watchMembers(now time.Time) {
	x := p.txn
	finished := true
	for _, part := range x.members {
		if part.queue.empty() {
			continue
		}
		if part.stalled || part.topic.halted || part.topic.resizing() || part.producer != x.producer {
			x.abandon()
			return
		}
		finished = false
	}
	if !finished && !x.overdue && now.Sub(x.began) > p.timing.transaction {
		x.overdue = true
		for _, part := range x.members {
			part.member = false
		}
	}
	if p.inFlight == 0 && (finished || x.overdue) {
		p.commitTransaction()
	}
}

func (p *Publisher) commitTransaction() {
	x := p.txn
	x.dismiss()
	records, tombstones := x.acknowledged, slices.Clone(x.tombstones)
	var keys publish.TopicEntries
	p.sendErrand(func(ctx context.Context, c *coordinator) (err error) {
		keys, err = c.commit(ctx, records, tombstones)
		if err != nil {
			return doubtfulCommit{err, keys}
		}
		return nil
	}, func(now time.Time) {
		x.committed(keys)
		x.tombstones, x.retry = x.tombstones[len(tombstones):], nil
		x.notice.resolve(p.Log, now, "Kafka transactions commit again")
	})
}

// doubtfulCommit is a commit that may or may not have happened.
type doubtfulCommit struct {
	error
	entries publish.TopicEntries
}

func (d doubtfulCommit) Unwrap() error { return d.error }
