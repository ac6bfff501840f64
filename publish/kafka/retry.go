package kafka

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
	"golang.org/x/time/rate"
)

const (
	maxRetryDelay = 2 * time.Second
	// maxUnavailableDelay keeps the reports of an unavailable topic under a second apart. Its records fill the caller's
	// budget, and only a report lets the caller withdraw them.
	maxUnavailableDelay = 750 * time.Millisecond
	// warningInterval is the least time between two warnings of one kind.
	warningInterval = 10 * time.Second
)

func (t timing) newBackoff() *backoff.ExponentialBackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(t.retry),
		backoff.WithMaxInterval(maxRetryDelay),
		backoff.WithRandomizationFactor(0.2),
		backoff.WithMaxElapsedTime(0),
	)
}

// retryWhile repeats a blocking request for as long as it fails with the transient error, and the pauses allow.
func retryWhile[T any](ctx context.Context, transient error, pauses backoff.BackOff, request func() (T, error)) (T, error) {
	return backoff.RetryWithData(func() (T, error) {
		result, err := request()
		if err != nil && !errors.Is(err, transient) {
			err = backoff.Permanent(err)
		}
		return result, err
	}, backoff.WithContext(pauses, ctx))
}

// retries is what the publisher knows of transient failures. retrying has the topics whose retry is set.
type retries struct {
	retrying                                                                  map[*topic]struct{}
	lookupWarning, produceWarning, unavailableWarning, sequenceWarning        warning
	sizeWarning, hangUpWarning, timeoutWarning, staleWarning, throttleWarning warning
}

// stall sets a partition aside after a transient failure, until its topic has been looked up again.
func (p *Publisher) stall(part *partition, err error, now time.Time) {
	part.stalled, part.failing = true, true
	part.topic.leaveSticky(part)
	p.retryTransient(part.topic, err, now)
}

func (p *Publisher) retryTransient(t *topic, err error, now time.Time) {
	t.failure = nil
	p.blameAnswer(t.name, err)
	p.retryTopic(t, err, now, maxRetryDelay)
	if p.failure == nil && (!errors.Is(err, errNoLeader) || t.retry.GetElapsedTime() >= p.timing.creation) {
		p.produceWarning.warn(p.Log, "cannot publish to Kafka; retrying", "topic", t.name, "error", err.Error())
	}
}

// retryTopic plans a look-up after the topic's next delay. Failures before that look-up share the delay.
func (p *Publisher) retryTopic(t *topic, cause error, now time.Time, maxDelay time.Duration) {
	if t.retry == nil {
		t.retry = p.timing.newBackoff()
		p.retrying[t] = struct{}{}
	}
	if !p.lookupPlanned(t) {
		delay := min(t.retry.NextBackOff(), maxDelay)
		p.lookUpAt(t, now.Add(delay))
		if p.debug {
			p.Log.Debug("topic will be retried", "topic", t.name, "after", delay.String(), "error", cause)
		}
	}
}

// succeed notes that the partition's leader works: it has accepted a batch, or refused it for its content. Once all the
// topic's partitions work, the topic's back-off ends.
func (p *Publisher) succeed(part *partition) {
	t := part.topic
	part.failing, t.failure = false, nil
	if t.retry == nil || t.halted || slices.ContainsFunc(t.partitions, (*partition).isRetrying) {
		return
	}
	t.retry = nil
	delete(p.retrying, t)
	if len(p.retrying) == 0 {
		p.produceWarning.resolve(p.Log, "publishing to Kafka again")
		p.unavailableWarning.resolve(p.Log, "every topic in use takes events again")
	}
}

func (part *partition) isRetrying() bool { return part.failing && !part.queue.empty() }

// warning keeps one kind of warning from flooding the log, and says when its cause is over. The zero value is ready.
type warning struct {
	throttle rate.Sometimes
	// since is when the first warning was logged that no recovery has followed, or zero.
	since time.Time
}

func (w *warning) warn(log *slog.Logger, message string, attributes ...any) {
	w.throttle.Interval = warningInterval
	w.throttle.Do(func() {
		w.since = cmp.Or(w.since, time.Now())
		log.Warn(message, attributes...)
	})
}

func (w *warning) resolve(log *slog.Logger, message string) {
	if !w.since.IsZero() {
		log.Info(message, "after", time.Since(w.since).Round(time.Millisecond).String())
		w.since = time.Time{}
	}
}
