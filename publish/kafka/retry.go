package kafka

import (
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
)

const (
	minRetryDelay = 50 * time.Millisecond
	maxRetryDelay = 2 * time.Second
	// maxStuckDelay keeps reports of a stuck topic, whose records fill the caller's budget, under a second apart.
	maxStuckDelay = 750 * time.Millisecond
	// noticeInterval is the least time between two warnings of one kind.
	noticeInterval = 10 * time.Second
)

func newBackoff() *backoff.ExponentialBackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(minRetryDelay),
		backoff.WithMaxInterval(maxRetryDelay),
		backoff.WithRandomizationFactor(0.2),
		backoff.WithMaxElapsedTime(0),
	)
}

// troubles is what the publisher knows of passing failures.
type troubles struct {
	troubled                                                 map[*topic]struct{}
	lookupNotice, produceNotice, stuckNotice, sequenceNotice notice
}

// stall sets a partition aside after a passing failure, until its topic has been looked up again.
func (p *Publisher) stall(part *partition, err error, now time.Time) {
	part.stalled, part.failing = true, true
	part.topic.leaveSticky(part)
	p.retryPassing(part.topic, err, now)
}

func (p *Publisher) retryPassing(t *topic, err error, now time.Time) {
	t.stuck = nil
	p.retryTopic(t, now, maxRetryDelay)
	if p.failure == nil && (!errors.Is(err, errNoLeader) || t.retry.GetElapsedTime() >= p.timing.creation) {
		p.produceNotice.warn(p.Log, now, "cannot publish to Kafka; retrying", "topic", t.name, "error", err.Error())
	}
}

// retryTopic plans a look-up after the topic's next delay. Failures before that look-up share the delay.
func (p *Publisher) retryTopic(t *topic, now time.Time, maxDelay time.Duration) {
	if t.retry == nil {
		t.retry = newBackoff()
		p.troubled[t] = struct{}{}
	}
	if !p.isStale(t) {
		p.lookUpAt(t, now.Add(min(t.retry.NextBackOff(), maxDelay)))
	}
}

// succeed notes that the partition's leader has judged a batch on its merits.
func (p *Publisher) succeed(part *partition, now time.Time) {
	t := part.topic
	part.failing, t.stuck = false, nil
	if t.retry == nil || t.halted || slices.ContainsFunc(t.partitions, (*partition).troubled) {
		return
	}
	t.retry = nil
	delete(p.troubled, t)
	if len(p.troubled) == 0 {
		p.produceNotice.resolve(p.Log, now, "publishing to Kafka again")
		p.stuckNotice.resolve(p.Log, now, "every topic in use takes events again")
	}
}

func (part *partition) troubled() bool { return part.failing && !part.queue.empty() }

// notice keeps one kind of warning from flooding the log, and says when its cause is over.
type notice struct {
	lastWarned time.Time
	// openSince is the first warning that no recovery has followed.
	openSince time.Time
}

func (n *notice) warn(log *slog.Logger, now time.Time, message string, attributes ...any) {
	if now.Sub(n.lastWarned) < noticeInterval {
		return
	}
	n.lastWarned = now
	if n.openSince.IsZero() {
		n.openSince = now
	}
	log.Warn(message, attributes...)
}

func (n *notice) resolve(log *slog.Logger, now time.Time, message string) {
	if !n.openSince.IsZero() {
		log.Info(message, "after", now.Sub(n.openSince).Round(time.Millisecond).String())
		n.openSince = time.Time{}
	}
}
