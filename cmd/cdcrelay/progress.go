package main

import (
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
)

const unknownTotal = -1

// progress is a bar that counts events. It appears with the first event, and only on a terminal.
type progress struct {
	label string
	total int64
	bar   *progressbar.ProgressBar
}

func newProgress(label string, total int64) *progress {
	return &progress{label: label, total: total}
}

func (p *progress) add(events int) {
	if events == 0 || !isTerminal(os.Stderr) {
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions64(p.total, progressbar.OptionSetDescription(p.label), progressbar.OptionSetWriter(os.Stderr),
			progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString("events"),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	}
	_ = p.bar.Add(events) // A bar that cannot be drawn is no reason to stop.
}

func (p *progress) finish() {
	if p.bar != nil {
		_ = p.bar.Finish()
	}
}
