package relay

import (
	"context"
	"log/slog"
	"time"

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
	summedAt                    time.Time
	named                       int
	unnamed, released, discards int
}

func (p *parkingLog) note(log *slog.Logger, changes event.Changes) {
	p.released += len(changes.Unparked)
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

func (p *parkingLog) tick(log *slog.Logger, now time.Time, letters int) {
	if now.Sub(p.summedAt) < parkingLogPeriod || *p == (parkingLog{summedAt: p.summedAt}) {
		return
	}
	if p.unnamed > 0 {
		log.Warn("more events parked or held", "events", p.unnamed, "dead_letters", letters, "fix", "see `cdcrelay dlq list`")
	}
	if p.released+p.discards > 0 {
		log.Info("dead letters left", "published", p.released, "discarded", p.discards, "remaining", letters)
	}
	*p = parkingLog{summedAt: now}
}
