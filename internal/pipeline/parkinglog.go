package pipeline

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"cdcrelay/event"
	"cdcrelay/route"
)

const (
	parkingLogPeriod = 10 * time.Second
	namedPerPeriod   = 10
)

// parkingLog keeps a flood of bad events, or a busy key behind one, from becoming a flood of logs.
// In each period it names the first few that have a fault of their own, and sums up the rest.
type parkingLog struct {
	summaries                   rate.Sometimes
	named                       int
	unnamed, unparked, discards int
}

func (p *parkingLog) note(log *slog.Logger, changes event.Changes) {
	p.unparked += len(changes.Unparked)
	p.discards += len(changes.Discarded)
	for _, record := range changes.Parked {
		if record.Fault.Cause == event.Held || p.named == namedPerPeriod {
			p.unnamed++
			continue
		}
		p.named++
		log.LogAttrs(context.Background(), slog.LevelWarn, "event parked", append(route.LogAttrs(record),
			slog.String("cause", string(record.Fault.Cause)), slog.String("detail", record.Fault.Detail),
			slog.String("fix", "see `cdcrelay dlq list`"))...)
	}
}

// summarize logs what has not been named and starts a new period, unless the present one is not over.
func (p *parkingLog) summarize(log *slog.Logger, parked int) {
	if p.named+p.unnamed+p.unparked+p.discards == 0 {
		return
	}
	p.summaries.Interval = parkingLogPeriod
	p.summaries.Do(func() {
		if p.unnamed > 0 {
			log.Warn("more events parked or held", "events", p.unnamed, "dead_letters", parked, "fix", "see `cdcrelay dlq list`")
		}
		if p.unparked+p.discards > 0 {
			log.Info("dead letters left", "published", p.unparked, "discarded", p.discards, "remaining", parked)
		}
		p.named, p.unnamed, p.unparked, p.discards = 0, 0, 0, 0
	})
}
