package ui

import (
	"slices"
	"sync"
	"time"

	"cdcrelay/internal/inspect"
)

const (
	findingsLife = time.Minute
	// failuresLife is shorter, because somebody is probably mending the failure and waits to see that it has worked.
	failuresLife = 10 * time.Second
	// findingsLimit is the age at which findings, such as those from before a night with no page open, are no longer shown.
	findingsLimit = 2 * findingsLife
)

// report is the doctor's findings. At is zero until the first are in.
type report struct {
	At time.Time
	// Renewing is set while the doctor works on the next report.
	Renewing bool
	// Open findings come worst first.
	Open, Passed []inspect.Finding
}

// Failure returns the first check that failed, or nil.
func (r report) Failure() *inspect.Finding {
	if len(r.Open) > 0 && r.Open[0].Severity == inspect.Failure {
		return &r.Open[0]
	}
	return nil
}

func (r report) isDue() bool {
	age := time.Since(r.At)
	return age >= findingsLife || r.Failure() != nil && age >= failuresLife
}

// situation is the part of the status whose change makes the findings old at once.
type situation struct {
	state        inspect.State
	parkedGroups int
}

// checkup runs the doctor in the background, because a broker that is down would make the page wait.
type checkup struct {
	examine    func() []inspect.Finding
	background *sync.WaitGroup

	mu     sync.Mutex // guards the rest
	seen   situation
	report report
}

// latest returns the last report at once. If that is out of date, it also starts the doctor on a new one.
func (c *checkup) latest(now situation) report {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.report.At) >= findingsLimit {
		c.report = report{Renewing: c.report.Renewing}
	}
	if !c.report.Renewing && (now != c.seen || c.report.isDue()) {
		c.report.Renewing, c.seen = true, now
		c.background.Go(func() {
			fresh := newReport(c.examine())
			c.mu.Lock()
			defer c.mu.Unlock()
			c.report = fresh
		})
	}
	return c.report
}

func newReport(findings []inspect.Finding) report {
	having := func(severity inspect.Severity) []inspect.Finding {
		return slices.DeleteFunc(slices.Clone(findings), func(f inspect.Finding) bool { return f.Severity != severity })
	}
	return report{
		At:     time.Now(),
		Open:   slices.Concat(having(inspect.Failure), having(inspect.Warning), having(inspect.Skipped)),
		Passed: having(inspect.Passed),
	}
}
