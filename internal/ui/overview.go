package ui

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"cdcrelay/internal/config"
	"cdcrelay/internal/inspect"
	"cdcrelay/internal/preflight"
	"cdcrelay/internal/problem"
	"cdcrelay/internal/store"
)

const (
	// statusLife lets several tabs share a reading, and is long enough to measure the WAL's rate over.
	statusLife = time.Second
	// rateLife is the longest span whose rate still counts as the present one.
	rateLife = time.Minute
)

type overview struct {
	// Failure is shown in place of Status and Chart if those cannot be read. The doctor's findings work without them.
	Failure *problem.Error
	Status  inspect.Status
	Chart   chart
	Span    span
	Spans   []span
	// Pruned is set if cleanup takes events off the ledger within the Span.
	Pruned bool
	Report report
	// Broker is the destination's name, or empty for a console that was given none.
	Broker string
}

// toneOf returns the class that colours a state.
func toneOf(state inspect.State) string {
	switch state {
	case inspect.Healthy:
		return "ok"
	case inspect.Waiting:
		return "warning"
	}
	return "failure"
}

// alarm is a failure that the state of delivery does not show.
type alarm struct{ Title, Cause, Fix string }

// Alarm returns a loss of events, or a check that fails although delivery seems well.
// An idle relay waits for nothing even
// when the broker is down, so its state alone does not justify a green banner.
func (o overview) Alarm() *alarm {
	if loss := o.Status.Loss(); loss != nil {
		return &alarm{"Kafka has lost events", loss.Cause, loss.Fix}
	}
	if found := o.Status.TableProblem(); found != nil {
		return &alarm{"A table needs attention", found.Cause, found.Fix}
	}
	if failed := o.Report.Failure(); failed != nil && toneOf(o.Status.State) != "failure" {
		return &alarm{"The " + failed.Check + " check fails", failed.What, failed.Fix}
	}
	return nil
}

// SinceProgress returns the seconds since the relay last moved, by the database's clock.
func (o overview) SinceProgress() float64 {
	return o.Status.At.Sub(*o.Status.LastProgress).Seconds()
}

func (c *console) showOverview(w http.ResponseWriter, r *http.Request) error {
	page := overview{Span: spanNamed(r.FormValue("span")), Spans: spans}
	if c.cfg.HasBrokers() {
		page.Broker = c.cfg.Destination().Traits().Name
	}
	page.Pruned = c.cfg.Retention != nil && *c.cfg.Retention < page.Span.length
	var err error
	if page.Status, page.Chart, err = c.readings.take(r.Context(), c.cfg, page.Span); err != nil {
		if errors.Is(err, context.Canceled) {
			return err
		}
		page.Failure = asProblem(err)
	}
	page.Report = c.checkup.latest(situation{page.Status.State, len(page.Status.ParkedGroups)})
	c.render(w, http.StatusOK, "overview", "Overview", page)
	return nil
}

// readings caches the status and the throughput. They are read only when a page asks, and each reading builds on the last.
type readings struct {
	mu      sync.Mutex
	takenAt time.Time
	status  inspect.Status
	history history
}

func (r *readings) take(ctx context.Context, cfg config.Config, over span) (inspect.Status, chart, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.takenAt) >= statusLife {
		if err := r.renew(ctx, cfg); err != nil {
			return inspect.Status{}, chart{}, err
		}
	}
	return r.status, r.history.chart(over), nil
}

func (r *readings) renew(ctx context.Context, cfg config.Config) error {
	var earlier *inspect.Status
	if time.Since(r.takenAt) < rateLife {
		earlier = &r.status
	}
	status, err := inspect.ReadStatus(ctx, cfg, earlier)
	if err != nil {
		return err
	}
	// The lock that has cut the status short would hold up the chart's query too.
	if status.Partial {
		r.status, r.takenAt = status, time.Now()
		return nil
	}
	return preflight.WithRelay(ctx, cfg, func(ledger *store.Store) error {
		intervals, err := ledger.Throughput(ctx, r.history.unreadSince(status.At), historyStep)
		if err == nil {
			r.history.add(status.At, intervals)
			r.status, r.takenAt = status, time.Now()
		}
		return err
	})
}
