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

// lsnHistory is when the server was first seen at each position that the relay has yet to settle. It turns a lag in
// bytes into seconds without the stream's help, so a stream that has gone silent shows too.
type lsnHistory []lsnSample

// advance returns for how long, at least, the server has been ahead of settled.
func (t *lsnHistory) advance(now time.Time, flushed, settled event.LSN) time.Duration {
	// Marks above the server's position are from before a restore.
	marks := slices.DeleteFunc(*t, func(m lsnSample) bool { return m.flushed <= settled || m.flushed > flushed })
	if len(marks) == maxHistory {
		for i := range maxHistory / 2 {
			marks[i] = marks[2*i]
		}
		marks = marks[:maxHistory/2]
	}
	if len(marks) == 0 || marks[len(marks)-1].flushed < flushed {
		marks = append(marks, lsnSample{flushed, now})
	}
	*t = marks
	return now.Sub(marks[0].at)
}
