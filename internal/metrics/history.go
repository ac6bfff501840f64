package metrics

import (
	"slices"
	"time"

	"cdcrelay/event"
)

const maxHistory = 1024

type lsnSample struct {
	flushed event.LSN
	at      time.Time
}

// lsnHistory records when the server was first seen at each position that the relay has yet to settle. It turns a lag in
// bytes into seconds without the stream's help, so a stream that has gone silent shows too. `status` keeps no history, and
// takes its lag in seconds from the head.
type lsnHistory []lsnSample

// advance adds a reading, and returns for how long, at least, the server has been ahead of settled. A full history is thinned by half.
func (t *lsnHistory) advance(now time.Time, flushed, settled event.LSN) time.Duration {
	// Samples above the server's position are from before a restore.
	samples := slices.DeleteFunc(*t, func(m lsnSample) bool { return m.flushed <= settled || m.flushed > flushed })
	if len(samples) == maxHistory {
		for i := range maxHistory / 2 {
			samples[i] = samples[2*i]
		}
		samples = samples[:maxHistory/2]
	}
	if len(samples) == 0 || samples[len(samples)-1].flushed < flushed {
		samples = append(samples, lsnSample{flushed, now})
	}
	*t = samples
	return now.Sub(samples[0].at)
}
