package publish

import "context"

// Severity says how a check of `doctor` came out.
type Severity string

const (
	// Passed means that nothing needs to be done.
	Passed Severity = "ok"
	// Skipped means that the check could not be made.
	Skipped Severity = "skipped"
	// Warning is a risk, or a step that is still to be taken.
	Warning Severity = "warning"
	// Failure keeps events from being delivered, or a setting from being obeyed.
	Failure Severity = "failure"
)

// Examiner runs a destination's checks, and collects what they find.
type Examiner interface {
	// Run makes one check, and reports whether it found no failure. A check notes what is wrong, and returns the text to
	// show if nothing is.
	Run(ctx context.Context, name string, check func(context.Context) (passed string, err error)) bool
	// Note adds a finding to the check that is running, and Fail adds an error as a Failure.
	Note(severity Severity, what, fix string)
	Fail(err error)
}

// Workload is what a relay asks of its destination.
type Workload struct {
	// Template is --topic. Possible are the topics that it can give, and Own those that are known to be this relay's.
	Template      string
	Possible, Own TopicSet
	// Needs has the topics that recent or parked events go to.
	Needs map[string]TopicNeed
	// Keyless is set if no event has a key.
	Keyless bool
	// TransactionsID is empty before `init`.
	ExactlyOnce    bool
	TransactionsID string
}

// TopicNeed is what the sampled events ask of their topic.
type TopicNeed struct {
	// Largest is the greatest WireSize among them.
	Largest int
	Keyless bool
}
