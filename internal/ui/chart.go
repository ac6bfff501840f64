package ui

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"cdcrelay/internal/store"
)

const (
	historyStep   = 10 * time.Second
	historyLength = time.Hour
	barCount      = 60
)

// span is a stretch of time that the chart can show. A bar's share of it is a multiple of historyStep.
type span struct {
	Name, Label string
	length      time.Duration
}

var spans = []span{{"10m", "10 minutes", 10 * time.Minute}, {"1h", "1 hour", historyLength}}

func spanNamed(name string) span {
	return spans[max(0, slices.IndexFunc(spans, func(s span) bool { return s.Name == name }))]
}

// history keeps the ledger's counts, so that a refresh reads only its newest entries. Times are the database's.
type history struct {
	readAt time.Time
	// events is keyed by the Unix time at which a step starts.
	events map[int64]int64
}

// unreadSince returns the time from which to read. It goes back one step, for an entry that committed just after the last reading.
func (h *history) unreadSince(now time.Time) time.Time {
	if since := h.readAt.Add(-historyStep); since.Before(now) && now.Sub(since) < historyLength {
		return since.Truncate(historyStep)
	}
	return now.Add(-historyLength).Truncate(historyStep)
}

func (h *history) add(now time.Time, intervals []store.Interval) {
	if h.events == nil {
		h.events = map[int64]int64{}
	}
	for _, interval := range intervals {
		// A count falls only because of cleanup.
		h.events[interval.Start.Unix()] = max(h.events[interval.Start.Unix()], interval.Events)
	}
	h.readAt = now
	maps.DeleteFunc(h.events, func(start, _ int64) bool { return start < now.Add(-historyLength).Unix() })
}

type chart struct {
	Bars  []bar
	Total int64
	// Scale labels the top, the middle and the foot, in events a second. Times label the start, the middle and the end.
	Scale, Times []string
}

// bar is drawn in a box of barCount by 100.
type bar struct {
	Start, Rate string
	Events      int64
	Height      float64
	// Partial is the last bar, whose time is not over.
	Partial bool
}

func (h *history) chart(over span) (c chart) {
	width := over.length / barCount
	first := h.readAt.Truncate(width).Add(width - over.length)
	var peak float64
	for i := range barCount {
		start := first.Add(time.Duration(i) * width)
		b := bar{Start: start.UTC().Format(time.TimeOnly), Partial: i == barCount-1}
		for step := time.Duration(0); step < width; step += historyStep {
			b.Events += h.events[start.Add(step).Unix()]
		}
		rate := float64(b.Events) / width.Seconds()
		b.Rate, peak = humanize.CommafWithDigits(rate, 2), max(peak, rate)
		c.Bars, c.Total = append(c.Bars, b), c.Total+b.Events
	}
	top := roundUp(peak)
	for i, b := range c.Bars {
		if b.Events > 0 { // A trickle must not look like nothing.
			c.Bars[i].Height = max(1, math.Round(1000*float64(b.Events)/width.Seconds()/top)/10)
		}
	}
	for _, share := range []float64{0, 0.5, 1} {
		c.Scale = append(c.Scale, humanize.Commaf(top*(1-share)))
	}
	c.Times = []string{c.Bars[0].Start, c.Bars[barCount/2].Start, h.readAt.UTC().Format(time.TimeOnly) + " UTC"}
	return c
}

// roundUp gives a round number of at least 1 whose half is round too.
func roundUp(rate float64) float64 {
	for power := 1.0; ; power *= 10 {
		for _, digit := range []float64{1, 2, 3, 4, 6, 8} {
			if digit*power >= rate {
				return digit * power
			}
		}
	}
}
