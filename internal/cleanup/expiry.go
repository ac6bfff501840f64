package cleanup

import (
	"cmp"
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"

	"cdcrelay/event"
	"cdcrelay/internal/store"
)

const (
	firstRetry = 2 * time.Second
	// Once the pause between retries has grown to this, they also wait for new events, so that the relay can rest.
	slowestRetry = time.Minute
	// otherRelayPause is how long to wait before checking again on another relay of the table that is behind.
	otherRelayPause = 3 * time.Second
)

// expiry walks the ledger from its oldest entry, and deletes the rows of those that have reached the retention.
type expiry struct {
	retention *time.Duration
	// front is the last entry whose rows have been tried once.
	front int64
	// nextAt is when the entry after front expires. atEnd is set if there is none, and behind if more are due now.
	nextAt        time.Time
	atEnd, behind bool

	// Entries up to front that kept rows are tried again in passes. retryPause is 0 while there are none. retried is how
	// far this pass has come, keptInPass is set if rows have stayed in it, and eventsSince if events have been listed
	// since the last one.
	pauses      backoff.BackOff
	retryPause  time.Duration
	retryAt     time.Time
	retried     int64
	keptInPass  bool
	eventsSince bool
}

func newExpiry(retention *time.Duration) expiry {
	return expiry{retention: retention, pauses: backoff.NewExponentialBackOff(backoff.WithInitialInterval(firstRetry),
		backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0), backoff.WithMaxInterval(slowestRetry), backoff.WithMaxElapsedTime(0))}
}

func (e *expiry) noteEntries() {
	e.atEnd, e.eventsSince = false, true
}

func (e *expiry) due() bool {
	return e.frontDue() || e.retryDue()
}

func (e *expiry) frontDue() bool {
	return e.retention != nil && !e.atEnd && !time.Now().Before(e.nextAt)
}

func (e *expiry) retryDue() bool {
	return e.retryPause > 0 && !time.Now().Before(e.retryAt) && (e.retryPause < slowestRetry || e.eventsSince)
}

// keptRows says why expired rows were not deleted.
type keptRows struct {
	// refusal is the SQLSTATE with which some were refused, or "".
	refusal string
	// changed is set if some no longer hold what was published.
	changed bool
	// relayBehind is the slot of another relay that has yet to publish some, or "".
	relayBehind string
}

func (e *expiry) run(ctx context.Context, pruner *store.Pruner) (kept keptRows, err error) {
	// After a refusal rows are deleted one by one, which is too expensive to do without a rest.
	for began := time.Now(); e.frontDue() && kept.refusal == "" && time.Since(began) < turn; {
		if err := e.advance(ctx, pruner, &kept); err != nil {
			return kept, err
		}
	}
	e.behind = e.frontDue() && kept.refusal == ""
	for began := time.Now(); e.retryDue() && time.Since(began) < turn/10; {
		if err := e.retry(ctx, pruner, &kept); err != nil {
			return kept, err
		}
	}
	return kept, nil
}

// expire deletes an entry's rows, and reports whether any of them stay.
func expire(ctx context.Context, pruner *store.Pruner, entry store.EntryInfo, kept *keptRows) (bool, error) {
	result, err := pruner.Expire(ctx, entry)
	kept.refusal, kept.changed = cmp.Or(kept.refusal, result.Refusal), kept.changed || result.Changed > 0
	return result.Kept > 0, err
}

func (e *expiry) advance(ctx context.Context, pruner *store.Pruner, kept *keptRows) error {
	entry, err := pruner.EntryAfter(ctx, e.front)
	switch {
	case err != nil:
		return err
	case entry == nil:
		e.atEnd = true
		return nil
	case entry.Outcome == event.Skipped:
		e.front = entry.Seq
		return nil
	case entry.Age < *e.retention:
		// The server's clock decides, so a long wait is checked against it now and then.
		e.nextAt = time.Now().Add(min(*e.retention-entry.Age, time.Minute))
		return nil
	}
	if kept.relayBehind, err = pruner.RelayBehind(ctx, *entry); err != nil || kept.relayBehind != "" {
		e.nextAt = time.Now().Add(otherRelayPause)
		return err
	}
	stay, err := expire(ctx, pruner, *entry, kept)
	if err != nil {
		return err
	}
	e.front = entry.Seq
	if stay && e.retryPause == 0 {
		e.scheduleRetry(true)
	}
	return nil
}

func (e *expiry) retry(ctx context.Context, pruner *store.Pruner, kept *keptRows) error {
	entry, err := pruner.EntryAfter(ctx, e.retried)
	if err != nil {
		return err
	}
	if entry == nil || entry.Seq > e.front {
		e.scheduleRetry(e.keptInPass)
		return nil
	}
	if entry.Outcome != event.Skipped {
		// A relay that has been added since the first try may have these rows still to publish.
		behind, err := pruner.RelayBehind(ctx, *entry)
		stay := true
		if err == nil && behind == "" {
			stay, err = expire(ctx, pruner, *entry, kept)
		}
		if err != nil {
			return err
		}
		e.keptInPass = e.keptInPass || stay
	}
	e.retried = entry.Seq
	return nil
}

// scheduleRetry plans the next pass over the entries that kept rows, each time after a longer pause, or ends the passes.
func (e *expiry) scheduleRetry(rowsStay bool) {
	if e.retryPause = 0; rowsStay {
		e.retryPause = e.pauses.NextBackOff()
	} else {
		e.pauses.Reset()
	}
	e.retryAt = time.Now().Add(e.retryPause)
	e.retried, e.keptInPass, e.eventsSince = 0, false, false
}
